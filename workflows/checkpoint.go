package workflows

import (
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/workflows/internal/call"
	"github.com/berth/berth/workflows/saga"
	"github.com/berth/berth/workflows/upgrade"
)

// loadCheckpoint finds out whether this run takes over from one of format 1 and, if so, claims that run's position in each lock's queue.
func (op *operation) loadCheckpoint() error {
	// A cancellation must not end the run before it knows whether there is something to roll back.
	ctx := call.IgnoreCancel(op.saga.Context())
	if !upgrade.IsReset(ctx) {
		return nil
	}
	for {
		checkpoint, err := op.reader.Read(ctx, upgrade.ReadCheckpoint, activities.None{})
		if op.checkpoint = checkpoint; err == nil {
			break
		}
		reason := "This operation began under an earlier release, and its state cannot be read: " + err.Error() + "."
		if !op.saga.Pause(ctx, reason+" Fix the cause and resume, or abort to leave things as they are.") {
			return errUnknownState
		}
	}
	c := op.checkpoint
	if c == nil {
		return nil
	}
	upgrade.ApplyFormat1Defaults(op.request)
	if len(c.Observed) > 0 {
		op.indexSubject(activities.Subject{Server: op.request.GetServer()}, c.Observed)
		op.target.MayBeBooting = true
		op.setTarget(c.Observed)
		op.locks.InheritLocks(ctx, op.target.Resources())
	}
	for _, serverID := range c.PendingRestarts {
		op.locks.InheritRestart(op.target.GetServerResource(serverID))
	}
	if c.HasBegun() {
		op.plan = *c.Plan
	} else if c.IsCanceled {
		return workflow.ErrCanceled
	}
	return nil
}

// restoreCheckpoint gives the executor what the earlier run's steps have returned, and returns where the saga starts.
func (op *operation) restoreCheckpoint() *saga.Checkpoint {
	c, ctx := op.checkpoint, call.IgnoreCancel(op.saga.Context())
	if !c.HasBegun() {
		return nil
	}
	op.executor.Outputs = c.Outputs
	if c.HasPendingRequest {
		op.executor.ExpectPendingRequest(ctx)
	}
	if c.HoldsLocks {
		// Each step acquires the locks anyway, but a pause that comes first must hold them too.
		_ = op.locks.AcquireLocks(ctx, op.target.Resources())
	}
	return c.GetPosition()
}
