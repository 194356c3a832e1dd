package batch_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/time/rate"

	"slices"

	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/batch"
)

func TestConcurrentReadsShareRequestsWithinTheRateLimit(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const waits, size, perSecond, seconds = 500, 200, 8, 10
		var requests atomic.Int64
		options := batch.Options{Limiter: rate.NewLimiter(perSecond, 1), BatchSize: size, MinDelay: time.Millisecond, Timeout: time.Second}
		b := batch.New(options, func(_ context.Context, ids []string) ([]string, error) {
			requests.Add(1)
			assert.LessOrEqual(t, len(ids), size)
			return ids, nil
		}, func(id string) string { return id })

		var all sync.WaitGroup
		for i := range waits {
			all.Go(func() {
				reads := 0
				for start := time.Now(); time.Since(start) < seconds*time.Second; reads++ {
					found, err := b.GetOne(t.Context(), strconv.Itoa(i))
					if assert.NoError(t, err) {
						assert.Equal(t, strconv.Itoa(i), found)
					}
				}
				assert.GreaterOrEqual(t, reads, seconds, "every caller gets at least one read a second")
			})
		}
		all.Wait()

		assert.LessOrEqual(t, requests.Load(), int64(perSecond*(seconds+1)))
	})
}

func TestABatchIsNotBatchedAgain(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		getID := func(id string) string { return id }
		var requests [][]string
		innerLimiter := rate.NewLimiter(1, 1)
		inner := batch.New(batch.Options{Limiter: innerLimiter, BatchSize: 2, MinDelay: time.Minute, Timeout: time.Second},
			func(_ context.Context, ids []string) ([]string, error) {
				requests = append(requests, ids)
				return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return id == "absent" }), nil
			}, getID)
		outer := batch.New(batch.Options{Limiter: rate.NewLimiter(1, 1), BatchSize: 10, MinDelay: time.Millisecond, Timeout: time.Hour}, inner.GetMany, getID)
		start := time.Now()

		found, err := outer.GetMany(t.Context(), []string{"c", "absent", "b", "c"})

		require.NoError(t, err)
		assert.Equal(t, []string{"b", "c"}, found)
		assert.Equal(t, [][]string{{"absent", "b"}, {"c"}}, requests)
		assert.Equal(t, time.Millisecond, time.Since(start))
		assert.True(t, innerLimiter.Allow(), "the inner reader's token is unused")
	})
}
