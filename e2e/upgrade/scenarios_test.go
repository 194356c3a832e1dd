//go:build e2e

package upgrade_test

import (
	"slices"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/sim"
)

// listScenarios returns every scenario, with those that take longest to set up first.
func listScenarios() []scenario {
	return slices.Concat(
		listRolloutScenarios(),
		[]scenario{
			{name: "Mutex-continued-as-new", provider: scaleway, run: testServerQueueOrder},
			{name: "Terraform", provider: aws, run: testTerraformState},
			{name: "Mutex-volume-queue-order", provider: gce, stage: heldStage, run: testVolumeQueueOrder},
			{name: "Mutex-pending-restart", provider: openStack, withoutGuest: true, stage: heldStage, run: testRestartAfterTermination},
		},
		listAttachScenarios(), listDetachScenarios(), listMoveScenarios(), listDestroyScenarios(),
		listColdScenarios(), listWarmScenarios(), listInPlaceScenarios(),
	)
}

// withGuest returns a scenario of one operation, on a cloud that has a channel to its guests.
func withGuest(name, provider string, newOperation operationFactory, l lifecycle) scenario {
	return scenario{name: name, provider: provider, stage: l.stage, run: func(e *environment) { l.run(e, name, newOperation(e)) }}
}

// withoutGuest is withGuest for a cloud that has no such channel, so that operations stop servers instead.
func withoutGuest(name, provider string, newOperation operationFactory, l lifecycle) scenario {
	s := withGuest(name, provider, newOperation, l)
	s.withoutGuest = true
	return s
}

// An attach or a detach has one step after its commit point: the start of a server that it has stopped.
func listAttachScenarios() []scenario {
	return []scenario{
		withGuest("Attach-planning", aws, newAttach, throttlePlanning(0)),
		withGuest("Attach-queued", openStack, newAttach, queueBehindActiveHolder()),
		withGuest("Attach-running", aws, newAttach, holdIn(running, holdResponse(sim.OpAttach))),
		withoutGuest("Attach-running-server-stopped", scaleway, newAttach, holdIn(running, holdRequests(sim.OpAttach))),
		withoutGuest("Attach-committed", scaleway, newAttach, holdIn(committed, holdRequests(sim.OpStart))),
		withoutGuest("Attach-paused-after-commit", scaleway, newAttach, pauseIn(committed, denyAlways(sim.OpStart))),
		withGuest("Attach-rolling-back-after-failure", gce, newAttach, holdIn(rollingBack, afterCall(sim.OpAttach, denyOnce(sim.OpCommand)), holdRequests(sim.OpDetach))),
		withGuest("Attach-rolling-back-after-cancel", openStack, newAttach, holdIn(rollingBack, cancelAfter(sim.OpAttach), holdResponse(sim.OpDetach))),
		withGuest("Attach-paused-in-rollback", aws, newAttach, pauseIn(rollingBack, cancelAfter(sim.OpAttach), denyAlways(sim.OpDetach))),
		withGuest("Attach-terminated", scaleway, newAttach, terminateAt(holdResponse(sim.OpAttach))),
		withGuest("Attach-done", gce, newAttach, closeBeforeUpgrade()),
		withGuest("Attach-started-after-upgrade", aws, newAttach, startAfterUpgrade()),
	}
}

func listDetachScenarios() []scenario {
	return []scenario{
		withGuest("Detach-planning", gce, newDetach, throttlePlanning(0)),
		withGuest("Detach-queued-behind-paused", aws, newDetach, queueBehindPausedHolder()),
		withGuest("Detach-running", openStack, newDetach, holdIn(running, holdRequests(sim.OpDetach))),
		withoutGuest("Detach-running-server-stopped", gce, newDetach, holdIn(running, holdResponse(sim.OpStop))),
		withoutGuest("Detach-committed", openStack, newDetach, holdIn(committed, holdRequests(sim.OpStart))),
		withoutGuest("Detach-paused-after-commit", aws, newDetach, pauseIn(committed, denyAlways(sim.OpStart))),
		withoutGuest("Detach-rolling-back-after-failure", aws, newDetach, holdIn(rollingBack, denyOnce(sim.OpDetach), holdRequests(sim.OpStart))),
		withGuest("Detach-rolling-back-after-cancel", scaleway, newDetach, holdIn(rollingBack, cancelAfter(sim.OpDetach), holdRequests(sim.OpAttach))),
		withGuest("Detach-paused-in-rollback", gce, newDetach, pauseIn(rollingBack, cancelAfter(sim.OpDetach), denyAlways(sim.OpAttach))),
		withGuest("Detach-terminated", aws, newDetach, terminateAt(holdRequests(sim.OpDetach))),
		withGuest("Detach-done", scaleway, newDetach, closeBeforeUpgrade()),
	}
}

// After its commit point, a move removes its record from the source's tags.
func listMoveScenarios() []scenario {
	return []scenario{
		withGuest("Move-planning", scaleway, newMove, throttlePlanning(0)),
		withGuest("Move-queued", gce, newMove, queueBehindActiveHolder()),
		withGuest("Move-running", scaleway, newMove, holdIn(running, holdRequests(sim.OpAttach))),
		withoutGuest("Move-running-without-guest", aws, newMove, holdIn(running, holdResponse(sim.OpDetach))),
		withGuest("Move-committed", openStack, newMove, holdIn(committed, afterCall(sim.OpAttach, holdRequests(sim.OpTag)))),
		withGuest("Move-paused-after-commit", aws, newMove, pauseIn(committed, afterCall(sim.OpAttach, denyAlways(sim.OpTag)))),
		withGuest("Move-rolling-back-after-failure", aws, newMove, holdIn(rollingBack, denyOnce(sim.OpAttach), afterCall(sim.OpAttach, holdRequests(sim.OpAttach)))),
		withGuest("Move-rolling-back-after-cancel", gce, newMove, holdIn(rollingBack, cancelAfter(sim.OpAttach), afterCall(sim.OpAttach, holdRequests(sim.OpDetach)))),
		withGuest("Move-paused-in-rollback", openStack, newMove, pauseIn(rollingBack, denyAlways(sim.OpAttach))),
		withGuest("Move-terminated", aws, newMove, terminateAt(holdRequests(sim.OpAttach))),
		withGuest("Move-done", openStack, newMove, closeBeforeUpgrade()),
	}
}

// After its commit point, a destroy deletes the server and then the volumes.
func listDestroyScenarios() []scenario {
	return []scenario{
		withGuest("Destroy-planning", openStack, newDestroy, throttlePlanning(0)),
		withGuest("Destroy-queued-behind-paused", scaleway, newDestroy, queueBehindPausedHolder()),
		withGuest("Destroy-running", gce, newDestroy, holdIn(running, holdResponse(sim.OpStop))),
		withGuest("Destroy-committed-and-cancelled", openStack, newDestroy, cancelBeforeUpgrade(holdRequests(sim.OpDelete))),
		withoutGuest("Destroy-committed-server-deleted", scaleway, newDestroy, holdIn(committed, holdResponse(sim.OpDelete))),
		withGuest("Destroy-paused-after-commit", aws, newDestroy, pauseIn(committed, denyAlways(sim.OpDeleteStorage))),
		withGuest("Destroy-rolling-back-after-failure", openStack, newDestroy, holdIn(rollingBack, denyOnce(sim.OpDetach), holdRequests(sim.OpStart))),
		withoutGuest("Destroy-rolling-back-after-cancel", aws, newDestroy, holdIn(rollingBack, cancelAfter(sim.OpDetach), holdRequests(sim.OpAttach))),
		withGuest("Destroy-paused-in-rollback", scaleway, newDestroy, pauseIn(rollingBack, cancelAfter(sim.OpStop), denyAlways(sim.OpStart))),
		withGuest("Destroy-terminated", gce, newDestroy, terminateAt(holdRequests(sim.OpDetach))),
		withGuest("Destroy-done", aws, newDestroy, closeBeforeUpgrade()),
	}
}

// After its commit point, a cold or warm replace deletes the old server. Before it, a delete is the rollback of the launch.
func listColdScenarios() []scenario {
	const prefix, strategy = "ReplaceInstance-cold-", api.StrategyCold
	plain, approving, pausing := newReplace(strategy), newReplace(strategy, requireApproval), newReplace(strategy, pauseOnFailure)
	return []scenario{
		withGuest(prefix+"planning", gce, plain, throttlePlanning(0)),
		withGuest(prefix+"queued", openStack, plain, queueBehindActiveHolder()),
		withGuest(prefix+"awaiting-approval", aws, approving, pauseIn(awaitingApproval)),
		withGuest(prefix+"approved-and-queued", scaleway, approving, approveThenQueue()),
		withGuest(prefix+"approved-and-running", gce, approving, approveThenHold(holdRequests(sim.OpLaunch))),
		withGuest(prefix+"running", aws, plain, holdIn(running, holdResponse(sim.OpLaunch))),
		withoutGuest(prefix+"running-without-guest", openStack, plain, holdIn(running, holdResponse(sim.OpDetach))),
		withGuest(prefix+"running-then-cancelled", scaleway, plain, cancelAfterUpgrade(running, failHealthChecks, holdRequests(sim.OpDelete))),
		withGuest(prefix+"paused-on-failure", openStack, pausing, pauseIn(running, denyAlways(sim.OpLaunch))),
		withGuest(prefix+"paused-on-failure-then-aborted", aws, pausing, pauseThenAbort(running, denyAlways(sim.OpAttach))),
		withGuest(prefix+"paused-on-formatted-volume", scaleway, plain, pauseOnFormattedVolume()),
		withGuest(prefix+"committed", gce, plain, holdIn(committed, holdRequests(sim.OpDelete))),
		withGuest(prefix+"committed-old-server-deleted", scaleway, plain, holdIn(committed, holdResponse(sim.OpDelete))),
		withGuest(prefix+"committed-and-cancelled", aws, plain, cancelBeforeUpgrade(holdRequests(sim.OpDelete))),
		withGuest(prefix+"paused-after-commit", aws, plain, pauseIn(committed, denyAlways(sim.OpDelete))),
		withGuest(prefix+"paused-after-commit-then-cancelled", openStack, plain, pauseThenCancel(denyAlways(sim.OpDelete))),
		withGuest(prefix+"rolling-back-after-failure", aws, newReplace(strategy, shortenHealthTimeout), holdIn(rollingBack, failHealthChecks, holdRequests(sim.OpDelete))),
		withGuest(prefix+"rolling-back-after-cancel", gce, plain, holdIn(rollingBack, cancelAfter(sim.OpLaunch), holdResponse(sim.OpDelete))),
		withoutGuest(prefix+"paused-in-rollback", scaleway, plain, pauseIn(rollingBack, denyOnce(sim.OpLaunch), denyAlways(sim.OpStart))),
		withGuest(prefix+"terminated", aws, plain, terminateAt(holdResponse(sim.OpLaunch))),
		withGuest(prefix+"done", scaleway, plain, closeBeforeUpgrade()),
		withGuest(prefix+"rolled-back", gce, plain, closeBeforeUpgrade(denyOnce(sim.OpLaunch))),
		withGuest(prefix+"started-after-upgrade", openStack, plain, startAfterUpgrade()),
	}
}

func listWarmScenarios() []scenario {
	const prefix, strategy = "ReplaceInstance-warm-", api.StrategyWarm
	plain, approving := newReplace(strategy), newReplace(strategy, requireApproval)
	return []scenario{
		withGuest(prefix+"queued-behind-paused", gce, plain, queueBehindPausedHolder()),
		withGuest(prefix+"awaiting-approval", openStack, approving, pauseIn(awaitingApproval)),
		withGuest(prefix+"awaiting-approval-then-aborted", scaleway, approving, pauseThenAbort(awaitingApproval)),
		withGuest(prefix+"approved-and-paused-on-failure", aws, newReplace(strategy, requireApproval, pauseOnFailure), approveThenPause(denyAlways(sim.OpAddress))),
		withGuest(prefix+"running", openStack, plain, holdIn(running, failHealthChecks)),
		withoutGuest(prefix+"running-without-guest", gce, plain, holdIn(running, holdRequests(sim.OpAttach))),
		withGuest(prefix+"paused-on-failure", scaleway, newReplace(strategy, pauseOnFailure, shortenHealthTimeout), pauseIn(running, failHealthChecks)),
		withGuest(prefix+"committed-then-cancelled", aws, plain, cancelAfterUpgrade(committed, holdRequests(sim.OpDelete))),
		withGuest(prefix+"paused-after-commit", gce, plain, pauseIn(committed, denyAlways(sim.OpDelete))),
		withGuest(prefix+"paused-after-commit-then-aborted", scaleway, plain, pauseThenAbort(committed, denyAlways(sim.OpDelete))),
		withGuest(prefix+"rolling-back-after-failure", scaleway, plain, holdIn(rollingBack, denyOnce(sim.OpAttach), holdRequests(sim.OpDelete))),
		withGuest(prefix+"rolling-back-after-cancel", aws, plain, holdIn(rollingBack, cancelAfter(sim.OpAddress), afterCall(sim.OpAddress, holdRequests(sim.OpAddress)))),
		withGuest(prefix+"paused-in-rollback", openStack, plain, pauseIn(rollingBack, cancelAfter(sim.OpAttach), denyAlways(sim.OpDelete))),
		withGuest(prefix+"terminated", gce, plain, terminateAt(holdRequests(sim.OpAttach))),
		withGuest(prefix+"done", aws, plain, closeBeforeUpgrade()),
	}
}

// After its commit point, an in-place replace removes its record and then deletes the old root volume.
func listInPlaceScenarios() []scenario {
	const prefix, strategy = "ReplaceInstance-in-place-", api.StrategyInPlace
	plain, failing := newReplace(strategy), newReplace(strategy, shortenHealthTimeout)
	return []scenario{
		withGuest(prefix+"queued", scaleway, plain, queueBehindActiveHolder()),
		withGuest(prefix+"awaiting-approval", gce, newReplace(strategy, requireApproval), pauseIn(awaitingApproval)),
		withGuest(prefix+"running", aws, plain, holdIn(running, holdResponse(sim.OpReimage))),
		withoutGuest(prefix+"running-without-guest", gce, plain, holdIn(running, holdRequests(sim.OpAttach))),
		withGuest(prefix+"paused-on-failure", openStack, newReplace(strategy, pauseOnFailure), pauseIn(running, denyAlways(sim.OpReimage))),
		withGuest(prefix+"committed", openStack, plain, holdIn(committed, afterCall(sim.OpReimage, holdRequests(sim.OpTag)))),
		withGuest(prefix+"committed-and-cancelled", scaleway, plain, cancelBeforeUpgrade(holdRequests(sim.OpDeleteStorage))),
		withGuest(prefix+"paused-after-commit", aws, plain, pauseIn(committed, denyAlways(sim.OpDeleteStorage))),
		withGuest(prefix+"rolling-back-after-failure", openStack, failing, holdIn(rollingBack, failHealthChecks, afterCall(sim.OpReimage, holdRequests(sim.OpReimage)))),
		withGuest(prefix+"rolling-back-after-cancel", scaleway, plain, holdIn(rollingBack, cancelAfter(sim.OpAttach), afterCall(sim.OpAttach, holdRequests(sim.OpDetach)))),
		withGuest(prefix+"paused-in-rollback", aws, failing, pauseIn(rollingBack, failHealthChecks, afterCall(sim.OpReimage, denyAlways(sim.OpReimage)))),
		withGuest(prefix+"terminated", scaleway, plain, terminateAt(holdRequests(sim.OpAttach))),
		withGuest(prefix+"done", gce, plain, closeBeforeUpgrade()),
	}
}

func listRolloutScenarios() []scenario {
	sequential := newRollout(2, 1)
	return []scenario{
		withGuest("Rollout-continued-as-new-paused", aws, sequential, continueAsNewThenPause()),
		withGuest("Rollout-continued-as-new-running", gce, sequential, continueAsNewThenHold()),
		// The first read lists the servers, and the dry runs make the others.
		withGuest("Rollout-planning", aws, sequential, throttlePlanning(1)),
		withGuest("Rollout-running", aws, newRollout(3, 2), holdTwoChildren()),
		withGuest("Rollout-paused-on-failure", openStack, newRollout(2, 1, pauseOnFailure), pauseFirstChild(denyAlways(sim.OpLaunch))),
		withGuest("Rollout-rolling-back-after-failure", scaleway, sequential, rollBackFirstChild(denyOnce(sim.OpLaunch), holdRequests(sim.OpStart))),
		withGuest("Rollout-rolling-back-after-cancel", gce, sequential, rollBackFirstChild(cancelAfter(sim.OpDetach), holdRequests(sim.OpAttach))),
		withGuest("Rollout-terminated", scaleway, sequential, terminateRollout()),
		withGuest("Rollout-done", openStack, sequential, closeBeforeUpgrade()),
	}
}
