package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

func (d *Driver) getRootVolume(ctx context.Context, i types.Instance) (*types.Volume, error) {
	root, ok := toServer(i).Root()
	if !ok {
		return nil, nil
	}
	found, err := d.volumes.GetMany(ctx, []string{root.Volume})
	if err != nil {
		return nil, classifyError(err)
	}
	if len(found) == 0 {
		// Without the volume's settings, the copy of an encrypted root volume could be launched unencrypted.
		return nil, fault.Errorf(fault.Busy, "the root volume %s of %s is not listed yet", root.Volume, root.Server)
	}
	return &found[0], nil
}

// mapBlockDevices gives the new root volume the old one's settings, and keeps the image's other mappings off the data volumes' device names.
func (b *launchBuilder) mapBlockDevices() {
	imageID, dataVolumes := orZero(b.image.ImageId), indexBySlot(b.spec.Volumes)
	root := types.BlockDeviceMapping{DeviceName: b.image.RootDeviceName}
	rootSlot := parseSlot(orZero(root.DeviceName))
	if a, collides := dataVolumes[rootSlot]; collides {
		b.preview.AddFindings(cloud.Finding{Code: cloud.RootDeviceInUse, Resource: imageID, Device: orZero(root.DeviceName), Related: a.Volume, Feature: a.Device})
	}
	usedSlotCount := 1 + b.machine.countInterfaceSlots(1+len(b.preview.Interfaces))
	var suppressed []types.BlockDeviceMapping
	for _, m := range b.image.BlockDeviceMappings {
		device := orZero(m.DeviceName)
		a, collides := dataVolumes[parseSlot(device)]
		switch {
		case parseSlot(device) == rootSlot:
			root = m
		case collides:
			suppressed = append(suppressed, types.BlockDeviceMapping{DeviceName: m.DeviceName, NoDevice: new("")})
			if m.Ebs != nil {
				b.preview.AddFindings(cloud.Finding{Code: cloud.ImageVolumeOmitted, Resource: imageID, Device: device, Related: a.Volume})
			}
		case m.Ebs != nil:
			usedSlotCount++
			b.preview.AddFindings(cloud.Finding{Code: cloud.ImageVolumeAdded, Resource: imageID, Device: device})
		}
	}
	if maximum := b.machine.maxVolumes(); maximum > 0 {
		b.preview.AddLimits(cloud.Limit{Code: cloud.LaunchVolumeSlotLimit, ServerType: b.preview.Type, Used: usedSlotCount, Required: len(b.spec.Volumes), Maximum: maximum})
	}
	root = types.BlockDeviceMapping{DeviceName: root.DeviceName, Ebs: b.copyRoot(orZero(orZero(root.Ebs).VolumeSize))}
	b.request.BlockDeviceMappings = append([]types.BlockDeviceMapping{root}, suppressed...)
}

func (b *launchBuilder) copyRoot(imageSize int32) *types.EbsBlockDevice {
	root, old := &types.EbsBlockDevice{DeleteOnTermination: new(true)}, b.oldRoot
	if old == nil {
		return root
	}
	root.VolumeType, root.VolumeSize = old.VolumeType, old.Size
	if orZero(old.Size) < imageSize {
		root.VolumeSize = &imageSize
		b.preview.AddFindings(cloud.Finding{Code: cloud.RootVolumeGrows, Resource: b.preview.Image, Used: int(orZero(old.Size)), Required: int(imageSize)})
	}
	// EC2 reports IOPS for gp2 too, but rejects a request that sets them.
	switch old.VolumeType {
	case types.VolumeTypeGp3:
		root.Iops, root.Throughput = old.Iops, old.Throughput
	case types.VolumeTypeIo1, types.VolumeTypeIo2:
		root.Iops = old.Iops
	}
	if orZero(old.Encrypted) {
		root.Encrypted, root.KmsKeyId = new(true), nilIfZero(orZero(old.KmsKeyId))
	}
	if a, _ := toServer(b.old).Root(); !a.DeleteWithServer {
		b.addServerFinding(cloud.Finding{Code: cloud.RootDeleteFlagDiffers})
	}
	b.request.TagSpecifications = append(b.request.TagSpecifications,
		newTagSpecification(types.ResourceTypeVolume, selectUserTags(old.Tags))...)
	return root
}
