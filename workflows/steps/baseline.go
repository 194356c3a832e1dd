package steps

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/workflows/internal/call"
)

// CompareWithBaselines reads the servers after a failed plan, and describes each way in which they are not as the operation found them.
// It must run before the locks are released, since the next holder's changes would count as differences.
func (e *Executor) CompareWithBaselines(ctx workflow.Context, baselines []plan.Baseline) ([]string, error) {
	ctx, baselines = call.IgnoreCancel(ctx), slices.Clone(baselines)
	for index, baseline := range baselines {
		// After a temporary stop the server's mutex has seen it run again, or is yet to. Another operation may have it by now.
		// Without the permission to stop it, the server's power is the operator's concern.
		if power := e.getPower(baseline.Server); !power.mayStop || power.isRestartPending() || !e.locks.HoldsAll(power.resource) {
			baselines[index].IsRunning = false
		}
	}
	e.sender.Summary = "check the state"
	query := activities.BaselineQuery{Cloud: e.target.Cloud, Expectations: e.sender.GetExpectations(ctx), Baselines: baselines}
	differences, err := e.sender.Read(ctx, activities.CompareWithBaseline, query)
	return cloud.MapSlice(differences, e.target.Names.AnnotateIDs), err
}
