package openstack

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// ReimageServer implements cloud.Reimager. It returns no task, because Nova stores the
// request's ReimagedTag as soon as it accepts the rebuild.
func (d *Driver) ReimageServer(ctx context.Context, spec cloud.RootSpec) (*cloud.RootTask, error) {
	return nil, d.startRebuild(ctx, spec)
}

func (d *Driver) startRebuild(ctx context.Context, spec cloud.RootSpec) error {
	s, err := d.getNovaServer(ctx, spec.Server)
	if err != nil {
		return err
	}
	tag := rebuildTag{
		Token: spec.Token, To: spec.DesiredState(), Image: spec.Image,
		EarlierImage: s.actualImage(), LaunchedAt: s.LaunchedAt, Stopped: s.Status == "SHUTOFF",
	}
	if tag.From, err = d.getRootDiskState(ctx, s, spec.Token); err != nil {
		return err
	}
	if err := d.checkRebuild(ctx, s, tag); err != nil {
		return err
	}
	if spec.Rollback {
		if tag.Image, err = d.findRollbackImage(ctx, spec); err != nil {
			return err
		}
	}
	return d.sendRebuild(ctx, s, tag)
}

func (d *Driver) checkRebuild(ctx context.Context, s novaServer, tag rebuildTag) error {
	switch {
	case s.state() == cloud.Failed && tag.From == tag.To:
		return fault.Errorf(fault.Conflict, "server %s is in error (%s), but has its %s root disk, which a rebuild would erase; "+
			"run `openstack server reboot --hard %[1]s`", s.ID, s.detail(), tag.From)
	case s.isLaunchedThisSecond():
		return fault.Errorf(fault.Busy, "server %s was launched within this second, so a rebuild might not change its launch time", s.ID)
	case s.state() == cloud.Failed:
		return d.checkVolumesInUse(ctx, s)
	}
	return nil
}

// checkVolumesInUse fails if a failed rebuild has left volumes reserved. Nova's own error for
// that looks transient, but only an administrator can clear the state.
func (d *Driver) checkVolumesInUse(ctx context.Context, s novaServer) error {
	volumes, err := d.GetVolumes(ctx, cloud.MapSlice(s.mergeAttachments(nil), func(a cloud.Attachment) string { return a.Volume }))
	blocked := cloud.FilterSlice(volumes, func(v cloud.Volume) bool { return v.Detail != "in-use" })
	if err != nil || len(blocked) == 0 {
		return err
	}
	return fault.Errorf(fault.Conflict, "server %s is in error, and Nova rebuilds it only once all its volumes are in-use, but %s; "+
		"have an administrator run `openstack volume set --state in-use` on each",
		s.ID, strings.Join(cloud.MapSlice(blocked, func(v cloud.Volume) string { return v.ID + " is " + v.Detail }), ", "))
}

func (d *Driver) sendRebuild(ctx context.Context, s novaServer, tag rebuildTag) error {
	var body struct {
		Rebuild struct {
			Image    string            `json:"imageRef"`
			Metadata map[string]string `json:"metadata"`
		} `json:"rebuild"`
	}
	body.Rebuild.Image, body.Rebuild.Metadata = tag.Image, cloud.WithTag(s.Metadata, cloud.ReimagedTag, tag.String())
	delete(body.Rebuild.Metadata, cloud.ImageTag)
	return d.nova.sendRequest(ctx, request{
		method: http.MethodPost, path: joinPath("servers", s.ID, "action"), body: body, secrets: slices.Collect(maps.Values(s.Metadata)),
	})
}

// findRollbackImage returns the completed snapshot of the local root disk, which has its data, or else the old image.
func (d *Driver) findRollbackImage(ctx context.Context, spec cloud.RootSpec) (string, error) {
	copies, err := d.FindSnapshots(ctx, cloud.SnapshotSpec{Server: spec.Server, Token: spec.SnapshotToken})
	for _, snapshot := range copies {
		if snapshot.State == cloud.SnapshotComplete {
			return snapshot.ID, err
		}
	}
	return spec.Old.Image, err
}
