package openstack

import (
	"context"
	"net/http"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

type attachmentBody struct {
	Attachment novaAttachment `json:"volumeAttachment"`
}

// AttachVolume implements cloud.Driver. It sends no device name: libvirt would ignore
// it, and other hypervisors would reject one that is in use.
func (d *Driver) AttachVolume(ctx context.Context, spec cloud.AttachSpec) error {
	if spec.ReadOnly {
		return newReadOnlyError(spec.Volume)
	}
	return d.nova.sendRequest(ctx, request{
		method: http.MethodPost, path: joinPath("servers", spec.Server, "os-volume_attachments"),
		body: attachmentBody{novaAttachment{Volume: spec.Volume}},
	})
}

// DetachVolume implements cloud.Driver. It reads the server first, because Nova deletes a volume
// that has the delete flag when it is detached from a shelved server.
func (d *Driver) DetachVolume(ctx context.Context, spec cloud.DetachSpec) error {
	s, err := d.getNovaServer(ctx, spec.Server)
	if err != nil {
		return err
	}
	shelved := s.Status == "SHELVED" || s.Status == "SHELVED_OFFLOADED"
	for _, v := range s.Volumes {
		if shelved && v.ID == spec.Volume && v.DeleteWithServer {
			return fault.Errorf(fault.Conflict, "server %s is shelved, so detaching would delete volume %s; "+
				"run `openstack server unshelve %[1]s` first", s.ID, v.ID)
		}
	}
	return d.nova.sendRequest(ctx, request{method: http.MethodDelete, path: formatAttachmentPath(spec.Server, spec.Volume)})
}

// SetDeleteFlag implements cloud.DeleteFlagSetter.
func (d *Driver) SetDeleteFlag(ctx context.Context, a cloud.Attachment) error {
	// If the body named another volume than the path, Nova would swap the volumes.
	return d.nova.sendRequest(ctx, request{
		method: http.MethodPut, path: formatAttachmentPath(a.Server, a.Volume),
		body: attachmentBody{novaAttachment{Volume: a.Volume, DeleteWithServer: a.DeleteWithServer}},
	})
}

func formatAttachmentPath(serverID, volumeID string) string {
	return joinPath("servers", serverID, "os-volume_attachments", volumeID)
}

func newReadOnlyError(volumeID string) error {
	return fault.Errorf(fault.Invalid, "volume %s cannot be attached read-only, since Nova has no such mode; drop read_only", volumeID)
}
