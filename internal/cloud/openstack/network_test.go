package openstack_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/openstacksim"
)

// addNetwork adds a network with a /24 for each third octet.
func (f fixture) addNetwork(name string, foreign bool, octets ...int) string {
	network := openstacksim.Network{ID: "id-" + name, Name: name, Foreign: foreign}
	for _, octet := range octets {
		network.Subnets = append(network.Subnets, netip.MustParsePrefix(fmt.Sprintf("10.0.%d.0/24", octet)))
	}
	f.EditDeployment(func(s *openstacksim.Deployment) { s.Networks = append(s.Networks, network) })
	return network.ID
}

func TestNetworksKeepTheirOrderAndEachLostAddressIsNamed(t *testing.T) {
	f := newFixture(t, sim.Options{})
	old := f.Cloud.AddServer(sim.Server{})
	for i, name := range []string{"zebra", "apple", "mango", "berry", "olive"} {
		f.AddPort(old, f.addNetwork(name, false, i))
	}
	preview, copied := f.launchReplacement(cloud.LaunchSpec{SourceServerID: old, Warm: true})

	before, after := f.getSettings(old).Ports, f.getSettings(copied.ID).Ports
	require.Len(t, after, len(before))
	for i, port := range before {
		assert.Equal(t, port.Network, after[i].Network)
		assert.Contains(t, plan.ListWarnings(preview.Findings)[i], port.Addresses[0].String())
	}
}

func TestAServerWithoutPortsGetsNone(t *testing.T) {
	f := newFixture(t, sim.Options{})
	old := f.Cloud.AddServer(sim.Server{})
	f.EditServer(old, func(s *openstacksim.ServerSettings) { s.Ports = nil })
	_, copied := f.launchReplacement(cloud.LaunchSpec{SourceServerID: old})
	assert.Empty(t, f.getSettings(copied.ID).Ports)
}

func TestANewPortStaysOnItsSubnet(t *testing.T) {
	for _, foreign := range []bool{false, true} {
		f := newFixture(t, sim.Options{})
		old, address := f.Cloud.AddServer(sim.Server{}), netip.MustParseAddr("10.0.2.9")
		f.AddPort(old, f.addNetwork("wide", foreign, 1, 2))
		f.EditServer(old, func(s *openstacksim.ServerSettings) { s.Ports[1].Addresses[0] = address })

		preview, copied := f.launchReplacement(cloud.LaunchSpec{SourceServerID: old, Warm: true})
		if foreign {
			assert.Contains(t, plan.ListWarnings(preview.Findings)[2], "Neutron picks")
			continue
		}
		actual := f.getSettings(copied.ID).Ports[1].Addresses[0]
		assert.True(t, netip.MustParsePrefix("10.0.2.0/24").Contains(actual), actual)
		assert.NotEqual(t, address, actual)
	}
}

func TestAPortThatCannotBeCopiedIsRefused(t *testing.T) {
	for reason, edit := range map[string]func(*openstacksim.Port){
		"vnic type direct":      func(p *openstacksim.Port) { p.VNICType = "direct" },
		"allowed address pairs": func(p *openstacksim.Port) { p.AddressPairs = []string{"10.0.1.200"} },
		"port security":         func(p *openstacksim.Port) { p.PortSecurityOff, p.SecurityGroups = true, nil },
		"its security groups":   func(p *openstacksim.Port) { p.SecurityGroups = []string{"other"} },
		"no security group":     func(p *openstacksim.Port) { p.SecurityGroups = nil },
		"no address":            func(p *openstacksim.Port) { p.Addresses = nil },
		"several addresses":     func(p *openstacksim.Port) { p.Addresses = append(p.Addresses, p.Addresses[0].Next()) },
	} {
		t.Run(reason, func(t *testing.T) {
			f := newFixture(t, sim.Options{})
			spec := cloud.LaunchSpec{SourceServerID: f.Cloud.AddServer(sim.Server{})}
			f.AddPort(spec.SourceServerID, f.addNetwork("second", false, 1))
			f.EditServer(spec.SourceServerID, func(s *openstacksim.ServerSettings) { edit(&s.Ports[1]) })

			_, err := plantest.EvaluateLaunch(f.driver.PreviewLaunch(t.Context(), spec))
			requireFault(t, err, fault.Invalid, reason)
			spec.Validator = plan.CheckLaunchPreview
			_, err = f.driver.LaunchServer(t.Context(), spec)
			requireFault(t, err, fault.Invalid, reason)
		})
	}
}

func TestAFloatingIPFollowsTheServerAndCanGoBack(t *testing.T) {
	f, ctx := newFixture(t, sim.Options{}), t.Context()
	old, unrelated := f.Cloud.AddServer(sim.Server{}), f.Cloud.AddServer(sim.Server{})
	f.AddPort(old, f.addNetwork("second", false, 1))
	ip := f.AddAddress(old)
	f.AddAddress(unrelated)
	preview, copied := f.launchReplacement(cloud.LaunchSpec{SourceServerID: old, Warm: true})
	require.Len(t, preview.Addresses, 1)
	address := preview.Addresses[0]
	assert.Equal(t, ip, address.IP)

	for range 2 {
		require.NoError(t, f.driver.MoveAddress(ctx, address, old, copied.ID))
		assert.Equal(t, copied.ID, f.Cloud.GetAddressServerID(ip))
	}
	requireFault(t, f.driver.MoveAddress(ctx, address, unrelated, old), fault.Conflict, copied.ID)
	require.NoError(t, f.driver.DeleteServer(ctx, copied.ID))
	require.NoError(t, f.driver.MoveAddress(ctx, address, copied.ID, old))
	assert.Equal(t, old, f.Cloud.GetAddressServerID(ip))
}

func TestFloatingIPIsNotTakenFromAConcurrentHolder(t *testing.T) {
	f, ctx := newFixture(t, sim.Options{}), t.Context()
	old, next, unrelated := f.Cloud.AddServer(sim.Server{}), f.Cloud.AddServer(sim.Server{}), f.Cloud.AddServer(sim.Server{})
	ip := f.AddAddress(old)
	preview, err := plantest.EvaluateLaunch(f.driver.PreviewLaunch(ctx, cloud.LaunchSpec{SourceServerID: old}))
	require.NoError(t, err)
	f.Cloud.OnCall(func(call sim.Call, phase sim.Phase) {
		if call.Op == sim.OpAddress && phase == sim.Received {
			f.Cloud.OnCall(nil)
			assert.NoError(t, f.driver.MoveAddress(ctx, preview.Addresses[0], old, unrelated))
		}
	})

	requireFault(t, f.driver.MoveAddress(ctx, preview.Addresses[0], old, next), fault.Busy, "revision")
	assert.Equal(t, unrelated, f.Cloud.GetAddressServerID(ip))
}

// recreatePort gives a name to a port that Nova created, and so deletes on a detach. It then detaches the port and attaches it again.
func (f fixture) recreatePort(serverID string) {
	f.t.Helper()
	f.EditServer(serverID, func(s *openstacksim.ServerSettings) { s.Ports[0].Name = "db" })
	before := f.getSettings(serverID).Ports[0]
	preview, err := plantest.EvaluateLaunch(f.driver.PreviewLaunch(f.t.Context(), cloud.LaunchSpec{SourceServerID: serverID}))
	require.NoError(f.t, err)
	require.NoError(f.t, f.driver.DetachInterface(f.t.Context(), preview.Interfaces[0], serverID))
	require.NoError(f.t, f.driver.AttachInterface(f.t.Context(), preview.Interfaces[0], serverID))
	after := f.getSettings(serverID).Ports[0]
	assert.NotEqual(f.t, before.ID, after.ID)
	assert.Equal(f.t, before.Addresses, after.Addresses)
}

func TestDualStackPortIsRecreatedWithItsAddresses(t *testing.T) {
	subnet := netip.MustParsePrefix("2001:db8::/64")
	for _, mode := range []string{"slaac", "dhcpv6-stateless", "dhcpv6-stateful"} {
		t.Run(mode, func(t *testing.T) {
			f := newFixture(t, sim.Options{})
			f.EditDeployment(func(s *openstacksim.Deployment) {
				s.Networks[0].Subnets, s.Networks[0].IPv6Mode = append(s.Networks[0].Subnets, subnet), mode
			})
			server := f.Cloud.AddServer(sim.Server{})
			f.EditServer(server, func(s *openstacksim.ServerSettings) {
				s.Ports[0].Addresses = append(s.Ports[0].Addresses, openstacksim.DeriveAddress(subnet, s.Ports[0].MAC))
			})
			f.recreatePort(server)
		})
	}
}

func TestAFloatingIPReturnsToAPortWithSeveralAddresses(t *testing.T) {
	f := newFixture(t, sim.Options{})
	server := f.Cloud.AddServer(sim.Server{})
	f.EditServer(server, func(s *openstacksim.ServerSettings) {
		s.Ports[0].Addresses = append(s.Ports[0].Addresses, netip.MustParseAddr("198.18.9.9"))
	})
	ip := f.AddAddress(server)
	f.recreatePort(server)
	assert.Equal(t, server, f.Cloud.GetAddressServerID(ip))
}

func TestSharedSecurityGroupIsRejectedUnlessItsPortIsMoved(t *testing.T) {
	f := newFixture(t, sim.Options{})
	spec := cloud.LaunchSpec{SourceServerID: f.Cloud.AddServer(sim.Server{})}
	f.EditDeployment(func(s *openstacksim.Deployment) { s.SharedSecurityGroups = []string{"monitoring"} })
	f.EditServer(spec.SourceServerID, func(s *openstacksim.ServerSettings) { s.Ports[0].SecurityGroups = []string{"db", "monitoring"} })
	_, err := plantest.EvaluateLaunch(f.driver.PreviewLaunch(t.Context(), spec))
	requireFault(t, err, fault.Invalid, "another project's security group monitoring")

	f.EditServer(spec.SourceServerID, func(s *openstacksim.ServerSettings) { s.Ports[0].Name = "db" })
	f.launchReplacement(spec)
}
