package saga

import (
	"errors"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/fault"
)

// NonBlockingError is the error of a compensation that has done all that the later ones depend on.
type NonBlockingError struct{ Cause error }

func (e *NonBlockingError) Error() string { return e.Cause.Error() }

func (e *NonBlockingError) Unwrap() error { return e.Cause }

// dueCompensation is a compensation, and the index of the step that it belongs to.
type dueCompensation struct {
	Step
	stepIndex int
	// isDone means that restoreRest has already run it successfully, while an earlier compensation kept failing.
	isDone bool
}

// rollBack returns a redirect if a compensation does, and then also the index of the first step that may no longer be applied.
func (s *Saga) rollBack(plan Plan, outcomes []fault.Outcome, cause error) (_ Result, _ *RedirectError, stepIndex int) {
	if !plan.Resumed && !slices.ContainsFunc(outcomes, func(outcome fault.Outcome) bool { return outcome != fault.Rejected }) {
		return Result{Ending: Unchanged, Cause: cause}, nil, 0
	}
	s.state = api.StateRollingBack
	s.hooks.OnStateChange()
	s.hooks.AwaitPendingRequests(s.ctx)
	due := listDueCompensations(plan, outcomes)
	for index := range due {
		err := s.runCompensation(due[index:])
		if redirect := asRedirect(err); redirect != nil {
			return Result{}, redirect, min(findEarliestCompensated(due, index), max(len(outcomes)-1, 0))
		} else if err != nil {
			result := Result{Ending: RollbackAborted, Cause: cause, CompensationError: err}
			for _, remaining := range due[index:] {
				if !remaining.isDone {
					result.RemainingTitles = append(result.RemainingTitles, remaining.Title)
				}
			}
			return result, nil, 0
		}
	}
	return Result{Ending: RolledBack, Cause: cause}, nil, 0
}

// runCompensation runs the first of the compensations until it succeeds. Before it pauses, it may run the others.
func (s *Saga) runCompensation(due []dueCompensation) error {
	compensation, rest, hasRestoredRest := due[0], due[1:], false
	if compensation.isDone {
		return nil
	}
	err := s.runUntilDone(compensation.Step, retryAlways, func(ctx workflow.Context, failure error) *RedirectError {
		if hasRestoredRest || !isNonBlocking(compensation.Step, failure) {
			return nil
		}
		hasRestoredRest = true
		return s.restoreRest(ctx, rest)
	})
	for index := range rest {
		rest[index].isDone = rest[index].isDone && (err != nil || !compensation.RepeatsLater)
	}
	return err
}

// restoreRest makes one attempt at each compensation that comes after one which is stuck, up to the first blocking failure.
func (s *Saga) restoreRest(ctx workflow.Context, rest []dueCompensation) *RedirectError {
	for index, compensation := range rest {
		if compensation.RunsLast || compensation.isDone {
			continue
		}
		_, err := s.attemptStep(ctx, compensation.Step)
		if rest[index].isDone = err == nil; err != nil && !isNonBlocking(compensation.Step, err) {
			return asRedirect(err)
		}
	}
	return nil
}

// findEarliestCompensated returns the lowest index of a step whose compensation has begun, once the one at currentIndex has.
func findEarliestCompensated(due []dueCompensation, currentIndex int) int {
	stepIndex := due[currentIndex].stepIndex
	for _, compensation := range due[currentIndex:] {
		if compensation.isDone {
			stepIndex = compensation.stepIndex
		}
	}
	return stepIndex
}

func isNonBlocking(compensation Step, failure error) bool {
	_, isMarked := errors.AsType[*NonBlockingError](failure)
	return (compensation.IsNonBlocking || isMarked) && asRedirect(failure) == nil
}

// listDueCompensations returns the compensations to run, starting with those of the latest step.
func listDueCompensations(plan Plan, outcomes []fault.Outcome) (due []dueCompensation) {
	for index, step := range slices.Backward(plan.Steps[:plan.CommitIndex]) {
		hasBegun := index < len(outcomes)
		for _, compensation := range step.Compensations {
			if compensation.OnlyIfApplied && hasBegun && outcomes[index] != fault.Rejected || !compensation.OnlyIfApplied && (hasBegun || plan.Resumed) {
				due = append(due, dueCompensation{Step: compensation, stepIndex: index})
			}
		}
	}
	return due
}
