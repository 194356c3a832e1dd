package scaleway_test

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/scaleway"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/scalewaysim"
)

const otherNetwork = "88888888-8888-4888-8888-888888888888"

// fixture is a simulator with one running server.
type fixture struct {
	simulator
	t        *testing.T
	driver   *scaleway.Driver
	serverID string
}

func newFixture(t *testing.T) fixture {
	t.Helper()
	c, driver := newSimulator(t, sim.Options{})
	return fixture{simulator: c, t: t, driver: driver, serverID: c.AddServer(sim.Server{})}
}

func (f fixture) previewLaunch(spec cloud.LaunchSpec) cloud.LaunchPreview {
	f.t.Helper()
	spec.SourceServerID = f.serverID
	preview, err := f.driver.PreviewLaunch(f.t.Context(), spec)
	require.NoError(f.t, err)
	return preview
}

func (f fixture) getAddress(kind cloud.AddressKind) cloud.Address {
	f.t.Helper()
	address, found := sim.FindFirst(f.previewLaunch(cloud.LaunchSpec{}).Addresses, func(a cloud.Address) bool { return a.Kind == kind })
	require.True(f.t, found, "an address of the kind %q", kind)
	return address
}

func (f fixture) listAddresses(serverID string) []string {
	f.t.Helper()
	addresses, err := f.driver.ListAddresses(f.t.Context(), serverID)
	require.NoError(f.t, err)
	return addresses
}

func (f fixture) launchCopy(spec cloud.LaunchSpec) string {
	f.t.Helper()
	spec.SourceServerID = f.serverID
	id, err := f.driver.LaunchServer(f.t.Context(), spec)
	require.NoError(f.t, err)
	require.NoError(f.t, f.driver.FinishLaunch(f.t.Context(), id, spec))
	return id
}

func (f fixture) moveAddress(address cloud.Address, from, to string) fault.Code {
	return fault.CodeOf(f.driver.MoveAddress(f.t.Context(), address, from, to))
}

func (f fixture) deleteServer(id string) {
	f.t.Helper()
	require.NoError(f.t, f.StopServer(id))
	require.NoError(f.t, f.driver.DeleteServer(f.t.Context(), id))
}

func listCodes(findings []cloud.Finding) []cloud.FindingCode {
	return cloud.MapSlice(findings, func(f cloud.Finding) cloud.FindingCode { return f.Code })
}

func TestPrivateAddressesMoveToTheCopyAndBack(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.AddPrivateNIC(f.serverID, otherNetwork, nil, "172.16.0.5", "172.16.0.6")
	routeID := f.AddRoute(f.serverID, "192.168.0.0/24")
	expected, primary, route := f.listAddresses(f.serverID), f.getAddress(cloud.PrimaryAddress), f.getAddress(cloud.Route)
	require.Len(t, expected, 4)
	assert.Equal(t, fault.NeedsStop, f.moveAddress(primary, f.serverID, ""), "while the server runs")
	assert.Empty(t, f.moveAddress(primary, "", f.serverID), "the rollback of an address that never moved")
	require.NoError(t, f.StopServer(f.serverID))

	require.Empty(t, f.moveAddress(primary, f.serverID, ""))
	assert.Empty(t, f.listAddresses(f.serverID))
	assert.Equal(t, []cloud.Address{primary}, f.previewLaunch(cloud.LaunchSpec{Addresses: []cloud.Address{primary}}).Addresses, "a resumed replace")
	copyID := f.launchCopy(cloud.LaunchSpec{Addresses: []cloud.Address{primary}})
	require.Empty(t, f.moveAddress(route, f.serverID, copyID))

	assert.Empty(t, f.moveAddress(primary, f.serverID, ""), "a repeat")
	assert.Equal(t, expected, f.listAddresses(copyID))
	assert.Equal(t, copyID, f.GetRouteServerID(routeID))

	require.Empty(t, f.moveAddress(route, copyID, f.serverID))
	assert.Equal(t, fault.Busy, f.moveAddress(primary, "", f.serverID), "while the copy exists")
	f.deleteServer(copyID)
	for range 2 {
		require.Empty(t, f.moveAddress(primary, "", f.serverID))
	}

	assert.Equal(t, expected, f.listAddresses(f.serverID))
	assert.Equal(t, f.serverID, f.GetRouteServerID(routeID))
}

func TestACopyThatCannotBeDeletedGivesTheAddressesUp(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	routeID := f.AddRoute(f.serverID, "192.168.0.0/24")
	expected, primary := f.listAddresses(f.serverID), f.getAddress(cloud.PrimaryAddress)
	require.NoError(t, f.StopServer(f.serverID))
	require.Empty(t, f.moveAddress(primary, f.serverID, ""))
	copyID := f.launchCopy(cloud.LaunchSpec{Addresses: []cloud.Address{primary}})
	require.Empty(t, f.moveAddress(primary, "", copyID), "the copy has them already")
	require.NoError(t, f.StopServer(copyID))

	require.Empty(t, f.moveAddress(primary, copyID, ""))
	require.Empty(t, f.moveAddress(primary, "", f.serverID))

	assert.Equal(t, expected, f.listAddresses(f.serverID))
	assert.Equal(t, f.serverID, f.GetRouteServerID(routeID))
}

func TestARollbackReservesAnAddressThatWasOnlyReleased(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	expected, primary := f.listAddresses(f.serverID), f.getAddress(cloud.PrimaryAddress)
	require.NoError(t, f.StopServer(f.serverID))
	f.InjectFault(sim.Fault{Op: sim.OpNetwork, Kind: sim.Reject, Skip: 1, Times: 1})
	require.Equal(t, fault.Invalid, f.moveAddress(primary, f.serverID, ""))
	require.Empty(t, f.listAddresses(f.serverID))

	require.Empty(t, f.moveAddress(primary, "", f.serverID))

	assert.Equal(t, expected, f.listAddresses(f.serverID))
}

func TestAnotherServersNICAndRouteAreLeftAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	routeID := f.AddRoute(f.serverID, "192.168.0.0/24")
	secondID, thirdID := f.AddServer(sim.Server{State: sim.Stopped}), f.AddServer(sim.Server{})

	assert.Equal(t, fault.Conflict, f.moveAddress(f.getAddress(cloud.PrimaryAddress), secondID, ""))
	assert.Equal(t, fault.Conflict, f.moveAddress(f.getAddress(cloud.Route), secondID, thirdID))

	assert.Len(t, f.listAddresses(secondID), 2)
	assert.Equal(t, f.serverID, f.GetRouteServerID(routeID))
}

func TestAsynchronousNICChangesAreAwaited(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.SetNICLatency(10 * time.Second)
		expected, primary := f.listAddresses(f.serverID), f.getAddress(cloud.PrimaryAddress)
		spec := cloud.LaunchSpec{SourceServerID: f.serverID, Addresses: []cloud.Address{primary}}
		require.NoError(t, f.StopServer(f.serverID))
		for range 2 {
			require.Equal(t, fault.Busy, f.moveAddress(primary, f.serverID, ""))
		}
		time.Sleep(10 * time.Second)
		require.Empty(t, f.moveAddress(primary, f.serverID, ""))
		copyID, err := f.driver.LaunchServer(t.Context(), spec)
		require.NoError(t, err)

		for range 2 {
			require.Equal(t, fault.Busy, fault.CodeOf(f.driver.FinishLaunch(t.Context(), copyID, spec)))
		}
		assert.Zero(t, f.CountChanges(sim.OpStart))
		time.Sleep(10 * time.Second)
		require.NoError(t, f.driver.FinishLaunch(t.Context(), copyID, spec))

		assert.Equal(t, 1, f.CountChanges(sim.OpStart))
		assert.Equal(t, expected, f.listAddresses(copyID))
	})
}

func TestTheDuplicateThatHasTheAddressesIsListedFirst(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	spec := cloud.LaunchSpec{SourceServerID: f.serverID, Tags: cloud.Tags{cloud.LaunchTag: "token"}}
	duplicateID, err := f.driver.LaunchServer(t.Context(), spec)
	require.NoError(t, err)
	copyID := f.launchCopy(spec)

	found, err := f.driver.FindLaunchedServers(t.Context(), cloud.LaunchTag, "token")

	require.NoError(t, err)
	assert.Equal(t, []string{copyID, duplicateID}, cloud.MapSlice(found, func(s cloud.Server) string { return s.ID }))
}

func TestNICsStayUnlessTheirRollbackCanBeConfirmed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		missingSet string
		isWarm     bool
		expected   []cloud.FindingCode
	}{
		"warm":              {isWarm: true, expected: []cloud.FindingCode{cloud.PrivateAddressesNotKept, cloud.AdditionalPrivateAddressesLost}},
		"IAM is unreadable": {missingSet: "IAMReadOnly", expected: []cloud.FindingCode{cloud.PrivateAddressesNotKept, cloud.AdditionalPrivateAddressesLost}},
		"no NIC may be created": {
			missingSet: "PrivateNetworksFullAccess", expected: []cloud.FindingCode{cloud.PrivateAddressesNotKept, cloud.AdditionalPrivateAddressesLost},
		},
		"IPAM is unreadable": {missingSet: "IPAMFullAccess", expected: []cloud.FindingCode{cloud.PrivateAddressesNotKept}},
		"VPC is unreadable": {
			missingSet: "VPCFullAccess", expected: []cloud.FindingCode{cloud.VPCRoutesUnreadable, cloud.PrivateAddressesNotKept, cloud.AdditionalPrivateAddressesLost},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.AddPrivateNIC(f.serverID, otherNetwork, nil, "172.16.0.5", "172.16.0.6")
			f.SetPermissionSets(listDocumentedSetsExcept(t, c.missingSet)...)

			preview := f.previewLaunch(cloud.LaunchSpec{Warm: c.isWarm})

			assert.Empty(t, preview.Addresses)
			assert.Equal(t, c.expected, listCodes(preview.Findings))
		})
	}
}

func TestTheDynamicAddressOfAFirstBootIsRemoved(t *testing.T) {
	t.Parallel()
	for _, requiresDynamicIP := range []bool{false, true} {
		t.Run(fmt.Sprint("dynamic_ip_required=", requiresDynamicIP), func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.UpdateSettings(f.serverID, func(s *scalewaysim.Settings) { s.DynamicIP = requiresDynamicIP })
			f.AddIPv6Address(f.serverID)
			addressCount, flexible := len(f.listAddresses(f.serverID)), f.getAddress(cloud.PublicAddress)
			assert.Equal(t, !requiresDynamicIP, slices.Contains(listCodes(f.previewLaunch(cloud.LaunchSpec{}).Findings), cloud.TemporaryIPv4Address))
			copyID := f.launchCopy(cloud.LaunchSpec{})
			access, err := f.driver.GetAccess(t.Context(), copyID)
			require.NoError(t, err)
			assert.NotEmpty(t, access.PublicAddress, "during the first boot")

			f.InjectFault(sim.Fault{Op: sim.OpAddress, Kind: sim.LoseResponse, Times: 1})
			require.NotEmpty(t, f.moveAddress(flexible, f.serverID, copyID))
			require.Empty(t, f.moveAddress(flexible, f.serverID, copyID))
			assert.Len(t, f.listAddresses(copyID), addressCount)

			require.Empty(t, f.moveAddress(flexible, copyID, f.serverID))
			assert.Len(t, f.listAddresses(f.serverID), addressCount)
		})
	}
}

func TestAFlexibleAddressIsDetachedFirstIfTheAPIRequiresThat(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.RejectDirectAddressMoves()
	ip, nextID := f.AddAddress(f.serverID), f.AddServer(sim.Server{})

	require.Empty(t, f.moveAddress(f.getAddress(cloud.PublicAddress), f.serverID, nextID))

	assert.Equal(t, nextID, f.GetAddressServerID(ip))
}

func TestReadsByIDDoNotDependOnTheAPIsFilters(t *testing.T) {
	t.Parallel()
	driver := newStubbedDriver(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{%q:[{"id":%q,"zone":"fr-par-1"},{"id":%q,"zone":"fr-par-1"}],"total_count":2}`, path.Base(r.URL.Path), otherNetwork, strings.TrimPrefix(someID, "fr-par-1/"))
	})

	servers, err := driver.GetServers(t.Context(), []string{someID})
	require.NoError(t, err)
	volumes, err := driver.GetVolumes(t.Context(), []string{someID})
	require.NoError(t, err)

	assert.Equal(t, []string{someID}, cloud.MapSlice(servers, func(s cloud.Server) string { return s.ID }))
	assert.Equal(t, []string{someID}, cloud.MapSlice(volumes, func(v cloud.Volume) string { return v.ID }))
}
