package scaleway

import (
	"context"
	"maps"
	"slices"

	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	"github.com/scaleway/scaleway-sdk-go/scw"
	"github.com/scaleway/scaleway-sdk-go/validation"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/fault"
)

// GetServers implements cloud.Driver.
func (d *Driver) GetServers(ctx context.Context, ids []string) ([]cloud.Server, error) {
	return cloud.FlatMapParallel(d.groupIDs(ids), func(b apiclient.IDBatch) ([]cloud.Server, error) {
		return d.listServers(ctx, instance.ListServersRequest{Zone: scw.Zone(b.Location), Servers: b.Names}, func(s cloud.Server) bool { return slices.Contains(ids, s.ID) })
	})
}

// FindServers implements cloud.Driver.
func (d *Driver) FindServers(ctx context.Context, ref cloud.Ref) ([]cloud.Server, error) {
	return findByRef(d, ref, func(ids []string) ([]cloud.Server, error) { return d.GetServers(ctx, ids) }, func(zone scw.Zone) ([]cloud.Server, error) {
		// The API's name filter matches substrings.
		return d.listServers(ctx, instance.ListServersRequest{Zone: zone, Name: &ref.Name}, func(s cloud.Server) bool { return s.Name == ref.Name })
	})
}

// IsServerID implements cloud.ServerIDMatcher.
func (*Driver) IsServerID(text string) bool { return validation.IsUUID(text) }

// FindLaunchedServers implements cloud.Launcher.
func (d *Driver) FindLaunchedServers(ctx context.Context, key, value string) ([]cloud.Server, error) {
	servers, err := cloud.FlatMapParallel(d.region.GetZones(), func(zone scw.Zone) ([]cloud.Server, error) {
		return d.listServers(ctx, instance.ListServersRequest{Zone: zone, Tags: []string{key + "=" + value}}, func(s cloud.Server) bool { return s.Tags[key] == value })
	})
	for i, server := range servers {
		servers[i].Origin = getOrigin(server)
	}
	// Among duplicates, the one that FinishLaunch has begun with comes first, because it may have the private addresses already.
	isStaged := func(s cloud.Server) bool { return s.Tags[cloud.OriginTag] == stagedOrigin }
	return append(slices.DeleteFunc(slices.Clone(servers), isStaged), cloud.FilterSlice(servers, isStaged)...), err
}

// ListServers implements cloud.Driver.
func (d *Driver) ListServers(ctx context.Context) ([]cloud.ServerSummary, error) {
	return cloud.FlatMapParallel(d.region.GetZones(), func(zone scw.Zone) ([]cloud.ServerSummary, error) {
		list, err := d.instance.ListServers(&instance.ListServersRequest{Zone: zone, PerPage: new(pageSize)}, withAllPages(ctx)...)
		if err != nil {
			return nil, classifyError(err)
		}
		remaining := cloud.FilterSlice(list.Servers, func(s *instance.Server) bool { return toServerState(s) != cloud.Deleting })
		return cloud.MapSlice(remaining, func(s *instance.Server) cloud.ServerSummary {
			return cloud.ServerSummary{ID: formatID(zone, s.ID), Name: s.Name, Zone: string(zone), Tags: parseTags(s.Tags)}
		}), nil
	})
}

func (d *Driver) listServers(ctx context.Context, request instance.ListServersRequest, matches func(cloud.Server) bool) ([]cloud.Server, error) {
	request.PerPage = new(pageSize)
	list, err := d.instance.ListServers(&request, withAllPages(ctx)...)
	if err != nil {
		return nil, classifyError(err)
	}
	for _, s := range list.Servers {
		d.projects.Add(formatID(s.Zone, s.ID), s.Project)
	}
	return cloud.FilterSlice(cloud.MapSlice(list.Servers, toServer), matches), nil
}

func (d *Driver) getServer(ctx context.Context, id string) (*instance.Server, error) {
	zone, uuid := splitID(id)
	response, err := d.instance.GetServer(&instance.GetServerRequest{Zone: zone, ServerID: uuid}, scw.WithContext(ctx))
	switch {
	case err != nil:
		return nil, classifyError(err)
	case response.Server == nil:
		return nil, errUnexpectedResponse
	}
	return response.Server, nil
}

func toServer(s *instance.Server) cloud.Server {
	server := cloud.Server{
		ID: formatID(s.Zone, s.ID), Name: s.Name, Zone: string(s.Zone), Type: s.CommercialType, State: toServerState(s), Detail: string(s.State),
		Tags: cloud.FilterOwnTags(parseTags(s.Tags)),
	}
	if s.StateDetail != "" && s.StateDetail != server.Detail {
		server.Detail += " (" + s.StateDetail + ")"
	}
	if s.Image != nil {
		server.Image = s.Image.ID
	}
	if address := derefString(s.PrivateIP); address != "" {
		server.Addresses = []string{address}
	}
	server.Addresses = append(server.Addresses, cloud.MapSlice(s.PublicIPs, func(ip *instance.ServerIP) string { return ip.Address.String() })...)
	root := getRootSlot(s)
	for _, slot := range slices.Sorted(maps.Keys(s.Volumes)) {
		v := s.Volumes[slot]
		if v.VolumeType == instance.VolumeServerVolumeTypeScratch {
			continue
		}
		// Scaleway has no delete flag. berth treats the root volume, and no other, as
		// deleted with its server, and the caller has to delete it.
		a := cloud.Attachment{Server: server.ID, Volume: formatID(s.Zone, v.ID), Device: slot, State: cloud.Attached, Root: slot == root}
		a.DeleteWithServer, a.NeedsSeparateDelete = a.Root, a.Root
		if v.State != nil && *v.State == instance.VolumeServerStateAttaching {
			a.State = cloud.Attaching
		}
		server.Attachments = append(server.Attachments, a)
	}
	server.Image = server.EffectiveImage()
	return server
}

func getRootSlot(s *instance.Server) string {
	for slot, v := range s.Volumes {
		if v.Boot {
			return slot
		}
	}
	return "0"
}

func toServerState(s *instance.Server) cloud.ServerState {
	switch s.State {
	case instance.ServerStateRunning:
		return cloud.Running
	case instance.ServerStateStopped:
		return cloud.Stopped
	case instance.ServerStateStarting:
		return cloud.Starting
	case instance.ServerStateStopping:
		switch s.StateDetail {
		case "terminating":
			return cloud.Deleting
		case "rebooting":
			return cloud.Working
		}
		return cloud.Stopping
	}
	// A server that is "stopped in place" keeps its host, and Scaleway does not document that its local volumes can then be detached.
	return cloud.Suspended
}

func (d *Driver) sendAction(ctx context.Context, serverID string, action instance.ServerAction) error {
	zone, uuid := splitID(serverID)
	_, err := d.instance.ServerAction(&instance.ServerActionRequest{Zone: zone, ServerID: uuid, Action: action}, scw.WithContext(ctx))
	return classifyError(err)
}

// StartServer implements cloud.Driver.
func (d *Driver) StartServer(ctx context.Context, serverID string) error {
	return d.sendAction(ctx, serverID, instance.ServerActionPoweron)
}

// StopServer implements cloud.Driver.
func (d *Driver) StopServer(ctx context.Context, serverID string) error {
	return d.sendAction(ctx, serverID, instance.ServerActionPoweroff)
}

// FenceServer implements cloud.FailoverDriver. Scaleway has no forced stop. stop_in_place would end sooner for a server
// with local volumes, but only poweroff releases those, and terminate deletes the server.
func (d *Driver) FenceServer(ctx context.Context, serverID string) error {
	stopErr := d.StopServer(ctx, serverID)
	if fault.CodeOf(stopErr) != fault.Busy {
		return stopErr
	}
	if s, err := d.getServer(ctx, serverID); err == nil && toServerState(s) == cloud.Stopping {
		return nil
	}
	return stopErr
}

// DeleteServer implements cloud.ServerDeleter. It never uses terminate, which deletes local volumes.
func (d *Driver) DeleteServer(ctx context.Context, serverID string) error {
	zone, uuid := splitID(serverID)
	return classifyError(d.instance.DeleteServer(&instance.DeleteServerRequest{Zone: zone, ServerID: uuid}, scw.WithContext(ctx)))
}

// ProtectServer implements cloud.Protector.
func (d *Driver) ProtectServer(ctx context.Context, serverID string) error {
	return d.updateServer(ctx, serverID, instance.UpdateServerRequest{Protected: new(true)})
}

func (d *Driver) updateServer(ctx context.Context, serverID string, request instance.UpdateServerRequest) error {
	request.Zone, request.ServerID = splitID(serverID)
	_, err := d.instance.UpdateServer(&request, scw.WithContext(ctx))
	return classifyError(err)
}
