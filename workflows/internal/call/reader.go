// Package call runs activities from a workflow, each kind with its own timeouts and retries.
//
// A Reader can only read and wait, under Temporal's retry policies, so code that
// holds only a Reader cannot change anything. A Sender also runs changes.
package call

import (
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/internal/markdown"
)

// Reader runs the activities that change nothing.
type Reader struct {
	Timing activities.Timing
	// Ledger has the changes that reads must show.
	Ledger *consistency.Ledger
	// Summary is what the Web UI shows beside the next activities.
	Summary string
	// WaitingFor is what progress shows while a call takes long.
	WaitingFor string
	// RetryCause is the error of a call that is waiting for its next attempt.
	RetryCause string
	// AwaitsConfiguration makes a call wait for a worker that has its cloud, hook, check or file, instead of failing.
	AwaitsConfiguration bool
}

// Read runs a quick activity as a local one, which costs Temporal almost nothing.
func (r *Reader) Read[In, Out any](ctx workflow.Context, activity activities.Read[In, Out], in In) (out Out, err error) {
	if ctx.Err() != nil {
		return out, ctx.Err()
	}
	ctx = workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{
		StartToCloseTimeout: r.Timing.Call, RetryPolicy: r.newRetryPolicy(r.Timing.MaxAttempts()), Summary: markdown.Summary(r.Summary),
		// The SDK's default is the timeout of one attempt, which would leave no time to retry a read that has timed out.
		ScheduleToCloseTimeout: time.Duration(r.Timing.MaxAttempts()) * (r.Timing.Call + r.Timing.MaxBackoff()),
	})
	err = r.retryUntilConfigured(ctx, func(isRetry bool) error {
		if !isRetry {
			return activities.DecodeError(workflow.ExecuteLocalActivity(ctx, string(activity), in).Get(ctx, &out))
		}
		// A local activity would run on the same worker again, whereas any worker can take an ordinary one.
		ctx := workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
			StartToCloseTimeout: r.Timing.Call, RetryPolicy: r.newRetryPolicy(r.Timing.MaxAttempts()), Summary: markdown.Summary(r.Summary),
		})
		return activities.DecodeError(workflow.ExecuteActivity(ctx, string(activity), in).Get(ctx, &out))
	})
	return out, err
}

// AwaitResult runs an activity that waits, and ends early if ctx is cancelled.
func (r *Reader) AwaitResult[In, Out any](ctx workflow.Context, activity activities.Wait[In, Out], in In) (out Out, err error) {
	const unlimited = 0
	options := r.newHeartbeatOptions()
	options.RetryPolicy = r.newRetryPolicy(unlimited)
	ctx = workflow.WithActivityOptions(ctx, options)
	err = r.retryUntilConfigured(ctx, func(bool) error {
		return activities.DecodeError(workflow.ExecuteActivity(ctx, string(activity), in).Get(ctx, &out))
	})
	return out, err
}

// Await is AwaitResult for an activity without a result.
func (r *Reader) Await[In any](ctx workflow.Context, activity activities.Wait[In, activities.None], in In) error {
	_, err := r.AwaitResult(ctx, activity, in)
	return err
}

// AwaitChange is Await for a change in progress. It ignores a cancellation,
// because a compensation that began before the change had ended would collide with it.
func (r *Reader) AwaitChange[In any](ctx workflow.Context, activity activities.Wait[In, activities.None], in In) error {
	return r.Await(IgnoreCancel(ctx), activity, in)
}

// ShowWait sets WaitingFor until the returned function is called.
func (r *Reader) ShowWait(description string) (endWait func()) {
	r.WaitingFor = description
	return func() { r.WaitingFor = "" }
}

// IgnoreCancel returns a context that stays open when ctx is cancelled.
func IgnoreCancel(ctx workflow.Context) workflow.Context {
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	return ctx
}

func (r *Reader) newRetryPolicy(maxAttemptCount int) *temporal.RetryPolicy {
	return &temporal.RetryPolicy{InitialInterval: r.Timing.Backoff, MaximumInterval: r.Timing.MaxBackoff(), MaximumAttempts: int32(maxAttemptCount)}
}

// newHeartbeatOptions is for an activity that enforces its own timeout, so that Temporal only has to detect a dead worker.
func (r *Reader) newHeartbeatOptions() workflow.ActivityOptions {
	return workflow.ActivityOptions{
		StartToCloseTimeout: r.Timing.Snapshot + 2*api.MaxStopTimeout, HeartbeatTimeout: r.Timing.Heartbeat, Summary: markdown.Summary(r.Summary),
	}
}
