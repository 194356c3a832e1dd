package workflows_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

// requireNoPause waits for the operation to end.
func requireNoPause(t *testing.T, r *testEnv, operation *starter.Operation) {
	t.Helper()
	progress := r.AwaitProgress(operation, func(p *api.Progress) bool {
		return slices.Contains([]string{api.StatePaused, api.StateDone, api.StateFailed}, p.GetState())
	})
	require.Empty(t, progress.GetPauseReason())
}

func awaitStep(r *testEnv, operation *starter.Operation, title string) {
	r.AwaitProgress(operation, func(p *api.Progress) bool {
		return slices.ContainsFunc(p.GetSteps(), func(step *api.Step) bool { return step.GetTitle() == title })
	})
}

func detachExternally(r *testEnv, serverID, volumeID string) {
	r.WaitUntil(func() bool { return r.DetachVolumeExternally(serverID, volumeID) == nil }, "the detach of "+volumeID)
	r.WaitUntil(func() bool { volume, _ := r.ConsistentView().GetVolume(volumeID); return len(volume.Attachments) == 0 }, "the end of the detach")
}

func TestInterference_TheOldServerStaysIfTheNewOneIsDamagedWhileSnapshotsComplete(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for _, deletesVolume := range []bool{false, true} {
		t.Run(map[bool]string{false: "the server is deleted", true: "a volume is deleted"}[deletesVolume], func(t *testing.T) {
			t.Parallel()
			r := berthtest.New(t, "aws", setLongCallTimeout)
			old := r.AddRunningServer("db")
			volumes := r.AddMountedVolumes(old, 2)
			release := make(chan struct{})
			r.OnCall(func(call sim.Call, _ sim.Phase) {
				if call.Name == "DescribeSnapshots" && r.CountChanges(sim.OpLaunch) > 0 {
					<-release
				}
			})
			operation := r.StartOperation(r.ReplaceRequest(old))
			awaitStep(r, operation, "wait until the snapshots are complete")

			if successor := r.ListLiveServers()[1]; deletesVolume {
				detachExternally(r, successor, volumes[0])
				require.NoError(t, r.DeleteVolumeExternally(volumes[0]))
			} else {
				require.NoError(t, r.DeleteServerExternally(successor))
			}
			close(release)

			if deletesVolume {
				assert.Contains(t, r.AwaitPause(operation), "volume "+volumes[0]+" no longer exists")
				r.AssertServer(old, sim.Running, volumes[1])
			} else {
				r.RequireFailure(operation, api.RolledBack)
				r.AssertUntouched(old, volumes...)
			}
		})
	}
}

func TestInterference_AReplaceFinishesIfTheOldServerIsDeleted(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for _, strategy := range []string{api.StrategyCold, api.StrategyWarm} {
		t.Run(strategy, func(t *testing.T) {
			t.Parallel()
			berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
				old, volume := addDatabase(r)
				request := newGuestReplaceRequest(r, old)
				request.Strategy, request.Health = strategy, []*api.HealthCheck{{Tcp: "5432", Timeout: "10m"}}
				r.Guests.OnCommand(func(string, string) bool { return r.GetServer(old).State == sim.Deleted })
				operation := r.StartOperation(request)
				awaitStep(r, operation, "wait until the new server passes "+request.GetHealth()[0].Title())

				deleteExternally(r, old)

				requireNoPause(t, r, operation)
				result := r.RequireResult(operation)
				assert.Contains(t, berthtest.JoinWarnings(result), "was deleted during the operation")
				assertServing(t, r, result.GetServer(), volume)
			}, berthtest.WithGuests, func(s *berthtest.Settings) { s.Sim.Snapshot = sim.NewFixedLatency(0) })
		})
	}
}

func TestInterference_TheSourceRunsWhileSomeoneElseHasAVolume(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		source, target, other := r.AddRunningServer("source"), r.AddRunningServer("target"), r.AddRunningServer("other")
		volumes := r.AddMountedVolumes(source, 2)
		var takeVolume sync.Once
		r.OnCall(func(call sim.Call, phase sim.Phase) {
			if call.Op == sim.OpAttach && phase == sim.Received {
				takeVolume.Do(func() { assert.NoError(t, r.AttachVolumeExternally(other, volumes[0], false)) })
			}
		})
		operation := r.StartOperation(r.MoveRequest(source, target, volumes...))

		assert.Contains(t, r.AwaitPause(operation), volumes[0])
		r.AssertServer(source, sim.Running, volumes[1])
		r.AssertServer(target, sim.Running)

		detachExternally(r, other, volumes[0])
		r.RequireFailure(operation, api.RolledBack)
		r.AssertServer(source, sim.Running, volumes...)
		assert.NotEmpty(t, r.Guests.MountPoint(source, volumes[0]), "the source has booted with the volume")
	}, setLongCallTimeout, retryWhilePaused)
}

func TestInterference_APausedRollbackEndsWithItsFault(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", retryWhilePaused)
	old := r.AddRunningServer("db")
	volume := r.AddMountedVolumes(old, 1)[0]
	r.InjectFault(newPermanentFault(sim.OpLaunch, sim.Deny))
	r.InjectFault(newPermanentFault(sim.OpAttach, sim.Deny))
	operation := r.StartOperation(r.ReplaceRequest(old))
	r.AwaitPause(operation)
	r.AssertServer(old, sim.Stopped)

	r.ClearFaults()

	r.RequireFailure(operation, api.RolledBack)
	r.AssertUntouched(old, volume)
}

func TestTheOldServerServesWhileTheNewOneCannotBeDeleted(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", retryWhilePaused)
	old := r.AddRunningServer("db")
	volume := r.AddMountedVolumes(old, 1)[0]
	r.InjectFault(newSingleFault(sim.OpAttach, sim.Deny))
	r.InjectFault(newPermanentFault(sim.OpDelete, sim.Deny))
	operation := r.StartOperation(r.ReplaceRequest(old))

	assert.Contains(t, r.AwaitPause(operation), "remove the new server")
	r.AssertServer(old, sim.Running, volume)
	assert.Contains(t, r.GetServer(old).Tags, plan.RecordTag)

	r.ClearFaults()
	r.RequireFailure(operation, api.RolledBack)
	r.AssertUntouched(old, volume)
	assert.Equal(t, 1, r.CountChanges(sim.OpStart), "the old server was not restarted")
}

func TestTheRestoredServerIsLeftAloneOnceTheNewOneCanBeDeleted(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests, retryWhilePaused)
	old, volume := addDatabase(r)
	r.InjectFault(newSingleFault(sim.OpAttach, sim.Deny))
	r.InjectFault(newPermanentFault(sim.OpDelete, sim.Deny))
	operation := r.StartOperation(newGuestReplaceRequest(r, old))
	r.AwaitPause(operation)
	assertServing(t, r, old, volume)
	stopCount := r.CountChanges(sim.OpStop)

	r.ClearFaults()

	r.RequireFailure(operation, api.RolledBack)
	assert.Equal(t, stopCount, r.CountChanges(sim.OpStop))
	assertServing(t, r, old, volume)
}

func TestARollbackGoesForwardIfTheOldServerIsDeletedWhileItRemovesTheNewOne(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		old := r.AddServer(sim.Server{Name: "db", LocalRoot: r.Features.ReimageNeedsLocalRoot})
		volume := r.AddMountedVolumes(old, 1)[0]
		operation := r.StartAndIntercept(r.ReplaceRequest(old), sim.OpLaunch, func(operation *starter.Operation) {
			require.NoError(t, operation.Abort(r.Context()))
			r.InterceptCall(sim.OpStop, func() { deleteExternally(r, old) })
		})

		requireNoPause(t, r, operation)
		r.AssertServer(r.RequireResult(operation).GetServer(), sim.Running, volume)
	}, setLongCallTimeout)
}

func TestARollbackEndsIfItsServerIsDeleted(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server := r.AddRunningServer("db")
		volume := r.AddMountedVolumes(server, 1)[0]
		operation := r.StartAndIntercept(r.DetachRequest(server, volume), sim.OpDetach, func(operation *starter.Operation) {
			require.NoError(t, operation.Abort(r.Context()))
			deleteExternally(r, server)
		})

		requireNoPause(t, r, operation)
		assert.Contains(t, r.RequireFailure(operation, api.Stuck), "server "+server+" no longer exists")
	}, setLongCallTimeout)
}

func TestARollbackIsReportedOnlyIfTheCloudConfirmsIt(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", setLongCallTimeout)
	old := r.AddRunningServer("db")
	volume := r.AddMountedVolumes(old, 1)[0]
	r.InjectFault(newPermanentFault(sim.OpLaunch, sim.Deny))
	r.OnCall(func(call sim.Call, phase sim.Phase) {
		if call.Op == sim.OpTag && call.Name == "DeleteTags" && phase == sim.Applied {
			detachExternally(r, old, volume)
		}
	})

	message := r.RequireFailure(r.StartOperation(r.ReplaceRequest(old)), api.Stuck)

	assert.Contains(t, message, "the cloud shows that server "+old+" does not have volume "+volume)
	assert.NotContains(t, message, "rolled back")
}

func TestAnOperationWhoseRecordIsRemovedAsksTheOperator(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", setLongCallTimeout)
	old := r.AddRunningServer("db")
	volume := r.AddMountedVolumes(old, 1)[0]
	operation := r.StartAndIntercept(r.ReplaceRequest(old), sim.OpStop, func(*starter.Operation) { require.NoError(t, r.TagServerExternally(old, plan.RecordTag, "")) })

	assert.Contains(t, r.AwaitPause(operation), "record is gone from the tags of server "+old)
	r.AssertServer(old, sim.Stopped, volume)

	require.NoError(t, operation.Resume(r.Context()))
	r.AssertServer(r.RequireResult(operation).GetServer(), sim.Running, volume)
}

func TestADestroyNeedsNoTags(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	r.InjectFault(newPermanentFault(sim.OpTag, sim.Deny))

	result := r.Run(r.DestroyRequest(r.AddRunningServer("db")))

	assert.Contains(t, berthtest.JoinWarnings(result), "has no record")
	assert.Empty(t, r.ListLiveServers())
}

func TestARollbackNamesAHookThatHasNoUndo(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests, func(s *berthtest.Settings) { s.Hooks = map[string]activities.Hook{"drain": {Run: "drain"}} })
	old, _ := addDatabase(r)
	request := newGuestReplaceRequest(r, old)
	request.BeforeStop = []string{"drain"}
	r.InjectFault(newPermanentFault(sim.OpLaunch, sim.Deny))

	message := r.RequireFailure(r.StartOperation(request), api.RolledBack)

	assert.Contains(t, message, "Everything else was rolled back")
	assert.Contains(t, message, "The hook drain has no undo")
}

func TestDoctorNamesAnUnfinishedDestroy(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	server := r.AddRunningServer("db")
	r.StartAndIntercept(r.DestroyRequest(server), sim.OpStop, func(operation *starter.Operation) { r.TerminateWorkflow(operation.ID) })

	inspection, err := r.Client.Inspect(r.Context(), &api.InspectRequest{Cloud: r.Name, Server: server})

	require.NoError(t, err)
	require.Len(t, inspection.GetLeftovers(), 1)
	assert.Contains(t, inspection.GetLeftovers()[0].GetCommand(), "berth destroy --cloud")
}
