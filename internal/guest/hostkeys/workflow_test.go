package hostkeys

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
)

// newEnvironment responds to each check by the number of days since the start.
func newEnvironment(checkExists func(day int) (bool, error)) (env *testsuite.TestWorkflowEnvironment, getDay func() int) {
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(log.NewStructuredLogger(slog.New(slog.DiscardHandler)))
	env = suite.NewTestWorkflowEnvironment()
	env.SetTestTimeout(time.Minute).SetWorkerOptions(worker.Options{DeadlockDetectionTimeout: time.Minute})
	start := env.Now()
	getDay = func() int { return int(env.Now().Sub(start) / checkInterval) }
	env.RegisterActivityWithOptions(func(context.Context, Server) (bool, error) { return checkExists(getDay()) }, activity.RegisterOptions{Name: "CheckHostExists"})
	return env, getDay
}

func TestTheWorkflowEndsOnlyOnceItsServerIsDeleted(t *testing.T) {
	for name, c := range map[string]struct {
		checkExists func(day int) (bool, error)
		expectedDay int
	}{
		"deleted on day 100, after a stale read": {func(day int) (bool, error) { return day != 5 && day < 100, nil }, 101},
		"the cloud cannot be read":               {func(int) (bool, error) { return false, errors.New("denied") }, maxUnconfirmedCount},
	} {
		t.Run(name, func(t *testing.T) {
			env, getDay := newEnvironment(c.checkExists)

			env.ExecuteWorkflow(Run, State{})

			require.NoError(t, env.GetWorkflowError())
			assert.Equal(t, c.expectedDay, getDay())
		})
	}
}

func TestTheMostRecentKeysAreCarriedToTheNextRun(t *testing.T) {
	env, _ := newEnvironment(func(int) (bool, error) { return true, nil })
	env.RegisterDelayedCallback(func() {
		// Each rebuild is rolled back to the original key.
		for i := range 20 {
			env.SignalWorkflow(addKeySignal, addKeyRequest{Fingerprint: strconv.Itoa(i)})
			env.SignalWorkflow(addKeySignal, addKeyRequest{Fingerprint: "original"})
		}
	}, time.Hour)
	env.RegisterDelayedCallback(func() { env.SetCurrentHistoryLength(maxHistoryLength + 1) }, 2*time.Hour)

	env.ExecuteWorkflow(Run, State{})

	var continued *workflow.ContinueAsNewError
	require.ErrorAs(t, env.GetWorkflowError(), &continued)
	var state State
	require.NoError(t, converter.GetDefaultDataConverter().FromPayloads(continued.Input, &state))
	assert.Equal(t, []string{"13", "14", "15", "16", "17", "18", "19", "original"}, state.Fingerprints)
}
