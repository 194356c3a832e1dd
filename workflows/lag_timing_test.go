package workflows_test

import (
	"time"

	"github.com/berth/berth/internal/berthtest"
)

// allowForLag makes the consistency window longer than ownLag, and a stable read longer than externalLag.
func allowForLag(s *berthtest.Settings) {
	s.Timing.Consistency, s.Timing.StableRead = time.Minute, externalLag+time.Second
}

// retryWhilePaused shortens the environment's interval, which otherwise leaves each pause for the test to end.
func retryWhilePaused(s *berthtest.Settings) { s.Timing.PauseRetry = 200 * time.Millisecond }
