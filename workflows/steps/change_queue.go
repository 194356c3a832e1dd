package steps

import (
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/workflows/internal/call"
)

// queueEntry is the position of one attach or detach among those of its step. The zero value stands for a change that waits for no other.
type queueEntry struct {
	// previous, if set, must have ended before this change is sent.
	previous *queueEntry
	// onVisible, if set, is called when the server's own view shows the change.
	onVisible func(workflow.Context)
	// accepted is set once the cloud has accepted the request.
	accepted *activities.AttachmentWait
	hasEnded bool
	err      error
}

// forEachChange is forEach for the attaches or the detaches of the step's server.
//
// Where a server takes one change at a time, the activity of each begins while the previous one is in progress, and waits for its end.
// The cloud is then idle for one poll between two changes, and not also for the round trips to Temporal and the checks.
func (r *run) forEachChange[T any](ctx workflow.Context, items []T, onVisible func(workflow.Context), job func(workflow.Context, T, *queueEntry) error) error {
	maxConcurrent := r.target.Traits.MaxConcurrentChanges
	// A survivor must be checked directly before each request.
	isQueued := maxConcurrent == 1 && r.survivor == nil
	if isQueued {
		// One change is in progress, the next waits for it, and the wait for the previous one may not have ended yet.
		maxConcurrent = 3
	}
	var last *queueEntry
	return forEach(ctx, items, maxConcurrent, func(ctx workflow.Context, item T) error {
		entry := &queueEntry{previous: last, onVisible: onVisible}
		if isQueued {
			last = entry
		}
		entry.err = job(ctx, item, entry)
		entry.hasEnded = true
		return entry.err
	})
}

// sendInOrder calls send with the change that its activity must wait for, if any. It returns the previous entry's error without a request.
func (e *queueEntry) sendInOrder(
	ctx workflow.Context, send func(predecessor *activities.AttachmentWait) (activities.AttachmentResult, error),
) (activities.AttachmentResult, error) {
	previous, uncancellable := e.previous, call.IgnoreCancel(ctx)
	if previous == nil {
		return send(nil)
	}
	minEvidence := activities.NotSent
	if _ = workflow.Await(uncancellable, func() bool { return previous.accepted != nil || previous.hasEnded }); !previous.hasEnded {
		if result, err := send(previous.accepted); fault.CodeOf(err) != fault.Deferred {
			return result, err
		}
		// An attempt before the one that was deferred may have sent the request.
		minEvidence = activities.PossiblySent
	}
	if _ = workflow.Await(uncancellable, func() bool { return previous.hasEnded }); previous.err != nil {
		return activities.AttachmentResult{}, previous.err
	}
	result, err := send(nil)
	result.Evidence = max(result.Evidence, minEvidence)
	return result, err
}
