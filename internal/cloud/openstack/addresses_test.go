package openstack_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/openstacksim"
)

func listFindings(preview cloud.LaunchPreview, code cloud.FindingCode) []cloud.Finding {
	return cloud.FilterSlice(preview.Findings, func(f cloud.Finding) bool { return f.Code == code })
}

func (f fixture) previewCopy(serverID string) cloud.LaunchPreview {
	f.t.Helper()
	preview, err := f.driver.PreviewLaunch(f.t.Context(), cloud.LaunchSpec{SourceServerID: serverID})
	require.NoError(f.t, err)
	return preview
}

// moveAddresses moves the preview's addresses of each kind twice, because a move must be idempotent.
func (f fixture) moveAddresses(preview cloud.LaunchPreview, from, to string, kinds ...cloud.AddressKind) {
	f.t.Helper()
	for _, kind := range append(kinds, kinds...) {
		for _, address := range filterAddresses(preview, kind) {
			require.NoError(f.t, f.driver.MoveAddress(f.t.Context(), address, from, to))
		}
	}
}

func TestServerAddressesAreFixedBeforeFloatingAndIPv4BeforeIPv6(t *testing.T) {
	f := newFixture(t, sim.Options{})
	server := f.Cloud.AddServer(sim.Server{})
	floating := f.AddAddress(server)
	f.AddPort(server, f.addNetwork("second", false, 1))
	f.EditServer(server, func(s *openstacksim.ServerSettings) {
		s.Ports[0].Addresses = append([]netip.Addr{netip.MustParseAddr("2001:db8::5")}, s.Ports[0].Addresses...)
	})
	assert.Equal(t, []string{"198.18.0.2", "10.0.1.3", "2001:db8::5", floating}, f.getServer(server).Addresses)
}

func TestAColdLaunchKeepsTheAddressesOnOwnNetworksAndTheOrderOfPorts(t *testing.T) {
	f := newFixture(t, sim.Options{})
	old := f.Cloud.AddServer(sim.Server{})
	for i, name := range []string{"shared", "zebra", "apple", "provider", "mango"} {
		f.AddPort(old, f.addNetwork(name, name == "shared" || name == "provider", i))
	}
	before := f.getSettings(old).Ports

	preview, copied := f.launchReplacement(cloud.LaunchSpec{SourceServerID: old})

	after := f.getSettings(copied.ID).Ports
	require.Len(t, after, len(before))
	var changed []string
	for i, port := range before {
		assert.Equal(t, port.Network, after[i].Network)
		if port.Addresses[0] != after[i].Addresses[0] {
			changed = append(changed, port.Addresses[0].String())
		}
	}
	assert.Equal(t, []string{before[1].Addresses[0].String(), before[4].Addresses[0].String()}, changed)
	assert.Equal(t, changed, cloud.MapSlice(listFindings(preview, cloud.FixedAddressChanges), func(f cloud.Finding) string { return f.Address }))

	resumed, err := f.driver.PreviewLaunch(t.Context(), cloud.LaunchSpec{SourceServerID: old, Addresses: preview.Addresses})
	require.NoError(t, err)
	assert.Equal(t, preview.Addresses, resumed.Addresses)
	assert.Equal(t, preview.Findings, resumed.Findings)
}

func TestADualStackPortKeepsItsIPv4AddressOnlyIfNeutronDerivesTheOther(t *testing.T) {
	subnet := netip.MustParsePrefix("2001:db8::/64")
	for mode, keptCount := range map[string]int{"slaac": 1, "dhcpv6-stateful": 0} {
		f := newFixture(t, sim.Options{})
		f.EditDeployment(func(s *openstacksim.Deployment) {
			s.Networks[0].Subnets, s.Networks[0].IPv6Mode = append(s.Networks[0].Subnets, subnet), mode
		})
		old := f.Cloud.AddServer(sim.Server{})
		f.EditServer(old, func(s *openstacksim.ServerSettings) {
			s.Ports[0].Addresses = append(s.Ports[0].Addresses, openstacksim.DeriveAddress(subnet, s.Ports[0].MAC))
		})
		preview, copied := f.launchReplacement(cloud.LaunchSpec{SourceServerID: old})
		assert.Len(t, preview.Addresses, keptCount, mode)
		assert.Len(t, listFindings(preview, cloud.FixedAddressChanges), 2-keptCount, mode)
		assert.Equal(t, keptCount == 1, f.FindServerByPrivateIP("198.18.0.2") == copied.ID, mode)
	}
}

func TestARollbackGivesTheOldPortItsAddressAndItsLinks(t *testing.T) {
	for name, movesLinks := range map[string]bool{"before the links moved": false, "after the links moved": true} {
		t.Run(name, func(t *testing.T) {
			f, ctx := newFixture(t, sim.Options{}), t.Context()
			old := f.Cloud.AddServer(sim.Server{})
			floating := f.AddAddress(old)
			f.AddForwarding(old, 2222, 22)
			ports, forwarding := f.getSettings(old).Ports, f.ListForwardings(old)[0]
			primary := filterAddresses(f.previewCopy(old), cloud.PrimaryAddress)[0]
			requireFault(t, f.driver.MoveAddress(ctx, primary, old, ""), fault.NeedsStop, "must be stopped")

			preview, copied := f.launchReplacement(cloud.LaunchSpec{SourceServerID: old})
			if movesLinks {
				f.moveAddresses(preview, old, copied.ID, cloud.PublicAddress, cloud.PortForwarding)
				assert.Equal(t, copied.ID, f.Cloud.GetAddressServerID(floating))
				assert.Len(t, f.ListForwardings(copied.ID), 1)
			}
			f.moveAddresses(preview, copied.ID, old, cloud.PublicAddress, cloud.PortForwarding)
			assert.Empty(t, f.Cloud.GetAddressServerID(floating))
			assert.Empty(t, f.ListForwardings(copied.ID))
			requireFault(t, f.driver.MoveAddress(ctx, primary, "", old), fault.Busy, copied.ID)
			require.NoError(t, f.driver.DeleteServer(ctx, copied.ID))
			f.moveAddresses(preview, "", old, cloud.PrimaryAddress)

			assert.Equal(t, ports, f.getSettings(old).Ports)
			assert.Equal(t, old, f.Cloud.GetAddressServerID(floating))
			restored := f.ListForwardings(old)
			require.Len(t, restored, 1)
			forwarding.ID = restored[0].ID
			assert.Equal(t, forwarding, restored[0])
		})
	}
}

func TestASuccessorThatCannotBeDeletedGivesItsAddressUpAndCanGetItBack(t *testing.T) {
	f := newFixture(t, sim.Options{})
	old := f.Cloud.AddServer(sim.Server{})
	preview, copied := f.launchReplacement(cloud.LaunchSpec{SourceServerID: old})
	require.NoError(t, f.driver.StopServer(t.Context(), copied.ID))
	for _, move := range [][2]string{{copied.ID, old}, {old, copied.ID}} {
		f.moveAddresses(preview, move[0], "", cloud.PrimaryAddress)
		f.moveAddresses(preview, "", move[1], cloud.PrimaryAddress)
		assert.Equal(t, move[1], f.FindServerByPrivateIP(preview.Addresses[0].IP))
	}
}

func TestAnAddressIsTakenFromASoftDeletedServerOnlyIfBerthLaunchedIt(t *testing.T) {
	for _, tags := range []cloud.Tags{nil, {cloud.LaunchTag: "token"}} {
		f := newFixture(t, sim.Options{})
		old := f.Cloud.AddServer(sim.Server{})
		preview, copied := f.launchReplacement(cloud.LaunchSpec{SourceServerID: old, Tags: tags})
		f.EditServer(copied.ID, func(s *openstacksim.ServerSettings) { s.Status = "SOFT_DELETED" })

		err := f.driver.MoveAddress(t.Context(), preview.Addresses[0], "", old)
		if tags == nil {
			requireFault(t, err, fault.Busy, copied.ID)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, old, f.FindServerByPrivateIP(preview.Addresses[0].IP))
	}
}

func TestAPortForwardingKeepsItsIDInAWarmMoveAndIsNotTakenFromAnotherServer(t *testing.T) {
	f := newFixture(t, sim.Options{})
	old, unrelated := f.Cloud.AddServer(sim.Server{}), f.Cloud.AddServer(sim.Server{})
	f.AddForwarding(old, 2222, 22)
	f.AddForwarding(unrelated, 2222, 22)
	expected := f.ListForwardings(old)
	preview, copied := f.launchReplacement(cloud.LaunchSpec{SourceServerID: old, Warm: true})
	require.Len(t, preview.Addresses, 1)

	f.moveAddresses(preview, old, copied.ID, cloud.PortForwarding)
	assert.Equal(t, f.getSettings(copied.ID).Ports[0].Addresses[0], f.ListForwardings(copied.ID)[0].Address)
	requireFault(t, f.driver.MoveAddress(t.Context(), preview.Addresses[0], unrelated, old), fault.Conflict, copied.ID)
	f.moveAddresses(preview, copied.ID, old, cloud.PortForwarding)
	assert.Equal(t, expected, f.ListForwardings(old))
}

func TestAForwardedRangeMovesAndComesBack(t *testing.T) {
	for _, isWarm := range []bool{false, true} {
		f := newFixture(t, sim.Options{})
		old := f.Cloud.AddServer(sim.Server{})
		f.AddRangeForwarding(old, "5000:5009", "6000:6009")
		assertForwardedTo := func(serverID string) {
			t.Helper()
			forwardings := f.ListForwardings(serverID)
			require.Len(t, forwardings, 1)
			assert.Equal(t, []string{"5000:5009", "6000:6009"}, []string{forwardings[0].ExternalRange, forwardings[0].InternalRange})
		}

		preview, copied := f.launchReplacement(cloud.LaunchSpec{SourceServerID: old, Warm: isWarm})
		f.moveAddresses(preview, old, copied.ID, cloud.PortForwarding)
		assertForwardedTo(copied.ID)

		f.moveAddresses(preview, copied.ID, old, cloud.PortForwarding)
		require.NoError(t, f.driver.DeleteServer(t.Context(), copied.ID))
		f.moveAddresses(preview, "", old, cloud.PrimaryAddress)
		assertForwardedTo(old)
	}
}

func TestAForwardingMovesBeforeTheFloatingIPOfItsPort(t *testing.T) {
	f := newFixture(t, sim.Options{})
	old := f.Cloud.AddServer(sim.Server{})
	f.AddForwarding(old, 2222, 22)
	floating := f.AddAddress(old)
	preview, copied := f.launchReplacement(cloud.LaunchSpec{SourceServerID: old, Warm: true})
	for _, move := range [][2]string{{old, copied.ID}, {copied.ID, old}} {
		f.moveAddresses(preview, move[0], move[1], cloud.PublicAddress, cloud.PortForwarding)
		assert.Equal(t, move[1], f.Cloud.GetAddressServerID(floating))
		assert.Len(t, f.ListForwardings(move[1]), 1)
	}
}

func TestARecreatedPortGetsItsPortForwardings(t *testing.T) {
	f := newFixture(t, sim.Options{})
	server := f.Cloud.AddServer(sim.Server{})
	f.AddForwarding(server, 2222, 22)
	f.recreatePort(server)
	assert.Len(t, f.ListForwardings(server), 1)
}
