package gce

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
)

// PreviewResize implements cloud.Resizer.
func (d *Driver) PreviewResize(ctx context.Context, serverID, machineType string) (preview cloud.LaunchPreview, err error) {
	i, err := d.getInstance(ctx, serverID)
	if err != nil {
		return preview, err
	}
	server := toServer(i, nil)
	machine, disks, err := d.getMachineTypeAndDisks(ctx, server.Zone, machineType, server.Attachments)
	if err != nil {
		return preview, err
	}
	preview.Type, preview.Differs, preview.FreeTagCount = machine.Name, machine.Name != server.Type, countFreeTags(i)
	preview.PermissionScope = (&launchRequest{source: i}).getPermissionScope()
	if machine.Architecture != "" {
		preview.TypeArchitectures = []string{machine.Architecture}
	}
	root, _ := server.Root()
	if index := slices.IndexFunc(disks, func(disk *compute.Disk) bool { return parseLinkID(disk.SelfLink) == root.Volume }); index >= 0 {
		preview.Image, preview.ImageArchitecture = d.formatImageName(disks[index].SourceImage), disks[index].Architecture
	}
	if !preview.Differs {
		return preview, nil
	}
	preview.AddFindings(inspectMachineType(i, machine, disks)...)
	if reason := cmp.Or(findResizeConflict(i, machine), findSeriesConflict(i, machine)); reason != "" {
		preview.AddFindings(cloud.Finding{Code: cloud.TypeIncompatible, Resource: serverID, ServerType: machine.Name, Reason: reason})
	}
	preview.AddLimits(append(listSlotLimits(machine, serverID, 0, len(server.Attachments)), newInterfaceLimit(i, machine))...)
	return preview, nil
}

// findResizeConflict returns why setMachineType cannot give the instance the type, whatever its series, or "".
func findResizeConflict(i *compute.Instance, machine *compute.MachineType) string {
	switch {
	case len(getLocalDisks(i)) > 0:
		return "it has Local SSD"
	case machine.BundledLocalSsds != nil:
		return "that type comes with Local SSD"
	case strings.Contains(path.Base(i.MachineType), "-metal") || strings.Contains(machine.Name, "-metal"):
		return "one of the two types is bare metal"
	case usesSpecificReservation(i):
		return "it must use a reservation for its present type"
	}
	return ""
}

// findSeriesConflict returns why the instance cannot change to the type's series and back, or "".
func findSeriesConflict(i *compute.Instance, machine *compute.MachineType) string {
	oldSeries, newSeries := getSeries(path.Base(i.MachineType)), getSeries(machine.Name)
	switch {
	case oldSeries == newSeries:
		return ""
	case slices.Contains(earlySeries, oldSeries) != slices.Contains(earlySeries, newSeries):
		return "only one of the two machine series is of the third generation or later"
	case machine.Architecture == "ARM64" || strings.HasSuffix(oldSeries, "a"):
		return "a VM cannot change to or from an Arm series"
	case len(i.GuestAccelerators)+len(machine.Accelerators) > 0:
		return "GPUs are tied to a machine series"
	case hasMinimumPlatform(i):
		return "its minimum CPU platform " + i.MinCpuPlatform + " is tied to its machine series"
	case i.ConfidentialInstanceConfig != nil && (i.ConfidentialInstanceConfig.EnableConfidentialCompute || i.ConfidentialInstanceConfig.ConfidentialInstanceType != ""):
		return "a Confidential VM is tied to its machine series"
	}
	return ""
}

// ResizeServer implements cloud.Resizer.
func (d *Driver) ResizeServer(ctx context.Context, serverID, machineType string) error {
	zone, instance := splitID(serverID)
	request := &compute.InstancesSetMachineTypeRequest{MachineType: path.Join("zones", zone, "machineTypes", machineType)}
	return d.awaitCompletion(ctx)(d.api.Instances.SetMachineType(d.project, zone, instance, request).
		RequestId(deriveRequestID(ctx, "resize", serverID, machineType)).Context(ctx).Do())
}
