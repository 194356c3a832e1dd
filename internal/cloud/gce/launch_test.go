package gce_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/gce"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/gcesim"
)

func (c simulator) getRootID(serverID string) string {
	server, _ := c.ConsistentView().GetServer(serverID)
	return server.RootAttachment().Volume
}

func listCodes(findings []cloud.Finding) []cloud.FindingCode {
	return cloud.MapSlice(findings, func(f cloud.Finding) cloud.FindingCode { return f.Code })
}

func previewLaunch(t *testing.T, driver *gce.Driver, spec cloud.LaunchSpec) cloud.LaunchPreview {
	t.Helper()
	preview, err := plantest.EvaluateLaunch(driver.PreviewLaunch(t.Context(), spec))
	require.NoError(t, err)
	return preview
}

func TestALargeBatchIsReadWithANumericFilter(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	var ids []string
	for range 6 {
		ids = append(ids, c.AddServer(sim.Server{}))
	}

	found, err := driver.GetServers(t.Context(), ids[1:])

	require.NoError(t, err)
	assert.Equal(t, ids[1:], cloud.MapSlice(found, func(s cloud.Server) string { return s.ID }))
}

func TestAViolatedOrganizationPolicyIsNotRetried(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	c.EnforceConstraint("compute.vmExternalIpAccess")

	_, err := driver.LaunchServer(t.Context(), cloud.LaunchSpec{SourceServerID: c.AddServer(sim.Server{}), Name: "copy"})

	require.ErrorContains(t, err, "compute.vmExternalIpAccess")
	assert.Equal(t, fault.Denied, fault.CodeOf(err))
}

func TestACopyWithoutCloudInitPublishesItsHostKey(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{Agents: true})
	spec := cloud.LaunchSpec{SourceServerID: c.AddServer(sim.Server{}), Name: "copy", Image: gcesim.AgentOnlyImage}
	assert.Contains(t, listCodes(previewLaunch(t, driver, spec).Findings), cloud.HostKeyMetadataAdded)

	id, err := driver.LaunchServer(t.Context(), spec)
	require.NoError(t, err)

	keys, err := driver.GetHostKeys(t.Context(), id)
	require.NoError(t, err)
	assert.Len(t, keys, 1)
}

func TestGuestAttributesThatStayOffAreReported(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	server := c.AddServer(sim.Server{})
	launch := previewLaunch(t, driver, cloud.LaunchSpec{SourceServerID: server, Metadata: map[string]string{"enable-guest-attributes": "FALSE"}})
	previewRoot := func(metadata map[string]string) []cloud.FindingCode {
		preview, err := driver.PreviewRoot(t.Context(), cloud.RootSpec{Server: server, Image: gcesim.AgentOnlyImage, Old: cloud.OldRoot{Volume: c.getRootID(server)}}, metadata)
		require.NoError(t, err)
		return listCodes(preview.Findings)
	}

	assert.Contains(t, listCodes(launch.Findings), cloud.HostKeyMetadataMissing)
	assert.Contains(t, previewRoot(nil), cloud.HostKeyMetadataMissing)
	assert.Empty(t, previewRoot(map[string]string{"enable-guest-attributes": "true"}))
}

func TestAnImageWithoutUEFIGetsNoShieldedConfig(t *testing.T) {
	t.Parallel()
	for _, isShielded := range []bool{false, true} {
		c, driver := newSimulator(t, sim.Options{})
		server := c.AddServer(sim.Server{})
		c.EditInstance(server, func(i *compute.Instance) {
			i.ShieldedInstanceConfig = &compute.ShieldedInstanceConfig{EnableVtpm: isShielded}
		})
		spec := cloud.LaunchSpec{SourceServerID: server, Name: "copy", Image: gcesim.BIOSImage}

		_, launchErr := driver.LaunchServer(t.Context(), spec)
		_, swapErr := plantest.EvaluateLaunch(driver.PreviewRoot(t.Context(), cloud.RootSpec{Server: server, Image: spec.Image, Old: cloud.OldRoot{Volume: c.getRootID(server)}}, nil))

		require.NoError(t, launchErr)
		assert.Equal(t, isShielded, slices.Contains(listCodes(previewLaunch(t, driver, spec).Findings), cloud.SettingUncopyable))
		assert.Equal(t, isShielded, swapErr != nil, swapErr)
	}
}

func TestAnOlderSeriesIsRefusedForAHyperdisk(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	server := c.AddServer(sim.Server{Type: gcesim.HyperdiskType})
	c.SetDiskType(c.getRootID(server), "hyperdisk-balanced")

	for _, machineType := range []string{gcesim.LargeType, gcesim.SmallType} {
		_, err := plantest.EvaluateLaunch(driver.PreviewLaunch(t.Context(), cloud.LaunchSpec{SourceServerID: server, Type: machineType}))
		require.ErrorContains(t, err, "does not support hyperdisk-balanced")
	}
	previewLaunch(t, driver, cloud.LaunchSpec{SourceServerID: server, Type: gcesim.C3Type})
}

func TestANewBootDiskStaysConfidential(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	server := c.AddServer(sim.Server{})
	c.EditDisk(c.getRootID(server), func(disk *compute.Disk) { disk.EnableConfidentialCompute = true })

	copyID, launchErr := driver.LaunchServer(t.Context(), cloud.LaunchSpec{SourceServerID: server, Name: "copy"})
	rootID, rootErr := driver.CreateRoot(t.Context(), cloud.RootSpec{Server: server, Image: c.Rules().NewImage, Old: cloud.OldRoot{Volume: c.getRootID(server)}})

	require.NoError(t, errors.Join(launchErr, rootErr))
	for _, id := range []string{c.getRootID(copyID), rootID} {
		c.EditDisk(id, func(disk *compute.Disk) { assert.True(t, disk.EnableConfidentialCompute, id) })
	}
}

func TestThePreviewReportsWhatACopyDoesNotGet(t *testing.T) {
	t.Parallel()
	editInstance := func(edit func(*compute.Instance)) func(simulator, string) {
		return func(c simulator, serverID string) { c.EditInstance(serverID, edit) }
	}
	for name, test := range map[string]struct {
		prepare  func(c simulator, serverID string)
		expected cloud.FindingCode
	}{
		"IAM bindings": {func(c simulator, id string) { c.AddBinding(id, "roles/compute.osLogin", "user:a@example.com") }, cloud.SettingUncopyable},
		"GPUs":         {editInstance(func(i *compute.Instance) { i.GuestAccelerators = []*compute.AcceleratorConfig{{AcceleratorCount: 1}} }), cloud.SettingUncopyable},
		"CPU platform": {editInstance(func(i *compute.Instance) { i.MinCpuPlatform = "Intel Ice Lake" }), cloud.SettingLost},
		"deployment":   {editInstance(func(i *compute.Instance) { i.Labels = map[string]string{"goog-dm": "shop"} }), cloud.StackMembershipLost},
		"reservation": {editInstance(func(i *compute.Instance) {
			i.ReservationAffinity = &compute.ReservationAffinity{ConsumeReservationType: "SPECIFIC_RESERVATION", Values: []string{"db"}}
		}), cloud.CapacityReservationLost},
		"PTR record of an ephemeral address": {editInstance(func(i *compute.Instance) {
			i.NetworkInterfaces[0].AccessConfigs = []*compute.AccessConfig{{NatIP: "198.51.100.9", PublicPtrDomainName: "mail.example.com."}}
		}), cloud.PointerRecordAtRisk},
		"static IPv6 address": {func(c simulator, id string) {
			// The simulator allocates only IPv4 addresses, and the driver tells the families apart by the field.
			config := &compute.AccessConfig{ExternalIpv6: c.AllocateAddress("ipv6", sim.AddressTarget{Server: id})}
			c.EditInstance(id, func(i *compute.Instance) { i.NetworkInterfaces[0].Ipv6AccessConfigs = []*compute.AccessConfig{config} })
		}, cloud.StaticAddressLost},
		"unreadable groups": {func(c simulator, _ string) { c.DenyPermissions("compute.instances.listReferrers") }, cloud.ReferencesUnreadable},
		"unreadable routes": {func(c simulator, id string) {
			c.DenyPermissions("compute.routes.list")
			c.EditInstance(id, func(i *compute.Instance) { i.CanIpForward = true })
		}, cloud.RoutesUnreadable},
	} {
		c, driver := newSimulator(t, sim.Options{})
		spec := cloud.LaunchSpec{SourceServerID: c.AddServer(sim.Server{}), Type: gcesim.C3Type}
		assert.NotContains(t, listCodes(previewLaunch(t, driver, spec).Findings), test.expected, name)

		test.prepare(c, spec.SourceServerID)

		assert.Contains(t, listCodes(previewLaunch(t, driver, spec).Findings), test.expected, name)
	}
}

func TestAPointerRecordSurvivesAFailedMove(t *testing.T) {
	t.Parallel()
	const pointerName = "mail.example.com."
	c, driver := newSimulator(t, sim.Options{})
	old, next := c.AddServer(sim.Server{}), c.AddServer(sim.Server{})
	ip := c.AddAddress(old)
	getPointerName := func(serverID string) (name string) {
		c.EditInstance(serverID, func(i *compute.Instance) { name = i.NetworkInterfaces[0].AccessConfigs[0].PublicPtrDomainName })
		return name
	}
	c.EditInstance(old, func(i *compute.Instance) {
		config := i.NetworkInterfaces[0].AccessConfigs[0]
		config.SetPublicPtr, config.PublicPtrDomainName = true, pointerName
	})
	address := previewLaunch(t, driver, cloud.LaunchSpec{SourceServerID: old}).Addresses[0]
	c.InjectFault(sim.Fault{Op: sim.OpAddress, Kind: sim.Outage, Skip: 1, Times: 1})
	require.Error(t, driver.MoveAddress(t.Context(), address, old, next))

	require.NoError(t, driver.MoveAddress(t.Context(), address, next, old))
	assert.Equal(t, pointerName, getPointerName(old))

	c.RejectPointerRecords()
	require.NoError(t, driver.MoveAddress(t.Context(), address, old, next))
	assert.Equal(t, next, c.GetAddressServerID(ip))
	assert.Empty(t, getPointerName(next))
}
