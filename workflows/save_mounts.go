package workflows

import (
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/plan"
)

// SaveMounts records a server's mounts in its tags, as plan.ForSaveMounts decides. Its input is an api.SaveMountsRequest, and its output an api.Result.
func (w Workflows) SaveMounts(ctx workflow.Context, input converter.RawValue) (converter.RawValue, error) {
	request := &api.SaveMountsRequest{}
	return w.runOperation(ctx, input, request,
		planner[*api.SaveMountsRequest, *plan.Observation]{request: request, inspect: activities.InspectSaveMounts, decide: plan.ForSaveMounts}.makePlan)
}
