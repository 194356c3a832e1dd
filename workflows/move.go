package workflows

import (
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
)

// Move takes volumes from one server to another, as plan.ForMove decides. Its input is an api.MoveRequest, and its output an api.Result.
func (w Workflows) Move(ctx workflow.Context, input converter.RawValue) (converter.RawValue, error) {
	request := &api.MoveRequest{}
	return w.runOperation(ctx, input, request, func(op *operation) (plan.Plan, error) {
		return planner[*api.MoveRequest, *plan.MoveObservation]{
			request: request,
			volumes: cloud.MapSlice(request.GetVolumes(), (*api.VolumeRef).GetId),
			inspect: activities.InspectMove,
			decide:  plan.ForMove,
		}.makePlan(op)
	})
}
