package openstack_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/openstacksim"
)

func (f fixture) previewTakeover(sourceID, standbyID string) cloud.LaunchPreview {
	f.t.Helper()
	preview, err := f.driver.PreviewTakeover(f.t.Context(), sourceID, standbyID)
	require.NoError(f.t, err)
	return preview
}

// takeoverFixture has a source server with a floating IP, and a standby on the same subnet.
type takeoverFixture struct {
	fixture
	source, standby, floatingIP string
}

func newTakeoverFixture(t *testing.T) takeoverFixture {
	f := takeoverFixture{fixture: newFixture(t, sim.Options{})}
	f.source, f.standby = f.Cloud.AddServer(sim.Server{}), f.Cloud.AddServer(sim.Server{})
	f.floatingIP = f.AddAddress(f.source)
	return f
}

// takeOver moves every address of the preview, and returns its findings other than those that every takeover has.
func (f takeoverFixture) takeOver() []cloud.Finding {
	f.t.Helper()
	preview := f.previewTakeover(f.source, f.standby)
	f.moveAddresses(preview, f.source, f.standby, cloud.PublicAddress, cloud.PortForwarding)
	for _, finding := range preview.Findings {
		assert.NotRegexp(f.t, `new server|no rule|[{}]|  `, plan.DescribeFinding(finding))
	}
	return cloud.FilterSlice(preview.Findings, func(finding cloud.Finding) bool { return finding.Code != cloud.StandbyHasOwnAddress })
}

func (f takeoverFixture) putStandbyOnNetwork(isUnrouted bool) {
	f.AddPort(f.standby, f.addNetwork("other", false, 7))
	f.EditServer(f.standby, func(s *openstacksim.ServerSettings) { s.Ports = s.Ports[1:] })
	f.EditDeployment(func(s *openstacksim.Deployment) { s.Networks[1].IsUnrouted = isUnrouted })
}

func TestAStandbyOnTheSameSubnetTakesOverWithoutLoss(t *testing.T) {
	f := newTakeoverFixture(t)
	f.AddForwarding(f.source, 2222, 22)
	f.AddRangeForwarding(f.source, "5000:5009", "6000:6009")

	assert.Empty(t, f.takeOver())
	assert.Equal(t, f.standby, f.Cloud.GetAddressServerID(f.floatingIP))
	assert.Len(t, f.ListForwardings(f.standby), 2)
}

func TestAFloatingIPReachesAnotherNetworkOnlyBehindTheSameRouter(t *testing.T) {
	f := newTakeoverFixture(t)
	f.AddForwarding(f.source, 2222, 22)
	f.putStandbyOnNetwork(false)
	assert.Equal(t, []cloud.FindingCode{cloud.StandbyLacksNetwork}, listCodes(f.takeOver()))
	assert.Equal(t, f.standby, f.Cloud.GetAddressServerID(f.floatingIP))
	assert.Len(t, f.ListForwardings(f.standby), 1)

	f = newTakeoverFixture(t)
	f.putStandbyOnNetwork(true)
	assert.Equal(t, []cloud.FindingCode{cloud.StandbyLacksPublicAddress, cloud.StandbyLacksNetwork}, listCodes(f.takeOver()))
	assert.Equal(t, f.source, f.Cloud.GetAddressServerID(f.floatingIP))
}

func TestAStandbyGivesUpItsFloatingIPOnlyIfItHasNoOtherFixedAddress(t *testing.T) {
	f := newTakeoverFixture(t)
	ownIP := f.AddAddress(f.standby)
	assert.Equal(t, []cloud.Finding{{Code: cloud.StandbyReleasesAddress, Resource: f.source, Related: f.standby, Address: ownIP, Feature: f.floatingIP}}, f.takeOver())
	assert.Equal(t, f.standby, f.Cloud.GetAddressServerID(f.floatingIP))
	assert.Empty(t, f.Cloud.GetAddressServerID(ownIP))

	f = newTakeoverFixture(t)
	ownIP = f.AddAddress(f.standby)
	f.EditServer(f.standby, func(s *openstacksim.ServerSettings) {
		s.Ports[0].Addresses = append(s.Ports[0].Addresses, netip.MustParseAddr("198.18.9.9"))
	})
	assert.Empty(t, f.takeOver())
	assert.Equal(t, []string{f.standby, f.standby}, []string{f.Cloud.GetAddressServerID(f.floatingIP), f.Cloud.GetAddressServerID(ownIP)})
}

func TestAFloatingIPThatThePreviewHasNotReportedStaysOnTheStandby(t *testing.T) {
	f := newTakeoverFixture(t)
	address := f.previewTakeover(f.source, f.standby).Addresses[0]
	ownIP := f.AddAddress(f.standby)
	require.ErrorContains(t, f.driver.MoveAddress(t.Context(), address, f.source, f.standby), "already has a floating IP")
	assert.Equal(t, f.standby, f.Cloud.GetAddressServerID(ownIP))
}

func TestASecondFloatingIPNeedsASecondFixedAddress(t *testing.T) {
	f := newTakeoverFixture(t)
	f.AddPort(f.source, f.getSettings(f.source).Ports[0].Network)
	f.EditServer(f.source, func(s *openstacksim.ServerSettings) { s.Ports[0], s.Ports[1] = s.Ports[1], s.Ports[0] })
	firstIP := f.AddAddress(f.source)

	assert.Equal(t, []cloud.FindingCode{cloud.StandbyLacksPublicAddress}, listCodes(f.takeOver()))
	assert.Equal(t, []string{f.standby, f.source}, []string{f.Cloud.GetAddressServerID(firstIP), f.Cloud.GetAddressServerID(f.floatingIP)})
}

func TestAForwardingStaysIfTheStandbyHasOneToTheSameInternalPort(t *testing.T) {
	f := newTakeoverFixture(t)
	f.AddForwarding(f.source, 2201, 22)
	f.AddForwarding(f.source, 7005, 6005)
	f.AddForwarding(f.source, 5432, 5432)
	f.AddForwarding(f.standby, 2202, 22)
	f.AddRangeForwarding(f.standby, "5000:5009", "6000:6009")

	assert.Equal(t, []cloud.FindingCode{cloud.StandbyLacksPublicAddress, cloud.StandbyLacksPublicAddress}, listCodes(f.takeOver()))
	assert.Equal(t, []int{22, 6005}, cloud.MapSlice(f.ListForwardings(f.source), func(forwarding openstacksim.Forwarding) int { return forwarding.InternalPort }))
	assert.Len(t, f.ListForwardings(f.standby), 3)
}

func TestAForwardingDisplacesTheFloatingIPOfTheStandbysPort(t *testing.T) {
	f := newTakeoverFixture(t)
	f.source = f.Cloud.AddServer(sim.Server{})
	f.AddForwarding(f.source, 2222, 22)
	ownIP := f.AddAddress(f.standby)

	assert.Equal(t, []cloud.FindingCode{cloud.StandbyReleasesAddress}, listCodes(f.takeOver()))
	assert.Len(t, f.ListForwardings(f.standby), 1)
	assert.Empty(t, f.Cloud.GetAddressServerID(ownIP))
}

func TestOnlyAUsersSecondaryPortMovesToAStandby(t *testing.T) {
	f := newTakeoverFixture(t)
	f.AddPort(f.source, f.addNetwork("storage", false, 1))
	f.AddPort(f.source, f.addNetwork("backup", false, 2))
	f.EditServer(f.source, func(s *openstacksim.ServerSettings) {
		s.Ports[0].Name, s.Ports[1].Name, s.Ports[1].Preserved = "first", "second", true
	})
	moved, interfaces := f.getSettings(f.source).Ports[1], f.previewTakeover(f.source, f.standby).Interfaces
	require.Len(t, interfaces, 1)

	assert.Equal(t, []string{"backup", "the port " + moved.ID}, cloud.MapSlice(f.takeOver(), func(finding cloud.Finding) string { return finding.Feature }))
	require.NoError(t, f.driver.DetachInterface(t.Context(), interfaces[0], f.source))
	require.NoError(t, f.driver.AttachInterface(t.Context(), interfaces[0], f.standby))
	assert.Equal(t, moved, f.getSettings(f.standby).Ports[1])
}

func TestTheSettingsThatAStandbyLacksAreReported(t *testing.T) {
	f := newTakeoverFixture(t)
	f.EditServer(f.source, func(s *openstacksim.ServerSettings) {
		s.Ports[0].SecurityGroups, s.Ports[0].AddressPairs = append(s.Ports[0].SecurityGroups, "db"), []string{"198.18.7.7", "198.18.8.8"}
		s.DeviceTags = map[string]string{s.Ports[0].ID: "front"}
	})
	f.EditServer(f.standby, func(s *openstacksim.ServerSettings) { s.Ports[0].AddressPairs = []string{"198.18.7.7"} })
	port := f.getSettings(f.source).Ports[0]
	f.EditDeployment(func(s *openstacksim.Deployment) {
		s.Routes = []openstacksim.Route{{Destination: "10.8.0.0/24", NextHop: port.Addresses[0].String()}}
	})

	assert.Equal(t, []cloud.Finding{
		{Code: cloud.StandbyLacksSecurityGroups, Resource: f.source, Related: f.standby, Feature: "db"},
		{Code: cloud.StandbyLacksSetting, Resource: f.source, Related: f.standby, Feature: "the allowed address pairs 198.18.8.8"},
		{Code: cloud.StandbyLacksSetting, Resource: f.source, Related: f.standby, Feature: "the tag front on device " + port.ID},
		{Code: cloud.StandbyLacksRoute, Resource: f.source, Related: f.standby, Feature: "of router router-1 to 10.8.0.0/24", Reason: "its next hop 198.18.0.2 does not move"},
	}, f.takeOver())
}
