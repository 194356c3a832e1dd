package workflows

import (
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/plan"
)

// The memos in which a rollout gives each replace its account, and the ID of its first run.
const (
	accountMemo = "berth-account"
	rolloutMemo = "berth-rollout"
)

// getAccount returns the account that the operation is bound to: that of its first read or, before that read, of its rollout.
func (op *operation) getAccount() (account string) {
	if _, account = activities.ParseCloud(op.target.Cloud); account != "" {
		return account
	}
	return getMemo(op.saga.Context(), accountMemo)
}

func getMemo(ctx workflow.Context, key string) (value string) {
	if payload := workflow.GetInfo(ctx).Memo.GetFields()[key]; payload != nil {
		_ = converter.GetDefaultDataConverter().FromPayload(payload, &value) // Only startChild writes these memos, as strings.
	}
	return value
}

// bindCloud binds the operation's locks to the account of an observation, and returns the cloud's name for all later calls.
func (op *operation) bindCloud(o plan.Observed) string {
	op.locks.Cloud = activities.BindCloud(op.request.GetCloud(), o.ListObservations()[0].Properties.Account)
	return op.locks.Cloud
}

// bindAccount reads the account in which the rollout lists and replaces its servers. A history without that read stays unbound.
func (r *rollout) bindAccount(ctx workflow.Context) (err error) {
	if workflow.GetVersion(ctx, "bind-account", workflow.DefaultVersion, 1) == 1 {
		r.IsCurrentFormat = true
		r.Account, err = r.reader.Read(ctx, activities.GetAccount, r.request.GetCloud())
	}
	return err
}
