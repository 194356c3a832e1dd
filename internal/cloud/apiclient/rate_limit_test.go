package apiclient_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/fault"
)

// newLimitedSender returns a function that sends one request at a rate share of 0.25,
// which allows 3 at once and then one every 10 s for each method. It also returns the count of those that arrived.
func newLimitedSender(t *testing.T) (send func(ctx context.Context, method string) error, arrivedCount *atomic.Int64) {
	arrivedCount = new(atomic.Int64)
	server := httptest.NewTestServer(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrivedCount.Add(1) }))
	options := apiclient.Options{RateLimiter: apiclient.NewRateLimiter(0.25), Transport: server.Client().Transport}
	client := http.Client{Transport: options.NewTransport(nil, func(request *http.Request) apiclient.Bucket {
		return apiclient.Bucket{Name: request.Method, PerSecond: 0.4, Burst: 12}
	})}
	return func(ctx context.Context, method string) error {
		request, err := http.NewRequestWithContext(ctx, method, server.URL, nil)
		require.NoError(t, err)
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}, arrivedCount
}

func TestARequestBeyondTheRateShareIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		send, arrivedCount := newLimitedSender(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()

		var codes []fault.Code
		for range 5 {
			if err := send(ctx, http.MethodGet); err != nil {
				codes = append(codes, fault.CodeOf(err))
				assert.Equal(t, fault.Rejected, fault.OutcomeOf(err))
			}
		}

		assert.EqualValues(t, 3, arrivedCount.Load())
		assert.Equal(t, []fault.Code{fault.Throttled, fault.Throttled}, codes)
		assert.NoError(t, send(ctx, http.MethodPost), "another bucket has its own tokens")
	})
}

func TestARequestWithoutADeadlineWaitsForItsToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		send, arrivedCount := newLimitedSender(t)
		start := time.Now()

		for range 5 {
			require.NoError(t, send(t.Context(), http.MethodGet))
		}

		assert.EqualValues(t, 5, arrivedCount.Load())
		assert.InDelta(t, 20, time.Since(start).Seconds(), 0.001)
	})
}
