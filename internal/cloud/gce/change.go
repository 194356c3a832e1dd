package gce

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

func checkAccepted(op *compute.Operation, err error) error {
	if err != nil {
		return classifyError(err)
	}
	return cmp.Or(checkKind(op.Kind), getOperationError(op))
}

// awaitCompletion returns a callback that takes an SDK call's results and waits until its operation is done. It is for
// changes of settings, which take a second or two and must be complete when the driver returns.
func (d *Driver) awaitCompletion(ctx context.Context) func(*compute.Operation, error) error {
	return func(op *compute.Operation, err error) error {
		if err := checkAccepted(op, err); err != nil {
			return err
		}
		for op.Status != done {
			if op, err = d.waitForOperation(ctx, op); err != nil {
				return fault.Errorf(fault.Unavailable, "the change was accepted, but its operation cannot be read, so the outcome is unknown: %v", classifyError(err))
			}
		}
		return getOperationError(op)
	}
}

func (d *Driver) buildAttachedDisk(volumeID, device string, isReadOnly bool) *compute.AttachedDisk {
	disk := &compute.AttachedDisk{
		Source: d.formatDiskLink(volumeID), DeviceName: cmp.Or(device, path.Base(volumeID)), Mode: readWrite, ForceSendFields: []string{"AutoDelete"},
	}
	if isReadOnly {
		disk.Mode = readOnly
	}
	return disk
}

// AttachVolume implements cloud.Driver. It never sets forceAttach, which would take a regional disk from another instance.
func (d *Driver) AttachVolume(ctx context.Context, spec cloud.AttachSpec) error {
	zone, instance := splitID(spec.Server)
	disk := d.buildAttachedDisk(spec.Volume, spec.Device, spec.ReadOnly)
	disk.Boot = spec.Root
	return checkAccepted(d.api.Instances.AttachDisk(d.project, zone, instance, disk).RequestId(deriveRequestID(ctx, "attach", spec.Server, spec.Volume)).Context(ctx).Do())
}

// DetachVolume implements cloud.Driver. It reads the instance first, because the API identifies the disk by its device name.
func (d *Driver) DetachVolume(ctx context.Context, spec cloud.DetachSpec) error {
	i, err := d.getInstance(ctx, spec.Server)
	if err != nil {
		return err
	}
	a, ok := toServer(i, nil).FindAttachment(spec.Volume)
	if !ok {
		return fault.Errorf(fault.Busy, "disk %s is not attached to %s", spec.Volume, spec.Server)
	}
	zone, instance := splitID(spec.Server)
	return checkAccepted(d.api.Instances.DetachDisk(d.project, zone, instance, a.Device).RequestId(deriveRequestID(ctx, "detach", spec.Server, spec.Volume)).Context(ctx).Do())
}

// SetDeleteFlag implements cloud.DeleteFlagSetter.
func (d *Driver) SetDeleteFlag(ctx context.Context, a cloud.Attachment) error {
	zone, instance := splitID(a.Server)
	return d.awaitCompletion(ctx)(d.api.Instances.SetDiskAutoDelete(d.project, zone, instance, a.DeleteWithServer, a.Device).
		RequestId(deriveRequestID(ctx, "flag", a.Server, a.Volume)).Context(ctx).Do())
}

// StartServer implements cloud.Driver.
func (d *Driver) StartServer(ctx context.Context, serverID string) error {
	zone, instance := splitID(serverID)
	return checkAccepted(d.api.Instances.Start(d.project, zone, instance).RequestId(deriveRequestID(ctx, "start", serverID)).Context(ctx).Do())
}

// StopServer implements cloud.Driver.
func (d *Driver) StopServer(ctx context.Context, serverID string) error {
	i, err := d.getInstance(ctx, serverID)
	if err != nil {
		return err
	}
	return checkAccepted(d.newStopCall(ctx, i).RequestId(deriveRequestID(ctx, "stop", serverID)).Do())
}

// newStopCall discards Local SSD, because the API stops an instance that has any only if told whether
// to. The caller has learnt of that loss from GetLifecycleConstraints.
func (d *Driver) newStopCall(ctx context.Context, i *compute.Instance) *compute.InstancesStopCall {
	zone, instance := splitID(formatServerID(i))
	stop := d.api.Instances.Stop(d.project, zone, instance).Context(ctx)
	if len(getLocalDisks(i)) > 0 {
		stop.DiscardLocalSsd(true)
	}
	return stop
}

// DeleteServer implements cloud.ServerDeleter.
func (d *Driver) DeleteServer(ctx context.Context, serverID string) error {
	zone, instance := splitID(serverID)
	return checkAccepted(d.api.Instances.Delete(d.project, zone, instance).RequestId(deriveRequestID(ctx, "delete", serverID)).Context(ctx).Do())
}

// ProtectServer implements cloud.Protector.
func (d *Driver) ProtectServer(ctx context.Context, serverID string) error {
	zone, instance := splitID(serverID)
	return d.awaitCompletion(ctx)(d.api.Instances.SetDeletionProtection(d.project, zone, instance).DeletionProtection(true).Context(ctx).Do())
}

// RenameServer implements cloud.Renamer.
func (d *Driver) RenameServer(ctx context.Context, serverID, name, token string) error {
	if token != "" {
		name = formatTemporaryName(name, token)
	}
	i, err := d.getInstance(ctx, serverID)
	if err != nil || i.Name == name {
		return err
	}
	zone, instance := splitID(serverID)
	err = d.awaitCompletion(ctx)(d.api.Instances.SetName(d.project, zone, instance, &compute.InstancesSetNameRequest{CurrentName: i.Name, Name: name}).
		RequestId(deriveRequestID(ctx, "rename", serverID, name)).Context(ctx).Do())
	if code := fault.CodeOf(err); i.Status == "RUNNING" && (code == fault.Busy || code == fault.Invalid) {
		return fault.Errorf(fault.NeedsStop, "server %s is running, so it cannot be renamed: %v", serverID, err)
	}
	return err
}

// GetTags implements cloud.Driver.
func (d *Driver) GetTags(ctx context.Context, serverID string) (map[string]string, error) {
	i, err := d.getInstance(ctx, serverID)
	if err != nil {
		return nil, err
	}
	return getMetadata(i), nil
}

// SetTags implements cloud.Driver.
func (d *Driver) SetTags(ctx context.Context, serverID string, tags cloud.Tags) error {
	return d.editMetadata(ctx, serverID, func(metadata map[string]string) { maps.Copy(metadata, tags) })
}

// RemoveTags implements cloud.Driver.
func (d *Driver) RemoveTags(ctx context.Context, serverID string, keys []string) error {
	return d.editMetadata(ctx, serverID, func(metadata map[string]string) {
		maps.DeleteFunc(metadata, func(key, _ string) bool { return slices.Contains(keys, key) })
	})
}

// editMetadata replaces the whole metadata. It sends the fingerprint that it read, so that
// the request fails if it would overwrite a concurrent change.
func (d *Driver) editMetadata(ctx context.Context, serverID string, edit func(map[string]string)) error {
	i, err := d.getInstance(ctx, serverID)
	if err != nil {
		return err
	}
	metadata := getMetadata(i)
	if edit(metadata); maps.Equal(metadata, getMetadata(i)) {
		return nil
	}
	body := toMetadata(metadata)
	body.Fingerprint = cmp.Or(i.Metadata, body).Fingerprint
	zone, instance := splitID(serverID)
	return d.awaitCompletion(ctx)(d.api.Instances.SetMetadata(d.project, zone, instance, body).Context(ctx).Do())
}

func getMetadata(i *compute.Instance) map[string]string {
	metadata := map[string]string{}
	for _, item := range cmp.Or(i.Metadata, &compute.Metadata{}).Items {
		metadata[item.Key] = *cmp.Or(item.Value, new(""))
	}
	return metadata
}

func toMetadata(metadata map[string]string) *compute.Metadata {
	return &compute.Metadata{Items: cloud.MapSlice(slices.Sorted(maps.Keys(metadata)), func(key string) *compute.MetadataItems {
		return &compute.MetadataItems{Key: key, Value: new(metadata[key])}
	})}
}
