package gateway_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/gateway"
	"github.com/berth/berth/internal/sim"
)

func TestMountsAreSavedAndAServerFailsOver(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests)
	berth := api.NewBerthClient(startGateway(t, r.Client, gateway.Security{}, insecure.NewCredentials()))
	server, standby := r.AddRunningServer("db"), r.AddRunningServer("standby")
	volume := r.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: server}}})
	r.Guests.MountAt(server, volume, "/data")
	requireSuccess := func(operation *api.Operation, err error) {
		require.NoError(t, err)
		r.RequireResult(r.Client.Operation(operation.GetId()))
	}

	requireSuccess(berth.SaveMounts(r.Context(), &api.SaveMountsRequest{Cloud: r.Name, Server: server}))
	require.NoError(t, r.HangServer(server))
	requireSuccess(berth.FailoverInstance(r.Context(), r.FailoverRequest(server, standby)))

	assert.Equal(t, "/data", r.Guests.MountPoint(standby, volume))
	r.AssertServer(server, sim.Stopped)
}
