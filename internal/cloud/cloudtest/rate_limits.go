package cloudtest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/fault"
)

// minRateShare is the lowest rate_share that a worker accepts. It leaves each token bucket a burst of a few requests.
const minRateShare = 0.01

// openLimitedDriver returns a driver at minRateShare whose buckets have refilled since it was opened.
func (f fixture) openLimitedDriver(t *testing.T) cloud.Driver {
	t.Helper()
	driver, err := f.simulation.OpenDriver(t.Context(), apiclient.NewRateLimiter(minRateShare))
	require.NoError(t, err)
	time.Sleep(time.Hour)
	return driver
}

// requireRateLimit repeats call with a timeout that is too short for any bucket to refill, and checks that few
// requests arrive. Without a limit, each call would send at least one. It returns the last call's error.
func requireRateLimit(t *testing.T, f fixture, call func(context.Context) error) (lastErr error) {
	t.Helper()
	const callCount, maxRequestCount = 60, 20
	earlierCount := f.simulation.CountRequests()
	for range callCount {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		lastErr = call(ctx)
		cancel()
	}
	require.LessOrEqual(t, f.simulation.CountRequests()-earlierCount, maxRequestCount, "requests from %d calls", callCount)
	// A read that several callers share is sent even after they have timed out, so let it end within the bubble.
	time.Sleep(time.Hour)
	return lastErr
}

// checkRateLimitOfOpening covers the requests of a driver's constructor, which a worker
// repeats at every use until the driver knows its account.
func checkRateLimitOfOpening(t *testing.T, f fixture, _ cloud.Driver) {
	limiter := apiclient.NewRateLimiter(minRateShare)
	err := requireRateLimit(t, f, func(ctx context.Context) error {
		_, err := f.simulation.OpenDriver(ctx, limiter)
		return err
	})
	// A driver that sends no request to open always succeeds.
	requireCode(t, err, fault.Throttled, "")
}

func checkRateLimitedChangeIsRejected(t *testing.T, f fixture, _ cloud.Driver) {
	driver := f.openLimitedDriver(t)
	f.stopServer(t, f.serverID)

	err := requireRateLimit(t, f, func(ctx context.Context) error { return driver.StartServer(ctx, f.AbsentIDs.Server) })

	requireCode(t, err, fault.Throttled)
	assert.Equal(t, fault.Rejected, fault.OutcomeOf(err))
	require.ErrorContains(t, err, "was not sent")
	require.NoError(t, driver.StartServer(t.Context(), f.serverID), "the bucket has refilled")
}
