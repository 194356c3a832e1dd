package gce_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/gce"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/gcesim"
	"github.com/berth/berth/internal/sim/simtest"
)

func getServers(t *testing.T, driver *gce.Driver, ids ...string) []cloud.Server {
	t.Helper()
	servers, err := driver.GetServers(t.Context(), ids)
	require.NoError(t, err)
	require.Len(t, servers, len(ids))
	return servers
}

func (c simulator) hangStop(id string) error {
	c.InjectFault(sim.Fault{Op: sim.OpStop, Kind: sim.Hang, Times: 1})
	return c.StopServer(id)
}

func TestADeadServerCanBeCopiedAndFenced(t *testing.T) {
	t.Parallel()
	for expected, crash := range map[cloud.ServerState]func(simulator, string) error{
		cloud.Running: simulator.HangServer, cloud.Failed: simulator.FailServer, cloud.Stopped: simulator.ForceStopServer, cloud.Stopping: simulator.hangStop,
	} {
		simtest.RunInBubble(t, string(expected), func(t *testing.T) {
			f, ctx := newFullServer(t), t.Context()
			f.launch.Volumes = nil
			managed := f.AddServer(sim.Server{Tags: map[string]string{"created-by": "projects/1/zones/z/instanceGroupManagers/db"}})
			f.AddToInstanceGroup("db", managed)
			require.NoError(t, crash(f.simulator, f.id))
			require.NoError(t, crash(f.simulator, managed))
			time.Sleep(time.Second)
			require.Equal(t, expected, getServers(t, f.driver, f.id)[0].State)

			assert.Contains(t, plantest.EvaluateLifecycle(t, f.driver, getServers(t, f.driver, managed)[0]).NoStop, "managed group db")
			preview := previewLaunch(t, f.driver, f.launch)
			assert.Equal(t, f.preview.Addresses, preview.Addresses)
			require.NoError(t, getError(f.driver.CreateSnapshot(ctx, cloud.SnapshotSpec{Server: f.id, Volume: f.root.Old.Volume, Token: "token"})))
			require.NoError(t, getError(f.driver.LaunchServer(ctx, f.launch)))
			require.NoError(t, f.driver.FenceServer(ctx, f.id))
			for _, membership := range preview.Memberships {
				require.NoError(t, f.driver.DeregisterTarget(ctx, membership, f.id))
			}

			assert.Equal(t, cloud.Stopped, getServers(t, f.driver, f.id)[0].State)
			assert.Empty(t, f.ListGroupNames(f.id))
		})
	}
}

func TestARejectedFenceDependsOnTheStatus(t *testing.T) {
	t.Parallel()
	for expected, crash := range map[fault.Code]func(simulator, string) error{fault.Invalid: simulator.HangServer, fault.Busy: simulator.FailServer, "": simulator.hangStop} {
		c, driver := newSimulator(t, sim.Options{})
		server := c.AddServer(sim.Server{})
		require.NoError(t, crash(c, server))
		c.InjectFault(sim.Fault{Op: sim.OpStop, Kind: sim.Reject, Times: 1})

		assert.Equal(t, expected, fault.CodeOf(driver.FenceServer(t.Context(), server)))
		assert.NotEqual(t, cloud.Stopped, getServers(t, driver, server)[0].State)
	}
}

func TestAStandbyGetsAllThatThePreviewLists(t *testing.T) {
	t.Parallel()
	editInterface := func(edit func(*compute.NetworkInterface)) func(simulator, string) {
		return func(c simulator, id string) {
			c.EditInstance(id, func(i *compute.Instance) { edit(i.NetworkInterfaces[0]) })
		}
	}
	joinBackend := func(c simulator, id string) {
		c.AddToInstanceGroup("standbys", id)
		c.AddBackendService("standbys", id)
	}
	for name, test := range map[string]struct {
		prepare                       func(c simulator, standbyID string)
		addressCount, membershipCount int
		expected                      string
	}{
		"an ephemeral address": {
			editInterface(func(nic *compute.NetworkInterface) {
				nic.AccessConfigs = []*compute.AccessConfig{{NatIP: "198.51.100.7"}}
			}),
			4, 2, "has the dynamic address 198.51.100.7 only until",
		},
		"a static address": {func(c simulator, id string) {
			c.AddAddress(id)
			editInterface(func(nic *compute.NetworkInterface) { nic.AccessConfigs[0].PublicPtrDomainName = "standby.example.com." })(c, id)
		}, 4, 2, "gives up its own public address 203.0.113."},
		"no forwarding": {
			func(c simulator, id string) { c.EditInstance(id, func(i *compute.Instance) { i.CanIpForward = false }) }, 2, 2, "since it lacks canIpForward",
		},
		"another subnet":  {editInterface(func(nic *compute.NetworkInterface) { nic.Subnetwork += "-2" }), 3, 1, "instance group backends, since its nic0 is in another subnet"},
		"another network": {editInterface(func(nic *compute.NetworkInterface) { nic.Network, nic.Subnetwork = "other", "other" }), 1, 1, "is on the network default, where"},
		"the same group":  {func(c simulator, id string) { c.AddToInstanceGroup(gcesim.InstanceGroup, id) }, 4, 2, "gets the alias range " + gcesim.AliasRange},
		"an unused group": {func(c simulator, id string) { c.AddToInstanceGroup("standbys", id) }, 4, 2, "stays with"},
		"another backend": {joinBackend, 4, 1, "it is in the instance group standbys"},
		"unreadable backends": {func(c simulator, id string) {
			joinBackend(c, id)
			c.DenyPermissions("compute.backendServices.list")
		}, 4, 1, "without the permission compute.backendServices.list"},
	} {
		simtest.RunInBubble(t, name, func(t *testing.T) {
			f, ctx := newFullServer(t), t.Context()
			standby := f.AddServer(sim.Server{})
			f.AddBackendService(gcesim.InstanceGroup, f.id)
			f.EditInstance(standby, func(i *compute.Instance) { i.CanIpForward = true })
			test.prepare(f.simulator, standby)

			preview, err := plantest.EvaluateLaunch(f.driver.PreviewTakeover(ctx, f.id, standby))

			require.NoError(t, err)
			messages := strings.Join(plan.ListWarnings(preview.Findings), "\n")
			assert.Contains(t, messages, test.expected)
			assert.NotRegexp(t, `new server|in-place|[{}]`, messages)
			assert.Len(t, preview.Addresses, test.addressCount)
			assert.Len(t, preview.Memberships, test.membershipCount)
			for _, address := range preview.Addresses {
				// The first attempt ends between its two requests, so that the second has to resume.
				f.InjectFault(sim.Fault{Op: sim.OpAddress, Kind: sim.Outage, Skip: 1, Times: 1})
				require.Error(t, f.driver.MoveAddress(ctx, address, f.id, standby))
				require.NoError(t, f.driver.MoveAddress(ctx, address, f.id, standby))
			}
			for _, membership := range preview.Memberships {
				require.NoError(t, f.driver.RegisterTarget(ctx, membership, standby))
			}
			assert.ElementsMatch(t, preview.Addresses, previewLaunch(t, f.driver, cloud.LaunchSpec{SourceServerID: standby, Warm: true}).Addresses)
		})
	}
}

func TestFailingTargetsAreReadForAllServersAtOnce(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	addMember := func(group string) string {
		id := c.AddServer(sim.Server{})
		c.AddToInstanceGroup(group, id)
		return id
	}
	healthy, hung, unchecked, regional, unused := addMember("web"), addMember("web"), addMember("web"), addMember("db"), addMember("unused")
	c.AddBackendService("web", healthy)
	c.AddRegionalBackendService("db", regional)
	c.OmitHealthStatus(unchecked)
	for _, id := range []string{hung, regional, unused, addMember("web")} {
		require.NoError(t, c.HangServer(id))
	}
	servers := getServers(t, driver, healthy, hung, unchecked, regional, unused)
	earlierCount := len(c.ListCalls())

	failing, err := driver.FindFailingTargets(t.Context(), servers)

	require.NoError(t, err)
	assert.Equal(t, map[string]string{hung: "the backend service web", unchecked: "the backend service web", regional: "the backend service db"}, failing)
	assert.Len(t, c.ListCalls()[earlierCount:], 5, "one request for the services, and two for each backend")
	for _, permission := range []string{"backendServices.list", "backendServices.get", "regionBackendServices.get", "instanceGroups.list"} {
		c.DenyPermissions("compute." + permission)
		_, err := driver.FindFailingTargets(t.Context(), servers)
		require.ErrorContains(t, err, "'compute."+permission+"'")
		assert.Equal(t, fault.Denied, fault.CodeOf(err))
	}
}
