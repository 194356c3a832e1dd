package aws

import (
	"context"
	"fmt"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// maxMultiAttach is the number of instances that one Multi-Attach volume can be attached to.
const maxMultiAttach = 16

// PreviewAttach implements cloud.Driver. Once the server's type is cached, it usually sends no request.
func (d *Driver) PreviewAttach(ctx context.Context, server cloud.Server, candidates []cloud.Candidate) (cloud.AttachPreview, error) {
	preview := cloud.AttachPreview{RequiresSameZone: true, LacksReadOnly: true}
	preview.FreeDevices, preview.Findings = listFreeDevices(server, candidates)
	machine, err := d.getInstanceType(ctx, server.Type)
	if err != nil {
		return preview, err
	}
	volumes := cloud.MapSlice(candidates, func(c cloud.Candidate) cloud.Volume { return c.Volume })
	for _, v := range cloud.FilterSlice(volumes, func(v cloud.Volume) bool { return v.Shared }) {
		preview.AddLimits(cloud.Limit{Code: cloud.SharingLimit, Resource: v.ID, Feature: "Multi-Attach", Used: len(v.Attachments), Required: 1, Maximum: maxMultiAttach})
	}
	slotLimits, err := d.getSlotLimits(ctx, server, machine, len(candidates))
	if err != nil {
		return preview, err
	}
	preview.AddLimits(slotLimits...)
	findings, err := d.inspectVolumes(ctx, machine, volumes, cloud.AttachNeedsStop)
	preview.AddFindings(findings...)
	return preview, err
}

// inspectVolumes reports the volumes that the type cannot have, and gives stopCode to one that can be attached only to a stopped instance.
func (d *Driver) inspectVolumes(ctx context.Context, machine instanceType, volumes []cloud.Volume, stopCode cloud.FindingCode) ([]cloud.Finding, error) {
	findings := machine.listUnsupportedVolumes(volumes)
	volumeID, err := d.findMarketplaceVolume(ctx, volumes)
	if volumeID != "" {
		findings = append(findings, cloud.Finding{Code: stopCode, Resource: volumeID, Reason: "it has an AWS Marketplace product code"})
	}
	return findings, err
}

// getSlotLimits returns the server's attachment limit, if EC2 states one and volumes are to be attached.
// It reads the instance only if its number of network interfaces could decide the outcome.
func (d *Driver) getSlotLimits(ctx context.Context, server cloud.Server, machine instanceType, newVolumeCount int) ([]cloud.Limit, error) {
	limit := cloud.Limit{
		Code: cloud.VolumeSlotLimit, Resource: server.ID, ServerType: server.Type, Used: len(server.Attachments), Required: newVolumeCount, Maximum: machine.maxVolumes(),
	}
	if limit.Maximum == 0 || newVolumeCount == 0 {
		return nil, nil
	}
	if limit.Used+newVolumeCount+machine.countInterfaceSlots(machine.maxInterfaces()) > limit.Maximum {
		instance, err := d.getInstance(ctx, server.ID)
		if err != nil {
			return nil, err
		}
		limit.Used += machine.countInterfaceSlots(len(instance.NetworkInterfaces))
		limit.Reason = fmt.Sprintf("it has %d volumes and %d network interfaces", len(server.Attachments), len(instance.NetworkInterfaces))
	}
	return []cloud.Limit{limit}, nil
}

// newReadOnlyError is the error of AttachVolume for a read-only attach, which EC2 would make read-write.
func newReadOnlyError(volumeID string) error {
	return fault.Errorf(fault.Invalid, "volume %s cannot be attached read-only, since EBS has no such mode; leave read_only out", volumeID)
}
