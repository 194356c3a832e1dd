//go:build e2e

package openstack_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/e2e/openstack/testproject"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/plan/plantest"
)

func (p *project) getDriverServer(t *testing.T, serverID string) cloud.Server {
	t.Helper()
	found, err := p.Driver.GetServers(t.Context(), []string{serverID})
	require.NoError(t, err)
	require.Len(t, found, 1)
	return found[0]
}

// deleteAfterServers registers a cleanup that calls remove after the test's servers, which use that resource, have been deleted.
func (p *project) deleteAfterServers(t *testing.T, remove func() error) {
	t.Cleanup(func() {
		p.deleteResources(t)
		assert.NoError(t, remove())
	})
}

func TestALaunchThatFindsNoHostIsUndone(t *testing.T) {
	for name, bootVolume := range map[string]bool{"local root": false, "boot volume": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, ctx := openProject(t), t.Context()
			old := p.NewServer(t, serverSpec{Name: generateName("apart"), BootVolume: bootVolume, Group: p.NewAntiAffinityGroup(t)})
			volume := p.NewVolume(t, generateName("data"), p.PlainType)

			id, err := p.Driver.LaunchServer(ctx, cloud.LaunchSpec{SourceServerID: old, Volumes: []cloud.Attachment{{Volume: volume}}})
			require.NoError(t, err)
			waitUntil(t, "the launch to end", func() bool { return !p.getDriverServer(t, id).State.InTransition() })
			failed := p.getDriverServer(t, id)
			require.Equal(t, cloud.Failed, failed.State, "this test needs a cloud with a single compute host")
			assert.Contains(t, failed.Detail, "No valid host")
			assert.Equal(t, []cloud.Attachment{{Server: id, Volume: volume, State: cloud.Reserved}}, failed.Attachments)
			assert.Equal(t, "reserved", p.GetVolume(t, volume).Status)
			assert.Equal(t, fault.Busy, fault.CodeOf(p.Driver.DetachVolume(ctx, cloud.DetachSpec{Server: id, Volume: volume})))

			require.NoError(t, p.Driver.DeleteServer(ctx, id))
			p.AwaitVolume(t, volume, "available")
			require.NoError(t, p.Driver.AttachVolume(ctx, cloud.AttachSpec{Server: old, Volume: volume}))
			p.AwaitVolume(t, volume, "in-use")
		})
	}
}

func TestALaunchCopiesTheServer(t *testing.T) {
	t.Parallel()
	p, ctx := openProject(t), t.Context()
	group, err := groups.Create(ctx, p.Neutron, groups.CreateOpts{Name: generateName("db")}).Extract()
	require.NoError(t, err)
	p.deleteAfterServers(t, func() error { return groups.Delete(newCleanupContext(t), p.Neutron, group.ID).Err })
	network, err := networks.Create(ctx, p.Neutron, networks.CreateOpts{Name: generateName("zz-first")}).Extract()
	require.NoError(t, err)
	p.deleteAfterServers(t, func() error { return networks.Delete(newCleanupContext(t), p.Neutron, network.ID).Err })
	for _, cidr := range []string{"192.0.2.0/26", "192.0.2.64/26", "192.0.2.128/26"} {
		require.NoError(t, subnets.Create(ctx, p.Neutron, subnets.CreateOpts{NetworkID: network.ID, CIDR: cidr, IPVersion: gophercloud.IPv4}).Err)
	}
	name := generateName(`db (é|x) [1]\`)
	oldID := p.NewServer(t, serverSpec{Name: name, Edit: func(o *servers.CreateOpts) {
		o.Networks = []servers.Network{{UUID: network.ID, FixedIP: "192.0.2.70"}, {UUID: p.Network}}
		o.SecurityGroups, o.Tags, o.Metadata = []string{group.ID}, []string{"blue"}, map[string]string{"role": "primary"}
		o.ConfigDrive, o.UserData = new(true), []byte("#cloud-config")
	}})
	require.NoError(t, servers.Update(ctx, p.Nova, oldID, descriptionUpdate("the ledger")).Err)
	first, second := p.NewVolume(t, generateName("first"), p.PlainType), p.NewVolume(t, generateName("second"), p.MultiattachType)
	spec := cloud.LaunchSpec{SourceServerID: oldID, Volumes: []cloud.Attachment{{Volume: second, Device: "/dev/vdc"}, {Volume: first, Device: "/dev/vdb"}}}

	preview, err := plantest.EvaluateLaunch(p.Driver.PreviewLaunch(ctx, spec))
	require.NoError(t, err)
	assert.True(t, preview.UserDataHidden)
	require.Len(t, plan.ListWarnings(preview.Findings), 2)
	assert.Contains(t, plan.ListWarnings(preview.Findings)[0], "192.0.2.70", "the first interface comes first")
	id, err := p.Driver.LaunchServer(ctx, spec)
	require.NoError(t, err)
	p.AwaitServer(t, id, "ACTIVE")

	old, copied := p.GetServer(t, oldID), p.GetServer(t, id)
	assert.Equal(t, old.Metadata, copied.Metadata)
	assert.Equal(t, old.Tags, copied.Tags)
	assert.Equal(t, old.SecurityGroups, copied.SecurityGroups)
	assert.Equal(t, old.ConfigDrive, copied.ConfigDrive)
	port := testproject.ListAll(t, ports.List(p.Neutron, ports.ListOpts{DeviceID: id, NetworkID: network.ID}), ports.ExtractPorts)[0]
	assert.True(t, netip.MustParsePrefix("192.0.2.64/26").Contains(netip.MustParseAddr(port.FixedIPs[0].IPAddress)))
	again, err := plantest.EvaluateLaunch(p.Driver.PreviewLaunch(ctx, cloud.LaunchSpec{SourceServerID: id}))
	require.NoError(t, err)
	assert.Contains(t, plan.ListWarnings(again.Findings)[0], network.Name, "the first interface is still the first")
	b, _ := p.getDriverServer(t, id).FindAttachment(first)
	c, _ := p.getDriverServer(t, id).FindAttachment(second)
	assert.Less(t, b.Device, c.Device)
	sameNameServers, err := p.Driver.FindServers(ctx, cloud.Ref{Name: name})
	require.NoError(t, err)
	assert.Len(t, sameNameServers, 2)
}

// descriptionUpdate sets a server's description, for which the SDK's servers.UpdateOpts has no field.
type descriptionUpdate string

func (d descriptionUpdate) ToServerUpdateMap() (map[string]any, error) {
	return map[string]any{"server": map[string]descriptionUpdate{"description": d}}, nil
}

func TestTheRootIsFoundWhenTheServerShowsAnImage(t *testing.T) {
	t.Parallel()
	p := openProject(t)
	id := p.NewServer(t, serverSpec{Name: generateName("both"), BootVolume: true, Edit: func(o *servers.CreateOpts) { o.ImageRef = p.ImageA }})

	server := p.getDriverServer(t, id)
	assert.Len(t, server.Attachments, 1)
	assert.Empty(t, server.DataAttachments())
}

func TestALocalRootDiskIsCopiedToAnImage(t *testing.T) {
	t.Parallel()
	p, ctx := openProject(t), t.Context()
	spec := cloud.SnapshotSpec{Server: p.NewServer(t, serverSpec{Name: generateName("imaged")}), Token: generateName("token")}

	id, err := p.Driver.CreateSnapshot(ctx, spec)
	require.NoError(t, err)
	found, err := p.Driver.FindSnapshots(ctx, spec)
	require.NoError(t, err)
	require.Len(t, found, 1)
	assert.Equal(t, id, found[0].ID)
	read, err := p.Driver.GetSnapshots(ctx, []string{id})
	require.NoError(t, err)
	require.Len(t, read, 1)
	waitUntil(t, "the image to be complete, or abandoned", func() bool {
		read, err = p.Driver.GetSnapshots(ctx, []string{id})
		return err == nil && read[0].State != cloud.SnapshotPending
	})
}

func TestRealErrorsAreClassified(t *testing.T) {
	t.Parallel()
	p, ctx := openProject(t), t.Context()
	id, volume := p.NewServer(t, serverSpec{Name: generateName("refusing")}), p.NewVolume(t, generateName("data"), p.PlainType)

	preview, err := plantest.EvaluateLaunch(p.Driver.PreviewLaunch(ctx, cloud.LaunchSpec{SourceServerID: id, Type: p.Flavor}))
	require.NoError(t, err)
	assert.False(t, preview.Differs)
	_, err = plantest.EvaluateLaunch(p.Driver.PreviewLaunch(ctx, cloud.LaunchSpec{SourceServerID: id, Image: "in:no,such"}))
	assert.Equal(t, fault.NotFound, fault.CodeOf(err), err)
	err = p.Driver.SetTags(ctx, id, cloud.Tags{"berth-long": strings.Repeat("secret", 50)})
	require.Equal(t, fault.Invalid, fault.CodeOf(err))
	assert.NotContains(t, err.Error(), "secret")

	require.NoError(t, p.Driver.AttachVolume(ctx, cloud.AttachSpec{Server: id, Volume: volume}))
	p.AwaitVolume(t, volume, "in-use")
	_, err = p.Driver.LaunchServer(ctx, cloud.LaunchSpec{SourceServerID: id, Volumes: []cloud.Attachment{{Volume: volume}}})
	assert.Equal(t, fault.Busy, fault.CodeOf(err), err)

	require.NoError(t, p.Driver.ProtectServer(ctx, id))
	assert.Equal(t, fault.Conflict, fault.CodeOf(p.Driver.StopServer(ctx, id)))
	assert.Equal(t, fault.Conflict, fault.CodeOf(p.Driver.DetachVolume(ctx, cloud.DetachSpec{Server: id, Volume: volume})))
}
