//go:build e2e

package upgrade_test

import (
	"context"
	"errors"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/guestsim"
)

// lifecycle takes one operation across the upgrade. The operation's ID is the scenario's name.
type lifecycle struct {
	run   func(e *environment, id string, op operation)
	stage setupStage
}

// assertOutcome waits for an operation that was in phase p at the upgrade, and checks that it keeps its direction.
func (e *environment) assertOutcome(id string, op operation, p phase) {
	e.t.Helper()
	if p == rollingBack {
		e.requireFailure(id, api.RolledBack)
		op.assertRolledBack()
		e.assertNoChangeSinceUpgrade(sim.OpLaunch, sim.OpSnapshot, sim.OpCreate)
		return
	}
	op.assertDone(e.requireSuccess(id))
	if p == committed {
		e.assertNoChangeSinceUpgrade(sim.OpLaunch, sim.OpAttach, sim.OpDetach, sim.OpReimage)
	}
}

// startAndHold starts an operation, and waits until its faults hold it in phase p.
func (e *environment) startAndHold(id string, op operation, p phase, faults ...fault) {
	e.t.Helper()
	e.injectFaults(faults...)
	e.startOperation(id, op.request)
	e.waitForFault(id)
	e.waitForState(trackedWorkflow{id: id, phase: p})
}

// startAndPause starts an operation, and waits until it is paused in phase p.
func (e *environment) startAndPause(id string, op operation, p phase, faults ...fault) {
	e.t.Helper()
	e.injectFaults(faults...)
	e.startOperation(id, op.request)
	e.waitForState(trackedWorkflow{id: id, phase: p, paused: true})
}

func (e *environment) resumeOperation(id string) {
	e.t.Helper()
	require.NoError(e.t, e.client.Operation(id).Resume(e.t.Context()))
}

func (e *environment) cancelOperation(id string) {
	e.t.Helper()
	require.NoError(e.t, e.client.Operation(id).Cancel(e.t.Context()))
}

func (e *environment) terminateOperation(id string) {
	e.t.Helper()
	require.NoError(e.t, e.client.Temporal.TerminateWorkflow(e.t.Context(), id, "", "upgrade test"))
	e.waitForState(trackedWorkflow{id: id, phase: closed})
}

// approveOperation starts an operation, and approves its plan.
func (e *environment) approveOperation(id string, op operation) {
	e.t.Helper()
	e.startOperation(id, op.request)
	e.waitForProgress(id, isPaused)
	e.resumeOperation(id)
}

// holdIn is for an operation that is active in phase p at the upgrade, and ends without an operator.
func holdIn(p phase, faults ...fault) lifecycle {
	return lifecycle{stage: heldStage, run: func(e *environment, id string, op operation) {
		e.startAndHold(id, op, p, faults...)
		e.waitForUpgrade()
		e.assertOutcome(id, op, p)
	}}
}

// pauseIn is for an operation that is paused in phase p at the upgrade, and is resumed once afterwards.
func pauseIn(p phase, faults ...fault) lifecycle {
	return lifecycle{run: func(e *environment, id string, op operation) {
		e.startAndPause(id, op, p, faults...)
		e.waitForUpgrade()
		e.assertStaysPaused(id)
		e.resumeOperation(id)
		e.assertOutcome(id, op, p)
	}}
}

// pauseThenAbort is for an operation that is paused in phase p at the upgrade, and is aborted afterwards.
func pauseThenAbort(p phase, faults ...fault) lifecycle {
	return lifecycle{run: func(e *environment, id string, op operation) {
		e.startAndPause(id, op, p, faults...)
		e.waitForUpgrade()
		e.assertStaysPaused(id)
		require.NoError(e.t, e.client.Operation(id).Abort(e.t.Context()))
		if p == committed {
			e.requireFailure(id, api.Stuck)
			assert.Equal(e.t, e.stateAtUpgrade, e.readCloudState(), "an abort after the commit point changed the cloud")
			return
		}
		e.assertOutcome(id, op, rollingBack)
	}}
}

// pauseThenCancel is for an operation that is paused after its commit point, where a cancellation has no effect.
func pauseThenCancel(faults ...fault) lifecycle {
	return lifecycle{run: func(e *environment, id string, op operation) {
		e.startAndPause(id, op, committed, faults...)
		e.waitForUpgrade()
		e.waitForProgress(id, isPaused)
		e.cancelOperation(id)
		e.assertStaysPaused(id)
		e.resumeOperation(id)
		e.assertOutcome(id, op, committed)
	}}
}

// cancelBeforeUpgrade is for an operation that is cancelled after its commit point.
func cancelBeforeUpgrade(faults ...fault) lifecycle {
	return lifecycle{stage: heldStage, run: func(e *environment, id string, op operation) {
		e.startAndHold(id, op, committed, faults...)
		e.cancelOperation(id)
		e.waitForUpgrade()
		e.assertOutcome(id, op, committed)
	}}
}

// cancelAfterUpgrade is for an operation that is still held in phase p when the current build receives its cancellation.
func cancelAfterUpgrade(p phase, faults ...fault) lifecycle {
	return lifecycle{stage: heldStage, run: func(e *environment, id string, op operation) {
		e.keepsFaults = true
		e.startAndHold(id, op, p, faults...)
		e.waitForUpgrade()
		e.waitForProgress(id, func(progress *api.Progress) bool { return progress.GetState() == api.StateRunning })
		e.cancelOperation(id)
		e.clearFaults()
		if p == committed {
			e.assertOutcome(id, op, committed)
		} else {
			e.assertOutcome(id, op, rollingBack)
		}
	}}
}

// approveThenHold is for an operation that was approved before the upgrade, and so must end without another resume.
func approveThenHold(faults ...fault) lifecycle {
	return lifecycle{stage: heldStage, run: func(e *environment, id string, op operation) {
		e.injectFaults(faults...)
		e.approveOperation(id, op)
		e.waitForFault(id)
		e.waitForState(trackedWorkflow{id: id, phase: running})
		e.waitForUpgrade()
		e.assertOutcome(id, op, running)
	}}
}

// approveThenPause is for an operation that was approved and then paused on a failure. One resume must finish it.
func approveThenPause(faults ...fault) lifecycle {
	return lifecycle{run: func(e *environment, id string, op operation) {
		e.injectFaults(faults...)
		e.approveOperation(id, op)
		e.resumeAfterUpgrade(id, op)
	}}
}

// pauseOnFormattedVolume is for a replace whose data volume has another filesystem once the new server is launched.
func pauseOnFormattedVolume() lifecycle {
	return lifecycle{run: func(e *environment, id string, op operation) {
		attachments := e.getServer(op.request.GetServer()).Attachments
		volumeID := attachments[len(attachments)-1].Volume
		e.startAndPause(id, op, running, afterCall(sim.OpLaunch, func(e *environment) { e.Guests.SetDisk(volumeID, guestsim.Disk{Formats: 1}) }))
		e.waitForUpgrade()
		e.assertStaysPaused(id)
		e.Guests.SetDisk(volumeID, guestsim.Disk{User: guestsim.Service})
		e.resumeOperation(id)
		e.assertOutcome(id, op, running)
	}}
}

// throttlePlanning is for an operation that is still retrying its first read at the upgrade.
func throttlePlanning(skipCount int) lifecycle {
	return lifecycle{stage: throttledStage, run: func(e *environment, id string, op operation) {
		e.injectFaults(throttleReads(skipCount))
		e.startOperation(id, op.request)
		e.waitUntil(func(context.Context) error {
			if e.CountTriggeredFaults()[sim.Throttle] < 3 {
				return errors.New("fewer than 3 reads have been throttled")
			}
			return nil
		})
		e.waitForState(trackedWorkflow{id: id, phase: planning})
		e.waitForUpgrade()
		e.assertOutcome(id, op, planning)
	}}
}

// terminateAt is for an operation that was terminated, and whose request is sent again after the upgrade.
func terminateAt(faults ...fault) lifecycle {
	return lifecycle{stage: heldStage, run: func(e *environment, id string, op operation) {
		e.injectFaults(faults...)
		e.startOperation(id, op.request)
		e.waitForFault(id)
		e.terminateOperation(id)
		e.waitForUpgrade()
		e.startOperation(id+"-repeated", op.request)
		op.assertDone(e.requireSuccess(id + "-repeated"))
		e.requireFailure(id, api.Stuck)
	}}
}

// closeBeforeUpgrade is for an operation that has ended, with a rollback if there are faults. It must be reported as before.
func closeBeforeUpgrade(faults ...fault) lifecycle {
	return lifecycle{run: func(e *environment, id string, op operation) {
		e.injectFaults(faults...)
		e.startOperation(id, op.request)
		before := e.waitForEnd(id)
		e.waitForState(trackedWorkflow{id: id, phase: closed})
		e.waitForUpgrade()
		if len(faults) > 0 {
			e.assertOutcome(id, op, rollingBack)
		} else {
			e.assertOutcome(id, op, committed)
		}
		after := e.waitForEnd(id)
		assert.True(e.t, proto.Equal(before, after), "before the upgrade: %v\nafter the upgrade: %v", before, after)
	}}
}

// startAfterUpgrade is for a new operation, which must be found by each search attribute of the released database.
func startAfterUpgrade() lifecycle {
	return lifecycle{run: func(e *environment, id string, op operation) {
		e.waitForUpgrade()
		e.startOperation(id, op.request)
		result := e.requireSuccess(id)
		op.assertDone(result)
		assert.True(e.t, e.client.Searchable(e.t.Context()), "the namespace has berth's search attributes")
		e.waitUntilListed(id, api.StateDone, &api.ListRequest{Server: "db"})
		e.waitUntilListed(id, api.StateDone, &api.ListRequest{Volume: result.GetVolumes()[0].GetId()})
	}}
}

// resumeAfterUpgrade is for an operation that pauses before its commit point, and must stay so until it is resumed.
func (e *environment) resumeAfterUpgrade(id string, op operation) {
	e.waitForState(trackedWorkflow{id: id, phase: running, paused: true})
	e.waitForUpgrade()
	e.assertStaysPaused(id)
	e.resumeOperation(id)
	e.assertOutcome(id, op, running)
}
