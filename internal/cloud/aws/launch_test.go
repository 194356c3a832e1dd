package aws_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"testing/synctest"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
)

// launchReplacement launches a copy and stops the original. It returns the copy and the preview's warnings.
func (w testEnv) launchReplacement(spec cloud.LaunchSpec) (sim.Server, string) {
	w.t.Helper()
	preview, err := plantest.EvaluateLaunch(w.driver.PreviewLaunch(w.t.Context(), spec))
	require.NoError(w.t, err)
	require.NoError(w.t, w.driver.StopServer(w.t.Context(), spec.SourceServerID))
	id, err := w.driver.LaunchServer(w.t.Context(), spec)
	require.NoError(w.t, err)
	launched, _ := w.Cloud.ConsistentView().GetServer(id)
	return launched, strings.Join(plan.ListWarnings(preview.Findings), "\n")
}

func (w testEnv) getRootVolumeID(serverID string) string {
	root, ok := w.getServer(serverID).Root()
	require.True(w.t, ok)
	return root.Volume
}

func TestLaunchCopiesAllSettings(t *testing.T) {
	w := newTestEnv(t)
	old := w.addServer(sim.Server{
		Name: "db", Zone: ec2sim.OtherZone, UserData: "#!/bin/sh\n\xff", Protected: true,
		Tags: map[string]string{"team": "data", "env": "old", "aws:cloudformation:stack-name": "x", "berth-old": "x"},
	}, ec2sim.InstanceSettings{
		Subnet: "subnet-7", SecurityGroups: []string{"sg-1", "sg-2"}, AutoPublicIP: true, IPv6Addresses: 1,
		InterfaceTags: map[string]string{"team": "data"}, ENAQueueCount: 4, HostnameType: "resource-name", KeyName: ec2sim.KeyPair, ProfileARN: "arn:profile",
		HTTPTokens: "required", HopLimit: 2, Tenancy: "dedicated", PlacementGroup: "spread", CapacityReservation: "cr-1",
		Cores: 1, ThreadsPerCore: 1, ShutdownBehavior: "terminate", Monitoring: true, EBSOptimized: true,
		Hibernation: true, Enclave: true, NoAutoRecovery: true,
	})
	root := ec2sim.VolumeSettings{
		Type: "gp3", SizeGB: 50, IOPS: 6000, Throughput: 250, KMSKey: "arn:key", Tags: map[string]string{"backup": "daily"},
	}
	w.SetVolumeSettings(w.getRootVolumeID(old), root)

	launched, warnings := w.launchReplacement(cloud.LaunchSpec{
		SourceServerID: old, Image: "new", Metadata: map[string]string{"env": "new"}, Tags: cloud.Tags{"berth-new": "y"},
	})
	assert.Equal(t, w.GetInstanceSettings(old), w.GetInstanceSettings(launched.ID))
	assert.Equal(t, root, w.GetVolumeSettings(w.getRootVolumeID(launched.ID)))
	assert.Equal(t, map[string]string{"team": "data", "env": "new", "berth-new": "y"}, launched.Tags)
	assert.Equal(t, "db", launched.Name)
	assert.Equal(t, ec2sim.OtherZone, launched.Zone)
	assert.Equal(t, w.Cloud.Rules().NewImage, launched.Image)
	assert.Equal(t, "#!/bin/sh\n\xff", launched.UserData)
	assert.False(t, launched.Protected)
	for _, expected := range []string{"private address", "public address", "IPv6"} {
		assert.Contains(t, warnings, expected)
	}
}

func TestLaunchReportsSettingsThatItCannotCopy(t *testing.T) {
	w := newTestEnv(t)
	old := w.addServer(sim.Server{}, ec2sim.InstanceSettings{
		Spot: ec2sim.PersistentSpot, CapacityReservation: "cr-1",
		Cores: 1, ThreadsPerCore: 1, EBSOptimized: true, Hibernation: true,
	})
	launched, warnings := w.launchReplacement(cloud.LaunchSpec{SourceServerID: old, Type: ec2sim.XenType})
	assert.Equal(t, ec2sim.XenType, launched.Type)
	for _, expected := range []string{"On-Demand", "cr-1", "CPU options", "EBS optimisation", "hibernation"} {
		assert.Contains(t, warnings, expected)
	}
}

func TestLaunchOmitsWhatEC2ReportsButRefuses(t *testing.T) {
	w := newTestEnv(t)
	old := w.addServer(sim.Server{Type: ec2sim.XenType}, ec2sim.InstanceSettings{CPUCredits: "unlimited"})
	w.SetVolumeSettings(w.getRootVolumeID(old), ec2sim.VolumeSettings{Type: "gp2", IOPS: 100})
	launched, _ := w.launchReplacement(cloud.LaunchSpec{SourceServerID: old})
	assert.Equal(t, "unlimited", w.GetInstanceSettings(launched.ID).CPUCredits)
	assert.Equal(t, "gp2", w.GetVolumeSettings(w.getRootVolumeID(launched.ID)).Type)
}

func TestUserDataIsReplacedOrDropped(t *testing.T) {
	for _, data := range []string{"new", ""} {
		w := newTestEnv(t)
		launched, _ := w.launchReplacement(cloud.LaunchSpec{SourceServerID: w.Cloud.AddServer(sim.Server{UserData: "old"}), UserData: []byte(data)})
		assert.Equal(t, data, launched.UserData)
	}
}

func TestLaunchFitsTheImageAroundTheDataVolumes(t *testing.T) {
	w := newTestEnv(t)
	old := w.Cloud.AddServer(sim.Server{})
	image := w.AddImage(ec2sim.Image{RootDevice: "/dev/sda1", RootGB: 30, Volumes: []string{"/dev/xvdf", "/dev/sdb"}})
	data := cloud.Attachment{Volume: w.Cloud.AddVolume(sim.Volume{}), Device: "/dev/sdf"}

	launched, warnings := w.launchReplacement(cloud.LaunchSpec{SourceServerID: old, Image: image, Volumes: []cloud.Attachment{data}})
	assert.Equal(t, 30, w.GetVolumeSettings(w.getRootVolumeID(launched.ID)).SizeGB)
	require.NoError(t, w.driver.AttachVolume(t.Context(), cloud.AttachSpec{Server: launched.ID, Volume: data.Volume, Device: data.Device}))
	for _, expected := range []string{"8 to 30 GiB", "/dev/xvdf is left out", "further volume, at /dev/sdb"} {
		assert.Contains(t, warnings, expected)
	}
}

func TestRepeatedLaunchMakesOneServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ctx := newTestEnv(t), t.Context()
		old := w.addServer(sim.Server{Tags: map[string]string{"a": "1", "b": "2"}}, ec2sim.InstanceSettings{AutoPublicIP: true})
		spec := cloud.LaunchSpec{SourceServerID: old, Token: "token"}
		first, err := w.driver.LaunchServer(ctx, spec)
		require.NoError(t, err)

		launched, _ := w.launchReplacement(spec)
		assert.Equal(t, first, launched.ID, "after the original stopped")
		require.NoError(t, w.Cloud.UpdateServer(old, func(s *sim.Server) { s.Tags["c"] = "3" }))
		launched, _ = w.launchReplacement(spec)
		assert.Equal(t, first, launched.ID, "after the original was edited")

		require.NoError(t, w.driver.DeleteServer(ctx, first))
		_, err = w.driver.LaunchServer(ctx, spec)
		assert.Equal(t, fault.Conflict, fault.CodeOf(err), "a spent token")
		assert.Equal(t, 1, w.Cloud.CountChanges(sim.OpLaunch))
	})
}

func TestFailedLaunchLeavesOnlyItsReason(t *testing.T) {
	w := newTestEnv(t)
	spec := cloud.LaunchSpec{SourceServerID: w.Cloud.AddServer(sim.Server{}), Token: "token"}
	w.Cloud.InjectFault(sim.Fault{Op: sim.OpLaunch, Kind: sim.NoCapacity, Times: 1})
	_, err := w.driver.LaunchServer(t.Context(), spec)
	requireFault(t, err, fault.NoCapacity, "InsufficientInstanceCapacity")

	w.Cloud.InjectFault(sim.Fault{Op: sim.OpLaunch, Kind: sim.Revert, Times: 1})
	id, err := w.driver.LaunchServer(t.Context(), spec)
	require.NoError(t, err)
	found, err := w.driver.GetServers(t.Context(), []string{id})
	require.NoError(t, err)
	assert.Equal(t, []cloud.Server{{ID: id, FailureReason: "terminated (Server.InternalError: Internal error on launch)"}}, found)
	_, err = w.driver.LaunchServer(t.Context(), spec)
	requireFault(t, err, fault.Conflict, "Server.InternalError")
}

func TestElasticIPMovesOnlyFromItsHolder(t *testing.T) {
	w, ctx := newTestEnv(t), t.Context()
	old, successor, unrelated := w.Cloud.AddServer(sim.Server{}), w.Cloud.AddServer(sim.Server{}), w.Cloud.AddServer(sim.Server{})
	ip := w.AddAddress(old)
	preview, err := plantest.EvaluateLaunch(w.driver.PreviewLaunch(ctx, cloud.LaunchSpec{SourceServerID: old}))
	require.NoError(t, err)
	require.Len(t, preview.Addresses, 1)
	address := preview.Addresses[0]

	require.NoError(t, w.driver.MoveAddress(ctx, address, old, successor))
	require.NoError(t, w.driver.MoveAddress(ctx, address, old, successor))
	requireFault(t, w.driver.MoveAddress(ctx, address, old, unrelated), fault.Conflict, successor)
	assert.Equal(t, successor, w.Cloud.GetAddressServerID(ip))

	require.NoError(t, w.driver.DeleteServer(ctx, successor))
	require.NoError(t, w.driver.MoveAddress(ctx, address, successor, old))
	assert.Equal(t, old, w.Cloud.GetAddressServerID(ip))
}
