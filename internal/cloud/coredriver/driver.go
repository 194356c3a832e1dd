// Package coredriver is an in-memory cloud whose driver has no optional capability. Tests use it to show
// that the core interface is enough to attach, detach and move. Every change ends before its call returns.
package coredriver

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

const zone = "zone-a"

// Driver implements cloud.Driver and nothing else. Its servers boot from local disks.
type Driver struct {
	mu          sync.Mutex
	servers     []*server
	volumes     []cloud.Volume
	attachments []cloud.Attachment
}

type server struct {
	id, name string
	state    cloud.ServerState
	tags     map[string]string
}

var _ cloud.Driver = (*Driver)(nil)

// New returns a driver for an empty cloud.
func New() *Driver { return &Driver{} }

// AddServer creates a running server.
func (d *Driver) AddServer(name string) (id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	id = fmt.Sprintf("server-%d", len(d.servers)+1)
	d.servers = append(d.servers, &server{id: id, name: name, state: cloud.Running, tags: map[string]string{}})
	return id
}

// AddVolume creates a volume that is not attached.
func (d *Driver) AddVolume(name string) (id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	id = fmt.Sprintf("volume-%d", len(d.volumes)+1)
	d.volumes = append(d.volumes, cloud.Volume{ID: id, Name: name, Zone: zone, State: cloud.VolumeReady})
	return id
}

// Properties implements cloud.Driver.
func (*Driver) Properties() cloud.Properties {
	return cloud.Properties{Account: "memory", Provider: "core", MaxConcurrentChanges: 1, AssignsDeviceNames: true, ReadBatchSize: 100, PollsPerSecond: 1000}
}

// GetServers implements cloud.Driver.
func (d *Driver) GetServers(_ context.Context, ids []string) ([]cloud.Server, error) {
	return d.filterServers(func(s *server) bool { return slices.Contains(ids, s.id) }), nil
}

// GetVolumes implements cloud.Driver.
func (d *Driver) GetVolumes(_ context.Context, ids []string) ([]cloud.Volume, error) {
	return d.filterVolumes(func(v cloud.Volume) bool { return slices.Contains(ids, v.ID) }), nil
}

// FindServers implements cloud.Driver.
func (d *Driver) FindServers(ctx context.Context, ref cloud.Ref) ([]cloud.Server, error) {
	if found, err := d.GetServers(ctx, []string{ref.Name}); len(found) > 0 {
		return found, err
	}
	return d.filterServers(func(s *server) bool { return matchesName(ref, s.name) }), nil
}

// FindVolumes implements cloud.Driver.
func (d *Driver) FindVolumes(ctx context.Context, ref cloud.Ref) ([]cloud.Volume, error) {
	if found, err := d.GetVolumes(ctx, []string{ref.Name}); len(found) > 0 {
		return found, err
	}
	return d.filterVolumes(func(v cloud.Volume) bool { return matchesName(ref, v.Name) }), nil
}

// ListServers implements cloud.Driver.
func (d *Driver) ListServers(context.Context) ([]cloud.ServerSummary, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return cloud.MapSlice(d.servers, func(s *server) cloud.ServerSummary {
		return cloud.ServerSummary{ID: s.id, Name: s.name, Zone: zone, Tags: maps.Clone(s.tags)}
	}), nil
}

// GetLifecycleConstraints implements cloud.Driver. Nothing prevents a stop.
func (*Driver) GetLifecycleConstraints(context.Context, cloud.Server) (cloud.LifecycleConstraints, error) {
	return cloud.LifecycleConstraints{}, nil
}

// PreviewAttach implements cloud.Driver. There is one zone, and no limit on attachments.
func (*Driver) PreviewAttach(context.Context, cloud.Server, []cloud.Candidate) (cloud.AttachPreview, error) {
	return cloud.AttachPreview{}, nil
}

// GetTags implements cloud.Driver.
func (d *Driver) GetTags(_ context.Context, serverID string) (tags map[string]string, err error) {
	err = d.withServer(serverID, func(s *server) error { tags = maps.Clone(s.tags); return nil })
	return tags, err
}

// SetTags implements cloud.Driver.
func (d *Driver) SetTags(_ context.Context, serverID string, tags cloud.Tags) error {
	return d.withServer(serverID, func(s *server) error { maps.Copy(s.tags, tags); return nil })
}

// RemoveTags implements cloud.Driver.
func (d *Driver) RemoveTags(_ context.Context, serverID string, keys []string) error {
	return d.withServer(serverID, func(s *server) error {
		maps.DeleteFunc(s.tags, func(key, _ string) bool { return slices.Contains(keys, key) })
		return nil
	})
}

// AttachVolume implements cloud.Driver. It names the device after the volume.
func (d *Driver) AttachVolume(_ context.Context, spec cloud.AttachSpec) error {
	return d.withServer(spec.Server, func(*server) error {
		if !slices.ContainsFunc(d.volumes, func(v cloud.Volume) bool { return v.ID == spec.Volume }) {
			return fault.Errorf(fault.NotFound, "volume %s does not exist", spec.Volume)
		}
		if slices.ContainsFunc(d.attachments, func(a cloud.Attachment) bool { return a.Volume == spec.Volume }) {
			return fault.Errorf(fault.Busy, "volume %s is already attached", spec.Volume)
		}
		attachment := cloud.Attachment{Server: spec.Server, Volume: spec.Volume, Device: "/dev/" + spec.Volume, State: cloud.Attached, ReadOnly: spec.ReadOnly}
		d.attachments = append(d.attachments, attachment)
		return nil
	})
}

// DetachVolume implements cloud.Driver.
func (d *Driver) DetachVolume(_ context.Context, spec cloud.DetachSpec) error {
	return d.withServer(spec.Server, func(*server) error {
		index := slices.IndexFunc(d.attachments, func(a cloud.Attachment) bool { return a.Server == spec.Server && a.Volume == spec.Volume })
		if index < 0 {
			return fault.Errorf(fault.Busy, "volume %s is not attached to server %s", spec.Volume, spec.Server)
		}
		d.attachments = slices.Delete(d.attachments, index, index+1)
		return nil
	})
}

// StartServer implements cloud.Driver.
func (d *Driver) StartServer(_ context.Context, serverID string) error {
	return d.withServer(serverID, func(s *server) error { s.state = cloud.Running; return nil })
}

// StopServer implements cloud.Driver.
func (d *Driver) StopServer(_ context.Context, serverID string) error {
	return d.withServer(serverID, func(s *server) error { s.state = cloud.Stopped; return nil })
}

// withServer calls use with the lock held, or fails with NotFound.
func (d *Driver) withServer(id string, use func(*server) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if index := slices.IndexFunc(d.servers, func(s *server) bool { return s.id == id }); index >= 0 {
		return use(d.servers[index])
	}
	return fault.Errorf(fault.NotFound, "server %s does not exist", id)
}

func (d *Driver) filterServers(matches func(*server) bool) []cloud.Server {
	d.mu.Lock()
	defer d.mu.Unlock()
	return cloud.MapSlice(cloud.FilterSlice(d.servers, matches), func(s *server) cloud.Server {
		attachments := cloud.FilterSlice(d.attachments, func(a cloud.Attachment) bool { return a.Server == s.id })
		return cloud.Server{ID: s.id, Name: s.name, Zone: zone, Type: "standard", State: s.state, Attachments: attachments, Tags: cloud.FilterOwnTags(s.tags)}
	})
}

func (d *Driver) filterVolumes(matches func(cloud.Volume) bool) []cloud.Volume {
	d.mu.Lock()
	defer d.mu.Unlock()
	return cloud.MapSlice(cloud.FilterSlice(d.volumes, matches), func(v cloud.Volume) cloud.Volume {
		v.Attachments = cloud.FilterSlice(d.attachments, func(a cloud.Attachment) bool { return a.Volume == v.ID })
		return v
	})
}

func matchesName(ref cloud.Ref, name string) bool {
	return ref.Name == name && ref.MatchesZone(zone)
}
