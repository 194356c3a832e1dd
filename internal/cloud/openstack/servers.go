package openstack

import (
	"context"
	"maps"
	"net/url"
	"strings"
	"unicode"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// FindServers implements cloud.Driver.
func (d *Driver) FindServers(ctx context.Context, ref cloud.Ref) ([]cloud.Server, error) {
	found, err := d.GetServers(ctx, []string{ref.Name})
	if err == nil && len(found) == 0 && ref.Name != "" {
		found, err = d.searchServers(ctx, url.Values{"name": {buildNamePattern(ref.Name)}},
			func(s novaServer) bool { return s.Name == ref.Name })
	}
	return cloud.FilterSlice(found, func(s cloud.Server) bool { return ref.MatchesZone(s.Zone) }), err
}

// IsServerID implements cloud.ServerIDMatcher.
func (*Driver) IsServerID(text string) bool { return uuid.MatchString(text) }

// FindLaunchedServers implements cloud.Launcher. Only an administrator can filter by
// metadata, so it reads all the project's servers.
func (d *Driver) FindLaunchedServers(ctx context.Context, key, value string) ([]cloud.Server, error) {
	origins := map[string]cloud.Origin{}
	servers, err := d.searchServers(ctx, nil, func(s novaServer) bool {
		origins[s.ID] = s.getOrigin()
		actual, isTagged := s.Metadata[key]
		return isTagged && actual == value
	})
	for i, server := range servers {
		servers[i].Origin = origins[server.ID]
	}
	return servers, err
}

// ListServers implements cloud.Driver.
func (d *Driver) ListServers(ctx context.Context) ([]cloud.ServerSummary, error) {
	listed, err := listResources[novaServer](ctx, d.nova, "servers/detail", "servers", nil)
	listed = cloud.FilterSlice(listed, func(s novaServer) bool { return !s.isDeleted() && s.state() != cloud.Deleting })
	return cloud.MapSlice(listed, func(s novaServer) cloud.ServerSummary {
		return cloud.ServerSummary{ID: s.ID, Name: s.Name, Zone: s.Zone, Tags: s.getAllTags()}
	}), err
}

// getAllTags returns the metadata. Nova's server tags, which have no values, are added as keys with empty values.
func (s novaServer) getAllTags() map[string]string {
	tags := map[string]string{}
	for _, tag := range s.Tags {
		tags[tag] = ""
	}
	maps.Copy(tags, s.Metadata)
	return tags
}

// GetServers implements cloud.Driver.
func (d *Driver) GetServers(ctx context.Context, ids []string) ([]cloud.Server, error) {
	return readEach(filterDistinctIDs(ids...), func(id string) (cloud.Server, error) {
		_, server, err := d.inspectServer(ctx, id)
		return server, err
	})
}

// buildNamePattern returns a regular expression that matches name and few others. Nova passes it to its
// database, and escape sequences differ between databases, so punctuation becomes a wildcard.
func buildNamePattern(name string) string {
	var pattern strings.Builder
	for _, r := range name {
		switch {
		case r > unicode.MaxASCII:
			pattern.WriteString(".+") // The database may match a multi-byte character as several.
		case unicode.IsLetter(r), unicode.IsDigit(r), r == '-', r == '_':
			pattern.WriteRune(r)
		default:
			pattern.WriteByte('.')
		}
	}
	return "^" + pattern.String() + "$"
}

func (d *Driver) searchServers(ctx context.Context, query url.Values, match func(novaServer) bool) ([]cloud.Server, error) {
	listed, err := listResources[novaServer](ctx, d.nova, "servers/detail", "servers", query)
	if err != nil {
		return nil, err
	}
	matches := cloud.FilterSlice(listed, func(s novaServer) bool { return !s.isDeleted() && match(s) })
	return readEach(matches, func(s novaServer) (cloud.Server, error) {
		if len(s.Volumes) == 0 {
			return d.describeServer(ctx, s, nil)
		}
		attachments, err := d.listNovaAttachments(ctx, s.ID)
		if err != nil {
			return cloud.Server{}, err
		}
		return d.describeServer(ctx, s, attachments)
	})
}

// serverInspection is a server both in Nova's form and in berth's model.
type serverInspection struct {
	nova        novaServer
	attachments []novaAttachment
	model       cloud.Server
}

func (d *Driver) readServer(ctx context.Context, id string) (s serverInspection, err error) {
	err = cloud.RunParallel(
		func() (err error) { s.nova, err = d.getNovaServer(ctx, id); return err },
		func() (err error) { s.attachments, err = d.listNovaAttachments(ctx, id); return err },
	)
	if err == nil {
		s.model, err = d.describeServer(ctx, s.nova, s.attachments)
	}
	return s, err
}

// inspectServer reads a server and its attachments, and returns it both in Nova's form and in berth's model.
func (d *Driver) inspectServer(ctx context.Context, id string) (novaServer, cloud.Server, error) {
	s, err := d.readServer(ctx, id)
	return s.nova, s.model, err
}

func (d *Driver) getNovaServer(ctx context.Context, id string) (novaServer, error) {
	s, err := getResource[novaServer](ctx, d.nova, joinPath("servers", id), "server")
	if err == nil && s.isDeleted() {
		err = fault.Errorf(fault.NotFound, "server %s is deleted", id)
	}
	return s, err
}

func (d *Driver) listNovaAttachments(ctx context.Context, serverID string) ([]novaAttachment, error) {
	return getResource[[]novaAttachment](ctx, d.nova, joinPath("servers", serverID, "os-volume_attachments"), "volumeAttachments")
}

func (d *Driver) describeServer(ctx context.Context, s novaServer, attachments []novaAttachment) (cloud.Server, error) {
	server := s.toServer(attachments)
	err := identifyRootVolume(s, &server, func(volumeID string) (bootImage, error) { return d.getBootImage(ctx, bootKey{volumeID, s.LaunchedAt}) })
	return server, err
}

// toServer leaves the root volume unidentified.
func (s novaServer) toServer(attachments []novaAttachment) cloud.Server {
	return cloud.Server{
		ID: s.ID, Name: s.Name, Zone: s.Zone, Type: s.Flavor.Name, Image: s.actualImage(),
		State: s.state(), Detail: s.detail(), Attachments: s.mergeAttachments(attachments), Tags: cloud.FilterOwnTags(s.Metadata),
		HasUnconfirmedResize: s.hasUnconfirmedResize(), IsLocked: s.Locked,
		Addresses: cloud.MapSlice(s.listAddresses(), func(a novaAddress) string { return a.IP }),
	}
}
