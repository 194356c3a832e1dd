package workflows_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/starter"
)

func TestEightConcurrentAttachesGetDifferentDevicesAndRepeatSafely(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server, volumes := r.AddRunningServer("db"), r.AddFreeVolumes(8)
		var requests []api.Request
		for _, volume := range volumes {
			requests = append(requests, r.AttachRequest(server, volume))
		}

		results := r.RunAll(requests...)

		r.AssertServer(server, sim.Running, volumes...)
		devices := r.GetDevices(server)
		assert.Len(t, slices.Compact(slices.Sorted(maps.Values(devices))), 8)
		assert.Equal(t, 8, r.CountMutatingCalls())
		for i, again := range r.RunAll(requests...) {
			assert.Equal(t, devices[volumes[i]], results[i].GetVolumes()[0].GetDevice())
			assert.Equal(t, devices[volumes[i]], again.GetVolumes()[0].GetDevice())
			assert.Empty(t, again.GetSteps())
		}
		assert.Equal(t, 8, r.CountMutatingCalls())
	}, setLongCallTimeout)
}

func TestAttachReleasesTheServerLockWhileEC2IsAttaching(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", func(s *berthtest.Settings) { s.Timing.Attach = time.Hour })
	server, volumes := r.AddRunningServer("db"), r.AddFreeVolumes(2)
	r.InjectFault(newSingleFault(sim.OpAttach, sim.Hang))
	r.StartOperation(r.AttachRequest(server, volumes[0]))
	r.WaitUntil(func() bool { return r.CountChanges(sim.OpAttach) == 1 }, "the first attach")

	r.Run(r.AttachRequest(server, volumes[1]))

	first, _ := r.GetServer(server).FindAttachment(volumes[0])
	assert.Equal(t, sim.Attaching, first.State)
}

func TestMultiattach(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		r.SkipWithoutSharedVolumes()
		a, b, volume := r.AddRunningServer("a"), r.AddRunningServer("b"), r.AddVolume(sim.Volume{Shared: true})

		r.RunAll(r.AttachRequest(a, volume), r.AttachRequest(b, volume))

		r.AssertServer(a, sim.Running, volume)
		r.AssertServer(b, sim.Running, volume)
		assert.Equal(t, 2, r.CountMutatingCalls())
	})
}

func TestRacingAttachesOfOneVolumeHaveOneWinner(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		a, b, volume := r.AddRunningServer("a"), r.AddRunningServer("b"), r.AddFreeVolumes(1)[0]
		var second *starter.Operation
		first := r.StartAndIntercept(r.AttachRequest(a, volume), sim.OpAttach, func(*starter.Operation) { second = r.StartOperation(r.AttachRequest(b, volume)) })

		r.RequireResult(first)
		assert.Contains(t, r.RequireFailure(second, api.Conflict), a)
		assert.Equal(t, 1, r.CountMutatingCalls())
	}, setLongCallTimeout)
}

func TestAttachByNameAndByZone(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		name := "db/primary"
		if r.Rules().UniqueServerNames {
			// Such a name is part of the server's ID, and so cannot contain a slash.
			name = "db-primary"
		}
		server, volume := r.AddRunningServer(name), r.AddVolume(sim.Volume{Name: "data"})
		r.AddVolume(sim.Volume{Name: "data", Zone: r.Rules().OtherZone})

		assert.Contains(t, r.RequireRefusal(r.AttachRequest(server, "data"), api.InvalidRequest), volume)
		result := r.Run(r.AttachRequest(" "+name+" ", r.Rules().Zone+"/data"))

		assert.Equal(t, server, result.GetServer())
		r.AssertServer(server, sim.Running, volume)
	})
}

func TestAttachLeavesAStoppedServerStopped(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(_ *testing.T, r *testEnv) {
		server, volumes := r.AddServer(sim.Server{State: sim.Stopped}), r.AddFreeVolumes(2)
		request := r.AttachRequest(server, volumes...)
		request.AllowStop = true

		r.Run(request)

		r.AssertServer(server, sim.Stopped, volumes...)
	})
}

func TestAttachThatNeedsAStop(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	server, volume := r.AddRunningServer("db"), r.AddFreeVolumes(1)[0]
	r.EC2().SetVolumeSettings(volume, ec2sim.VolumeSettings{Marketplace: true})
	request := r.AttachRequest(server, volume)

	assert.Contains(t, r.RequireRefusal(request, api.NeedsStop), "allow_stop")
	request.AllowStop = true
	r.Run(request)

	r.AssertServer(server, sim.Running, volume)
	assert.Equal(t, 1, r.CountChanges(sim.OpStop))
}

func TestLateOrRepeatedCalls_AHangingDeviceNameIsGivenUp(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", setShortWaits)
	server, volume := r.AddRunningServer("db"), r.AddFreeVolumes(1)[0]
	request := r.AttachRequest(server, volume)
	request.DryRun = true
	planned := r.Run(request).GetVolumes()[0].GetDevice()
	r.InjectFault(newSingleFault(sim.OpAttach, sim.Hang))

	result := r.Run(r.AttachRequest(server, volume))

	r.AssertServer(server, sim.Running, volume)
	assert.NotEqual(t, planned, r.GetDevices(server)[volume])
	assert.Equal(t, r.GetDevices(server)[volume], result.GetVolumes()[0].GetDevice())
}

func TestAttachThatTheCloudDropsIsRolledBack(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server, volumes := r.AddRunningServer("db"), r.AddFreeVolumes(2)
		r.InjectFault(sim.Fault{Op: sim.OpAttach, Kind: sim.Revert, Skip: 1, Times: 1})
		request := r.AttachRequest(server, volumes...)
		request.AllowStop = true

		assert.Contains(t, r.RequireFailure(r.StartOperation(request), api.RolledBack), "dropped it")

		r.AssertUntouched(server)
	})
}

func TestCancelledAttachIsNotPulledFromARunningGuest(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server, volume := r.AddRunningServer("db"), r.AddVolume(sim.Volume{AutoMount: true})
		operation := r.StartAndIntercept(r.AttachRequest(server, volume), sim.OpAttach, func(o *starter.Operation) {
			require.NoError(t, o.Cancel(r.Context()))
		})

		assert.Contains(t, r.AwaitPause(operation), "stop the server")
		r.AssertServer(server, sim.Running, volume)

		require.NoError(t, r.StopServer(server))
		require.NoError(t, operation.Resume(r.Context()))
		r.RequireFailure(operation, api.RolledBack)
		r.AssertServer(server, sim.Stopped)
	}, setLongCallTimeout)
}
