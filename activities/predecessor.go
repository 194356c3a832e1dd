package activities

import (
	"context"

	"go.temporal.io/sdk/activity"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// sendAfterPredecessor is change.sendIfNeeded for an attach or a detach that may have to wait for its Predecessor, which watch observes.
// If canCheckEarly is set, the read that precedes the request is made during that wait, and not after it.
func (a *Activities) sendAfterPredecessor(ctx context.Context, in AttachmentScope, c change[attachmentEnds], watch attachmentWatch, canCheckEarly bool) error {
	if in.Predecessor == nil {
		c.skipsRead = canCheckEarly && in.Attempt.isFirstWithin(ctx, in.PlannedAt, a.Timing.Backoff)
		return c.sendIfNeeded(ctx, a.Timing)
	}
	c.skipsRead = canCheckEarly && in.Attempt.isFirst() && isSendableNext(c)
	if err := a.awaitPredecessor(ctx, *in.Predecessor, watch); err != nil {
		return fault.Errorf(fault.Deferred, "the request has to wait for an earlier change: %v", err)
	}
	return c.sendIfNeeded(ctx, a.Timing)
}

// isSendableNext reports whether the request is needed and safe, apart from the change that its server is still busy with.
func isSendableNext(c change[attachmentEnds]) bool {
	ends, err := c.read()
	if ends.server.State == cloud.Working {
		ends.server.State = cloud.Running
	}
	return err == nil && !c.isDone(ends) && c.check(ends) == nil
}

// awaitPredecessor only times the next request. The predecessor's own wait decides how that has ended, and its reads go in the same batches.
func (a *Activities) awaitPredecessor(ctx context.Context, predecessor AttachmentWait, watch attachmentWatch) error {
	// The rest of the activity's time is for its own reads and its request.
	ctx, cancel := context.WithTimeout(ctx, a.Timing.Call/3)
	defer cancel()
	p, err := a.getPoller(ctx, predecessor.Cloud)
	if err != nil {
		return err
	}
	schedule := a.newPollSchedule().addPrediction(watch.getHistory(p), p.traits)
	schedule.start = schedule.start.Add(-activity.GetInfo(ctx).StartedTime.Sub(predecessor.AcceptedAt))
	poll := p.newAttachmentPoll(ctx, predecessor, watch, true, func(string) {})
	return a.waitWithin(ctx, waitLimits{timeout: a.Timing.Detach, missingGrace: a.Timing.Revert, revertedGrace: a.Timing.Revert}, schedule, poll)
}
