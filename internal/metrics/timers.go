package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.temporal.io/sdk/workflow"
)

// timer is a histogram that workflows record through the Temporal SDK, which records nothing during a replay.
type timer struct {
	name, help string
	// labels are the attributes to export. Any others that the SDK adds are dropped.
	labels []attribute.Key
}

var (
	operationTimer = timer{"berth_operation_seconds", "Operations that have ended.", []attribute.Key{cloudLabel, "workflow_type", "outcome"}}
	stepTimer      = timer{"berth_step_seconds", "Steps that have ended.", []attribute.Key{cloudLabel, "step", "outcome"}}
	lockWaitTimer  = timer{"berth_lock_wait_seconds", "Waits for a lock.", []attribute.Key{cloudLabel, "kind"}}
)

// RecordStep records the end of a step of the given kind. ctx must derive from that of WithRequest.
func RecordStep(ctx workflow.Context, kind, outcome string, duration time.Duration) {
	stepTimer.recordDuration(ctx, map[string]string{"step": kind, "outcome": outcome}, duration)
}

// RecordLockWait records a wait for a lock on a resource of the given kind. ctx must derive from that of WithRequest.
func RecordLockWait(ctx workflow.Context, kind string, duration time.Duration) {
	lockWaitTimer.recordDuration(ctx, map[string]string{"kind": kind}, duration)
}

func (t timer) recordDuration(ctx workflow.Context, tags map[string]string, duration time.Duration) {
	if request := getRequest(ctx); !request.isDryRun {
		tags[cloudLabel] = request.cloud
		workflow.GetMetricsHandler(ctx).WithTags(tags).Timer(t.name).Record(duration)
	}
}

// buildView returns the view that gives the timer its help text, labels and buckets, which range from 50 ms to 55 minutes.
func (t timer) buildView() metric.View {
	return metric.NewView(metric.Instrument{Name: t.name}, metric.Stream{
		Description:     t.help,
		AttributeFilter: attribute.NewAllowKeysFilter(t.labels...),
		Aggregation:     metric.AggregationExplicitBucketHistogram{Boundaries: prometheus.ExponentialBuckets(0.05, 4, 9)},
	})
}
