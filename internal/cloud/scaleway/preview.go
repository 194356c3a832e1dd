package scaleway

import (
	"context"
	"fmt"
	"maps"
	"slices"

	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	"github.com/scaleway/scaleway-sdk-go/scw"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// maxVolumes is the number of volumes that a server of any type can have, including its root volume.
const maxVolumes = 16

// GetLifecycleConstraints implements cloud.Driver.
func (d *Driver) GetLifecycleConstraints(ctx context.Context, server cloud.Server) (cloud.LifecycleConstraints, error) {
	var s *instance.Server
	var findings []cloud.Finding
	err := cloud.RunParallel(
		func() (err error) { s, err = d.getServer(ctx, server.ID); return err },
		func() (err error) { findings, err = d.inspectInstanceGroups(ctx, server.ID); return err },
	)
	if err != nil {
		return cloud.LifecycleConstraints{}, err
	}
	findings = append(findings, inspectKapsuleTags(s)...)
	if s.Protected {
		command := fmt.Sprintf("scw instance server update %s zone=%s protected=false", s.ID, s.Zone)
		findings = append(findings, cloud.Finding{Code: cloud.StopProtected, Resource: server.ID, Feature: "protection", Command: command})
	}
	for _, v := range s.Volumes {
		if v.VolumeType == instance.VolumeServerVolumeTypeScratch {
			findings = append(findings, cloud.Finding{Code: cloud.LocalDisksErasedOnStop, Resource: server.ID, Feature: "its scratch storage"})
			break
		}
	}
	for _, ip := range cloud.FilterSlice(s.PublicIPs, func(ip *instance.ServerIP) bool { return ip.Dynamic }) {
		findings = append(findings, cloud.Finding{Code: cloud.DynamicAddressReleased, Resource: server.ID, Address: ip.Address.String()})
	}
	return cloud.LifecycleConstraints{Protected: s.Protected, ReleasesCapacity: true, Findings: findings}, nil
}

// PreviewAttach implements cloud.Driver.
func (d *Driver) PreviewAttach(ctx context.Context, server cloud.Server, candidates []cloud.Candidate) (cloud.AttachPreview, error) {
	preview := cloud.AttachPreview{RequiresSameZone: true, LacksReadOnly: true}
	s, err := d.getServer(ctx, server.ID)
	if err != nil {
		return preview, err
	}
	usage := storageUsage{serverID: server.ID, zone: s.Zone, typeName: s.CommercialType, volumeCount: len(s.Volumes), localSize: getLocalSize(s)}
	preview.Assessment, err = d.assessVolumes(ctx, usage, cloud.MapSlice(candidates, func(c cloud.Candidate) cloud.Volume { return c.Volume }))
	return preview, err
}

// storageUsage describes the storage that a server has before volumes are added.
type storageUsage struct {
	// serverID is empty for a server that is not launched yet.
	serverID    string
	zone        scw.Zone
	typeName    string
	volumeCount int
	localSize   scw.Size
}

// assessVolumes returns the limits that the added volumes count against, and a finding for each that the server's type cannot have.
func (d *Driver) assessVolumes(ctx context.Context, usage storageUsage, added []cloud.Volume) (assessment cloud.Assessment, err error) {
	machine, err := d.getServerType(ctx, usage.zone, usage.typeName)
	if err != nil {
		return assessment, err
	}
	assessment.AddLimits(cloud.Limit{
		Code: cloud.VolumeSlotLimit, Resource: usage.serverID, ServerType: usage.typeName, Used: usage.volumeCount, Required: len(added), Maximum: maxVolumes,
	})
	localSize := usage.localSize
	for _, v := range added {
		switch {
		case v.Type == legacyType:
			assessment.AddFindings(cloud.Finding{Code: cloud.VolumeTypeRetired, Resource: v.ID, Feature: v.Type, Related: "Block Storage"})
		case v.Type == localType:
			zone, uuid := splitID(v.ID)
			found, err := d.getLocalVolume(ctx, zone, uuid)
			if err != nil {
				return assessment, err
			}
			for _, volume := range found {
				localSize += volume.Size
			}
		case !supportsBlockStorage(machine):
			assessment.AddFindings(cloud.Finding{Code: cloud.VolumeTypeUnsupported, Resource: v.ID, ServerType: usage.typeName, Reason: "it supports no Block Storage"})
		}
	}
	if constraint := machine.VolumesConstraint; constraint != nil {
		assessment.AddLimits(cloud.Limit{
			Code: cloud.LocalStorageLimit, Resource: usage.serverID, ServerType: usage.typeName, Required: roundUpToGB(localSize), Maximum: roundUpToGB(constraint.MaxSize),
		})
	}
	return assessment, nil
}

func getLocalSize(s *instance.Server) (size scw.Size) {
	for _, v := range s.Volumes {
		if v.VolumeType == instance.VolumeServerVolumeTypeLSSD && v.Size != nil {
			size += *v.Size
		}
	}
	return size
}

func hasBlockVolume(s *instance.Server) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.Volumes)), func(v *instance.VolumeServer) bool { return v.VolumeType == instance.VolumeServerVolumeTypeSbsVolume })
}

func supportsBlockStorage(machine *instance.ServerType) bool {
	return machine.Capabilities == nil || machine.Capabilities.BlockStorage == nil || *machine.Capabilities.BlockStorage
}

func newTypeRetiredFinding(serverID, typeName string) cloud.Finding {
	return cloud.Finding{Code: cloud.TypeRetired, Resource: serverID, ServerType: typeName, Reason: "it has reached its end of service"}
}

func roundUpToGB(size scw.Size) int { return int((size + scw.GB - 1) / scw.GB) }

func (d *Driver) getServerType(ctx context.Context, zone scw.Zone, name string) (*instance.ServerType, error) {
	catalog, _ := d.types.Get(zone)
	if catalog[name] == nil {
		list, err := d.instance.ListServersTypes(&instance.ListServersTypesRequest{Zone: zone, PerPage: new(pageSize)}, withAllPages(ctx)...)
		if err != nil {
			return nil, classifyError(err)
		}
		catalog = list.Servers
		d.types.Add(zone, catalog)
	}
	if catalog[name] == nil {
		return nil, fault.Errorf(fault.NotFound, "zone %s has no type %q; `scw instance server-type list` shows those that it has", zone, name)
	}
	return catalog[name], nil
}
