package activities

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

// AttachmentScope is the scope of a call that concerns one attachment.
type AttachmentScope struct {
	Scope
	cloud.Attachment
	// PlannedAt is when the plan last read the cloud, under the same locks. It is set only in a plan's first step.
	PlannedAt time.Time `json:"planned_at,omitzero"`
	// Predecessor, if set, is a change of the same kind that is in progress on the server. Unless it ends soon, the activity fails with Deferred.
	Predecessor *AttachmentWait `json:"predecessor,omitempty"`
}

// AttachVolume asks for an attachment.
func (a *Activities) AttachVolume(ctx context.Context, in AttachmentScope) (AttachmentResult, error) {
	driver, err := getDriver[cloud.Driver](ctx, a, in.Scope)
	if err != nil {
		return AttachmentResult{}, err
	}
	wasSent := false
	attachment := change[attachmentEnds]{
		read: func() (attachmentEnds, error) { return getAttachmentEnds(ctx, driver, in.Attachment) },
		isDone: func(p attachmentEnds) bool {
			listed, ok := p.server.FindAttachment(in.Volume)
			return ok && listed.State != cloud.Reserved && p.attachment().State != cloud.Detaching
		},
		check: checkAttachable,
		send: func() error {
			wasSent = true
			return driver.AttachVolume(ctx, cloud.AttachSpec{Server: in.Server, Volume: in.Volume, Device: in.Device, ReadOnly: in.ReadOnly, Root: in.Root})
		},
	}
	err = a.sendAfterPredecessor(ctx, in, attachment, attachWatch, true)
	isVisible := err == nil && a.pollUntilVisible(ctx, driver, in.Attachment, func(_ cloud.Attachment, listed bool) bool { return listed })
	return AttachmentResult{IsVisible: isVisible, Evidence: getEvidence(in.Attempt, wasSent)}, err
}

// ListSpareDevices returns other names under which a server could take a volume now.
func (a *Activities) ListSpareDevices(ctx context.Context, in AttachmentScope) ([]string, error) {
	driver, err := a.Clouds.GetDriver(ctx, in.Cloud)
	if err != nil {
		return nil, err
	}
	p, err := getAttachmentEnds(ctx, driver, in.Attachment)
	if err != nil {
		return nil, err
	}
	candidates := []cloud.Candidate{{Volume: p.volume, ReadOnly: in.ReadOnly}}
	preview, err := driver.PreviewAttach(ctx, p.server, candidates)
	if err := cmp.Or(err, plan.CheckAttachPreview(p.server, candidates, preview)); err != nil {
		return nil, err
	}
	return cloud.FilterSlice(preview.FreeDevices, func(name string) bool { return name != in.Device }), nil
}

// VolumeList is the volumes that an operation has detached from Server.
type VolumeList struct {
	ServerScope
	Volumes []string `json:"volumes"`
}

// CheckNoOtherVolumes fails if the server has any other data volume, which its successor would lack, or which might be deleted with it.
func (a *Activities) CheckNoOtherVolumes(ctx context.Context, in VolumeList) error {
	driver, err := a.Clouds.GetDriver(ctx, in.Cloud)
	if err != nil {
		return err
	}
	server, err := getServer(ctx, driver, in.Server)
	for _, attachment := range server.DataAttachments() {
		if !slices.Contains(in.Volumes, attachment.Volume) && attachment.State != cloud.Reserved {
			return fault.Errorf(fault.Conflict, "server %s also has volume %s, which it did not show when the operation was first planned", in.Server, attachment.Volume)
		}
	}
	return err
}

func checkAttachable(p attachmentEnds) error {
	holders := cloud.FilterSlice(p.volume.Attachments, func(a cloud.Attachment) bool { return a.Server != p.server.ID && a.State == cloud.Attached })
	switch {
	case p.volume.State == "", p.volume.State == cloud.VolumeDeleting:
		return fault.Errorf(fault.VolumeLost, "volume %s no longer exists", p.volume.ID)
	case len(holders) > 0 && !p.volume.Shared && p.volume.State == cloud.VolumeReady:
		return fault.Errorf(fault.VolumeLost, "volume %s is attached to server %s; detach it there", p.volume.ID, holders[0].Server)
	case p.server.State != cloud.Running && p.server.State != cloud.Stopped:
		return newServerStateError(p.server)
	case p.server.State == cloud.Running && p.volume.RequiresStoppedServer:
		return fault.Errorf(fault.NeedsStop, "server %s is running, and takes volume %s only while it is stopped", p.server.ID, p.volume.ID)
	case p.attachment().State == cloud.Detaching:
		return fault.Errorf(fault.Busy, "volume %s is still detaching from server %s", p.volume.ID, p.server.ID)
	}
	return nil
}

// pollUntilVisible polls briefly until the server's own view shows a change. If its lock were released sooner, the next
// holder could read the server without the change, and choose the same device name. Only concurrent changes need this.
func (a *Activities) pollUntilVisible(ctx context.Context, driver cloud.Driver, changed cloud.Attachment, shows func(cloud.Attachment, bool) bool) bool {
	const maxPollCount = 5
	for i := 0; i < maxPollCount && driver.Properties().MaxConcurrentChanges > 1; i++ {
		server, err := getServerUnfiltered(ctx, driver, changed.Server)
		if err != nil {
			return false
		}
		if shows(server.FindAttachment(changed.Volume)) {
			return true
		}
		time.Sleep(a.Timing.Poll)
	}
	return false
}

// SetDeleteFlag sets whether a volume is deleted with its server. With Root
// set, it is the server's root volume, if it has one.
func (a *Activities) SetDeleteFlag(ctx context.Context, in AttachmentScope) error {
	driver, err := getDriver[cloud.Driver](ctx, a, in.Scope)
	if err != nil {
		return err
	}
	server, err := getServer(ctx, driver, in.Server)
	if err != nil {
		return err
	}
	if root, ok := server.Root(); in.Root && ok {
		in.Volume = root.Volume
	} else if in.Root && server.State != "" {
		return nil
	}
	p, err := getAttachmentEnds(ctx, driver, in.Attachment)
	if err != nil {
		return err
	}
	setter, err := getDriver[cloud.DeleteFlagSetter](ctx, a, Scope{Cloud: in.Cloud})
	if err != nil {
		return err
	}
	now := p.attachment()
	if now.State != cloud.Attached {
		return fault.Errorf(fault.Busy, "server %s does not show volume %s as attached", in.Server, in.Volume)
	}
	now.DeleteWithServer = in.DeleteWithServer
	return retryIfNotFound(setter.SetDeleteFlag(ctx, now))
}

// VolumeScope is the scope of a call that concerns one volume.
type VolumeScope struct {
	Scope
	Volume string `json:"volume"`
}

// DeleteVolume is the only activity that deletes a volume. It refuses while any server has it.
func (a *Activities) DeleteVolume(ctx context.Context, in VolumeScope) error {
	driver, err := getDriver[cloud.Driver](ctx, a, in.Scope)
	if err != nil {
		return err
	}
	deleter, err := getDriver[cloud.VolumeDeleter](ctx, a, Scope{Cloud: in.Cloud})
	if err != nil {
		return err
	}
	return change[[]cloud.Volume]{
		read:   func() ([]cloud.Volume, error) { return getExistingVolumes(ctx, driver, []string{in.Volume}) },
		isDone: func(found []cloud.Volume) bool { return len(found) == 0 || found[0].State == cloud.VolumeDeleting },
		check: func(found []cloud.Volume) error {
			// The storage service removes an attachment a moment after its server is deleted, so this is retried.
			if v := found[0]; len(v.Attachments) > 0 || v.State == cloud.VolumeWorking {
				return fault.Errorf(fault.Busy, "volume %s is %s, so it is not deleted", v.ID, v.Detail)
			}
			return nil
		},
		send: func() error { return deleter.DeleteVolume(ctx, in.Volume) },
	}.sendIfNeeded(ctx, a.Timing)
}
