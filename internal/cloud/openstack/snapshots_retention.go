package openstack

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// ListSnapshots implements cloud.Snapshotter.
func (d *Driver) ListSnapshots(ctx context.Context) ([]cloud.Snapshot, error) {
	snapshots, err := listResources[cinderSnapshot](ctx, d.cinder, "snapshots/detail", "snapshots", nil)
	if err != nil {
		return nil, err
	}
	snapshots = cloud.FilterSlice(snapshots, func(s cinderSnapshot) bool { return strings.HasPrefix(s.Name, snapshotNamePrefix) })
	images, err := listResources[glanceImage](ctx, d.glance, "images", "images", url.Values{"visibility": {"private"}})
	// Any image of a server inherits the tags of the image that the server was launched from, so the name identifies berth's.
	images = cloud.FilterSlice(images, func(i glanceImage) bool { return i.Name == formatSnapshotName(cloud.SnapshotSpec{Server: i.Server}) })
	all := append(cloud.MapSlice(snapshots, cinderSnapshot.toSnapshot), cloud.MapSlice(images, glanceImage.toSnapshot)...)
	return cloud.FilterSlice(all, func(s cloud.Snapshot) bool { return s.Tags[cloud.SnapshotTag] != "" }), err
}

// SetSnapshotExpiry implements cloud.Snapshotter.
func (d *Driver) SetSnapshotExpiry(ctx context.Context, snapshotID, expiry string) error {
	body := metadataBody{cloud.Tags{cloud.ExpiresTag: expiry}}
	err := d.cinder.sendRequest(ctx, request{method: http.MethodPost, path: joinPath("snapshots", snapshotID, "metadata"), body: body})
	if fault.CodeOf(err) != fault.NotFound {
		return err
	}
	type edit struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value string `json:"value"`
	}
	return d.glance.sendRequest(ctx, request{
		method: http.MethodPatch, path: joinPath("images", snapshotID), body: []edit{{"add", "/" + cloud.ExpiresTag, expiry}},
		headers: map[string]string{"Content-Type": "application/openstack-images-v2.1-json-patch"},
	})
}

// DeleteSnapshot implements cloud.Snapshotter.
func (d *Driver) DeleteSnapshot(ctx context.Context, snapshotID string) error {
	err := d.cinder.sendRequest(ctx, request{method: http.MethodDelete, path: joinPath("snapshots", snapshotID)})
	if fault.CodeOf(err) != fault.NotFound {
		return err
	}
	// After a rollback in place or a restore, a server runs from this image, and must keep it.
	users, err := listResources[novaServer](ctx, d.nova, "servers/detail", "servers", url.Values{"image": {snapshotID}})
	if users = cloud.FilterSlice(users, func(s novaServer) bool { return s.Image.ID == snapshotID }); len(users) > 0 {
		return fault.Errorf(fault.Conflict, "server %s runs from the image %s", users[0].ID, snapshotID)
	} else if err != nil {
		return err
	}
	return d.glance.sendRequest(ctx, request{method: http.MethodDelete, path: joinPath("images", snapshotID)})
}
