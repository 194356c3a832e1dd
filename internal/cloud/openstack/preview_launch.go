package openstack

import (
	"context"
	"fmt"
	"slices"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// PreviewLaunch implements cloud.Launcher.
func (d *Driver) PreviewLaunch(ctx context.Context, spec cloud.LaunchSpec) (cloud.LaunchPreview, error) {
	source := d.startSourceReads(ctx, spec.SourceServerID)
	var b launchBuilder
	var computeLimits, storageLimits absoluteLimits
	var networkQuotas quotaSet
	var links map[string]portLinks
	var group serverGroup
	var losses, routeLosses []cloud.Finding
	err := cloud.RunParallel(
		func() (err error) {
			if b, err = d.prepareLaunch(ctx, source, spec, !spec.Warm); err == nil {
				routeLosses, err = d.inspectRoutes(ctx, b.network.ports, b.network.listChangedAddresses())
			}
			return err
		},
		func() (err error) { losses, err = d.listLosses(ctx, source, spec.SourceServerID); return err },
		func() (err error) { computeLimits, err = d.nova.getLimits(ctx); return err },
		bindInput(source.getServer, func(old serverInspection) (err error) {
			if _, bootsFromVolume := old.model.Root(); bootsFromVolume {
				storageLimits, err = d.cinder.getLimits(ctx)
			}
			return err
		}),
		func() error { networkQuotas = d.getNetworkQuotas(ctx); return nil },
		bindInput(source.listPorts, func(ports []neutronPort) error {
			kept, err := parseKeptAddresses(spec.Addresses)
			if err == nil {
				links, err = d.listLinks(ctx, restoreKeptAddresses(slices.Clone(ports), kept))
			}
			return err
		}),
		bindInput(source.getServer, func(old serverInspection) (err error) { group, err = d.getServerGroup(ctx, old.nova); return err }),
	)
	if err != nil {
		return cloud.LaunchPreview{}, err
	}
	portQuota := networkQuotas.newLimit(cloud.Quota, "port", "ports", len(b.network.ports))
	preview := b.buildPreview(spec)
	addresses, addressFindings := b.network.describeAddresses(links)
	preview.Addresses, preview.Interfaces = addresses, describePorts(b.network.movedPorts, links)
	preview.FreeTagCount, preview.PermissionScope = computeLimits.countFreeTags(b.old.Metadata), d.hashPermissionScope()
	preview.AddLimits(dropUnlimited(append(b.listQuotas(computeLimits, storageLimits, group), portQuota)...)...)
	preview.AddFindings(slices.Concat(losses, routeLosses, addressFindings)...)
	if group.Policy == "anti-affinity" {
		preview.AddFindings(cloud.Finding{Code: cloud.AntiAffinityNeedsHost, Resource: b.old.ID, Related: group.Name})
	}
	if f := b.flavor; f.Name == b.old.Flavor.Name && f.toEmbedded() != b.old.Flavor {
		resources := fmt.Sprintf("%d vCPUs, %d MB of memory, a %d GB root disk and %d GB of ephemeral disk", f.VCPUs, f.RAMMB, f.DiskGB, f.EphemeralGB)
		preview.AddFindings(cloud.Finding{Code: cloud.TypeRedefined, Resource: b.old.ID, ServerType: f.Name, Feature: resources})
	}
	return preview, nil
}

// listLosses reports what the successor would not get, apart from its ports' addresses and the routes to those.
func (d *Driver) listLosses(ctx context.Context, source sourceReads, serverID string) ([]cloud.Finding, error) {
	return cloud.CollectFindings(
		func() ([]cloud.Finding, error) {
			old, err := source.getServer()
			if err != nil {
				return nil, err
			}
			return d.inspectKeyPair(ctx, old.nova)
		},
		func() ([]cloud.Finding, error) { return d.inspectStacks(ctx, serverID) },
		func() ([]cloud.Finding, error) { return d.inspectDeviceTags(ctx, source, serverID) },
	)
}

type serverGroup struct {
	Name, Policy string
	Members      []string
}

// getServerGroup returns the zero value if the server is in no group, or the policy hides it.
func (d *Driver) getServerGroup(ctx context.Context, old novaServer) (serverGroup, error) {
	if len(old.Groups) == 0 {
		return serverGroup{}, nil
	}
	group, err := getResource[serverGroup](ctx, d.nova, joinPath("os-server-groups", old.Groups[0]), "server_group")
	return group, ignoreCodes(err, fault.Denied)
}

// listQuotas returns the quotas of Nova and Cinder that the new server counts against.
func (b launchBuilder) listQuotas(compute, storage absoluteLimits, group serverGroup) []cloud.Limit {
	userItemCount := len(selectUserMetadata(b.metadata))
	quotas := []cloud.Limit{
		{
			Code: cloud.TagQuota, Resource: b.old.ID, Feature: "metadata items",
			Used: userItemCount, Required: len(b.metadata) - userItemCount, Maximum: compute.getLimit("maxServerMeta"),
		},
		compute.newQuota("instances", "maxTotalInstances", "totalInstancesUsed", 1),
		compute.newQuota("cores", "maxTotalCores", "totalCoresUsed", b.flavor.VCPUs),
		compute.newQuota("RAM in MB", "maxTotalRAMSize", "totalRAMUsed", b.flavor.RAMMB),
	}
	if b.bootVolume != nil {
		quotas = append(quotas,
			storage.newQuota("volumes", "maxTotalVolumes", "totalVolumesUsed", 1),
			storage.newQuota("volume gigabytes", "maxTotalVolumeGigabytes", "totalGigabytesUsed", b.bootVolume.SizeGB))
	}
	if len(group.Members) > 0 {
		quotas = append(quotas, cloud.Limit{
			Code: cloud.Quota, Feature: "members of server group " + group.Name, Used: len(group.Members), Required: 1, Maximum: compute.getLimit("maxServerGroupMembers"),
		})
	}
	return quotas
}
