package saga

import (
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/internal/fault"
)

// RunOrPause runs a step that has no compensation. It ignores a cancellation, pauses on
// every failure, and returns an error only if the operator aborts that pause or for a RedirectError.
func (s *Saga) RunOrPause(step Step) error {
	return s.runUntilDone(step, isTransient, func(workflow.Context, error) *RedirectError { return nil })
}

func retryAlways(error) bool { return true }

// isTransient is false where a failure shows that someone else has changed a resource. A step after the commit
// point may delete that resource, so it needs the operator's resume even once the other change has ended.
func isTransient(err error) bool {
	code := fault.CodeOf(err)
	return code != fault.Busy && code != fault.Conflict && code != fault.NoSurvivor
}

// runUntilDone is RunOrPause. During a pause it keeps trying for as long as shouldRetry accepts the failure. beforePause may run other steps.
func (s *Saga) runUntilDone(step Step, shouldRetry func(error) bool, beforePause func(workflow.Context, error) *RedirectError) error {
	ctx, _ := workflow.NewDisconnectedContext(s.ctx)
	for {
		// An operation that was paused before an upgrade stays as it is until the operator decides.
		isInherited := s.inheritedFailure != nil
		_, err := s.attemptStep(ctx, step)
		if err == nil || asRedirect(err) != nil {
			return err
		}
		if !isInherited {
			if redirect := beforePause(ctx, err); redirect != nil {
				return redirect
			}
		}
		isResumed, err := s.pauseAndRetry(ctx, step, err, func(err error) bool { return !isInherited && shouldRetry(err) })
		if redirect := asRedirect(err); redirect != nil && redirect.Direction == ToOperator {
			err = s.consultOperator(redirect)
			isResumed = err == nil
		}
		if !isResumed {
			return err
		}
	}
}

// pauseAndRetry pauses until the operator signals, or an attempt of its own succeeds or is redirected. It returns the last attempt's error.
func (s *Saga) pauseAndRetry(ctx workflow.Context, step Step, failure error, shouldRetry func(error) bool) (isResumed bool, _ error) {
	// The retry interval is the duration of the pause so far, divided by intervalDivisor. A short fault is then
	// noticed to be over soon, and a pause of a year makes too few attempts to reach Temporal's limit on a history.
	const intervalDivisor = 4
	pausedAt, signals := workflow.Now(ctx), s.beginPause(ctx, formatStuckReason(failure, shouldRetry(failure)))
	defer s.endPause()
	attemptCtx, cancelAttempt := workflow.WithCancel(ctx)
	defer cancelAttempt()
	workflow.Go(attemptCtx, func(ctx workflow.Context) {
		_ = workflow.Await(ctx, func() bool { return s.signals != signals }) // It fails only once the pause has ended.
		cancelAttempt()
	})
	for shouldRetry(failure) && workflow.Sleep(attemptCtx, max(s.retryInterval, workflow.Now(ctx).Sub(pausedAt)/intervalDivisor)) == nil {
		startedAt := workflow.Now(ctx)
		if _, err := step.Run(attemptCtx); err == nil {
			s.beginEntry(ctx, step, startedAt)(nil)
			return false, nil
		} else if asRedirect(err) != nil {
			return false, err
		} else if attemptCtx.Err() == nil {
			failure = wrapStepError(step, err)
			s.pauseReason = formatStuckReason(failure, shouldRetry(failure))
		}
	}
	_ = workflow.Await(ctx, func() bool { return s.signals != signals }) // ctx is never cancelled.
	return s.signals.abortCount == signals.abortCount, failure
}

func formatStuckReason(failure error, isRetried bool) string {
	reason := FormatSentence(failure.Error()) + " Fix the cause and resume, or abort to leave things as they are."
	if isRetried {
		reason += " Meanwhile berth keeps trying, at growing intervals."
	}
	return reason
}
