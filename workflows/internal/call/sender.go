package call

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/markdown"
)

// Sender runs the activities that change something.
//
// It retries them in the workflow, because a retry policy would hide that an earlier
// attempt got no response, and the workflow must know whether a request may still arrive.
type Sender struct {
	*Reader
	// PendingUntil is when the last request without a response can no longer arrive, whatever became of its retries.
	PendingUntil time.Time

	callCount int
	outcome   fault.Outcome
}

// scoped is a pointer to an input that embeds an activities.Scope.
type scoped[In any] interface {
	*In
	GetScope() *activities.Scope
}

// SendForResult runs a change until it succeeds, fails permanently, or has been retried for
// Timing.Retry. A cancelled ctx prevents further attempts, but never interrupts one that has begun.
func (s *Sender) SendForResult[In, Out any, P scoped[In]](ctx workflow.Context, activity activities.Change[In, Out], in In) (out Out, err error) {
	s.callCount++
	attempt := activities.Attempt{Call: s.callCount}
	for interval := s.Timing.Backoff; ctx.Err() == nil; interval = min(2*interval, s.Timing.MaxBackoff()) {
		// The attempt stays the same, so that a request without a response keeps its request ID at the cloud.
		err = s.retryUntilConfigured(ctx, func(bool) (err error) {
			out, err = s.sendAttempt[In, Out, P](ctx, activity, in, attempt)
			return err
		})
		if temporal.IsCanceledError(err) || !fault.CodeOf(err).IsRetryable() {
			return out, err
		}
		if fault.OutcomeOf(err) == fault.Unknown {
			attempt.UnknownCount++
		} else {
			attempt.RejectedCount++
		}
		if attempt.UnknownCount+attempt.RejectedCount == s.Timing.MaxAttempts() {
			return out, fmt.Errorf("%w (tried for %s)", err, s.Timing.Retry)
		}
		s.RetryCause = err.Error()
		_ = workflow.Sleep(ctx, interval) // The loop's condition detects a cancellation.
		s.RetryCause = ""
	}
	return out, ctx.Err()
}

// Send is SendForResult for an activity without a result.
func (s *Sender) Send[In any, P scoped[In]](ctx workflow.Context, activity activities.Change[In, activities.None], in In) error {
	_, err := s.SendForResult[In, activities.None, P](ctx, activity, in)
	return err
}

// SendOnce is Send without retries.
func (s *Sender) SendOnce[In, Out any, P scoped[In]](ctx workflow.Context, activity activities.Change[In, Out], in In) error {
	s.callCount++
	_, err := s.sendAttempt[In, Out, P](ctx, activity, in, activities.Attempt{Call: s.callCount})
	return err
}

// TrackOutcome returns the combined outcome of the changes that run sends. Calls must not overlap.
func (s *Sender) TrackOutcome(run func() error) (fault.Outcome, error) {
	s.outcome = fault.Rejected
	err := run()
	return s.outcome, err
}

// Outcome returns the combined outcome so far of the current TrackOutcome.
func (s *Sender) Outcome() fault.Outcome { return s.outcome }

func (s *Sender) sendAttempt[In, Out any, P scoped[In]](ctx workflow.Context, activity activities.Change[In, Out], in In, attempt activities.Attempt) (out Out, err error) {
	scope := P(&in).GetScope()
	scope.Attempt, scope.Expectations = attempt, s.GetExpectations(ctx, scope.VolumeFilter...)
	setOutcome := s.addEffects(ctx, scope.Effects)
	options := workflow.ActivityOptions{StartToCloseTimeout: s.Timing.Call, Summary: markdown.Summary(s.Summary)}
	if activity.InGuest {
		options = s.newHeartbeatOptions()
	}
	options.ActivityID, options.RetryPolicy = attempt.String(), &temporal.RetryPolicy{MaximumAttempts: 1}
	ctx = workflow.WithActivityOptions(IgnoreCancel(ctx), options)
	err = activities.DecodeError(workflow.ExecuteActivity(ctx, activity.Name, in).Get(ctx, &out))
	if setOutcome(fault.OutcomeOf(err)); fault.OutcomeOf(err) == fault.Unknown {
		s.PendingUntil = workflow.Now(ctx).Add(s.Timing.Call)
	}
	if !scope.OmitsOutcome {
		s.outcome = max(s.outcome, fault.OutcomeOf(err))
	}
	return out, err
}
