package aws

import (
	"context"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// CreateSnapshot implements cloud.Snapshotter.
func (d *Driver) CreateSnapshot(ctx context.Context, spec cloud.SnapshotSpec) (string, error) {
	snapshot, err := d.createSnapshot(ctx, spec)
	return snapshot.ID, err
}

func (d *Driver) createSnapshot(ctx context.Context, spec cloud.SnapshotSpec) (cloud.Snapshot, error) {
	if spec.Volume == "" {
		return cloud.Snapshot{}, fault.Errorf(fault.Invalid,
			"%s has no EBS root volume, and EC2 cannot snapshot instance store; use skip_snapshot", spec.Server)
	}
	out, err := d.ec2.CreateSnapshot(ctx, newSnapshotInput(spec))
	if err != nil {
		return cloud.Snapshot{}, classifyError(err)
	}
	return toSnapshot(types.Snapshot{
		SnapshotId: out.SnapshotId, VolumeId: out.VolumeId, VolumeSize: out.VolumeSize, State: out.State, Progress: out.Progress, Tags: out.Tags,
	}), nil
}

func newSnapshotInput(spec cloud.SnapshotSpec) *ec2.CreateSnapshotInput {
	return &ec2.CreateSnapshotInput{
		VolumeId:          &spec.Volume,
		Description:       new(formatDescriptionPrefix(spec.Volume) + spec.Server),
		TagSpecifications: newTagSpecification(types.ResourceTypeSnapshot, spec.BuildTags()),
	}
}

// GetSnapshots implements cloud.Snapshotter.
func (d *Driver) GetSnapshots(ctx context.Context, ids []string) ([]cloud.Snapshot, error) {
	found, err := d.snapshots.GetMany(ctx, ids)
	return cloud.MapSlice(found, toSnapshot), classifyError(err)
}

// FindSnapshots implements cloud.Snapshotter.
func (d *Driver) FindSnapshots(ctx context.Context, spec cloud.SnapshotSpec) ([]cloud.Snapshot, error) {
	if spec.Volume == "" {
		return nil, nil
	}
	found, err := d.describeSnapshots(ctx, newFilter("volume-id", spec.Volume), newFilter("tag:"+cloud.SnapshotTag, spec.Token))
	found = cloud.FilterSlice(found, func(s types.Snapshot) bool { return isOwnSnapshot(s) && hasTag(s.Tags, cloud.SnapshotTag, spec.Token) })
	return cloud.MapSlice(found, toSnapshot), err
}

// ListSnapshots implements cloud.Snapshotter.
func (d *Driver) ListSnapshots(ctx context.Context) ([]cloud.Snapshot, error) {
	found, err := d.describeSnapshots(ctx, newFilter("tag-key", cloud.SnapshotTag))
	return cloud.MapSlice(cloud.FilterSlice(found, isOwnSnapshot), toSnapshot), err
}

func formatDescriptionPrefix(volumeID string) string { return "berth: " + volumeID + " of " }

// isOwnSnapshot reports whether the snapshot has berth's tag, and a description that names its own volume. A copied snapshot, and
// a snapshot of a restored volume, can inherit the tags and the description, but have another VolumeId.
func isOwnSnapshot(s types.Snapshot) bool {
	description, volumeID := orZero(s.Description), orZero(s.VolumeId)
	return getTagValue(s.Tags, cloud.SnapshotTag) != "" &&
		(strings.HasPrefix(description, formatDescriptionPrefix(volumeID)) || isInSetDescription(description, volumeID))
}

// SetSnapshotExpiry implements cloud.Snapshotter.
func (d *Driver) SetSnapshotExpiry(ctx context.Context, snapshotID, expiry string) error {
	return d.SetTags(ctx, snapshotID, cloud.Tags{cloud.ExpiresTag: expiry})
}

// SetSnapshotExpiries implements cloud.SnapshotSetTagger.
func (d *Driver) SetSnapshotExpiries(ctx context.Context, snapshotIDs []string, expiry string) error {
	_, err := d.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: snapshotIDs, Tags: toTags(cloud.Tags{cloud.ExpiresTag: expiry})})
	return classifyError(err)
}

// DeleteSnapshot implements cloud.Snapshotter.
func (d *Driver) DeleteSnapshot(ctx context.Context, snapshotID string) error {
	_, err := d.ec2.DeleteSnapshot(ctx, &ec2.DeleteSnapshotInput{SnapshotId: &snapshotID})
	return classifyError(err)
}

func toSnapshot(s types.Snapshot) cloud.Snapshot {
	snapshot := cloud.Snapshot{
		ID: orZero(s.SnapshotId), State: cloud.SnapshotFailed, Volume: orZero(s.VolumeId), Tags: selectBerthTags(s.Tags), SizeBytes: toBytes(s.VolumeSize),
		CreatedAt: orZero(s.StartTime),
	}
	switch s.State {
	case types.SnapshotStatePending: // EBS takes the point in time when it accepts the request.
		snapshot.State = cloud.SnapshotCut
		snapshot.ProgressPercent, _ = strconv.Atoi(strings.TrimSuffix(orZero(s.Progress), "%")) // It is empty at first.
	case types.SnapshotStateCompleted:
		snapshot.State = cloud.SnapshotComplete
	}
	return snapshot
}
