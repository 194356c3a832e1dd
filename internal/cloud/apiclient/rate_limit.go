package apiclient

import (
	"context"
	"sync"

	"golang.org/x/time/rate"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// Bucket describes a token bucket at a rate share of 1. Requests with equal Buckets share its tokens.
type Bucket struct {
	// Name comes from a fixed set, such as an API's actions, and never from a resource's ID.
	Name      string
	PerSecond float64
	Burst     int
}

// RateLimiter keeps one worker's requests to one cloud within its share of that cloud's rate limits. It is safe for concurrent use.
type RateLimiter struct {
	share cloud.RateShare

	mu       sync.Mutex
	limiters map[Bucket]*rate.Limiter
}

// NewRateLimiter returns a limiter whose buckets are all full.
func NewRateLimiter(share cloud.RateShare) *RateLimiter {
	return &RateLimiter{share: share, limiters: map[Bucket]*rate.Limiter{}}
}

// Share returns the fraction of each bucket that the limiter allows.
func (l *RateLimiter) Share() cloud.RateShare { return l.share }

// WaitForToken blocks until the bucket allows one request. If ctx would end first, it fails
// with Throttled, whose outcome is Rejected, so the caller knows that nothing can still arrive.
func (l *RateLimiter) WaitForToken(ctx context.Context, bucket Bucket, requestName string) error {
	if err := l.getLimiter(bucket).Wait(ctx); err != nil {
		return fault.Errorf(fault.Throttled, "%s was not sent: the call was cancelled, or would have timed out, "+
			"under this worker's rate limit of %.3g requests a second", requestName, l.share.ScaleRate(bucket.PerSecond))
	}
	return nil
}

func (l *RateLimiter) getLimiter(bucket Bucket) *rate.Limiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.limiters[bucket] == nil {
		l.limiters[bucket] = l.share.NewLimiter(bucket.PerSecond, bucket.Burst)
	}
	return l.limiters[bucket]
}
