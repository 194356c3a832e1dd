package workflows_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

func TestMisleadingStatus_OneStaleReadDoesNotHideAnAttachment(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	server, volume := r.AddRunningServer("db"), r.AddFreeVolumes(1)[0]
	r.Run(r.AttachRequest(server, volume))
	r.InjectFault(sim.Fault{Op: sim.OpRead, Kind: sim.Stale, Times: 2})

	found, err := r.Client.Attachment(r.Context(), &api.AttachmentRequest{Cloud: r.Name, Server: server, Volume: &api.AttachVolume{Id: volume}, WithMounts: true})

	require.NoError(t, err)
	assert.True(t, found.GetAttached())
	assert.Nil(t, found.GetMounts(), "there is no channel")
}

func TestAnAttachmentIsNotReadHalfwayThroughAReplace(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", setLongCallTimeout)
	server := r.AddRunningServer("db")
	question := &api.AttachmentRequest{Cloud: r.Name, Server: server, Volume: &api.AttachVolume{Id: r.AddMountedVolumes(server, 1)[0]}}

	r.RequireResult(r.StartAndIntercept(r.ReplaceRequest(server), sim.OpLaunch, func(*starter.Operation) {
		_, err := r.Client.Attachment(r.Context(), question)
		assert.ErrorContains(t, err, "unfinished")
	}))
}

func TestAMountWaitsForABootOnlyAsLongAsRequested(t *testing.T) {
	t.Parallel()
	startBoot := func(bootDuration time.Duration, guestTimeout string) (*testEnv, *api.AttachRequest) {
		r := berthtest.New(t, "aws", berthtest.WithGuests, func(s *berthtest.Settings) { s.Sim.Boot = sim.NewFixedLatency(bootDuration) })
		request := r.AttachRequest(r.AddServer(sim.Server{State: sim.Stopped}), r.AddFreeVolumes(1)...)
		request.Volumes[0].Mount, request.GuestTimeout = "/data", guestTimeout
		require.NoError(t, r.StartServer(request.GetServer()))
		return r, request
	}

	r, request := startBoot(time.Hour, "1s")
	assert.Contains(t, r.RequireRefusal(request, api.InvalidRequest), "no channel")

	r, request = startBoot(4*time.Second, "1m")
	r.Run(request)
	assert.Equal(t, "/data", r.Guests.MountPoint(request.GetServer(), request.GetVolumes()[0].GetId()))
}

func TestJoinSharesOnlyAnOpenOperation(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", setLongCallTimeout)
	server, volume := r.AddRunningServer("db"), r.AddFreeVolumes(1)[0]
	join := func() *starter.Operation {
		operation, err := r.Client.Join(r.Context(), r.AttachRequest(server, volume))
		assert.NoError(t, err)
		return operation
	}
	r.InterceptCall(sim.OpAttach, func() { join() })
	assert.NotEmpty(t, r.RequireResult(join()).GetSteps())

	r.Run(r.DetachRequest(server, volume))
	r.RequireResult(join())

	r.AssertServer(server, sim.Running, volume)
}
