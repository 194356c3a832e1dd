package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/openstacksim"
)

func (s openStackServer) listPorts(serverID string) (ports []openstacksim.Port) {
	s.EditServer(serverID, func(settings *openstacksim.ServerSettings) { ports = settings.Ports })
	return ports
}

func TestOpenStack_AFailoverMovesEveryKindOfAddressAndPort(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, c := range map[string]struct {
		crash      func(*testEnv, string) error
		hasStandby bool
	}{
		"hung, to a standby":     {(*testEnv).HangServer, true},
		"hung, to a new server":  {(*testEnv).HangServer, false},
		"ERROR, to a standby":    {(*testEnv).FailServer, true},
		"ERROR, to a new server": {(*testEnv).FailServer, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := berthtest.New(t, "openstack", berthtest.WithGuests)
			old := newOpenStackServer(t, r)
			old.AddRangeForwarding(old.id, "5000:5009", "6000:6009")
			r.Guests.MountAt(old.id, old.volume, "/data")
			floatingIP, usersPort := r.ListServerAddresses(old.id)[0].IP, old.listPorts(old.id)[1]
			request := newFailoverRequest(r, old.id, "", old.volume)
			if c.hasStandby {
				request = newFailoverRequest(r, old.id, r.AddServer(sim.Server{Name: "standby", Zone: r.Rules().OtherZone}), old.volume)
				old.AddPort(request.GetTo(), "provider")
			}
			request.AllowLoss = nil
			require.NoError(t, c.crash(r, old.id))

			result := runWithoutPause(t, r, request)

			successor := result.GetServer()
			assertServing(t, r, successor, old.volume)
			assertFenced(t, r, old.id, successor)
			assert.Equal(t, successor, r.GetAddressServerID(floatingIP))
			assert.Len(t, old.ListForwardings(successor), 2)
			assert.Len(t, old.listPorts(successor), 3)
			assert.Contains(t, old.listPorts(successor), usersPort)
			assert.True(t, r.GetServer(successor).Attachments[1].DeleteWithServer)
			if c.hasStandby {
				assert.NotContains(t, berthtest.JoinWarnings(result), "new server")
			}
		})
	}
}

func TestOpenStack_AStandbyGivesUpItsFloatingIPOnlyWithAllowLoss(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack", berthtest.WithGuests)
	old, volume := addDatabase(r)
	standby := r.AddRunningServer("standby")
	floatingIP, standbysIP := r.AddAddress(old), r.AddAddress(standby)
	require.NoError(t, r.HangServer(old))
	request := newFailoverRequest(r, old, standby, volume)
	request.AllowLoss = nil

	_, err := r.Client.Run(r.Context(), request)
	assert.Regexp(t, "gives up its own public address "+standbysIP+".*Nothing was changed", err)
	r.AssertServer(old, sim.Running, volume)

	request.AllowLoss = []string{api.LossPublicAddress}
	runWithoutPause(t, r, request)
	assert.Equal(t, standby, r.GetAddressServerID(floatingIP))
	assert.Empty(t, r.GetAddressServerID(standbysIP))
}
