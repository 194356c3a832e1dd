//go:build e2e

package openstack_test

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/attachinterfaces"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/e2e/openstack/testproject"
	"github.com/berth/berth/internal/cloud"
)

func TestInPlace(t *testing.T) {
	p := openProject(t)
	r := startRealWorker(t)
	server, volume := p.NewServer(t, serverSpec{Name: generateName("db")}), p.NewVolume(t, generateName("data"), p.PlainType)
	r.Run(r.AttachRequest(server, volume))
	request := r.ReplaceRequest(server)
	// A fake hypervisor never uploads the image of a local root disk.
	request.Image, request.Strategy, request.SkipSnapshot = p.ImageB, api.StrategyInPlace, true
	assertRuns := func(image string) {
		current, err := p.Driver.GetServers(t.Context(), []string{server})
		require.NoError(t, err)
		assert.Equal(t, []string{image, "ACTIVE"}, []string{current[0].Image, current[0].Detail})
		assert.Empty(t, current[0].Tags)
		assert.Equal(t, []string{server}, p.listAttachedServers(t, volume))
	}

	operation := r.StartOperation(request)
	waitUntil(t, "the rebuild", func() bool { return p.GetServer(t, server).Metadata[cloud.ReimagedTag] != "" })
	require.NoError(t, operation.Cancel(t.Context()))
	r.RequireFailure(operation, api.RolledBack)
	assertRuns(p.ImageA)

	r.Run(request)
	assertRuns(p.ImageB)
	assert.Empty(t, r.Run(request).GetSteps())
}

func (p *project) listPortAddresses(t *testing.T, server string) (addresses []string) {
	for _, port := range testproject.ListAll(t, ports.List(p.Neutron, ports.ListOpts{DeviceID: server}), ports.ExtractPorts) {
		addresses = append(addresses, port.MACAddress+" "+port.FixedIPs[0].IPAddress)
	}
	return addresses
}

func (p *project) newFloatingIP(t *testing.T, portID string) (getAttachedServer func() string) {
	external := os.Getenv("LAB_EXTERNAL_NETWORK")
	if external == "" {
		t.Skip("LAB_EXTERNAL_NETWORK is not set")
	}
	ip, err := floatingips.Create(t.Context(), p.Neutron, floatingips.CreateOpts{FloatingNetworkID: external, PortID: portID}).Extract()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, floatingips.Delete(newCleanupContext(t), p.Neutron, ip.ID).Err) })
	return func() string {
		current, err := floatingips.Get(t.Context(), p.Neutron, ip.ID).Extract()
		require.NoError(t, err)
		port, err := ports.Get(t.Context(), p.Neutron, current.PortID).Extract()
		require.NoError(t, err)
		return port.DeviceID
	}
}

func TestPortsMoveToTheNewServer(t *testing.T) {
	p := openProject(t)
	r := startRealWorker(t)
	name := generateName("db")
	p.deleteAfterServers(t, func() error {
		return ports.Delete(newCleanupContext(t), p.Neutron, testproject.ListAll(t, ports.List(p.Neutron, ports.ListOpts{Name: name}), ports.ExtractPorts)[0].ID).Err
	})
	own, err := ports.Create(t.Context(), p.Neutron, ports.CreateOpts{NetworkID: p.Network}).Extract()
	require.NoError(t, err)
	p.deleteAfterServers(t, func() error { return ports.Delete(newCleanupContext(t), p.Neutron, own.ID).Err })
	time.Sleep(2 * time.Second) // Creation times have a resolution of one second, and this port must be older than the server.
	old := p.NewServer(t, serverSpec{Name: name, BootVolume: true, Edit: func(o *servers.CreateOpts) { o.Networks = []servers.Network{{Port: own.ID}} }})
	// Nova creates this port itself, and would therefore delete it when it is detached.
	novaInterface, err := attachinterfaces.Create(t.Context(), p.Nova, old, attachinterfaces.CreateOpts{NetworkID: p.Network}).Extract()
	require.NoError(t, err)
	require.NoError(t, ports.Update(t.Context(), p.Neutron, novaInterface.PortID, ports.UpdateOpts{Name: &name}).Err)
	before, request := p.listPortAddresses(t, old), r.ReplaceRequest(old)
	request.Image, request.SkipSnapshot = p.ImageB, true

	operation := r.StartOperation(request)
	waitUntil(t, "the ports to be detached", func() bool { return len(p.listPortAddresses(t, old)) == 0 })
	require.NoError(t, operation.Cancel(t.Context()))
	r.RequireFailure(operation, api.RolledBack)
	assert.ElementsMatch(t, before, p.listPortAddresses(t, old))

	assert.ElementsMatch(t, before, p.listPortAddresses(t, r.Run(request).GetServer()))
}

func TestAFloatingIPFollowsAWarmReplace(t *testing.T) {
	p := openProject(t)
	r := startRealWorker(t)
	old := p.NewServer(t, serverSpec{Name: generateName("db"), BootVolume: true})
	getAttachedServer := p.newFloatingIP(t, testproject.ListAll(t, ports.List(p.Neutron, ports.ListOpts{DeviceID: old}), ports.ExtractPorts)[0].ID)
	request := r.ReplaceRequest(old)
	request.Image, request.Strategy = p.ImageB, api.StrategyWarm
	successor := r.Run(request).GetServer()
	assert.Equal(t, successor, getAttachedServer())
}

func TestSnapshotsAreRestoredAndPruned(t *testing.T) {
	p := openProject(t)
	r := startRealWorker(t)
	old, volume := p.NewServer(t, serverSpec{Name: generateName("db"), BootVolume: true}), p.NewVolume(t, generateName("data"), p.PlainType)
	r.Run(r.AttachRequest(old, volume))
	request := r.ReplaceRequest(old)
	request.Image, request.KeepSnapshots = p.ImageB, "1s"
	result := r.Run(request)
	dataSnapshot := result.GetSnapshots()[slices.IndexFunc(result.GetSnapshots(), func(s *api.Snapshot) bool { return s.GetVolume() == volume })]

	restored, err := volumes.Create(t.Context(), p.Cinder, volumes.CreateOpts{SnapshotID: dataSnapshot.GetId(), Size: 1}, nil).Extract()
	require.NoError(t, err)
	p.trackResource(&p.volumes, restored.ID)
	r.Run(r.DetachRequest(result.GetServer(), volume))
	r.Run(r.AttachRequest(result.GetServer(), restored.ID))
	assert.Equal(t, []string{result.GetServer()}, p.listAttachedServers(t, restored.ID))

	list, err := r.Client.Snapshots(t.Context(), &api.SnapshotsRequest{Cloud: r.Name, Prune: true, Ids: []string{dataSnapshot.GetId()}})
	require.NoError(t, err)
	assert.True(t, list.GetSnapshots()[0].GetDeleted())
	assert.NotNil(t, list.GetSnapshots()[0].GetExpires())
}

func TestTheImageOfALocalRootGetsAnExpiryAndIsDeleted(t *testing.T) {
	p, ctx := openProject(t), t.Context()
	server := p.NewServer(t, serverSpec{Name: generateName("db")})
	id, err := p.Driver.CreateSnapshot(ctx, cloud.SnapshotSpec{Server: server, Root: true, Token: generateName("token")})
	require.NoError(t, err)
	require.NoError(t, p.Driver.SetSnapshotExpiry(ctx, id, cloud.FormatExpiry(time.Now())))
	own, err := p.Driver.ListSnapshots(ctx)
	require.NoError(t, err)
	own = cloud.FilterSlice(own, func(s cloud.Snapshot) bool { return s.ID == id })
	require.Len(t, own, 1)
	_, expires := own[0].Expiry()
	assert.True(t, expires && own[0].IsRoot())
	require.NoError(t, p.Driver.DeleteSnapshot(ctx, id))
}
