package activities

import (
	"context"
	"errors"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/temporal"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/metrics"
)

// Interceptor does what all activities share: it heartbeats, names each change for
// clouds that take request IDs, counts calls, and encodes errors for Temporal.
type Interceptor struct {
	interceptor.WorkerInterceptorBase
	Timing Timing
	// Meter may be nil.
	Meter *metrics.Meter
}

// InterceptActivity implements interceptor.WorkerInterceptor.
func (i *Interceptor) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	return &activityInterceptor{interceptor.ActivityInboundInterceptorBase{Next: next}, i}
}

type activityInterceptor struct {
	interceptor.ActivityInboundInterceptorBase
	settings *Interceptor
}

func (i *activityInterceptor) ExecuteActivity(ctx context.Context, in *interceptor.ExecuteActivityInput) (any, error) {
	info, meter := activity.GetInfo(ctx), i.settings.Meter
	if info.HeartbeatTimeout > 0 {
		defer startHeartbeats(ctx, info.HeartbeatTimeout)()
	}
	for _, arg := range in.Args {
		if scope, ok := arg.(interface{ getRequestName() string }); ok && scope.getRequestName() != "" {
			ctx = cloud.WithRequestID(ctx, info.WorkflowExecution.RunID+"/"+scope.getRequestName())
		}
	}
	result, err := i.Next.ExecuteActivity(meter.CountCalls(ctx), in)
	meter.CountThrottle(err)
	switch {
	case err == nil:
		return result, nil
	case errors.Is(ctx.Err(), context.Canceled):
		return nil, temporal.NewApplicationErrorWithOptions("the worker stopped", interruptedType,
			temporal.ApplicationErrorOptions{Category: temporal.ApplicationErrorCategoryBenign})
	}
	// The retry policy of a wait has no limit, because it must survive any number
	// of worker restarts. Errors from the cloud are retried for Timing.Retry only.
	hasRetryTimeLeft := info.IsLocalActivity || time.Since(info.ScheduledTime) < i.settings.Timing.Retry
	return nil, encodeError(fault.From(err), fault.CodeOf(err).IsRetryable() && hasRetryTimeLeft)
}

func startHeartbeats(ctx context.Context, timeout time.Duration) (stop func()) {
	const heartbeatsPerTimeout = 4
	ctx, stop = context.WithCancel(ctx)
	go func() {
		for ticks := time.Tick(timeout / heartbeatsPerTimeout); ; {
			select {
			case <-ticks:
				activity.RecordHeartbeat(ctx)
			case <-ctx.Done():
				return
			}
		}
	}()
	return stop
}
