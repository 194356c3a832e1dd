package saga_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/workflows/saga"
)

func TestRecovery(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	ok, halfDone := stepSpec{}, stepSpec{FailureCount: 1, FailureOutcome: fault.Unknown}
	abort := []string{api.AbortSignal}
	redirectStep := func(direction saga.Direction) stepSpec {
		return stepSpec{FailureCount: 1, Failure: &saga.RedirectError{Direction: direction, Reason: "the record differs"}}
	}
	redirectCompensation := func(direction saga.Direction) stepSpec {
		return stepSpec{CompensationFailureCount: 1, Failure: redirectStep(direction).Failure}
	}
	for name, c := range map[string]struct {
		scenario
		ending saga.Ending
		events []string
	}{
		"a paused compensation keeps trying": {
			scenario{Steps: []stepSpec{{CompensationFailureCount: 2}, halfDone}, CommitIndex: 2, ResponseDelay: day, Responses: abort},
			saga.RolledBack, []string{"do 0", "do 1", "barrier", "undo 1", "undo 0", "pause", "undo 0", "undo 0"},
		},
		"a step after the commit point keeps trying": {
			scenario{Steps: []stepSpec{{FailureCount: 2}}, ResponseDelay: day, Responses: abort},
			saga.Completed, []string{"barrier", "do 0", "pause", "do 0", "do 0"},
		},
		"a step after the commit point waits for the operator after someone else's change": {
			scenario{Steps: []stepSpec{{FailureCount: 1, Failure: fault.New(fault.Conflict, "in use")}}, ResponseDelay: day, Responses: abort},
			saga.Aborted, []string{"barrier", "do 0", "pause"},
		},
		"a pause from before an upgrade waits for the operator": {
			scenario{Steps: []stepSpec{ok}, Checkpoint: &saga.Checkpoint{IsCommitted: true, PauseCause: errInjected}, ResponseDelay: day, Responses: abort},
			saga.Aborted, []string{"pause"},
		},
		"the rest is restored while one compensation is stuck": {
			scenario{Steps: []stepSpec{{RunsLast: true}, ok, {CompensationFailureCount: 1, IsNonBlocking: true}, halfDone}, CommitIndex: 4},
			saga.RolledBack, []string{"do 0", "do 1", "do 2", "do 3", "barrier", "undo 3", "undo 2", "undo 1", "pause", "undo 2", "undo 0"},
		},
		"the rest is repeated if it depends on the compensation that was stuck": {
			scenario{Steps: []stepSpec{ok, {CompensationFailureCount: 1, IsNonBlocking: true, RepeatsLater: true}, halfDone}, CommitIndex: 3},
			saga.RolledBack, []string{"do 0", "do 1", "do 2", "barrier", "undo 2", "undo 1", "undo 0", "pause", "undo 1", "undo 0"},
		},
		"a redirect while the rest is restored ends the rollback": {
			scenario{Steps: []stepSpec{redirectCompensation(saga.ToEnd), {CompensationFailureCount: 1, IsNonBlocking: true}, halfDone}, CommitIndex: 3},
			saga.Superseded, []string{"do 0", "do 1", "do 2", "barrier", "undo 2", "undo 1", "undo 0"},
		},
		"a blocking failure ends the restoring": {
			scenario{Steps: []stepSpec{ok, {CompensationFailureCount: 1}, {CompensationFailureCount: 1, IsNonBlocking: true}, halfDone}, CommitIndex: 4, Responses: abort},
			saga.RollbackAborted, []string{"do 0", "do 1", "do 2", "do 3", "barrier", "undo 3", "undo 2", "undo 1", "pause"},
		},
		"a step finds the commit point passed": {
			scenario{Steps: []stepSpec{redirectStep(saga.ToCommitPoint), ok, ok}, CommitIndex: 2},
			saga.Completed, []string{"do 0", "do 2"},
		},
		"a compensation finds the commit point passed": {
			scenario{Steps: []stepSpec{ok, redirectCompensation(saga.ToCommitPoint), halfDone, ok}, CommitIndex: 3},
			saga.Completed, []string{"do 0", "do 1", "do 2", "barrier", "undo 2", "undo 1", "do 3"},
		},
		"a rollback that is impossible repeats the steps that it has compensated": {
			scenario{Steps: []stepSpec{ok, redirectCompensation(saga.Forward), halfDone, ok}, CommitIndex: 3},
			saga.Completed, []string{"do 0", "do 1", "do 2", "barrier", "undo 2", "undo 1", "do 1", "do 2", "do 3"},
		},
		"an operation that has ended compensates nothing": {
			scenario{Steps: []stepSpec{ok, redirectStep(saga.ToEnd)}, CommitIndex: 2},
			saga.Superseded, []string{"do 0", "do 1"},
		},
		"an abort of a doubtful step compensates nothing": {
			scenario{Steps: []stepSpec{ok, redirectStep(saga.ToOperator)}, CommitIndex: 2, ResponseDelay: day, Responses: abort},
			saga.Superseded, []string{"do 0", "do 1", "pause"},
		},
		"a resume of a doubtful step goes on": {
			scenario{Steps: []stepSpec{ok, redirectStep(saga.ToOperator)}, CommitIndex: 2},
			saga.Completed, []string{"do 0", "do 1", "pause", "do 1", "barrier"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tr := runScenario(t, c.scenario)
			assert.Equal(t, c.events, tr.events)
			assert.Equal(t, c.ending, tr.Ending)
		})
	}
}

func TestALongPauseMakesFewAttempts(t *testing.T) {
	t.Parallel()
	const year = 365 * 24 * time.Hour
	tr := runScenario(t, scenario{Steps: []stepSpec{{FailureCount: math.MaxInt}}, ResponseDelay: year, Responses: []string{api.AbortSignal}})

	attempts := slices.DeleteFunc(tr.events, func(event string) bool { return event != "do 0" })
	assert.InDelta(t, 60, len(attempts), 20)
	assert.Len(t, tr.progress.GetSteps(), 1, "the failed attempts of a pause are not listed")
	assert.Equal(t, saga.Aborted, tr.Ending)
}
