package call

import (
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/internal/fault"
)

// GetExpectations returns the changes that a read must show, or else be stale. With volumeIDs, it omits the attachments of other volumes.
func (r *Reader) GetExpectations(ctx workflow.Context, volumeIDs ...string) activities.Expectations {
	expected := r.Ledger.SelectEntries(workflow.Now(ctx), func(e consistency.Expectation) bool {
		return e.Status != consistency.Sent && (e.Property != consistency.Attachment || len(volumeIDs) == 0 || slices.Contains(volumeIDs, e.Name))
	})
	for index := range expected {
		// The activity has no use for it, and its input is stored.
		expected[index].ExpiresAt = time.Time{}
	}
	return activities.Expectations{Expected: expected}
}

// AwaitEffect runs the wait for one change, and records in the ledger what that has read.
func (r *Reader) AwaitEffect(ctx workflow.Context, effect consistency.Expectation, wait func(activities.Tracking) error) error {
	var tracking activities.Tracking
	if entry, ok := r.Ledger.Get(effect.Key); ok && entry.Value == effect.Value && entry.Status != consistency.Completed {
		tracking = activities.Tracking{IsUnobserved: entry.Status == consistency.Sent, IsReversal: entry.IsReversal}
	}
	err := wait(tracking)
	switch fault.CodeOf(err) {
	case "":
		r.Ledger.AdvanceStatus(effect, consistency.Completed, workflow.Now(ctx))
	case fault.TimedOut:
		r.Ledger.AdvanceStatus(effect, consistency.Observed, workflow.Now(ctx))
	case fault.Failed:
		r.Ledger.Remove(effect.Key)
	}
	return err
}

// AwaitServerState waits for Running, Stopped or, with no state, for the end of a delete.
func (r *Reader) AwaitServerState(ctx workflow.Context, cloudName, serverID string, state cloud.ServerState) error {
	effect := consistency.ExpectPower(serverID, state)
	if state == "" {
		effect = consistency.ExpectExistence(serverID, false)
	}
	return r.AwaitEffect(ctx, effect, func(tracking activities.Tracking) error {
		// Detaches and deletes rest on a stop.
		tracking.GuardsData = state == cloud.Stopped
		return r.AwaitChange(ctx, activities.AwaitServer, activities.ServerWait{Cloud: cloudName, Server: serverID, State: state, Tracking: tracking})
	})
}

// AwaitVisible waits until reads show each change that has been sent, or its consistency window has ended. Until
// then the change may have been applied, and a compensation that found the old state would wrongly do nothing.
func (r *Reader) AwaitVisible(ctx workflow.Context, cloudName string) error {
	now := workflow.Now(ctx)
	unobserved := consistency.Ledger{Entries: r.Ledger.SelectEntries(now, func(e consistency.Expectation) bool { return e.Status == consistency.Sent })}
	if len(unobserved.Entries) == 0 {
		return nil
	}
	defer r.ShowWait("the cloud to show a change that was sent")()
	wait := activities.VisibilityWait{Cloud: cloudName, Changes: unobserved.Entries, Timeout: unobserved.GetExpiry().Sub(now)}
	visible, err := r.AwaitResult(IgnoreCancel(ctx), activities.AwaitVisible, wait)
	if err != nil {
		return err
	}
	for _, change := range unobserved.Entries {
		if slices.ContainsFunc(visible, func(e consistency.Expectation) bool { return e.Key == change.Key }) {
			r.Ledger.AdvanceStatus(change, consistency.Observed, workflow.Now(ctx))
		} else {
			r.Ledger.Remove(change.Key)
		}
	}
	return nil
}

// addEffects records a change before its request is sent, so that the ledger has it even if the
// workflow is terminated meanwhile. The caller must pass the request's outcome to the returned function.
func (r *Reader) addEffects(ctx workflow.Context, effects []consistency.Expectation) (setOutcome func(fault.Outcome)) {
	before := r.Ledger.SelectEntries(workflow.Now(ctx), func(e consistency.Expectation) bool {
		return slices.ContainsFunc(effects, func(effect consistency.Expectation) bool {
			// A delete also displaces the server's other entries.
			return e.Key == effect.Key || effect.Property == consistency.Existence && e.Server == effect.Server
		})
	})
	for _, effect := range effects {
		r.Ledger.Add(effect, workflow.Now(ctx))
	}
	return func(outcome fault.Outcome) {
		for _, effect := range effects {
			r.Ledger.Remove(effect.Key)
		}
		r.Ledger.MergeEntries(before)
		for _, effect := range effects {
			// The window starts anew, since the cloud may have received the request only now.
			if outcome != fault.Rejected {
				r.Ledger.Add(effect, workflow.Now(ctx))
			}
		}
	}
}
