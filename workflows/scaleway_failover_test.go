package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
)

func TestScaleway_AFailoverMovesFlexibleIPsAndRoutes(t *testing.T) {
	t.Parallel()
	for name, hasStandby := range map[string]bool{"to a standby": true, "to a new server": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newScalewayFixture(t)
			r, flexibleIPs := f.testEnv, f.ListServerAddresses(f.serverID)
			require.Len(t, flexibleIPs, 2)
			request := newFailoverRequest(r, f.serverID, "", f.volumeID)
			if hasStandby {
				request = newFailoverRequest(r, f.serverID, r.AddRunningServer("standby"), f.volumeID)
				f.scaleway.AddPrivateNIC(request.GetTo(), "storage-network", nil)
				r.AddAddress(request.GetTo())
				flexibleIPs = append(flexibleIPs, r.ListServerAddresses(request.GetTo())...)
			}
			request.AllowLoss = nil
			require.NoError(t, r.HangServer(f.serverID))

			result := runWithoutPause(t, r, request)

			successor := result.GetServer()
			assertServing(t, r, successor, f.volumeID)
			assertFenced(t, r, f.serverID, successor)
			for _, address := range flexibleIPs {
				assert.Equal(t, successor, r.GetAddressServerID(address.IP))
			}
			assert.Equal(t, successor, f.scaleway.GetRouteServerID(f.routeID))
			assert.Equal(t, f.serverID, r.FindServerByPrivateIP("172.16.0.5"))
			if hasStandby {
				assert.NotContains(t, berthtest.JoinWarnings(result), "new server")
			} else {
				assert.Len(t, f.describeServer(successor).Server.PrivateNics, 2)
			}
		})
	}
}

func TestScaleway_ALocalVolumeFailsOverOnlyToAStoppedStandby(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "scaleway", berthtest.WithGuests)
	old, standby := r.AddRunningServer("db"), r.AddRunningServer("standby")
	volume := r.AddVolume(sim.Volume{Local: true, Attachments: []sim.Attachment{{Server: old}}})
	r.Guests.MountAt(old, volume, "/data")
	require.NoError(t, r.HangServer(old))
	for destination, remediation := range map[string]string{"": "name a stopped standby", standby: "only while it is stopped"} {
		_, err := r.Client.Run(r.Context(), newFailoverRequest(r, old, destination, volume))
		assert.Regexp(t, remediation+".*Nothing was changed", err)
	}
	require.NoError(t, r.StopServerExternally(standby))
	r.WaitUntil(func() bool { return r.GetServer(standby).State == sim.Stopped }, "the standby's stop")

	runWithoutPause(t, r, newFailoverRequest(r, old, standby, volume))

	assertServing(t, r, standby, volume)
	assertFenced(t, r, old, standby)
}
