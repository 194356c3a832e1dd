package call

import (
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/internal/fault"
)

// retryUntilConfigured repeats an activity while it reaches workers that lack a part of its configuration, if AwaitsConfiguration
// is set. Such an attempt has sent no request. After Timing.Configuration it fails, so that the operation rolls back or pauses.
func (r *Reader) retryUntilConfigured(ctx workflow.Context, attempt func(isRetry bool) error) error {
	// In a long wait, the interval is this fraction of the time so far, so that the attempts never fill the history.
	const intervalDivisor = 50
	err, start := attempt(false), workflow.Now(ctx)
	shouldRetry := func() bool {
		return r.AwaitsConfiguration && fault.CodeOf(err) == fault.Unconfigured && workflow.Now(ctx).Sub(start) < r.Timing.Configuration
	}
	for interval := r.Timing.Backoff; shouldRetry(); interval = min(2*interval, r.Timing.MaxBackoff()) {
		r.RetryCause = "this operation needs a worker with the configuration that it began with, but " + err.Error()
		if err = workflow.Sleep(ctx, max(interval, workflow.Now(ctx).Sub(start)/intervalDivisor)); err == nil {
			err = attempt(true)
		}
		r.RetryCause = ""
	}
	return err
}
