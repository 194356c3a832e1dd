package activities

import (
	"cmp"
	"context"
	"time"

	"github.com/berth/berth/internal/cloud"
)

// AttachmentWait waits for one attachment.
type AttachmentWait struct {
	Cloud string `json:"cloud"`
	cloud.Attachment
	Tracking
	// AcceptedAt is when the cloud accepted the change, by Temporal's clock. It is zero if that is not known.
	AcceptedAt time.Time `json:"accepted_at,omitzero"`
	// IsVisible means that the server has shown the change already, although perhaps still in progress.
	IsVisible bool `json:"visible,omitempty"`
}

// attachmentWatch is how reads show the progress of an attach, or that of a detach.
type attachmentWatch struct {
	// changeName and revertHint are for the description of a change that the cloud has dropped.
	changeName, revertHint string
	// evaluateVolume and evaluateServer return the status that each end of the attachment shows.
	evaluateVolume func(cloud.Attachment, cloud.Volume) pollResult
	evaluateServer func(cloud.Attachment, attachmentEnds) pollResult
	getFailure     func(failureLog, context.Context, string) (string, error)
	getHistory     func(*poller) *durationHistory
}

var (
	attachWatch = attachmentWatch{
		changeName: "attach", revertHint: "if it is encrypted, check access to its key",
		evaluateVolume: evaluateAttachingVolume, evaluateServer: evaluateAttachingServer,
		getFailure: failureLog.GetAttachFailure, getHistory: func(p *poller) *durationHistory { return &p.attachDurations },
	}
	detachWatch = attachmentWatch{
		changeName: "detach", revertHint: "the guest may still be using it",
		evaluateVolume: evaluateDetachingVolume, evaluateServer: evaluateDetachingServer,
		getFailure: failureLog.GetDetachFailure, getHistory: func(p *poller) *durationHistory { return &p.detachDurations },
	}
)

// AwaitAttached waits until the storage and compute services both have the
// attachment, and returns its device.
func (a *Activities) AwaitAttached(ctx context.Context, in AttachmentWait) (device string, err error) {
	return a.awaitAttachment(ctx, in, attachWatch, a.Timing.Attach)
}

// AwaitDetached waits until neither service has the attachment.
func (a *Activities) AwaitDetached(ctx context.Context, in AttachmentWait) error {
	_, err := a.awaitAttachment(ctx, in, detachWatch, a.Timing.Detach)
	return err
}

func (a *Activities) awaitAttachment(ctx context.Context, in AttachmentWait, watch attachmentWatch, timeout time.Duration) (device string, err error) {
	p, err := a.getPoller(ctx, in.Cloud)
	if err != nil {
		return "", err
	}
	var history *durationHistory
	if !in.AcceptedAt.IsZero() {
		history = watch.getHistory(p)
	}
	// The server is read at the end too if a stale read of the volume is likely to show the desired state, or would be dangerous.
	isVolumeEnough := in.IsVisible && !in.IsReversal && !in.GuardsData
	poll := p.newAttachmentPoll(ctx, in, watch, isVolumeEnough, func(shown string) { device = shown })
	getFailure := func(log failureLog) (string, error) { return watch.getFailure(log, ctx, in.Server) }
	err = a.waitForPredictedChange(ctx, in.Cloud, in.Tracking, timeout, history, a.withFailureLog(ctx, in.Cloud, getFailure, poll))
	return device, err
}

func evaluateAttachingVolume(desired cloud.Attachment, v cloud.Volume) pollResult {
	switch held, ok := v.FindAttachment(desired.Server); {
	case v.State.IsUnrecoverable():
		return describeUnusableVolume(desired.Volume, v)
	case !ok && v.State == cloud.VolumeReady:
		return pollResult{status: reverted}
	case held.State != cloud.Attached || v.State != cloud.VolumeReady:
		return newPollResult(inProgress, "volume %s is still attaching", v.ID)
	}
	return pollResult{status: finished}
}

func evaluateAttachingServer(desired cloud.Attachment, ends attachmentEnds) pollResult {
	if ends.attachment().State != cloud.Attached || ends.server.State == cloud.Working {
		return newPollResult(inProgress, "server %s still does not show volume %s", desired.Server, desired.Volume)
	}
	return pollResult{status: finished}
}

func evaluateDetachingVolume(ended cloud.Attachment, v cloud.Volume) pollResult {
	switch held, ok := v.FindAttachment(ended.Server); {
	case v.State == "" || v.State == cloud.VolumeDeleting:
		// Someone has deleted the volume, so only the server's view is left to agree.
	case v.State.IsUnrecoverable():
		return describeUnusableVolume(ended.Volume, v)
	case held.State == cloud.Attached && v.State == cloud.VolumeReady:
		return pollResult{status: reverted}
	case ok || v.State != cloud.VolumeReady:
		return newPollResult(inProgress, "volume %s, which the guest may be using, is still detaching", v.ID)
	}
	return pollResult{status: finished}
}

func evaluateDetachingServer(ended cloud.Attachment, ends attachmentEnds) pollResult {
	if _, listed := ends.server.FindAttachment(ended.Volume); listed || ends.server.State == cloud.Working {
		return newPollResult(inProgress, "server %s still shows volume %s", ended.Server, ended.Volume)
	}
	return pollResult{status: finished}
}

// newAttachmentPoll returns a poll that reads the volume, and then the server only if it needs to. It passes the device to setDevice.
// Some clouds show the change only as a task of the server. While that task lasts, the poll reads nothing but the server.
func (p *poller) newAttachmentPoll(ctx context.Context, in AttachmentWait, watch attachmentWatch, isVolumeEnough bool, setDevice func(string)) func() (pollResult, error) {
	var ends attachmentEnds
	return func() (_ pollResult, err error) {
		hasReadServer := p.traits.ShowsChangesAsTasks || ends.server.State == cloud.Working
		if hasReadServer {
			if ends.server, err = p.servers.GetOne(ctx, in.Server); err != nil || ends.server.State == cloud.Working {
				return watch.describeTask(in, ends.server), err
			}
		}
		if ends.volume, err = p.volumes.GetOne(ctx, in.Volume); err != nil {
			return pollResult{}, err
		}
		result := watch.evaluateVolume(in.Attachment, ends.volume)
		if result.status == finished && isVolumeEnough && !hasReadServer && ends.volume.State == cloud.VolumeReady {
			held, _ := ends.volume.FindAttachment(in.Server)
			setDevice(held.Device)
			return result, nil
		} else if result.status != finished && result.status != reverted {
			return result, nil
		}
		if !hasReadServer {
			ends.server, err = p.servers.GetOne(ctx, in.Server)
		}
		if result.status == reverted {
			return watch.describeRevertedChange(in, ends.server), err
		}
		setDevice(ends.attachment().Device)
		return watch.evaluateServer(in.Attachment, ends), err
	}
}

func (w attachmentWatch) describeTask(in AttachmentWait, s cloud.Server) pollResult {
	return newPollResult(inProgress, "the %s of volume %s is still under way (%s)", w.changeName, in.Volume, s.Detail)
}

// describeRevertedChange evaluates a change that its volume does not show. On some clouds only the server does.
func (w attachmentWatch) describeRevertedChange(in AttachmentWait, s cloud.Server) pollResult {
	if s.State == cloud.Working {
		return w.describeTask(in, s)
	}
	return newPollResult(reverted, "the cloud accepted the %s of volume %s, then dropped it; %s", w.changeName, in.Volume, cmp.Or(s.FailureReason, w.revertHint))
}
