package workflows_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
)

func TestLateOrRepeatedCalls_AThrottledReadIsRetriedInEveryWorkflow(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests, func(s *berthtest.Settings) { s.Timing.Retry = time.Minute })
	server, volume := r.AddRunningServer("db"), r.AddFreeVolumes(1)[0]

	request := newMountRequest(r, server, volume, "/data")
	request.GuestTimeout = "1m"
	r.InjectFault(newSingleFault(sim.OpRead, sim.Throttle))
	r.Run(request)

	r.InjectFault(newSingleFault(sim.OpRead, sim.Throttle))
	attachment, err := r.Client.Attachment(r.Context(), &api.AttachmentRequest{Cloud: r.Name, Server: server, Volume: &api.AttachVolume{Id: volume}})
	require.NoError(t, err)
	assert.True(t, attachment.GetAttached())

	r.InjectFault(newSingleFault(sim.OpRead, sim.Throttle))
	_, err = r.Client.Snapshots(r.Context(), &api.SnapshotsRequest{Cloud: r.Name})
	require.NoError(t, err)
}

func TestLateOrRepeatedCalls_AReadThatStaysThrottledFailsWithAPublicType(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	request := &api.AttachmentRequest{Cloud: r.Name, Server: r.AddRunningServer("db"), Volume: &api.AttachVolume{Id: r.AddFreeVolumes(1)[0]}}
	r.InjectFault(newPermanentFault(sim.OpRead, sim.Throttle))

	_, err := r.Client.Attachment(r.Context(), request)

	assert.Equal(t, api.Stuck, api.TypeOf(err))
}
