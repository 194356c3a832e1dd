package activities

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/fault"
)

func TestFewSlowReadsDoNotFailAChange(t *testing.T) {
	const grace = 15 * time.Second
	for _, status := range []pollStatus{reverted, missing} {
		now := time.Now()
		w := waitState{timeout: time.Hour, missingGrace: grace, revertedGrace: grace, revert: grace, timeoutStart: now, lastProgress: now}
		addRead := func(status pollStatus) (bool, error) {
			now = now.Add(grace)
			return w.addResult(pollResult{status: status}, now)
		}
		// A read that shows the change in progress restarts the count.
		for range 2 {
			_, _ = addRead(inProgress)
			for range minLackingReadCount - 1 {
				hasEnded, _ := addRead(status)
				require.False(t, hasEnded)
			}
		}
		hasEnded, err := addRead(status)
		assert.True(t, hasEnded)
		assert.Equal(t, fault.Failed, fault.CodeOf(err))
	}
}
