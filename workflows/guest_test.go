package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/internal/sim/guestsim"
	"github.com/berth/berth/starter"
)

var services = []string{guestsim.Service}

// runWithDatabase runs a test on each cloud, with a server whose service uses a volume at /data.
func runWithDatabase(t *testing.T, test func(t *testing.T, r *testEnv, server, volume string)) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server, volume := addDatabase(r)
		test(t, r, server, volume)
	}, berthtest.WithGuests)
}

func addDatabase(r *testEnv) (server, volume string) {
	server = r.AddRunningServer("db")
	volume = r.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: server}}})
	r.Guests.MountAt(server, volume, "/data")
	r.Guests.SetDisk(volume, guestsim.Disk{User: guestsim.Service})
	return server, volume
}

func assertServing(t *testing.T, r *testEnv, server, volume string) {
	t.Helper()
	r.AssertServer(server, sim.Running, volume)
	assert.Equal(t, "/data", r.Guests.MountPoint(server, volume))
	assert.True(t, r.Guests.ServiceRuns(server))
}

func newGuestDetachRequest(r *testEnv, server, volume string) *api.DetachRequest {
	request := r.DetachRequest(server, volume)
	request.AllowStop, request.Services = false, services
	return request
}

func newMountRequest(r *testEnv, server, volume, path string) *api.AttachRequest {
	request := r.AttachRequest(server, volume)
	request.Volumes[0].Mount, request.Services = path, services
	return request
}

func TestDetachAndAttachGoThroughTheGuestWithNoStop(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, server, volume string) {
		assert.Equal(t, "/data", r.Run(newGuestDetachRequest(r, server, volume)).GetVolumes()[0].GetMount())
		r.AssertServer(server, sim.Running)
		assert.False(t, r.Guests.ServiceRuns(server))

		r.Run(newMountRequest(r, server, volume, "/data/"))

		assertServing(t, r, server, volume)
		assert.Zero(t, r.CountChanges(sim.OpStop))
		assert.Empty(t, r.Run(newMountRequest(r, server, volume, "/data")).GetSteps())
		assert.Contains(t, r.RequireRefusal(newMountRequest(r, server, volume, "/other"), api.Conflict), "mounted at /data")
	})
}

func TestADryRunOnlyInspectsTheGuest(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, server, volume string) {
		request := newGuestDetachRequest(r, server, volume)
		request.DryRun = true

		assert.Equal(t, []string{"stop postgresql and release /data on " + server, "detach " + volume + " from " + server}, r.Run(request).GetSteps())

		assert.Equal(t, []guest.Action{guest.Inspect}, r.Guests.Runs())
	})
}

func TestStillInUse_NothingOverridesAMountThatBerthCanSee(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, server, volume string) {
		request := r.DetachRequest(server, volume)
		request.Force = r.Features.HasForcedDetach
		assert.Contains(t, r.RequireRefusal(request, api.GuestBusy), "postgresql (4242)")
		request.AssumeUnmounted = true
		assert.Contains(t, r.RequireRefusal(request, api.GuestBusy), "uses the volumes for /data")

		assert.Contains(t, r.RequireFailure(r.StartOperation(r.ReplaceRequest(server)), api.GuestBusy), "postgresql (4242)")

		r.AssertUntouched(server, volume)
		assertServing(t, r, server, volume)
		assert.NotContains(t, r.Guests.Runs(), guest.Mount)
	})
}

func TestARefusalStatesWhatTheReleaseDidInTheGuest(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, server, volume string) {
		busyVolume := r.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: server}}})
		r.Guests.MountAt(server, busyVolume, "/logs")
		r.Guests.SetDisk(busyVolume, guestsim.Disk{User: "tail"})
		detach := r.DetachRequest(server, volume, busyVolume)
		detach.Services = services
		replace := r.ReplaceRequest(server)
		replace.Services = services

		message := r.RequireFailure(r.StartOperation(detach), api.GuestBusy)
		assert.Contains(t, message, "These services were stopped and restarted: postgresql. "+
			"These filesystems were unmounted and mounted again: /data. Nothing else was changed.")
		assert.NotContains(t, message, "Nothing was changed")
		assert.Zero(t, r.CountMutatingCalls())

		r.Guests.SetDisk(volume, guestsim.Disk{StopTimesOut: true})
		r.Guests.SetDisk(busyVolume, guestsim.Disk{})
		assert.Regexp(t, `may still be stopping.*: postgresql\. Nothing else was changed\.$`, r.RequireFailure(r.StartOperation(detach), api.GuestBusy))
		assert.Regexp(t, `may still be stopping.*: postgresql\. Everything else was rolled back`, r.RequireFailure(r.StartOperation(replace), api.GuestBusy))
	})
}

func TestEveryFurtherDetachAttemptAsksTheGuestAgain(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, server, volume string) {
		r.InjectFault(newSingleFault(sim.OpDetach, sim.Throttle))

		operation := r.StartAndIntercept(newGuestDetachRequest(r, server, volume), sim.OpDetach, func(*starter.Operation) {
			r.Guests.MountAt(server, volume, "/data")
		})

		r.RequireFailure(operation, api.GuestBusy)
		assertServing(t, r, server, volume)
	})
}

func TestADetachThatFailsIsMountedAgain(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, server, volume string) {
		r.InjectFault(newPermanentFault(sim.OpDetach, sim.Deny))

		r.RequireFailure(r.StartOperation(newGuestDetachRequest(r, server, volume)), api.RolledBack)

		assertServing(t, r, server, volume)
	})
}

func TestLostRepliesOfTheGuestAreSurvived(t *testing.T) {
	runWithDatabase(t, func(_ *testing.T, r *testEnv, server, volume string) {
		r.InjectFault(sim.Fault{Op: sim.OpCommand, Kind: sim.LoseResponse, Times: 1})
		r.InjectFault(sim.Fault{Op: sim.OpCommand, Kind: sim.LoseResponse, Skip: 1, Times: 2})

		r.Run(newGuestDetachRequest(r, server, volume))

		r.AssertServer(server, sim.Running)
	})
}

func TestAFailingChannelIsNotTreatedAsAbsent(t *testing.T) {
	for name, c := range map[string]struct {
		agent   sim.Agent
		fault   sim.FaultKind
		refusal api.ErrorType
	}{
		"offline": {agent: sim.AgentOffline, refusal: api.Conflict},
		"erring":  {agent: sim.AgentOnline, fault: sim.Outage, refusal: api.Conflict},
		"denied":  {agent: sim.AgentOnline, fault: sim.Deny, refusal: api.Denied},
	} {
		t.Run(name, func(t *testing.T) {
			runWithDatabase(t, func(t *testing.T, r *testEnv, server, volume string) {
				require.NoError(t, r.UpdateServer(server, func(s *sim.Server) { s.Agent = c.agent }))
				r.InjectFault(newPermanentFault(sim.OpCommand, c.fault))
				request := r.DetachRequest(server, volume)

				assert.Contains(t, r.RequireRefusal(request, c.refusal), "without_guest")

				request.WithoutGuest = true
				r.Run(request)
				assert.Equal(t, 1, r.CountChanges(sim.OpStop))
			})
		})
	}
}

func TestOnlyADefiniteAbsenceFallsBackToAStop(t *testing.T) {
	t.Parallel()
	for reason, c := range map[string]struct {
		cloud string
		agent sim.Agent
	}{"no SSM agent": {"aws", ""}, "runs Windows": {"aws", sim.AgentWindows}, "none is configured": {"openstack", ""}} {
		r := berthtest.New(t, c.cloud)
		server := r.AddServer(sim.Server{Agent: c.agent})
		volume := r.AddMountedVolumes(server, 1)[0]

		assert.Contains(t, r.RequireRefusal(newGuestDetachRequest(r, server, volume), api.InvalidRequest), reason)
		assert.Contains(t, r.RequireRefusal(newMountRequest(r, server, volume, "/data"), api.InvalidRequest), reason)
		assert.Contains(t, berthtest.JoinWarnings(r.Run(r.DetachRequest(server, volume))), reason)
		assert.Equal(t, 1, r.CountChanges(sim.OpStop))
	}
}

func TestAnAttachThatCannotMountIsRefusedOrTakenOffAgain(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, server, volume string) {
		blank := r.AddFreeVolumes(1)[0]
		r.Guests.SetDisk(blank, guestsim.Disk{Blank: true})
		mistyped := newMountRequest(r, server, blank, "/new")
		mistyped.Services = []string{"postgres"}
		assert.Contains(t, r.RequireRefusal(mistyped, api.NotFound), "no service postgres")
		assert.Contains(t, r.RequireRefusal(newMountRequest(r, server, blank, "/data"), api.Conflict), "is mounted at /data")
		assert.Contains(t, r.RequireRefusal(newMountRequest(r, r.AddServer(sim.Server{State: sim.Stopped}), blank, "/new"), api.Conflict), "is stopped")

		assert.Contains(t, r.RequireFailure(r.StartOperation(newMountRequest(r, server, blank, "/new")), api.RolledBack), "never formats")

		assertServing(t, r, server, volume)
		assert.Zero(t, r.CountChanges(sim.OpStop))
	})
}

func TestMounting_ASharedVolumeIsNotMountedOnASecondServer(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		r.SkipWithoutSharedVolumes()
		a, b, volume := r.AddRunningServer("a"), r.AddRunningServer("b"), r.AddVolume(sim.Volume{Shared: true})
		r.Run(newMountRequest(r, a, volume, "/data"))

		assert.Contains(t, r.RequireFailure(r.StartOperation(newMountRequest(r, b, volume, "/data")), api.RolledBack), "no cluster filesystem")

		r.AssertServer(b, sim.Running)
	}, berthtest.WithGuests)
}

func TestAnAttachThatNeedsAStopMountsOnceTheServerRunsAgain(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests)
	server, volume := r.AddRunningServer("db"), r.AddFreeVolumes(1)[0]
	r.EC2().SetVolumeSettings(volume, ec2sim.VolumeSettings{Marketplace: true})
	request := newMountRequest(r, server, volume, "/data")
	request.AllowStop = true

	r.Run(request)

	assertServing(t, r, server, volume)
	assert.Equal(t, 1, r.CountChanges(sim.OpStop))
}
