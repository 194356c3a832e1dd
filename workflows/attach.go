package workflows

import (
	"slices"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
)

// Attach puts volumes on a server, as plan.ForAttach decides. Its input is an api.AttachRequest, and its output an api.Result.
func (w Workflows) Attach(ctx workflow.Context, input converter.RawValue) (converter.RawValue, error) {
	request := &api.AttachRequest{}
	return w.runOperation(ctx, input, request, func(op *operation) (plan.Plan, error) {
		if err := op.awaitBoot(request); err != nil {
			return plan.Plan{}, err
		}
		return planner[*api.AttachRequest, *plan.AttachObservation]{
			request: request,
			volumes: cloud.MapSlice(request.GetVolumes(), (*api.AttachVolume).GetId),
			inspect: activities.InspectAttach,
			decide:  plan.ForAttach,
		}.makePlan(op)
	})
}

// awaitBoot comes before the locks, so that it delays no other operation.
func (op *operation) awaitBoot(request *api.AttachRequest) error {
	if request.GetGuestTimeout() == "" || !slices.ContainsFunc(request.GetVolumes(), func(v *api.AttachVolume) bool { return v.GetMount() != "" }) {
		return nil
	}
	// The first read, which lists the operation otherwise, may be an hour away.
	op.updateListing(op.saga.Context())
	defer op.reader.ShowWait("the guest of " + request.GetServer() + " to answer")()
	return op.reader.Await(op.saga.Context(), activities.AwaitBoot, request)
}
