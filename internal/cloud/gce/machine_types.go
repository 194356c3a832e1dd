package gce

import (
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
)

var (
	// hyperdiskOnlySeries are the machine series that support no Persistent Disk.
	hyperdiskOnlySeries = []string{"c4", "c4a", "c4d", "m4", "n4", "n4a", "n4d", "x4"}
	// earlySeries are the machine series of the first and second generation.
	earlySeries = []string{"a2", "c2", "c2d", "e2", "f1", "g1", "g2", "m1", "m2", "n1", "n2", "n2d", "t2a", "t2d"}

	balancedHyperdisks = []string{"hyperdisk-balanced", "hyperdisk-balanced-high-availability"}
	// unsupportedDiskTypes has, by machine series, the disk types that it lacks although it supports pd-balanced.
	unsupportedDiskTypes = map[string][]string{
		"c3": {"pd-standard"}, "c3d": {"pd-standard"}, "h3": {"pd-standard", "pd-ssd"},
		"e2": slices.Concat(balancedHyperdisks, []string{"hyperdisk-extreme", "hyperdisk-ml", "hyperdisk-throughput"}),
		"n1": balancedHyperdisks, "n2": balancedHyperdisks, "n2d": balancedHyperdisks, "t2d": balancedHyperdisks,
	}
)

// getSeries turns "n2-standard-4" into "n2". The custom types of N1 have no prefix.
func getSeries(machineName string) string {
	series, _, _ := strings.Cut(machineName, "-")
	if series == "custom" {
		return "n1"
	}
	return series
}

// inspectMachineType reports why the instance, or a copy, cannot have the type with these disks.
func inspectMachineType(i *compute.Instance, machine *compute.MachineType, disks []*compute.Disk) (findings []cloud.Finding) {
	// The instance itself proves that its own series supports the disks.
	if getSeries(machine.Name) != getSeries(path.Base(i.MachineType)) {
		for _, disk := range disks {
			findings = append(findings, inspectDiskType(machine.Name, disk)...)
		}
	}
	if isRetired(machine.Deprecated) {
		findings = append(findings, cloud.Finding{Code: cloud.TypeRetired, Resource: formatServerID(i), ServerType: machine.Name})
	}
	return findings
}

// inspectDiskType reports a disk type that the machine type's series does not support.
func inspectDiskType(machineName string, disk *compute.Disk) []cloud.Finding {
	series := getSeries(machineName)
	finding := cloud.Finding{Resource: parseLinkID(disk.SelfLink), ServerType: machineName}
	switch diskType := path.Base(disk.Type); {
	case slices.Contains(hyperdiskOnlySeries, series) && strings.HasPrefix(diskType, "pd-"):
		finding.Code, finding.Reason = cloud.VolumeTypeUnsupported, "it supports only Hyperdisk, and the volume is "+diskType
	case slices.Contains(unsupportedDiskTypes[series], diskType):
		finding.Code, finding.Reason, finding.Feature = cloud.VolumeTypeConvertible, "it does not support "+diskType, "pd-balanced"
	default:
		return nil
	}
	return []cloud.Finding{finding}
}

// newInterfaceLimit allows one interface for each vCPU, and at least two. A VLAN has a separate limit.
func newInterfaceLimit(i *compute.Instance, machine *compute.MachineType) cloud.Limit {
	nics := cloud.FilterSlice(i.NetworkInterfaces, func(nic *compute.NetworkInterface) bool { return nic.ParentNicName == "" })
	return cloud.Limit{Code: cloud.InterfaceLimit, Resource: formatServerID(i), ServerType: machine.Name, Required: len(nics), Maximum: max(2, int(machine.GuestCpus))}
}

func usesSpecificReservation(i *compute.Instance) bool {
	return i.ReservationAffinity != nil && i.ReservationAffinity.ConsumeReservationType == "SPECIFIC_RESERVATION"
}

func hasMinimumPlatform(i *compute.Instance) bool {
	return i.MinCpuPlatform != "" && !strings.EqualFold(i.MinCpuPlatform, "Automatic")
}
