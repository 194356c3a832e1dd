package metrics

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

const taskQueueLabel = "task_queue"

// Snapshot is the state of a task queue's operations at one time.
type Snapshot struct {
	ReadAt time.Time
	// Clouds is keyed by the cloud's name as requests give it.
	Clouds map[string]OperationCounts
}

// OperationCounts describes the operations on one cloud.
type OperationCounts struct {
	// OpenCount includes PausedCount.
	OpenCount, PausedCount, TerminatedCount int
	// OldestStart is when the oldest open operation began. It is zero if none is open.
	OldestStart time.Time
}

// AddCounts returns the counts of both sets of operations.
func (c OperationCounts) AddCounts(other OperationCounts) OperationCounts {
	c.OpenCount += other.OpenCount
	c.PausedCount += other.PausedCount
	c.TerminatedCount += other.TerminatedCount
	if c.OldestStart.IsZero() || (!other.OldestStart.IsZero() && other.OldestStart.Before(c.OldestStart)) {
		c.OldestStart = other.OldestStart
	}
	return c
}

// ObserveWorker exports a worker's gauges. Each scrape calls getSnapshot, which returns nil until there is one.
// The gauges of operations are absent until then, because a 0 would resolve their alerts at each restart.
func (m *Meter) ObserveWorker(taskQueue string, getSnapshot func() *Snapshot) {
	meter := m.Provider().Meter(scopeName)
	newGauge := func(name, help string) metric.Float64ObservableGauge {
		return mustCreate(meter.Float64ObservableGauge(name, metric.WithDescription(help)))
	}
	var (
		worker      = newGauge("berth_worker_info", "1 in each worker.")
		snapshotAge = newGauge("berth_operations_snapshot_age_seconds", "The time since the worker last listed the operations.")
		open        = newGauge("berth_operations_open", "Open operations, paused ones included.")
		paused      = newGauge("berth_operations_paused", "Operations that wait for an operator.")
		terminated  = newGauge("berth_operations_terminated", "Recent operations that ended with no rollback, and that no later one has finished.")
		oldestAge   = newGauge("berth_operations_oldest_age_seconds", "The age of the oldest open operation.")
	)
	queue, registeredAt := attribute.String(taskQueueLabel, taskQueue), time.Now()
	mustCreate(meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		observer.ObserveFloat64(worker, 1, metric.WithAttributes(queue))
		snapshot := getSnapshot()
		if snapshot == nil {
			observer.ObserveFloat64(snapshotAge, getAgeSeconds(registeredAt), metric.WithAttributes(queue))
			return nil
		}
		observer.ObserveFloat64(snapshotAge, getAgeSeconds(snapshot.ReadAt), metric.WithAttributes(queue))
		for cloud, counts := range m.groupByCloudLabel(snapshot) {
			labels := metric.WithAttributes(queue, attribute.String(cloudLabel, cloud))
			observer.ObserveFloat64(open, float64(counts.OpenCount), labels)
			observer.ObserveFloat64(paused, float64(counts.PausedCount), labels)
			observer.ObserveFloat64(terminated, float64(counts.TerminatedCount), labels)
			observer.ObserveFloat64(oldestAge, getAgeSeconds(counts.OldestStart), labels)
		}
		return nil
	}, worker, snapshotAge, open, paused, terminated, oldestAge))
}

// groupByCloudLabel returns an entry for each value of the label, also for a cloud with no operations.
func (m *Meter) groupByCloudLabel(snapshot *Snapshot) map[string]OperationCounts {
	grouped := map[string]OperationCounts{unknownCloud: {}}
	for _, name := range m.getCloudNames() {
		grouped[name] = OperationCounts{}
	}
	for name, counts := range snapshot.Clouds {
		label := m.getCloudLabel(name)
		grouped[label] = grouped[label].AddCounts(counts)
	}
	return grouped
}

func getAgeSeconds(since time.Time) float64 {
	if since.IsZero() {
		return 0
	}
	// Temporal's clock may be ahead of this machine's.
	return max(time.Since(since).Seconds(), 0)
}

// ObserveReadiness exports berth_ready. Each scrape calls checkReadiness.
func (m *Meter) ObserveReadiness(taskQueue string, checkReadiness func(context.Context) error) {
	mustCreate(m.Provider().Meter(scopeName).Int64ObservableGauge("berth_ready",
		metric.WithDescription("1 if Temporal responds and its database accepts writes, and otherwise 0."),
		metric.WithInt64Callback(func(ctx context.Context, observer metric.Int64Observer) error {
			var value int64
			if checkReadiness(ctx) == nil {
				value = 1
			}
			observer.Observe(value, metric.WithAttributes(attribute.String(taskQueueLabel, taskQueue)))
			return nil
		})))
}
