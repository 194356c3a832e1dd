package aws

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
)

// ResizeServer implements cloud.Resizer.
func (d *Driver) ResizeServer(ctx context.Context, serverID, machineType string) error {
	_, err := d.ec2.ModifyInstanceAttribute(ctx, newResizeInput(serverID, machineType))
	return d.classifyForServer(ctx, serverID, err)
}

func newResizeInput(serverID, machineType string) *ec2.ModifyInstanceAttributeInput {
	return &ec2.ModifyInstanceAttributeInput{InstanceId: &serverID, InstanceType: &types.AttributeValue{Value: &machineType}}
}

// resize holds the reads that decide whether an instance can run as another type. EC2 itself checks most of that only at the next start.
type resize struct {
	instance            types.Instance
	oldMachine, machine instanceType
}

// PreviewResize implements cloud.Resizer.
func (d *Driver) PreviewResize(ctx context.Context, serverID, machineType string) (preview cloud.LaunchPreview, err error) {
	var r resize
	err = cloud.RunParallel(
		func() (err error) { r.instance, err = d.getInstance(ctx, serverID); return err },
		func() (err error) { r.machine, err = d.getInstanceType(ctx, machineType); return err },
	)
	if err != nil {
		return preview, err
	}
	server := toServer(r.instance)
	preview = cloud.LaunchPreview{
		Type: machineType, Image: server.Image, Differs: machineType != server.Type, FreeTagCount: maxTags - len(selectUserTags(r.instance.Tags)),
		ImageArchitecture: string(r.instance.Architecture), TypeArchitectures: r.machine.listArchitectures(),
	}
	if !preview.Differs {
		return preview, nil
	}
	preview.Findings, err = cloud.CollectFindings(
		func() ([]cloud.Finding, error) { return d.inspectOffering(ctx, machineType, server.Zone) },
		func() (_ []cloud.Finding, err error) {
			r.oldMachine, err = d.getInstanceType(ctx, server.Type)
			return r.listFindings(), err
		},
		func() ([]cloud.Finding, error) {
			if r.machine.Hypervisor != types.InstanceTypeHypervisorXen {
				return nil, nil
			}
			volumes, err := d.GetVolumes(ctx, listVolumeIDs(r.instance))
			return r.machine.listUnsupportedVolumes(volumes), err
		},
	)
	preview.AddLimits(r.machine.listNetworkLimits(r.instance, len(r.instance.NetworkInterfaces))...)
	if maximum := r.machine.maxVolumes(); maximum > 0 {
		preview.AddLimits(cloud.Limit{
			Code: cloud.VolumeSlotLimit, Resource: serverID, ServerType: machineType, Maximum: maximum,
			Used: r.machine.countInterfaceSlots(len(r.instance.NetworkInterfaces)), Required: len(server.Attachments),
		})
	}
	return preview, err
}

func (r resize) listFindings() (findings []cloud.Finding) {
	add := func(finding cloud.Finding) {
		finding.Resource, finding.ServerType = orZero(r.instance.InstanceId), string(r.machine.InstanceType)
		findings = append(findings, finding)
	}
	if reason := r.findRestriction(); reason != "" {
		add(cloud.Finding{Code: cloud.TypeIncompatible, Reason: reason})
	}
	if feature := r.findUnsupportedFeature(); feature != "" {
		add(cloud.Finding{Code: cloud.TypeIncompatible, Reason: "it uses " + feature + ", which that type does not support"})
	}
	// EC2 resets CPU options that the new type does not allow, and a change back does not restore them.
	if cpu, valid := orZero(getCustomCPUOptions(r.instance, r.oldMachine)), orZero(r.machine.VCpuInfo); cpu.CoreCount != nil &&
		(!slices.Contains(valid.ValidCores, *cpu.CoreCount) || orZero(cpu.ThreadsPerCore) > orZero(valid.DefaultThreadsPerCore)) {
		add(cloud.Finding{Code: cloud.FeatureLost, Feature: "the CPU options"})
	}
	switch wasNVMe, isNVMe := r.oldMachine.requiresNVMe(), r.machine.requiresNVMe(); {
	case isNVMe && !wasNVMe:
		add(cloud.Finding{Code: cloud.DisksRenamed, Feature: "NVMe"})
	case wasNVMe && !isNVMe:
		add(cloud.Finding{Code: cloud.DisksRenamed, Feature: "Xen block"})
	}
	return findings
}

func (r resize) findRestriction() string {
	i := r.instance
	getFamily := func(t instanceType) string { family, _, _ := strings.Cut(string(t.InstanceType), "."); return family }
	reservationID := orZero(orZero(orZero(i.CapacityReservationSpecification).CapacityReservationTarget).CapacityReservationId)
	switch {
	case i.InstanceLifecycle == types.InstanceLifecycleTypeSpot:
		return "it is a Spot Instance"
	case orZero(orZero(i.HibernationOptions).Configured):
		return "it is enabled for hibernation"
	case reservationID != "":
		return "it targets the capacity reservation " + reservationID + ", which is for its present type"
	case orZero(orZero(i.Placement).HostId) != "" && getFamily(r.machine) != getFamily(r.oldMachine):
		return "its Dedicated Host runs only the family " + getFamily(r.oldMachine)
	case r.machine.requiresENA() && !orZero(i.EnaSupport) && !r.oldMachine.requiresENA():
		return "that type needs ENA support, which the server lacks"
	}
	return ""
}

func (r resize) findUnsupportedFeature() string {
	i, network := r.instance, orZero(r.machine.NetworkInfo)
	hasInterface := func(matches func(types.InstanceNetworkInterface) bool) bool {
		return slices.ContainsFunc(i.NetworkInterfaces, matches)
	}
	switch {
	case isUnsupported(r.machine.SupportedVirtualizationTypes, i.VirtualizationType):
		return "the virtualization type " + string(i.VirtualizationType)
	case isUnsupported(r.machine.SupportedBootModes, types.BootModeType(i.CurrentInstanceBootMode)):
		return "the boot mode " + string(i.CurrentInstanceBootMode)
	case orZero(i.EbsOptimized) && orZero(r.machine.EbsInfo).EbsOptimizedSupport == types.EbsOptimizedSupportUnsupported:
		return "EBS optimisation"
	case orZero(orZero(i.EnclaveOptions).Enabled) && r.machine.NitroEnclavesSupport != types.NitroEnclavesSupportSupported:
		return "Nitro Enclaves"
	case orZero(i.TpmSupport) != "" && r.machine.NitroTpmSupport == types.NitroTpmSupportUnsupported:
		return "NitroTPM"
	case hasInterface(isEFA) && !orZero(network.EfaSupported):
		return "an Elastic Fabric Adapter"
	case hasInterface(usesENAExpress) && !orZero(network.EnaSrdSupported):
		return "ENA Express"
	}
	return ""
}
