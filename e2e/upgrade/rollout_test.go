//go:build e2e

package upgrade_test

import (
	"fmt"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/sim"
)

// newRollout returns a cold rollout without a canary.
func newRollout(serverCount int, maxInFlight int32, options ...replaceOption) operationFactory {
	return func(e *environment) operation {
		var servers []replaceableServer
		for i := range serverCount {
			servers = append(servers, e.addReplaceableServer(fmt.Sprint("db-", i+1), api.StrategyCold))
		}
		return operation{
			request: &api.RolloutRequest{
				Cloud: e.cloudName, Selector: map[string]string{"role": "database"}, Replace: e.newReplaceRequest(api.StrategyCold, options...),
				Canary: new(int32(0)), MaxInFlight: &maxInFlight,
			},
			assertDone: func(result *api.Result) {
				require.Len(e.t, result.GetServers(), serverCount)
				for i, server := range servers {
					server.assertReplaced(result.GetServers()[i])
				}
				assert.Len(e.t, e.ListLiveServers(), serverCount)
			},
			assertRolledBack: func() {
				for _, server := range servers {
					server.assertRestored()
				}
				assert.Len(e.t, e.ListLiveServers(), serverCount)
			},
		}
	}
}

// formatChildID returns the ID of a rollout's replace, whose number starts at 1.
func formatChildID(rolloutID string, number int) string { return fmt.Sprint(rolloutID, "-", number) }

// holdTwoChildren is for a rollout whose first two replaces wait for their health checks.
func holdTwoChildren() lifecycle {
	return lifecycle{stage: heldStage, run: func(e *environment, id string, op operation) {
		e.startAndHold(id, op, running, failHealthChecks)
		e.waitForState(trackedWorkflow{id: formatChildID(id, 1), phase: running})
		e.waitForState(trackedWorkflow{id: formatChildID(id, 2), phase: running})
		e.waitForUpgrade()
		e.assertOutcome(id, op, running)
	}}
}

// pauseFirstChild is for a rollout that is paused because its first replace is. The resume goes to the rollout.
func pauseFirstChild(faults ...fault) lifecycle {
	return lifecycle{run: func(e *environment, id string, op operation) {
		e.startAndPause(id, op, running, faults...)
		e.waitForState(trackedWorkflow{id: formatChildID(id, 1), phase: running, paused: true})
		e.waitForUpgrade()
		e.waitForProgress(formatChildID(id, 1), isPaused)
		e.assertStaysPaused(id)
		e.resumeOperation(id)
		e.assertOutcome(id, op, running)
	}}
}

// rollBackFirstChild is for a rollout whose first replace is rolling back. It must not begin another.
func rollBackFirstChild(faults ...fault) lifecycle {
	return lifecycle{stage: heldStage, run: func(e *environment, id string, op operation) {
		e.startAndHold(id, op, running, faults...)
		e.waitForState(trackedWorkflow{id: formatChildID(id, 1), phase: rollingBack})
		e.waitForUpgrade()
		e.assertOutcome(id, op, rollingBack)
	}}
}

// terminateRollout is for a rollout of two servers that is terminated during its first replace, which continues by itself.
func terminateRollout() lifecycle {
	return lifecycle{stage: heldStage, run: func(e *environment, id string, op operation) {
		e.injectFaults(failHealthChecks)
		e.startOperation(id, op.request)
		e.waitForFault(id)
		e.terminateOperation(id)
		e.waitForState(trackedWorkflow{id: formatChildID(id, 1), phase: running})
		e.waitForUpgrade()

		firstResult := e.requireSuccess(formatChildID(id, 1))
		e.requireFailure(id, api.Stuck)
		e.startOperation(id+"-repeated", op.request)
		result := e.requireSuccess(id + "-repeated")
		require.Len(e.t, result.GetServers(), 2)
		assert.Empty(e.t, result.GetServers()[0].GetSteps(), "the repeated rollout replaced the first server again")
		op.assertDone(&api.Result{Servers: []*api.Result{firstResult, result.GetServers()[1]}})
	}}
}

// continueRolloutAsNew leaves a rollout of two servers paused in its second run, with the first server replaced.
func (e *environment) continueRolloutAsNew(id string, op operation) {
	e.t.Helper()
	e.injectFaults(afterCall(sim.OpLaunch, func(e *environment) { assert.NoError(e.t, e.client.Operation(id).Pause(e.t.Context())) }))
	e.startOperation(id, op.request)
	e.waitForProgress(id, func(progress *api.Progress) bool {
		return isPaused(progress) && progress.GetServers()[0].GetState() == api.StateDone
	})
	e.signalUntilContinuedAsNew(id, api.PauseSignal)
}

func continueAsNewThenPause() lifecycle {
	return lifecycle{run: func(e *environment, id string, op operation) {
		e.continueRolloutAsNew(id, op)
		e.resumeAfterUpgrade(id, op)
	}}
}

// continueAsNewThenHold is stable, since the second replace waits an hour for its health check.
func continueAsNewThenHold() lifecycle {
	return lifecycle{run: func(e *environment, id string, op operation) {
		e.continueRolloutAsNew(id, op)
		e.injectFaults(failHealthChecks)
		e.resumeOperation(id)
		e.waitForFault(id)
		e.waitForState(trackedWorkflow{id: id, phase: running})
		e.waitForState(trackedWorkflow{id: formatChildID(id, 2), phase: running})
		e.waitForUpgrade()
		e.assertOutcome(id, op, running)
	}}
}
