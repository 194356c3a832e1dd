package cloud

import (
	"cmp"

	"golang.org/x/time/rate"
)

// RateShare is the fraction of a cloud's rate limits that one worker may use. The zero value means 1.
type RateShare float64

// ScaleRate returns the worker's share of perSecond.
func (s RateShare) ScaleRate(perSecond float64) float64 { return float64(cmp.Or(s, 1)) * perSecond }

// NewLimiter returns a token bucket with the worker's share of perSecond and of burst. Its burst is at least 1.
func (s RateShare) NewLimiter(perSecond float64, burst int) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(s.ScaleRate(perSecond)), max(1, int(s.ScaleRate(float64(burst)))))
}
