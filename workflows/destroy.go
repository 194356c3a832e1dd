package workflows

import (
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
)

// Destroy deletes a server, and only those of its data volumes that the request names, as
// plan.ForDestroy decides. Its input is an api.DestroyRequest, and its output an api.Result.
func (w Workflows) Destroy(ctx workflow.Context, input converter.RawValue) (converter.RawValue, error) {
	request := &api.DestroyRequest{}
	return w.runOperation(ctx, input, request, func(op *operation) (plan.Plan, error) {
		return planner[*api.DestroyRequest, *plan.DestroyObservation]{
			request: request,
			volumes: cloud.MapSlice(request.GetDeleteVolumes(), (*api.VolumeRef).GetId),
			inspect: activities.InspectDestroy,
			decide:  plan.ForDestroy,
		}.makePlan(op)
	})
}
