package activities

import (
	"context"
	"fmt"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

// Scope is the part of an input that says where a change goes, and what must hold for it.
type Scope struct {
	Cloud string `json:"cloud"`
	// Locks are the IDs of the mutexes that the workflow run must hold.
	Locks    []string       `json:"locks,omitempty"`
	Survivor *plan.Survivor `json:"survivor,omitempty"`
	// Record, if set, must be in the cloud as this run has left it.
	Record  *plan.RecordRef `json:"record,omitempty"`
	Attempt Attempt         `json:"attempt,omitzero"`
	Expectations

	// VolumeFilter limits the expectations that the activity gets to those about these volumes. It stays in the workflow.
	VolumeFilter []string `json:"-"`
	// Effects is what reads must show if the change is applied. It stays in the workflow.
	Effects []consistency.Expectation `json:"-"`
	// OmitsOutcome keeps the change out of the outcome of the step that is in progress. It stays in the workflow.
	OmitsOutcome bool `json:"-"`
}

func (s Scope) getCloud() string { return s.Cloud }

// Attempt identifies one attempt at a change.
type Attempt struct {
	// Call numbers the changes of a workflow run.
	Call int `json:"call"`
	// RejectedCount and UnknownCount count the earlier attempts that got an error response, and no response.
	RejectedCount int `json:"rejected_count,omitempty"`
	UnknownCount  int `json:"unknown_count,omitempty"`
}

func (a Attempt) isFirst() bool { return a.RejectedCount+a.UnknownCount == 0 }

// isFirstWithin reports whether this is the first attempt, and its activity has started less than maxAge after since, by Temporal's clock.
func (a Attempt) isFirstWithin(ctx context.Context, since time.Time, maxAge time.Duration) bool {
	return a.isFirst() && activity.GetInfo(ctx).StartedTime.Sub(since) < maxAge
}

// String returns the attempt's activity ID, which replay compares with the history's.
func (a Attempt) String() string {
	return fmt.Sprintf("change-%d-%d-%d", a.Call, a.RejectedCount, a.UnknownCount)
}

// GetScope gives the workflow's retry loop the Scope of any input that embeds one.
func (s *Scope) GetScope() *Scope { return s }

// getRequestName returns a name that stays the same while a change is repeated for lack of a response, and is new after a rejection.
func (s Scope) getRequestName() string {
	if s.Attempt.Call == 0 {
		return ""
	}
	return Attempt{Call: s.Attempt.Call, RejectedCount: s.Attempt.RejectedCount}.String()
}

// ServerScope is the scope of a call that concerns one server.
type ServerScope struct {
	Scope
	Server string `json:"server"`
}

// change is one request to a cloud, and the read that precedes it.
type change[T any] struct {
	read func() (T, error)
	// isDone, if set, reports that the request is not needed.
	isDone func(T) bool
	// check, if set, returns why the request must not be sent now.
	check func(T) error
	send  func() error
	// skipsRead means that a read has just found the request needed and safe.
	skipsRead bool
}

// sendIfNeeded sends the request if it is needed and safe. The read filter has discarded the reads that lack berth's own changes. Against a
// single read that lacks someone else's, it takes two consecutive reads to skip the request, and several to return a permanent error from check.
func (c change[T]) sendIfNeeded(ctx context.Context, timing Timing) error {
	if c.skipsRead {
		return c.sendBeforeDeadline(ctx)
	}
	start := time.Now()
	for wasDone, rejectedCount := false, 0; ; time.Sleep(timing.Poll) {
		state, err := c.read()
		if err != nil {
			return err
		}
		if c.isDone != nil && c.isDone(state) {
			if wasDone {
				return nil
			}
			wasDone = true
			continue
		}
		wasDone = false
		if c.check != nil {
			err = c.check(state)
		}
		if err == nil {
			return c.sendBeforeDeadline(ctx)
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
		// A rollback gives up on a resource that is lost, yet a stale read, or a volume whose server was just deleted, looks the same for a moment.
		if code := fault.CodeOf(err); (code == fault.VolumeLost || code == fault.ServerLost) && time.Since(start) < timing.StableRead {
			continue
		}
		if rejectedCount++; rejectedCount == confirmingReadCount || fault.CodeOf(err).IsRetryable() {
			return err
		}
	}
}

func (c change[T]) sendBeforeDeadline(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && time.Now().After(deadline) {
		// A worker that was frozen after its read can get here before the context's timer fires,
		// by when Temporal has timed the activity out and the workflow may have moved on.
		return context.DeadlineExceeded
	}
	return retryIfNotFound(c.send())
}

// retryIfNotFound makes NotFound retryable, because clouds also return it for a resource that is very new.
func retryIfNotFound(err error) error {
	if fault.CodeOf(err) == fault.NotFound {
		return fault.Errorf(fault.Busy, "%v", err)
	}
	return err
}
