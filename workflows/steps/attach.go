package steps

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/workflows/internal/call"
)

func (r *run) attachVolumes(ctx workflow.Context, action plan.AttachVolumes) error {
	if early := r.earlyAttach; early != nil {
		// Only the first attempt at this step takes over the result of the previous one.
		r.earlyAttach = nil
		return early.err
	}
	return r.forEachChange(ctx, action.Placements, r.releaseServerLockAfter(len(action.Placements), action.ReleasesServerLock), r.attachWithSpares)
}

// releaseServerLockAfter returns a callback for each change that the server's own view shows. The last call releases
// the server's lock, unless a request may still arrive: the next holder's read would not show that one.
func (r *run) releaseServerLockAfter(changeCount int, isEnabled bool) func(workflow.Context) {
	return func(ctx workflow.Context) {
		power := r.getPower(r.server)
		if changeCount--; isEnabled && changeCount == 0 && !r.hasPendingRequest() && !power.isRestartPending() {
			r.locks.ReleaseLock(ctx, power.resource)
		}
	}
}

func (r *run) attachWithSpares(ctx workflow.Context, placement plan.Placement, entry *queueEntry) error {
	var err error
	for _, placement.Device = range append([]string{placement.Device}, placement.SpareDevices...) {
		if err = r.attachVolume(ctx, placement.Attachment, entry); fault.CodeOf(err) != fault.DeviceTaken {
			return err
		}
		// The plan's read has proved outdated.
		r.plannedAt = time.Time{}
	}
	return fault.Errorf(fault.Conflict, "%v; choose another device name", err)
}

func (r *run) attachVolume(ctx workflow.Context, attachment cloud.Attachment, entry *queueEntry) error {
	in := r.newAttachmentScope(attachment)
	wait, err := r.sendAttachmentChange(ctx, in, true, entry, func(in activities.AttachmentScope) (activities.AttachmentResult, error) {
		r.hasBegunAttach = true
		return r.sender.SendForResult(ctx, activities.AttachVolume, in)
	})
	if err != nil {
		return err
	}
	if err = r.awaitAttached(ctx, wait); fault.CodeOf(err) != fault.TimedOut || r.target.Traits.AssignsDeviceNames {
		return err
	}
	// After an unclean detach, every attach under that device name hangs. Cancelling this one lets the caller try another.
	if err := r.acquireLocks(ctx); err != nil {
		return err
	}
	switch err := r.detachVolume(ctx, activities.DetachInput{AttachmentScope: r.newAttachmentScope(attachment), Condition: plan.IfStillAttaching}, false, &queueEntry{}); {
	case fault.CodeOf(err) == fault.NeedsStop:
		// The attach ended between the timeout and the detach.
		return r.awaitAttached(ctx, r.newAttachmentWait(attachment))
	case err != nil:
		return err
	}
	return fault.Errorf(fault.DeviceTaken, "volume %s hung while attaching as %s", attachment.Volume, attachment.Device)
}

// sendAttachmentChange calls send once the entry's position allows that, records the result, and returns the wait for the change.
func (r *run) sendAttachmentChange(
	ctx workflow.Context, in activities.AttachmentScope, isAttach bool, entry *queueEntry, send func(activities.AttachmentScope) (activities.AttachmentResult, error),
) (activities.AttachmentWait, error) {
	effect := consistency.ExpectAttachment(in.Server, in.Volume, isAttach)
	result, err := entry.sendInOrder(ctx, func(predecessor *activities.AttachmentWait) (activities.AttachmentResult, error) {
		in.Effects, in.Predecessor = []consistency.Expectation{effect}, predecessor
		return send(in)
	})
	wait := r.newAttachmentWait(in.Attachment)
	if err != nil {
		return wait, err
	}
	r.attachmentLog.addEvidence(attachmentChange{server: in.Server, volume: in.Volume, isAttach: isAttach}, result.Evidence)
	if wait.IsVisible = result.IsVisible; result.Evidence == activities.Accepted {
		wait.AcceptedAt, entry.accepted = workflow.Now(ctx), &wait
	}
	if result.IsVisible {
		r.sender.Ledger.AdvanceStatus(effect, consistency.Observed, workflow.Now(ctx))
		if entry.onVisible != nil {
			entry.onVisible(ctx)
		}
	}
	return wait, nil
}

func (r *run) awaitAttached(ctx workflow.Context, wait activities.AttachmentWait) error {
	return r.sender.AwaitEffect(ctx, consistency.ExpectAttachment(wait.Server, wait.Volume, true), func(tracking activities.Tracking) error {
		wait.Tracking = tracking
		device, err := r.sender.AwaitResult(call.IgnoreCancel(ctx), activities.AwaitAttached, wait)
		if err == nil {
			r.Outputs.SetDevice(wait.Server, wait.Volume, device)
		}
		return err
	})
}

func (r *run) setDeleteFlags(ctx workflow.Context, attachments []cloud.Attachment) error {
	return forEach(ctx, attachments, 1, func(ctx workflow.Context, attachment cloud.Attachment) error {
		return r.sender.Send(ctx, activities.SetDeleteFlag, r.newAttachmentScope(attachment))
	})
}

// newAttachmentScope puts the attachment on the step's server, whose ID the plan may not have known.
func (r *run) newAttachmentScope(attachment cloud.Attachment) activities.AttachmentScope {
	attachment.Server = r.server
	return activities.AttachmentScope{Scope: r.newScope(attachment.Volume), Attachment: attachment, PlannedAt: r.plannedAt}
}

func (r *run) newAttachmentWait(attachment cloud.Attachment) activities.AttachmentWait {
	attachment.Server = r.server
	return activities.AttachmentWait{Cloud: r.target.Cloud, Attachment: attachment}
}
