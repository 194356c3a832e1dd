package steps

import (
	"cmp"
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/workflows/saga"
)

func (r *run) revertDetach(ctx workflow.Context, action plan.RevertDetach) error {
	defer r.reportUnconfirmed(action.Attachments, true)
	power := r.getPower(r.server)
	err := r.reattachAll(ctx, action)
	if fault.CodeOf(err) == fault.NeedsStop {
		// Someone has started the server since the volumes left it. It is stopped again only if the request allows that.
		if err = r.stopServer(ctx, plan.StopServer{Temporary: true}); err == nil {
			err = r.reattachAll(ctx, action)
		}
	}
	switch power.lacksVolumes = err != nil; {
	case fault.CodeOf(err) == fault.VolumeLost:
		// Keeping the server down would not bring the volume back.
		return &saga.NonBlockingError{Cause: err}
	case err == nil && power.hasBootedWithoutVolumes && action.MountsAtBoot:
		// A later compensation starts it again.
		return r.stopServer(ctx, plan.StopServer{Temporary: true})
	}
	return err
}

// reattachAll tries every volume, whichever others fail. It returns VolumeLost only if there is no other kind of failure.
func (r *run) reattachAll(ctx workflow.Context, action plan.RevertDetach) error {
	var lostErr, otherErr error
	_ = forEach(ctx, action.Attachments, r.target.Traits.MaxConcurrentChanges, func(ctx workflow.Context, a cloud.Attachment) error { // The job never fails.
		err := r.reattachVolume(ctx, a)
		// An attach leaves the flag off.
		if err == nil && action.RestoresDeleteFlags && a.DeleteWithServer {
			err = r.setDeleteFlags(ctx, []cloud.Attachment{a})
		}
		if fault.CodeOf(err) == fault.VolumeLost && !a.Root {
			lostErr = cmp.Or(lostErr, err)
		} else {
			otherErr = cmp.Or(otherErr, err)
		}
		return nil
	})
	if fault.CodeOf(otherErr) == fault.VolumeLost {
		// A server cannot start without its root volume.
		otherErr = fault.Errorf(fault.Conflict, "%v", otherErr)
	}
	if err := cmp.Or(otherErr, lostErr); err != nil {
		return err
	}
	for _, a := range action.Attachments {
		if device := r.Outputs.getDevice(r.server, a.Volume, a.Device); a.Device != "" && device != a.Device {
			r.Outputs.addRollbackNote(fmt.Sprintf("Volume %s is now %s, since %s was not available.", r.target.Names.AnnotateIDs(a.Volume), device, a.Device))
		}
	}
	return nil
}

// reattachVolume falls back on any free device name, because another attach may have taken the old one since the detach.
func (r *run) reattachVolume(ctx workflow.Context, attachment cloud.Attachment) error {
	err := r.attachVolume(ctx, attachment, &queueEntry{})
	if fault.CodeOf(err) != fault.DeviceTaken || attachment.Root {
		return err
	}
	spareDevices, readErr := r.sender.Read(ctx, activities.ListSpareDevices, r.newAttachmentScope(attachment))
	if readErr != nil {
		return readErr
	} else if len(spareDevices) == 0 {
		return err
	}
	attachment.Device = spareDevices[0]
	return r.attachWithSpares(ctx, plan.Placement{Attachment: attachment, SpareDevices: spareDevices[1:]}, &queueEntry{})
}
