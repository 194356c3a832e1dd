//go:build e2e

package restore_test

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/temporal"

	"github.com/berth/berth/internal/fault"
)

// holdPoint is one activity of an operation, at whose start the backup is taken. Temporal records nothing
// between an activity's start and its result, so a backup at a change stands for the moments just before and just
// after the cloud has applied it. A backup at the next activity is the first that has the change's result.
type holdPoint struct {
	activityType string
	// occurrence counts from 1 among the operation's activities of this type.
	occurrence int
	isChange   bool
}

func (p holdPoint) String() string { return fmt.Sprint(p.activityType, "-", p.occurrence) }

// trace records the activities of one operation, and holds it at one of them.
type trace struct {
	// holdAt is the zero value for an operation that is never held.
	holdAt holdPoint
	// failsOnRelease makes the held activity fail instead of running.
	failsOnRelease bool
	// taskToken receives the token of the held activity.
	taskToken chan []byte

	mutex  sync.Mutex
	points []holdPoint
}

// addPoint records the first attempt of an activity, and returns its point.
func (t *trace) addPoint(activityType string, isChange bool) holdPoint {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	point := holdPoint{activityType, 1, isChange}
	for _, earlier := range t.points {
		if earlier.activityType == activityType {
			point.occurrence++
		}
	}
	t.points = append(t.points, point)
	return point
}

// gate is a worker's interceptor that applies the traces.
type gate struct {
	interceptor.InterceptorBase
	// traces maps a workflow ID to its *trace.
	traces sync.Map
	// released is closed once the backup has been taken.
	released chan struct{}
	// lifetime ends every activity. Stopping a worker would otherwise wait minutes for those that are held.
	lifetime context.Context
}

func (g *gate) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	return &gatedActivity{interceptor.ActivityInboundInterceptorBase{Next: next}, g}
}

type gatedActivity struct {
	interceptor.ActivityInboundInterceptorBase
	gate *gate
}

func (a *gatedActivity) ExecuteActivity(ctx context.Context, in *interceptor.ExecuteActivityInput) (any, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(a.gate.lifetime, cancel)()
	info := activity.GetInfo(ctx)
	if info.ActivityType.Name == "AwaitClose" {
		// No holder of a lock is terminated here, so the mutexes' long polls for that would only cost CPU time.
		<-ctx.Done()
		return nil, ctx.Err()
	}
	// The ID of a change is activities.Attempt.String, which ends with the counts of earlier attempts.
	isChange := strings.HasPrefix(info.ActivityID, "change-")
	isRetry := info.Attempt > 1 || isChange && !strings.HasSuffix(info.ActivityID, "-0-0")
	stored, isTraced := a.gate.traces.Load(info.WorkflowExecution.ID)
	if !isTraced || info.IsLocalActivity || isRetry {
		return a.Next.ExecuteActivity(ctx, in)
	}
	if t := stored.(*trace); t.addPoint(info.ActivityType.Name, isChange) == t.holdAt {
		t.taskToken <- info.TaskToken
		select {
		case <-a.gate.released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if t.failsOnRelease {
			return nil, temporal.NewNonRetryableApplicationError("the test has failed this activity", string(fault.Invalid), nil)
		}
	}
	return a.Next.ExecuteActivity(ctx, in)
}
