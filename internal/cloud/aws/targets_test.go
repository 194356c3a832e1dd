package aws_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
)

// listPreviewErrors returns the errors of the previews of a launch and of a replace in place.
func (w testEnv) listPreviewErrors(serverID string) []error {
	_, launch := plantest.EvaluateLaunch(w.driver.PreviewLaunch(w.t.Context(), cloud.LaunchSpec{SourceServerID: serverID}))
	_, inPlace := plantest.EvaluateLaunch(w.driver.PreviewRoot(w.t.Context(), cloud.RootSpec{Server: serverID}, nil))
	return []error{launch, inPlace}
}

func TestOnlyMembersOfAQUICGroupAreRefused(t *testing.T) {
	for _, protocol := range []string{"QUIC", "TCP_QUIC"} {
		w := newTestEnv(t)
		member := w.Cloud.AddServer(sim.Server{})
		group := w.AddTargetGroup(ec2sim.TargetGroup{Protocol: protocol}, member)
		for _, err := range w.listPreviewErrors(member) {
			requireFault(t, err, fault.Invalid, "is in the target group group-0:80, which uses QUIC")
		}
		for _, err := range w.listPreviewErrors(w.Cloud.AddServer(sim.Server{})) {
			require.NoError(t, err)
		}
		requireFault(t, w.driver.RegisterTarget(t.Context(), cloud.Membership{Group: group, Port: 80}, member), fault.Invalid, "QUIC server ID")
	}
}

func TestOnlyTargetsWithASecondaryAddressAreRejected(t *testing.T) {
	for address, group := range map[string]ec2sim.TargetGroup{
		"as 2001:db8::": {ByAddress: true, IPv6: true},
		"as 10.":        {ByAddress: true, Secondary: true},
	} {
		w := newTestEnv(t)
		settings := ec2sim.InstanceSettings{IPv6Addresses: 1, SecondaryAddresses: 1}
		secondary, primary := w.addServer(sim.Server{}, settings), w.addServer(sim.Server{}, settings)
		w.AddTargetGroup(group, secondary)
		w.AddTargetGroup(ec2sim.TargetGroup{ByAddress: true}, primary)
		for _, err := range w.listPreviewErrors(secondary) {
			requireFault(t, err, fault.Invalid, address)
		}
		for _, err := range w.listPreviewErrors(primary) {
			require.NoError(t, err)
		}
	}
}

func TestAMembershipRecordsThatTheTargetIsUnhealthy(t *testing.T) {
	w := newTestEnv(t)
	server := w.Cloud.AddServer(sim.Server{})
	w.AddTargetGroup(ec2sim.TargetGroup{}, server)
	w.AddTargetGroup(ec2sim.TargetGroup{HasOnlyStandbys: true}, server)

	memberships := w.previewLaunch(cloud.LaunchSpec{SourceServerID: server}).Memberships

	assert.Equal(t, []bool{false, true}, cloud.MapSlice(memberships, func(m cloud.Membership) bool { return m.IsUnhealthy }))
}

func TestATargetInAnotherVPCIsReportedUnlessThatVPCHasTheAddress(t *testing.T) {
	for vpc, isReported := range map[string]bool{ec2sim.PeerVPC: true, ec2sim.OverlappingVPC: false} {
		w := newTestEnv(t)
		server := w.Cloud.AddServer(sim.Server{})
		w.AddTargetGroup(ec2sim.TargetGroup{ByAddress: true, VPC: vpc}, server)

		launch := w.previewLaunch(cloud.LaunchSpec{SourceServerID: server})
		inPlace, err := w.driver.PreviewRoot(t.Context(), cloud.RootSpec{Server: server}, nil)

		require.NoError(t, err)
		assert.Empty(t, launch.Memberships)
		assert.Equal(t, isReported, slices.Contains(listCodes(launch), cloud.ForeignTargetLost), vpc)
		assert.Equal(t, isReported, slices.Contains(listCodes(inPlace), cloud.ForeignTargetUndrained), vpc)
	}
}

func TestATargetInAnUnreadableVPCIsOnlyAWarning(t *testing.T) {
	w := newTestEnv(t)
	server := w.Cloud.AddServer(sim.Server{})
	w.AddTargetGroup(ec2sim.TargetGroup{ByAddress: true, VPC: ec2sim.PeerVPC}, server)
	w.Cloud.DenyCall("DescribeVpcs")

	codes := listCodes(w.previewLaunch(cloud.LaunchSpec{SourceServerID: server}))

	assert.Contains(t, codes, cloud.ForeignTargetUndrained)
	assert.NotContains(t, codes, cloud.ForeignTargetLost)
}
