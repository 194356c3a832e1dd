package activities

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/berth/berth/internal/batch"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/metrics"
)

// poller makes the reads of all waits on one cloud, in batches and within one budget.
type poller struct {
	traits  cloud.Properties
	servers *batch.Reader[cloud.Server]
	volumes *batch.Reader[cloud.Volume]
	// snapshots is nil unless the driver is a Snapshotter.
	snapshots *batch.Reader[cloud.Snapshot]

	attachDurations, detachDurations durationHistory
}

func (a *Activities) getPoller(ctx context.Context, cloudName string) (*poller, error) {
	driver, err := a.Clouds.GetDriver(ctx, cloudName)
	if err != nil {
		return nil, err
	}
	// Bound and unbound names of one cloud share its budget.
	cloudName, _ = ParseCloud(cloudName)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.pollers == nil {
		a.pollers = map[string]*poller{}
	}
	if a.pollers[cloudName] == nil {
		a.pollers[cloudName] = newPoller(driver, a.Timing.Call, a.Meter)
	}
	return a.pollers[cloudName], nil
}

func newPoller(driver cloud.Driver, timeout time.Duration, meter *metrics.Meter) *poller {
	traits := driver.Properties()
	budget := batch.Options{
		// The burst is five seconds' budget, so that the reads of a few short waits in a row are not delayed.
		Limiter:   rate.NewLimiter(rate.Limit(traits.PollsPerSecond), max(1, int(5*traits.PollsPerSecond))),
		BatchSize: traits.ReadBatchSize, Timeout: timeout,
		// All waits poll on a common tick, and this short delay collects their reads into one batch.
		MinDelay: 2 * time.Millisecond,
	}
	p := &poller{
		traits:  traits,
		servers: batch.New(budget, withThrottleCount(meter, driver.GetServers), func(s cloud.Server) string { return s.ID }),
		volumes: batch.New(budget, withThrottleCount(meter, driver.GetVolumes), func(v cloud.Volume) string { return v.ID }),
	}
	if snapshotter, ok := driver.(cloud.Snapshotter); ok {
		p.snapshots = batch.New(budget, withThrottleCount(meter, snapshotter.GetSnapshots), func(s cloud.Snapshot) string { return s.ID })
	}
	return p
}

func withThrottleCount[T any](meter *metrics.Meter, fetch batch.Fetch[T]) batch.Fetch[T] {
	return func(ctx context.Context, ids []string) ([]T, error) {
		found, err := fetch(ctx, ids)
		meter.CountThrottle(err)
		return found, err
	}
}
