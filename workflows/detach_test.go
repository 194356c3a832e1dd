package workflows_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

func TestDetachOfARunningServerNeedsAllowStopOrAssumeUnmounted(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server := r.AddRunningServer("db")
		volumes := r.AddMountedVolumes(server, 3)
		var operations []*starter.Operation
		for _, volume := range volumes {
			request := r.DetachRequest(server, volume)
			request.AllowStop = false
			operations = append(operations, r.StartOperation(request))
		}
		for _, operation := range operations {
			assert.Contains(t, r.RequireFailure(operation, api.NeedsStop), "assume_unmounted")
		}
		assert.Zero(t, r.CountMutatingCalls())

		r.SetMounted(server, volumes[0], false)
		request := r.DetachRequest(server, volumes[0])
		request.AssumeUnmounted = true
		r.Run(request)

		r.AssertServer(server, sim.Running, volumes[1:]...)
		assert.Empty(t, r.Run(request).GetSteps())
		assert.Equal(t, 1, r.CountMutatingCalls())
	})
}

func TestDetachLeavesAStoppedServerStopped(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(_ *testing.T, r *testEnv) {
		server := r.AddServer(sim.Server{State: sim.Stopped})

		r.Run(r.DetachRequest(server, r.AddMountedVolumes(server, 2)...))

		r.AssertServer(server, sim.Stopped)
	})
}

func TestEveryDetachAttemptChecksThatTheServerIsStillStopped(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server := r.AddRunningServer("db")
		volume := r.AddMountedVolumes(server, 1)[0]
		r.InjectFault(newSingleFault(sim.OpDetach, sim.Throttle))

		operation := r.StartAndIntercept(r.DetachRequest(server, volume), sim.OpDetach, func(*starter.Operation) {
			require.NoError(t, r.StartServer(server))
		})

		assert.Contains(t, r.RequireFailure(operation, api.RolledBack), "may have volume "+volume+" mounted")
		r.AssertUntouched(server, volume)
	}, setLongCallTimeout)
}

func TestCancelledDetachReattachesVolumesWithTheirDevicesAndFlags(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server := r.AddRunningServer("db")
		volumes := r.AddMountedVolumes(server, 2)
		r.FlagForDeletion(server, volumes[0])
		before := r.GetServer(server).Attachments

		operation := r.StartAndIntercept(r.DetachRequest(server, volumes...), sim.OpDetach, func(o *starter.Operation) {
			require.NoError(t, o.Cancel(r.Context()))
		})

		assert.Contains(t, r.RequireFailure(operation, api.RolledBack), "cancelled")
		r.AssertUntouched(server, volumes...)
		assert.ElementsMatch(t, before, r.GetServer(server).Attachments)
	}, setLongCallTimeout)
}

func TestACancelledDetachWhoseDeviceNameIsTakenComesBackUnderAnother(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", setLongCallTimeout)
	server := r.AddRunningServer("db")
	volume := r.AddMountedVolumes(server, 1)[0]
	var otherVolume string
	r.FlagForDeletion(server, volume)
	device := r.GetDevices(server)[volume]

	operation := r.StartAndIntercept(r.DetachRequest(server, volume), sim.OpDetach, func(o *starter.Operation) {
		require.NoError(t, o.Cancel(r.Context()))
		r.WaitUntil(func() bool { return len(r.GetDevices(server)) == 0 }, "the end of the detach")
		otherVolume = r.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: server, Device: device}}})
	})

	assert.Contains(t, r.RequireFailure(operation, api.RolledBack), "since "+device+" was not available")
	r.AssertServer(server, sim.Running, volume, otherVolume)
	assert.True(t, slices.ContainsFunc(r.GetServer(server).Attachments, func(a sim.Attachment) bool { return a.Volume == volume && a.DeleteWithServer }))
}

func TestStillInUse_AHangingDetachPausesAndIsNeverForced(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", setShortWaits)
	r.AllowViolations(sim.DetachUnderMount) // The request sets assume_unmounted, although the volume is mounted.
	server := r.AddRunningServer("db")
	volume := r.AddMountedVolumes(server, 1)[0]
	request := r.DetachRequest(server, volume)
	request.AssumeUnmounted = true
	operation := r.StartOperation(request)

	assert.Contains(t, r.AwaitPause(operation), "still detaching")
	assert.Equal(t, 1, r.CountMutatingCalls())

	r.SetMounted(server, volume, false)
	require.NoError(t, operation.Resume(r.Context()))
	r.RequireResult(operation)
	r.AssertServer(server, sim.Running)
}

func TestStillInUse_AStopEndsADetachThatSomeoneElseLeftHanging(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	r.AllowViolations(sim.DetachUnderMount)
	server := r.AddRunningServer("db")
	volume := r.AddMountedVolumes(server, 1)[0]
	require.NoError(t, r.DetachVolume(server, volume, false))

	r.Run(r.DetachRequest(server, volume))

	r.AssertServer(server, sim.Running)
}

func TestStillInUse_ASuspendedServerIsNotStopped(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server := r.AddServer(sim.Server{State: sim.Suspended})
		volume := r.AddMountedVolumes(server, 1)[0]

		assert.Contains(t, r.RequireRefusal(r.DetachRequest(server, volume), api.Conflict), "not stopped")
		r.RequireRefusal(r.ReplaceRequest(server), api.Conflict)
	})
}

func TestAStopThatErasesLocalDisksNeedsConsent(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	server := r.AddServer(sim.Server{LocalDisks: true})
	request := r.DetachRequest(server, r.AddMountedVolumes(server, 1)...)

	assert.Contains(t, r.RequireRefusal(request, api.WouldLoseData), "discard_local_disks")

	r.AllowViolations(sim.LocalDisksErased)
	request.DiscardLocalDisks = true
	r.Run(request)
	r.AssertServer(server, sim.Running)
}

func TestMisleadingStatus_OneStaleReadDoesNotSkipADetach(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server, volume := r.AddServer(sim.Server{State: sim.Stopped}), r.AddFreeVolumes(1)[0]
		r.Run(r.AttachRequest(server, volume))
		// Both reads of the first inspection see the time before the attach.
		r.InjectFault(sim.Fault{Op: sim.OpRead, Kind: sim.Stale, Times: 2})

		assert.NotEmpty(t, r.Run(r.DetachRequest(server, volume)).GetSteps())

		r.AssertServer(server, sim.Stopped)
	})
}

func TestStepsAndMessagesShowTheNamesThatTheRequestGave(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server := r.AddRunningServer("db")
		r.AddVolume(sim.Volume{Name: "data", Attachments: []sim.Attachment{{Server: server}}})
		request := r.DetachRequest("db", "data")
		request.DryRun = true

		assert.Equal(t, []string{"stop db", "detach data from db", "start db"}, r.Run(request).GetSteps())

		request.AllowStop = false
		assert.Contains(t, r.RequireRefusal(request, api.NeedsStop), "Server db ("+server+") is running")
	})
}
