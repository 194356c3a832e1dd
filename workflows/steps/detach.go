package steps

import (
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

func (r *run) detachVolumes(ctx workflow.Context, action plan.DetachVolumes) error {
	if action.Next != nil {
		return r.detachAndAttachEarly(ctx, action)
	}
	return r.detachEach(ctx, action, func(string) {})
}

// detachEach calls onDetached for each volume that has left the server.
func (r *run) detachEach(ctx workflow.Context, action plan.DetachVolumes, onDetached func(volumeID string)) error {
	onVisible := r.releaseServerLockAfter(len(action.Attachments), action.ReleasesServerLock)
	if action.Condition == plan.IfStopped {
		if err := r.awaitStableRead(ctx); err != nil {
			return err
		}
	}
	return r.forEachChange(ctx, action.Attachments, onVisible, func(ctx workflow.Context, attachment cloud.Attachment, entry *queueEntry) error {
		in := activities.DetachInput{
			AttachmentScope: r.newAttachmentScope(attachment), Condition: action.Condition, Force: action.Force, Signatures: action.Signatures[attachment.Volume],
		}
		if release := r.Outputs.lastRelease; release.server == r.server && slices.Contains(release.volumes, attachment.Volume) {
			in.ReleasedAt = release.at
		}
		err := r.detachVolume(ctx, in, action.PrecedesDelete && attachment.DeleteWithServer, entry)
		if err == nil {
			onDetached(attachment.Volume)
		}
		return err
	})
}

func (r *run) detachIfStopped(ctx workflow.Context, attachments []cloud.Attachment) error {
	return r.detachVolumes(ctx, plan.DetachVolumes{Attachments: attachments, Condition: plan.IfStopped})
}

func (r *run) detachVolume(ctx workflow.Context, in activities.DetachInput, guardsData bool, entry *queueEntry) error {
	wait, err := r.sendAttachmentChange(ctx, in.AttachmentScope, false, entry, func(scope activities.AttachmentScope) (activities.AttachmentResult, error) {
		in.AttachmentScope = scope
		return r.sender.SendForResult(ctx, activities.DetachVolume, in)
	})
	if err != nil {
		return err
	}
	return r.sender.AwaitEffect(ctx, consistency.ExpectAttachment(in.Server, in.Volume, false), func(tracking activities.Tracking) error {
		wait.Tracking, wait.GuardsData = tracking, guardsData
		return r.sender.AwaitChange(ctx, activities.AwaitDetached, wait)
	})
}

func (r *run) revertAttach(ctx workflow.Context, action plan.RevertAttach) error {
	action.Attachments = r.omitUndetached(action.Attachments)
	defer r.reportUnconfirmed(action.Attachments, false)
	// This succeeds at once for volumes that never got attached.
	err := r.detachIfStopped(ctx, action.Attachments)
	if fault.CodeOf(err) != fault.NeedsStop {
		return err
	}
	if action.TriesGuest {
		releaseErr := r.releaseVolumes(ctx, plan.ReleaseVolumes{Attachments: action.Attachments})
		if releaseErr == nil {
			return r.detachVolumes(ctx, plan.DetachVolumes{Attachments: action.Attachments, Condition: plan.IfReleased})
		} else if fault.CodeOf(releaseErr) != fault.NoChannel {
			err = releaseErr
		}
	}
	if !r.getPower(r.server).mayStop {
		return fmt.Errorf("%w; stop the server, or unmount and detach the volume yourself", err)
	}
	if err := r.stopServer(ctx, plan.StopServer{Temporary: true}); err != nil {
		return err
	}
	return r.detachIfStopped(ctx, action.Attachments)
}

func (r *run) deleteVolumes(ctx workflow.Context, action plan.DeleteVolumes) error {
	if err := r.awaitStableRead(ctx); err != nil {
		return err
	}
	return forEach(ctx, action.Volumes, len(action.Volumes), func(ctx workflow.Context, volumeID string) error {
		in := activities.VolumeScope{Scope: r.newScope(volumeID), Volume: volumeID}
		if err := r.sender.Send(ctx, activities.DeleteVolume, in); err != nil {
			return err
		}
		return r.sender.AwaitChange(ctx, activities.AwaitVolumeDeleted, in)
	})
}
