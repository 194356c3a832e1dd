package saga

import (
	"errors"

	"go.temporal.io/sdk/workflow"
)

// Direction is where a RedirectError sends a saga.
type Direction int

// The directions.
const (
	// ToCommitPoint skips the remaining steps before the commit point, because another run has passed it.
	ToCommitPoint Direction = iota
	// Forward runs all the remaining steps as if they came after the commit point, because no rollback is possible.
	Forward
	// ToOperator pauses. A resume runs the step again, and an abort acts as ToEnd.
	ToOperator
	// ToEnd ends the saga with no further step or compensation.
	ToEnd
)

// RedirectError is the error of a step or a compensation which has found that the cloud's state contradicts
// this run's history, as it does after Temporal's database has been restored from a backup.
type RedirectError struct {
	Direction Direction
	Reason    string
}

func (r *RedirectError) Error() string { return r.Reason }

func asRedirect(err error) *RedirectError {
	redirect, _ := errors.AsType[*RedirectError](err)
	return redirect
}

// consultOperator resolves a ToOperator redirect. It returns nil if the step is to run again.
func (s *Saga) consultOperator(redirect *RedirectError) error {
	// A cancellation does not end this pause, because a rollback is no safer than the next step while the state is unknown.
	ctx, _ := workflow.NewDisconnectedContext(s.ctx)
	if s.Pause(ctx, FormatSentence(redirect.Reason)+" Resume to go on regardless, or abort to leave things as they are.") {
		return nil
	}
	return &RedirectError{Direction: ToEnd, Reason: redirect.Reason}
}
