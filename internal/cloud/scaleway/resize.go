package scaleway

import (
	"context"
	"fmt"
	"slices"
	"strings"

	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	"github.com/scaleway/scaleway-sdk-go/scw"

	"github.com/berth/berth/internal/cloud"
)

// PreviewResize implements cloud.Resizer.
func (d *Driver) PreviewResize(ctx context.Context, serverID, machineType string) (preview cloud.LaunchPreview, err error) {
	zone, uuid := splitID(serverID)
	preview.Type = strings.ToUpper(machineType)
	var (
		s             *instance.Server
		machine       *instance.ServerType
		compatible    *instance.ServerCompatibleTypes
		stockFindings []cloud.Finding
	)
	err = cloud.RunParallel(
		func() (err error) { s, err = d.getServer(ctx, serverID); return err },
		func() (err error) { machine, err = d.getServerType(ctx, zone, preview.Type); return err },
		func() (err error) {
			compatible, err = d.instance.GetServerCompatibleTypes(&instance.GetServerCompatibleTypesRequest{Zone: zone, ServerID: uuid}, scw.WithContext(ctx))
			return classifyError(err)
		},
		func() error { stockFindings = d.checkStock(ctx, serverID, preview.Type); return nil },
	)
	if err != nil {
		return preview, err
	}
	tags, err := mergeUserTags(s, nil)
	preview.Image, preview.Differs, preview.FreeTagCount = toServer(s).Image, preview.Type != s.CommercialType, assumedTagLimit-len(tags)
	preview.ImageArchitecture, preview.TypeArchitectures = string(s.Arch), []string{string(machine.Arch)}
	preview.PermissionScope = getPermissionScope(s, nil)
	if !preview.Differs {
		return preview, err
	}
	if machine.EndOfService {
		preview.AddFindings(newTypeRetiredFinding(serverID, preview.Type))
	} else if reason := getIncompatibility(s, machine, slices.Contains(compatible.CompatibleTypes, preview.Type)); reason != "" {
		preview.AddFindings(cloud.Finding{Code: cloud.TypeIncompatible, Resource: serverID, ServerType: preview.Type, Reason: reason})
	}
	if s.EndOfService {
		preview.AddFindings(cloud.Finding{Code: cloud.ResizeIrreversible, Resource: serverID, ServerType: s.CommercialType})
	}
	preview.AddFindings(stockFindings...)
	return preview, err
}

// getIncompatibility returns why the server cannot be changed to the type, or "". isListed means that Scaleway lists the type as compatible.
func getIncompatibility(s *instance.Server, machine *instance.ServerType, isListed bool) string {
	switch {
	case s.PlacementGroup != nil:
		return "it is in a placement group"
	case machine.Arch != s.Arch:
		return "it is " + string(s.Arch) + ", and that type is " + string(machine.Arch)
	case machine.VolumesConstraint != nil && getLocalSize(s) > machine.VolumesConstraint.MaxSize:
		return fmt.Sprintf("it has %d GB of local storage, and that type allows %d GB", roundUpToGB(getLocalSize(s)), roundUpToGB(machine.VolumesConstraint.MaxSize))
	case hasBlockVolume(s) && !supportsBlockStorage(machine):
		return "that type supports no Block Storage"
	case machine.Capabilities != nil && len(s.Filesystems) > int(machine.Capabilities.MaxFileSystems):
		return fmt.Sprintf("it has %d file systems, and that type allows %d", len(s.Filesystems), machine.Capabilities.MaxFileSystems)
	case !isListed:
		return "Scaleway does not list that type as compatible with its operating system and scratch storage"
	}
	return ""
}

// ResizeServer implements cloud.Resizer.
func (d *Driver) ResizeServer(ctx context.Context, serverID, machineType string) error {
	return d.updateServer(ctx, serverID, instance.UpdateServerRequest{CommercialType: &machineType})
}
