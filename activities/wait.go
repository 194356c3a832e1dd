package activities

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// pollStatus is what one read says about a change.
type pollStatus int

const (
	inProgress pollStatus = iota
	finished
	failed
	// reverted: the resource has its state from before the change, or the read is stale.
	reverted
	// missing: the resource is deleted, or too new to be listed.
	missing
)

// pollResult is a status, and a description of the state that was read.
type pollResult struct {
	status      pollStatus
	description string
	// mayHaveFailed marks a change that looks the same in progress as after a failure, which only a failureLog can then reveal.
	mayHaveFailed bool
}

func newPollResult(status pollStatus, format string, args ...any) pollResult {
	return pollResult{status: status, description: fmt.Sprintf(format, args...)}
}

// Tracking is what the workflow knows about the change that a wait is for.
type Tracking struct {
	// IsUnobserved means that the cloud has accepted the change, and no read has shown it yet.
	IsUnobserved bool `json:"unobserved,omitempty"`
	// IsReversal means that the desired state has held recently, so that a stale read can show it too.
	IsReversal bool `json:"reversal,omitempty"`
	// GuardsData means that a later step could destroy data if the wait ended too early.
	GuardsData bool `json:"guards_data,omitempty"`
}

// waitLimits are the durations of one wait.
type waitLimits struct {
	// timeout bounds a change that is in progress.
	timeout time.Duration
	// missingGrace and revertedGrace are how long reads may have that status before any has shown the change. Afterwards it is Timing.Revert.
	missingGrace, revertedGrace time.Duration
	// stablePeriod is how long reads must show the change finished.
	stablePeriod time.Duration
}

// waitForChange is waitUntil with the limits that the cloud's consistency and the change's history call for.
func (a *Activities) waitForChange(ctx context.Context, cloudName string, tracking Tracking, timeout time.Duration, poll func() (pollResult, error)) error {
	return a.waitForPredictedChange(ctx, cloudName, tracking, timeout, nil, poll)
}

// waitForPredictedChange is waitForChange with the durations of earlier changes of this kind, unless history is nil. This one must begin with the wait.
func (a *Activities) waitForPredictedChange(
	ctx context.Context, cloudName string, tracking Tracking, timeout time.Duration, history *durationHistory, poll func() (pollResult, error),
) error {
	driver, err := a.Clouds.GetDriver(ctx, cloudName)
	if err != nil {
		return err
	}
	traits, limits := driver.Properties(), waitLimits{timeout: timeout, missingGrace: a.Timing.Revert, revertedGrace: a.Timing.Revert}
	if tracking.IsUnobserved {
		limits.missingGrace, limits.revertedGrace = a.Timing.Consistency, a.Timing.GetConsistencyWindow(traits)
	}
	// Where no data is at stake, the delay is worth its cost only while the cloud's replicas are known to disagree.
	hasStaleReads := time.Since(time.Unix(0, a.staleReadTimes.getEntry(cloudName).Load())) < a.Timing.Consistency
	if tracking.IsReversal && (hasStaleReads || tracking.GuardsData && traits.EventuallyConsistent) {
		limits.stablePeriod = a.Timing.StableRead
	}
	schedule := a.newPollSchedule()
	if history != nil {
		schedule, poll = schedule.addPrediction(history, traits), history.recordDuration(schedule.start, poll)
	}
	return a.waitWithin(ctx, limits, schedule, poll)
}

// waitUntil polls until a change has finished, failed or taken longer than timeout.
func (a *Activities) waitUntil(ctx context.Context, timeout time.Duration, poll func() (pollResult, error)) error {
	return a.waitWithin(ctx, waitLimits{timeout: timeout, missingGrace: a.Timing.Consistency, revertedGrace: a.Timing.Revert}, a.newPollSchedule(), poll)
}

// waitWithin does not count time without a worker: a new attempt starts new limits.
func (a *Activities) waitWithin(ctx context.Context, limits waitLimits, schedule pollSchedule, poll func() (pollResult, error)) error {
	w := waitState{waitLimits: limits, revert: a.Timing.Revert, timeoutStart: schedule.start, lastProgress: schedule.start}
	for nextRead := schedule.getFirstReadTime(); ; {
		if err := sleepUntil(ctx, nextRead); err != nil {
			return err
		}
		result, err := poll()
		if err != nil && (ctx.Err() != nil || !fault.CodeOf(err).IsRetryable() || time.Since(w.timeoutStart) > limits.timeout) {
			return err
		}
		if err != nil {
			w.lastProgress = time.Now()
		} else if hasEnded, failure := w.addResult(result, time.Now()); hasEnded {
			return failure
		}
		nextRead = schedule.getNextReadTime(time.Now(), err != nil)
	}
}

// waitState decides from a series of reads how a change has ended.
type waitState struct {
	waitLimits
	revert time.Duration
	// timeoutStart is when a read first showed the change, or last showed it finished, so that lag does not count as the cloud's own time.
	timeoutStart, lastProgress time.Time
	// finishedSince is when the current run of reads that show the change finished began.
	finishedSince time.Time
	isObserved    bool
	// lackingReadCount is the number of consecutive reads whose status is reverted or missing.
	lackingReadCount int
}

// minLackingReadCount is how many consecutive reads must lack a change, besides the grace period, before it counts as failed.
// Slow reads, or the intervals of a long wait, leave so few in that period that all can be from replicas that lag.
const minLackingReadCount = 20

func (w *waitState) addResult(result pollResult, now time.Time) (hasEnded bool, failure error) {
	if result.status != finished {
		w.finishedSince = time.Time{}
	}
	if w.lackingReadCount++; result.status != reverted && result.status != missing {
		w.lackingReadCount = 0
	}
	switch result.status {
	case finished:
		w.finishedSince, w.timeoutStart, w.lastProgress = cmp.Or(w.finishedSince, now), now, now
		return now.Sub(w.finishedSince) >= w.stablePeriod, nil
	case inProgress:
		if w.lastProgress = now; !w.isObserved {
			w.isObserved, w.timeoutStart, w.missingGrace, w.revertedGrace = true, now, w.revert, w.revert
		}
		return now.Sub(w.timeoutStart) > w.timeout, fault.Errorf(fault.TimedOut, "%s after %s", result.description, w.timeout)
	case reverted:
		// The resource exists, so it is not too new to be listed.
		w.missingGrace = w.revertedGrace
		hasEnded = now.Sub(w.lastProgress) > w.revertedGrace && w.lackingReadCount >= minLackingReadCount
	case missing:
		hasEnded = now.Sub(w.lastProgress) > w.missingGrace && w.lackingReadCount >= minLackingReadCount
	case failed:
		hasEnded = true
	}
	return hasEnded, fault.Errorf(fault.Failed, "%s", result.description)
}

// failureLog is a driver whose cloud reverts a failed change silently, and records the failure only in a log.
// Each method returns why the server's latest change of its kind failed, or "" if that change has not failed.
type failureLog interface {
	GetAttachFailure(ctx context.Context, serverID string) (string, error)
	GetDetachFailure(ctx context.Context, serverID string) (string, error)
	GetStateFailure(ctx context.Context, serverID string, desired cloud.ServerState) (string, error)
	GetReimageFailure(ctx context.Context, serverID string) (string, error)
	GetResizeFailure(ctx context.Context, serverID string) (string, error)
	GetInterfaceFailure(ctx context.Context, serverID string, attach bool) (string, error)
	GetLatestFailure(ctx context.Context, serverID string) (string, error)
}

// readFailureLog returns "" if the cloud has no failureLog or the read fails, since no wait depends on that log.
func (a *Activities) readFailureLog(ctx context.Context, cloudName string, getFailure func(failureLog) (string, error)) (reason string) {
	driver, _ := a.Clouds.GetDriver(ctx, cloudName)
	if log, ok := driver.(failureLog); ok {
		reason, _ = getFailure(log)
	}
	return reason
}

// withFailureLog wraps poll so that a change which appears reverted fails without waiting for Timing.Revert, once the
// cloud's log confirms it. A stale read could show an older failure, so two reads in a row must give the same reason.
func (a *Activities) withFailureLog(
	ctx context.Context, cloudName string, getFailure func(failureLog) (string, error), poll func() (pollResult, error),
) func() (pollResult, error) {
	const pollsPerLogRead = 4
	var previousReason string
	var nextRead time.Time
	return func() (pollResult, error) {
		s, err := poll()
		if err != nil || s.status != reverted && !s.mayHaveFailed || time.Now().Before(nextRead) {
			return s, err
		}
		reason := a.readFailureLog(ctx, cloudName, getFailure)
		if reason != "" && reason == previousReason {
			return newPollResult(failed, "%s; %s", s.description, reason), nil
		}
		previousReason, nextRead = reason, time.Now().Add(pollsPerLogRead*a.Timing.Poll)
		return s, nil
	}
}

// waitUnbatched is waitUntil for reads that no poller batches. Their interval grows sooner, so that many waits stay within a rate limit.
func (a *Activities) waitUnbatched(ctx context.Context, timeout time.Duration, poll func() (pollResult, error)) error {
	start := time.Now()
	return a.waitUntil(ctx, timeout, func() (pollResult, error) {
		s, err := poll()
		if s.status != finished {
			err = cmp.Or(err, a.sleepUntilTick(ctx, unbatchedSlowdown*time.Since(start), false))
		}
		return s, err
	})
}

const unbatchedSlowdown = 5
