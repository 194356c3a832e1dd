package scaleway_test

import (
	"testing"

	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/scalewaysim"
)

func (f fixture) getServer() cloud.Server {
	f.t.Helper()
	found, err := f.driver.GetServers(f.t.Context(), []string{f.serverID})
	require.NoError(f.t, err)
	require.Len(f.t, found, 1)
	return found[0]
}

// takeOver moves every address of the preview twice, and returns the codes of its findings other than those that every takeover has.
func (f fixture) takeOver(standbyID string) (codes []cloud.FindingCode) {
	f.t.Helper()
	preview, err := f.driver.PreviewTakeover(f.t.Context(), f.serverID, standbyID)
	require.NoError(f.t, err)
	for _, address := range append(preview.Addresses, preview.Addresses...) {
		require.NoError(f.t, f.driver.MoveAddress(f.t.Context(), address, f.serverID, standbyID))
	}
	for _, finding := range preview.Findings {
		assert.NotRegexp(f.t, `new server|no rule|[{}]|  `, plan.DescribeFinding(finding))
		if finding.Code != cloud.StandbyHasOwnAddress {
			codes = append(codes, finding.Code)
		}
	}
	return codes
}

func TestADeadServerIsFencedAndCanBeCopiedMeanwhile(t *testing.T) {
	t.Parallel()
	for name, crash := range map[string]func(*sim.Cloud, string) error{"hung": (*sim.Cloud).HangServer, "failed": (*sim.Cloud).FailServer} {
		t.Run(name, func(t *testing.T) {
			f, ctx, spec := newFixture(t), t.Context(), cloud.LaunchSpec{Warm: true}
			volume := f.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: f.serverID}}})
			f.AddAddress(f.serverID)
			expected := f.previewLaunch(spec)
			assertUsable := func(state cloud.ServerState) {
				t.Helper()
				assert.Equal(t, state, f.getServer().State)
				assert.Equal(t, expected, f.previewLaunch(spec))
				f.deleteServer(f.launchCopy(spec))
				_, err := f.driver.CreateSnapshot(ctx, cloud.SnapshotSpec{Server: f.serverID, Volume: volume})
				require.NoError(t, err)
			}
			require.NoError(t, crash(f.Cloud, f.serverID))
			assertUsable(cloud.Running)

			f.InjectFault(sim.Fault{Op: sim.OpStop, Kind: sim.Hang, Times: 1})
			require.NoError(t, f.driver.FenceServer(ctx, f.serverID))
			require.NoError(t, f.driver.FenceServer(ctx, f.serverID))
			assertUsable(cloud.Stopping)

			f.FinishHungStop(f.serverID)
			assertUsable(cloud.Stopped)
			assert.Equal(t, fault.Busy, fault.CodeOf(f.driver.FenceServer(ctx, f.serverID)))
		})
	}
}

func TestAStandbyGetsTheFlexibleIPsAndRoutesAndKeepsItsOwn(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	standby := f.AddServer(sim.Server{})
	f.AddAddress(standby)
	expected := append(f.listAddresses(standby), f.AddAddress(f.serverID), f.AddIPv6Address(f.serverID))
	route := f.AddRoute(f.serverID, "10.8.0.0/24")

	assert.Empty(t, f.takeOver(standby))
	assert.Equal(t, expected, f.listAddresses(standby))
	assert.Equal(t, standby, f.GetRouteServerID(route))
}

func TestAStandbyKeepsItsDynamicAddressSetting(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	standby := f.AddServer(sim.Server{})
	f.UpdateSettings(standby, func(s *scalewaysim.Settings) { s.DynamicIP = true })
	f.AddAddress(f.serverID)

	assert.Equal(t, []cloud.FindingCode{cloud.StandbyReplacesDynamicAddress}, f.takeOver(standby))
	f.UpdateSettings(standby, func(s *scalewaysim.Settings) { assert.True(t, s.DynamicIP) })
}

func TestWhatAStandbyCannotGetIsReportedAndStays(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	standby, ip, route := f.AddServer(sim.Server{Zone: f.Rules().OtherZone}), f.AddAddress(f.serverID), f.AddRoute(f.serverID, "10.8.0.0/24")
	f.UpdateSettings(standby, func(s *scalewaysim.Settings) { *s = scalewaysim.Settings{SecurityGroup: otherNetwork} })
	f.UpdateSettings(f.serverID, func(s *scalewaysim.Settings) { s.FileSystems = []*instance.ServerFilesystem{{FilesystemID: "shared"}} })

	assert.Equal(t, []cloud.FindingCode{
		cloud.StandbyLacksPublicAddress, cloud.StandbyLacksNetwork, cloud.StandbyLacksRoute, cloud.StandbyLacksSecurityGroups, cloud.StandbyLacksFileStorage,
	}, f.takeOver(standby))
	assert.Equal(t, []string{f.serverID, f.serverID}, []string{f.GetAddressServerID(ip), f.GetRouteServerID(route)})
}

func TestAMemberOfAGroupThatReplacesServersCannotBeStopped(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	getRejection := func() string { return plantest.EvaluateLifecycle(t, f.driver, f.getServer()).NoStop }
	others := []string{f.AddServer(sim.Server{}), f.AddServer(sim.Server{})}
	f.AddGroup("empty")
	f.AddGroup("web", others...)
	assert.Empty(t, getRejection())

	f.AddGroup("db", append(others, f.serverID)...)
	assert.Contains(t, getRejection(), "managed by the autoscaling group db")

	f.DenyCall("GET /autoscaling/v1alpha2/zones/{zone}/groups")
	assert.Empty(t, getRejection())

	f.serverID = f.AddServer(sim.Server{Tags: map[string]string{"kapsule": otherNetwork, "pool": otherNetwork}})
	assert.Contains(t, getRejection(), "managed by the Kapsule cluster "+otherNetwork)
}
