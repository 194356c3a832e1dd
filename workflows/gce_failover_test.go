package workflows_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/gcesim"
)

// newGCEDatabase returns a VM with every setting and reference, and its mounted volume.
func newGCEDatabase(t *testing.T) (g gceRouter, volume string) {
	g.testEnv, g.gce = newGCEEnv(t)
	g.id, volume = addDatabase(g.testEnv)
	g.gce.ApplyAllSettings(g.id)
	g.gce.AddBackendService(gcesim.InstanceGroup, g.id)
	return g, volume
}

func (g gceRouter) newFailoverRequest(volume, standby string) *api.FailoverInstanceRequest {
	request := g.FailoverRequest(g.id, standby)
	request.Volumes, request.Services = []*api.VolumeRef{{Id: volume, Mount: "/data"}}, services
	return request
}

func TestFailover_OnGCEEveryAddressAndMembershipMoves(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, test := range map[string]struct {
		hasStandby bool
		crash      func(*sim.Cloud, string) error
	}{
		"hung, to a standby":         {true, (*sim.Cloud).HangServer},
		"repairing, to a new server": {false, (*sim.Cloud).FailServer},
	} {
		t.Run(name, func(t *testing.T) {
			g, volume := newGCEDatabase(t)
			before, request := g.readFields(t, g.id), g.newFailoverRequest(volume, "")
			if test.hasStandby {
				request.To = g.AddRunningServer("standby")
				g.gce.EditInstance(request.GetTo(), func(i *compute.Instance) { i.CanIpForward = true })
			}
			require.NoError(t, test.crash(g.gce.Cloud, g.id))

			result := g.Run(request)

			assertServing(t, g.testEnv, result.GetServer(), volume)
			g.AssertServer(g.id, sim.Stopped)
			g.assertRoutesLeadTo(t, result.GetServer())
			assert.Empty(t, g.gce.ListGroupNames(g.id))
			after := g.readFields(t, result.GetServer())
			for path, expected := range before {
				if path == "groups" || strings.Contains(path, "/aliasIpRanges/") || strings.HasSuffix(path, "/natIP") {
					assert.Equal(t, expected, after[path], path)
				}
			}
			assert.Equal(t, test.hasStandby, !strings.Contains(berthtest.JoinWarnings(result), "new server"))
		})
	}
}

func TestFailover_OnGCEAStandbyInAnotherNetworkNeedsEachLoss(t *testing.T) {
	g, volume := newGCEDatabase(t)
	request := g.newFailoverRequest(volume, g.AddRunningServer("standby"))
	g.gce.AddAddress(request.GetTo())
	g.gce.EditInstance(request.GetTo(), func(i *compute.Instance) {
		i.NetworkInterfaces[0].Network += "-2"
		i.NetworkInterfaces[0].Subnetwork += "-2"
	})
	require.NoError(t, g.HangServer(g.id))
	losses := []string{api.LossPublicAddress, api.LossSecondaryAddresses, api.LossSecondaryInterfaces, api.LossRoutes, api.LossGroupMembership}

	message := g.RequireRefusal(request, api.Conflict)

	for _, loss := range losses {
		assert.Contains(t, message, loss)
	}
	request.AllowLoss = losses
	g.Run(request)
	assertServing(t, g.testEnv, request.GetTo(), volume)
	assert.Equal(t, []string{gcesim.TargetPool}, g.gce.ListGroupNames(request.GetTo()))
}
