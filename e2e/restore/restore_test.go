//go:build e2e

// Package restore_test restores a backup of Temporal's database whose histories are older than the cloud's state.
package restore_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sim"
)

// casesVariable names a regular expression. If it is set, the test runs all cases whose names match, instead of a sample.
const casesVariable = "BERTH_RESTORE_CASES"

func selectCases(t *testing.T, cases []*testCase) []*testCase {
	pattern := os.Getenv(casesVariable)
	if pattern == "" {
		return sampleCases(cases)
	}
	expression, err := regexp.Compile(pattern)
	require.NoError(t, err)
	return cloud.FilterSlice(cases, func(c *testCase) bool { return expression.MatchString(c.String()) })
}

func TestARestoredBackupLeavesServingServersAlone(t *testing.T) {
	lifetime, endActivities := context.WithCancel(t.Context())
	defer endActivities()
	d, g := newDeployment(t), &gate{released: make(chan struct{}), lifetime: lifetime}
	d.startServices(newOriginalTiming(), g)
	allCases := listCases(runProbes(t, d, g))
	cases := selectCases(t, allCases)
	require.NotEmpty(t, cases)
	t.Logf("running %d of %d cases", len(cases), len(allCases))

	beginOperations(g, "case", cases)
	taskTokens := cloud.MapSlice(cases, func(c *testCase) []byte { return c.awaitHold(t) })
	d.runScript(backupScript)
	t.Log("all operations are held, and the backup is taken")
	for _, c := range cases {
		if c.ending == cancellation {
			require.NoError(t, c.Client.Operation(c.operationID).Cancel(t.Context()))
		}
	}
	close(g.released)
	for _, c := range cases {
		c.finishOriginal(t)
	}
	endActivities()
	d.stop()

	d.runScript(restoreScript)
	t.Log("all operations have ended, and the backup is restored")
	changeCounts, releaseCounts := map[*account]int{}, map[*account]int{}
	for _, a := range d.accounts {
		changeCounts[a], releaseCounts[a] = len(a.ListChanges()), len(a.releases.listServerIDs())
	}
	restoredAt := time.Now()
	d.startServices(newRestoredTiming())
	for index, token := range taskTokens {
		// The held activities would time out after an hour, which a workflow decodes to this same fault. The call also proves that the run is open again.
		timeout := temporal.NewApplicationError("the activity's worker is gone", string(fault.Unavailable))
		require.NoError(t, d.temporal.CompleteActivity(t.Context(), token, nil, timeout), cases[index].String())
		d.failEarlierActivities(t, cases[index].operationID, restoredAt, timeout)
	}
	outcomes, stateCounts := make([]string, len(cases)), map[string]int{}
	for index, c := range cases {
		operation := c.awaitEndOrPause(t)
		stateCounts[operation.GetState()]++
		outcomes[index] = fmt.Sprint(operation.GetState(), ": ", operation.GetFailure().GetMessage(), operation.GetProgress().GetPauseReason())
	}
	t.Logf("states of the restored runs: %v", stateCounts)

	for index, c := range cases {
		t.Run(c.String(), func(t *testing.T) {
			t.Log("the restored run is", outcomes[index])
			c.assertUndisturbed(t, c.ListChanges()[changeCounts[c.account]:], c.releases.listServerIDs()[releaseCounts[c.account]:])
		})
	}
}

// failEarlierActivities fails the activities that were running beside the held one when the backup was taken, since their worker is gone too.
func (d *deployment) failEarlierActivities(t *testing.T, operationID string, restoredAt time.Time, failure error) {
	described, err := d.temporal.WorkflowService().DescribeWorkflowExecution(t.Context(), &workflowservice.DescribeWorkflowExecutionRequest{
		Namespace: client.DefaultNamespace, Execution: &commonpb.WorkflowExecution{WorkflowId: operationID},
	})
	require.NoError(t, err)
	for _, pending := range described.GetPendingActivities() {
		if pending.GetState() == enumspb.PENDING_ACTIVITY_STATE_STARTED && pending.GetLastStartedTime().AsTime().Before(restoredAt) {
			require.NoError(t, d.temporal.CompleteActivityByID(t.Context(), client.DefaultNamespace, operationID, "", pending.GetActivityId(), nil, failure))
		}
	}
}

// runProbes runs each scenario to its end, which shows the activities that it has on an account. For a
// sample, a scenario runs on each cloud only once, and on half of them with a guest channel.
func runProbes(t *testing.T, d *deployment, g *gate) (probes []*testCase) {
	for scenarioIndex, s := range scenarios {
		for accountIndex, a := range d.accounts {
			if os.Getenv(casesVariable) != "" || a.hasGuests == ((scenarioIndex+accountIndex)%2 == 0) {
				probes = append(probes, newTestCase(a, s, holdPoint{}, success))
			}
		}
	}
	beginOperations(g, "probe", probes)
	for _, probe := range probes {
		probe.finishOriginal(t)
	}
	return probes
}

func beginOperations(g *gate, idPrefix string, cases []*testCase) {
	for index, c := range cases {
		c.operationID = fmt.Sprint(idPrefix, "-", index)
		g.traces.Store(c.operationID, c.trace)
		c.StartOperation(c.addResources())
	}
}

// awaitHold returns the task token of the held activity.
func (c *testCase) awaitHold(t *testing.T) []byte {
	for {
		select {
		case token := <-c.trace.taskToken:
			return token
		case <-time.After(time.Second):
			operation, err := c.Client.Operation(c.operationID).Describe(t.Context())
			require.NoError(t, err)
			require.Equal(t, api.StateRunning, operation.GetState(), "%s has not reached its hold point", c)
		}
	}
}

func (c *testCase) awaitEndOrPause(t *testing.T) *api.Operation {
	handle := c.Client.Operation(c.operationID)
	c.WaitUntil(func() bool {
		operation, err := handle.Describe(t.Context())
		return err == nil && operation.GetState() != api.StateRunning
	}, "the end of "+c.String())
	operation, err := handle.Get(t.Context())
	require.NoError(t, err)
	return operation
}

// finishOriginal waits for the end of the original operation, and records the state of the servers that then serve.
func (c *testCase) finishOriginal(t *testing.T) {
	operation := c.awaitEndOrPause(t)
	if operation.GetEnded() == nil {
		// An injected failure pauses the operation if its rollback is not possible any more.
		require.Equal(t, failure, c.ending, "%s: %s", c, operation.GetProgress().GetPauseReason())
		require.NoError(t, c.Client.Operation(c.operationID).Resume(t.Context()))
	}
	result, err := c.Client.Operation(c.operationID).Wait(c.Context())
	serving := []string{c.server, c.moveTarget}
	switch {
	case err != nil:
		require.NotEqual(t, success, c.ending, "%s: %v", c, err)
		require.Equal(t, api.RolledBack, api.TypeOf(err), "%s: %v", c, err)
	case c.scenario.name == "destroy":
		serving = nil
	case c.moveTarget == "":
		serving = []string{result.GetServer()}
	}
	for _, id := range slices.DeleteFunc(serving, func(id string) bool { return id == "" }) {
		state := c.getServerState(id)
		require.Equal(t, sim.Running, state.State, "%s: server %s", c, id)
		c.expected = append(c.expected, state)
	}
}

// assertUndisturbed checks the serving servers against what their cloud has done since the restore.
func (c *testCase) assertUndisturbed(t *testing.T, changes []sim.Change, releasedServerIDs []string) {
	_, exists := c.ConsistentView().GetVolume(c.volume)
	assert.True(t, exists, "volume %s exists", c.volume)
	for _, expected := range c.expected {
		var disruptions []sim.Op
		for _, change := range changes {
			if change.Server == expected.ID && slices.Contains([]sim.Op{sim.OpStop, sim.OpDelete, sim.OpDetach, sim.OpReimage}, change.Op) {
				disruptions = append(disruptions, change.Op)
			}
		}
		assert.Empty(t, disruptions, "changes to server %s", expected.ID)
		assert.False(t, slices.Contains(releasedServerIDs, expected.ID), "the guest of %s got a release", expected.ID)
		assert.Equal(t, expected, c.getServerState(expected.ID))
	}
}
