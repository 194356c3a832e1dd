package openstack

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// GetLifecycleConstraints implements cloud.Driver.
func (d *Driver) GetLifecycleConstraints(ctx context.Context, server cloud.Server) (cloud.LifecycleConstraints, error) {
	var s novaServer
	var groupFindings []cloud.Finding
	err := cloud.RunParallel(
		func() (err error) { s, err = d.getNovaServer(ctx, server.ID); return err },
		func() (err error) { groupFindings, err = d.inspectScalingGroups(ctx, server.ID); return err },
	)
	if err != nil {
		return cloud.LifecycleConstraints{}, err
	}
	constraints := cloud.LifecycleConstraints{Protected: s.Locked, Findings: slices.Concat(groupFindings, s.inspectSenlinCluster(), inspectLock(s.ID, s.Locked))}
	if s.Flavor.EphemeralGB > 0 {
		disk := fmt.Sprintf("the %d GB ephemeral disk of flavor %s", s.Flavor.EphemeralGB, s.Flavor.Name)
		constraints.Findings = append(constraints.Findings, cloud.Finding{Code: cloud.LocalDisksErasedOnDelete, Resource: s.ID, Feature: disk})
	}
	return constraints, nil
}

// inspectSenlinCluster reads the metadata that Senlin gives the server of a node. It removes cluster_id when the node leaves its cluster.
func (s novaServer) inspectSenlinCluster() []cloud.Finding {
	clusterID, nodeID := s.Metadata["cluster_id"], s.Metadata["cluster_node_id"]
	if !uuid.MatchString(clusterID) || !uuid.MatchString(nodeID) {
		return nil
	}
	return []cloud.Finding{{Code: cloud.ManagedGroupMember, Resource: s.ID, Related: clusterID, Reason: "openstack cluster members del --nodes " + nodeID + " " + clusterID}}
}

// inspectLock reports a lock whatever the worker's role is, although Nova lets an administrator ignore one.
func inspectLock(serverID string, isLocked bool) []cloud.Finding {
	if !isLocked {
		return nil
	}
	return []cloud.Finding{{Code: cloud.ServerLocked, Resource: serverID, Command: "openstack server unlock " + serverID}}
}

// PreviewAttach implements cloud.Driver. It leaves the check of zones to Nova, because a cloud
// may name its compute and storage zones differently, or allow attachments across them.
func (*Driver) PreviewAttach(_ context.Context, server cloud.Server, _ []cloud.Candidate) (cloud.AttachPreview, error) {
	return cloud.AttachPreview{LacksReadOnly: true, Findings: inspectLock(server.ID, server.IsLocked)}, nil
}

// PreviewDeleteVolume implements cloud.VolumeDeleter. Cinder does not delete a volume that has snapshots.
func (d *Driver) PreviewDeleteVolume(ctx context.Context, volume cloud.Volume) ([]cloud.Finding, error) {
	snapshots, err := listResources[cinderSnapshot](ctx, d.cinder, "snapshots/detail", "snapshots", url.Values{"volume_id": {volume.ID}})
	if snapshots = cloud.FilterSlice(snapshots, func(s cinderSnapshot) bool { return s.Volume == volume.ID }); err != nil || len(snapshots) == 0 {
		return nil, err
	}
	ids := cloud.MapSlice(snapshots, func(s cinderSnapshot) string { return s.ID })
	return []cloud.Finding{{Code: cloud.VolumeHasSnapshots, Resource: volume.ID, Command: "openstack volume snapshot delete " + strings.Join(ids, " ")}}, nil
}

// PreviewRoot implements cloud.RootPreviewer.
func (d *Driver) PreviewRoot(ctx context.Context, spec cloud.RootSpec, metadata map[string]string) (preview cloud.LaunchPreview, err error) {
	old, server, err := d.inspectServer(ctx, spec.Server)
	if err != nil {
		return preview, err
	}
	if metadata, err = buildSuccessorMetadata(old, cloud.LaunchSpec{Metadata: metadata}); err != nil {
		return preview, err
	}
	preview.PermissionScope = d.hashPermissionScope()
	limits, err := d.nova.getLimits(ctx)
	if preview.FreeTagCount = limits.countFreeTags(metadata); err != nil || spec.Image == "" {
		return preview, err
	}
	image, err := d.findImage(ctx, spec.Image)
	if err != nil {
		return preview, err
	}
	preview.Image, preview.Differs, preview.Findings = image.ID, image.ID != spec.Old.Image, inspectImage(image)
	if !preview.Differs {
		return preview, nil
	}
	if _, bootsFromVolume := server.Root(); bootsFromVolume || old.Image.ID == "" {
		// On Ceph, Cinder discards the volume's snapshots together with its contents, so no rollback would be possible.
		preview.AddFindings(cloud.Finding{Code: cloud.RebuildDestroysSnapshots, Resource: spec.Server})
		return preview, nil
	}
	b := launchBuilder{old: old, image: image, flavor: novaFlavor{Name: old.Flavor.Name, RAMMB: old.Flavor.RAMMB, DiskGB: old.Flavor.DiskGB}}
	preview.Limits = b.listImageLimits()
	findings, err := d.inspectRollbackImage(ctx, spec)
	preview.AddFindings(findings...)
	return preview, err
}

// inspectRollbackImage reports an old image that a rollback could not rebuild the server from.
func (d *Driver) inspectRollbackImage(ctx context.Context, spec cloud.RootSpec) ([]cloud.Finding, error) {
	image, err := d.findImage(ctx, spec.Old.Image)
	var cause string
	switch unusable := inspectImage(image); {
	case fault.CodeOf(err).IsRetryable():
		return nil, err
	case err != nil:
		cause = err.Error()
	case len(unusable) > 0:
		cause = unusable[0].Reason
	default:
		return nil, nil
	}
	reason := fmt.Sprintf("its old image %s cannot be installed again (%s)", spec.Old.Image, cause)
	return []cloud.Finding{{Code: cloud.RootSwapIrreversible, Resource: spec.Server, Reason: reason}}, nil
}
