package workflows

import (
	"encoding/json"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/plan"
)

// runPreflight asks the cloud whether it would reject a call of the plan. It does not check a plan that continues an
// unfinished operation: that one's own snapshots would count against the quota, and a refusal would prolong its outage.
func (op *operation) runPreflight(p plan.Plan, passed plan.Preflight) error {
	// The rejection of a plain attach, or of a lone detach, comes before any change too, so only their dry runs are checked.
	isPlain := len(p.Steps) == 1 && (p.Steps[0].Kind == plan.AttachVolumes{}.Kind() || len(p.Result.Volumes) == 1)
	in := op.newPreflightInput(p.Preflight, passed)
	if in == nil || p.Record != nil || isPlain && !op.request.GetDryRun() {
		return nil
	}
	op.reader.Summary = "check permissions and quotas"
	_, err := op.reader.Read(op.saga.Context(), activities.RunPreflight, *in)
	return err
}

// newPreflightInput returns nil if there are no checks, or if they are the ones that have passed already.
func (op *operation) newPreflightInput(checks, passed plan.Preflight) *activities.PreflightInput {
	// Both are plain data, which always encodes.
	checksJSON, _ := json.Marshal(checks)
	passedJSON, _ := json.Marshal(passed)
	if len(checks.Calls) == 0 || string(checksJSON) == string(passedJSON) {
		return nil
	}
	return &activities.PreflightInput{Cloud: op.target.Cloud, Preflight: checks, IsDryRun: op.request.GetDryRun(), Rollout: getMemo(op.saga.Context(), rolloutMemo)}
}
