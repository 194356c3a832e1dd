package aws

import (
	"context"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
)

// GetServers implements cloud.Driver. It returns a terminated instance with only its ID and FailureReason. That tells
// the caller why a launch has failed, and that the instance is not merely too new to be listed.
func (d *Driver) GetServers(ctx context.Context, ids []string) ([]cloud.Server, error) {
	found, err := d.instances.GetMany(ctx, ids)
	return cloud.MapSlice(found, func(i types.Instance) cloud.Server {
		server := toServer(i)
		if isTerminated(i) {
			return cloud.Server{ID: server.ID, FailureReason: server.Detail}
		}
		return server
	}), classifyError(err)
}

// GetVolumes implements cloud.Driver.
func (d *Driver) GetVolumes(ctx context.Context, ids []string) ([]cloud.Volume, error) {
	found, err := d.volumes.GetMany(ctx, ids)
	return cloud.MapSlice(found, toVolume), classifyError(err)
}

// FindServers implements cloud.Driver. A server's name is its Name tag.
func (d *Driver) FindServers(ctx context.Context, ref cloud.Ref) ([]cloud.Server, error) {
	if strings.HasPrefix(ref.Name, "i-") {
		found, err := d.GetServers(ctx, []string{ref.Name})
		found = cloud.FilterSlice(found, func(s cloud.Server) bool { return s.ID == ref.Name && s.State != "" && ref.MatchesZone(s.Zone) })
		if err != nil || len(found) > 0 {
			return found, err
		}
	}
	found, err := d.findInstancesByTag(ctx, nameTag, ref.Name)
	return cloud.FilterSlice(cloud.MapSlice(found, toServer), func(s cloud.Server) bool { return ref.MatchesZone(s.Zone) }), err
}

var instanceIDPattern = regexp.MustCompile(`^i-([0-9a-f]{8}|[0-9a-f]{17})$`)

// IsServerID implements cloud.ServerIDMatcher.
func (*Driver) IsServerID(text string) bool { return instanceIDPattern.MatchString(text) }

// FindVolumes implements cloud.Driver. A volume's name is its Name tag.
func (d *Driver) FindVolumes(ctx context.Context, ref cloud.Ref) ([]cloud.Volume, error) {
	if strings.HasPrefix(ref.Name, "vol-") {
		found, err := d.GetVolumes(ctx, []string{ref.Name})
		found = cloud.FilterSlice(found, func(v cloud.Volume) bool { return v.ID == ref.Name && ref.MatchesZone(v.Zone) })
		if err != nil || len(found) > 0 {
			return found, err
		}
	}
	named, err := d.describeVolumes(ctx, newFilter("tag:"+nameTag, ref.Name))
	named = cloud.FilterSlice(named, func(v types.Volume) bool {
		return hasTag(v.Tags, nameTag, ref.Name) && ref.MatchesZone(orZero(v.AvailabilityZone))
	})
	return cloud.MapSlice(named, toVolume), err
}

// FindLaunchedServers implements cloud.Launcher. EC2 creates at most one instance for
// each client token, so a clone cannot have the launch's token.
func (d *Driver) FindLaunchedServers(ctx context.Context, key, value string) ([]cloud.Server, error) {
	found, err := d.findInstancesByTag(ctx, key, value)
	return cloud.MapSlice(found, func(i types.Instance) cloud.Server {
		server := toServer(i)
		server.Origin = cloud.OriginClone
		if token := orZero(i.ClientToken); token != "" && token == server.Tags[cloud.LaunchTag] {
			server.Origin = cloud.OriginLaunch
		}
		return server
	}), err
}

func (d *Driver) findInstancesByTag(ctx context.Context, key, value string) ([]types.Instance, error) {
	found, err := d.describeInstances(ctx, newFilter("tag:"+key, value))
	return cloud.FilterSlice(found, func(i types.Instance) bool { return hasTag(i.Tags, key, value) }), err
}

// ListServers implements cloud.Driver.
func (d *Driver) ListServers(ctx context.Context) ([]cloud.ServerSummary, error) {
	found, err := d.listInstances(ctx, "pending", "running", "stopping", "stopped")
	return cloud.MapSlice(found, func(i types.Instance) cloud.ServerSummary {
		s := toServer(i)
		return cloud.ServerSummary{ID: s.ID, Name: s.Name, Zone: s.Zone, Tags: toTagMap(i.Tags)}
	}), err
}
