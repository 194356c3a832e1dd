package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
)

// AttachVolume implements cloud.Driver.
func (d *Driver) AttachVolume(ctx context.Context, spec cloud.AttachSpec) error {
	if spec.ReadOnly {
		return newReadOnlyError(spec.Volume)
	}
	_, err := d.ec2.AttachVolume(ctx,
		&ec2.AttachVolumeInput{InstanceId: &spec.Server, VolumeId: &spec.Volume, Device: &spec.Device})
	return d.classifyForServer(ctx, spec.Server, err)
}

// DetachVolume implements cloud.Driver. The request names the server, so that a delayed
// duplicate cannot detach the volume from its next server.
func (d *Driver) DetachVolume(ctx context.Context, spec cloud.DetachSpec) error {
	return d.detachVolume(ctx, spec, false)
}

// ForceDetachVolume implements cloud.ForcedDetacher.
func (d *Driver) ForceDetachVolume(ctx context.Context, spec cloud.DetachSpec) error {
	return d.detachVolume(ctx, spec, true)
}

func (d *Driver) detachVolume(ctx context.Context, spec cloud.DetachSpec, force bool) error {
	_, err := d.ec2.DetachVolume(ctx,
		&ec2.DetachVolumeInput{InstanceId: &spec.Server, VolumeId: &spec.Volume, Force: nilIfZero(force)})
	return d.classifyForServer(ctx, spec.Server, err)
}

// SetDeleteFlag implements cloud.DeleteFlagSetter.
func (d *Driver) SetDeleteFlag(ctx context.Context, a cloud.Attachment) error {
	_, err := d.ec2.ModifyInstanceAttribute(ctx, newDeleteFlagInput(a))
	return d.classifyForServer(ctx, a.Server, err)
}

func newDeleteFlagInput(a cloud.Attachment) *ec2.ModifyInstanceAttributeInput {
	return &ec2.ModifyInstanceAttributeInput{
		InstanceId: &a.Server,
		BlockDeviceMappings: []types.InstanceBlockDeviceMappingSpecification{{
			DeviceName: &a.Device,
			// The flag is always sent, because EC2 treats an omitted one as true.
			Ebs: &types.EbsInstanceBlockDeviceSpecification{VolumeId: &a.Volume, DeleteOnTermination: &a.DeleteWithServer},
		}},
	}
}

// StartServer implements cloud.Driver.
func (d *Driver) StartServer(ctx context.Context, serverID string) error {
	_, err := d.ec2.StartInstances(ctx, &ec2.StartInstancesInput{InstanceIds: []string{serverID}})
	return d.classifyForServer(ctx, serverID, err)
}

// StopServer implements cloud.Driver.
func (d *Driver) StopServer(ctx context.Context, serverID string) error {
	_, err := d.ec2.StopInstances(ctx, &ec2.StopInstancesInput{InstanceIds: []string{serverID}})
	return d.classifyForServer(ctx, serverID, err)
}

// DeleteServer implements cloud.ServerDeleter.
func (d *Driver) DeleteServer(ctx context.Context, serverID string) error {
	_, err := d.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{serverID}})
	return d.classifyForServer(ctx, serverID, err)
}

// ProtectServer implements cloud.Protector.
func (d *Driver) ProtectServer(ctx context.Context, serverID string) error {
	_, err := d.ec2.ModifyInstanceAttribute(ctx, newProtectInput(serverID))
	return d.classifyForServer(ctx, serverID, err)
}

func newProtectInput(serverID string) *ec2.ModifyInstanceAttributeInput {
	return &ec2.ModifyInstanceAttributeInput{InstanceId: &serverID, DisableApiTermination: &types.AttributeBooleanValue{Value: new(true)}}
}

// PreviewDeleteVolume implements cloud.VolumeDeleter. Nothing is in the way: EBS snapshots outlive their volume.
func (*Driver) PreviewDeleteVolume(context.Context, cloud.Volume) ([]cloud.Finding, error) {
	return nil, nil
}

// DeleteVolume implements cloud.VolumeDeleter.
func (d *Driver) DeleteVolume(ctx context.Context, volumeID string) error {
	_, err := d.ec2.DeleteVolume(ctx, &ec2.DeleteVolumeInput{VolumeId: &volumeID})
	return classifyError(err)
}
