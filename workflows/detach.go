package workflows

import (
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
)

// Detach takes volumes off a server, as plan.ForDetach decides. Its input is an api.DetachRequest, and its output an api.Result.
func (w Workflows) Detach(ctx workflow.Context, input converter.RawValue) (converter.RawValue, error) {
	request := &api.DetachRequest{}
	return w.runOperation(ctx, input, request, func(op *operation) (plan.Plan, error) {
		// A detach that hangs may need this operation's stop to end, and an attach that hangs needs its force.
		ignoredStates := []cloud.AttachmentState{cloud.Detaching}
		if request.GetForce() {
			ignoredStates = append(ignoredStates, cloud.Attaching)
		}
		return planner[*api.DetachRequest, *plan.Observation]{
			request:       request,
			volumes:       cloud.MapSlice(request.GetVolumes(), (*api.VolumeRef).GetId),
			inspect:       activities.InspectDetach,
			decide:        plan.ForDetach,
			ignoredStates: ignoredStates,
		}.makePlan(op)
	})
}
