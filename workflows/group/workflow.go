// Package group makes operations wait until their groups stay within their limits without a member.
//
// Workflow keeps the claims on one group's members in order, and Claimant is an operation's side.
package group

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/availability"
	"github.com/berth/berth/workflows/internal/call"
	"github.com/berth/berth/workflows/mutex"
)

// maxEvents is the history length at which the workflow continues as new, so that a replay stays fast.
const maxEvents = 1000

// Workflow is the Group workflow.
type Workflow struct {
	Timing activities.Timing
}

// Run keeps a group's claims until it has had none for a while. It decides nothing: each run judges the claims ahead of its own.
func (w Workflow) Run(ctx workflow.Context, claims availability.Claims) error {
	// A cancelled workflow would forget its claims.
	ctx = call.IgnoreCancel(ctx)
	if err := workflow.SetQueryHandler(ctx, availability.ClaimsQuery, func() (availability.Claims, error) { return claims, nil }); err != nil {
		return err
	}
	claimSignals, isWatched, isIdle := workflow.GetSignalChannel(ctx, availability.ClaimSignal), map[string]bool{}, false
	for {
		for claim := (availability.Claim{}); claimSignals.ReceiveAsync(&claim); claim = (availability.Claim{}) {
			claims.Apply(claim)
		}
		if isIdle && len(claims) == 0 {
			return nil
		} else if workflow.GetInfo(ctx).GetCurrentHistoryLength() > maxEvents {
			return workflow.NewContinueAsNewError(ctx, availability.WorkflowType, claims)
		}
		for _, claim := range claims {
			if !isWatched[claim.RunID] {
				isWatched[claim.RunID] = true
				workflow.Go(ctx, func(ctx workflow.Context) {
					w.removeAfterClose(ctx, &claims, claim)
					// A delayed activity can still deliver a claim of the closed run, which then needs a watch of its own.
					delete(isWatched, claim.RunID)
				})
			}
		}
		if isIdle = false; len(claims) > 0 {
			_ = workflow.Await(ctx, func() bool { return claimSignals.Len() > 0 || len(claims) == 0 }) // ctx is never cancelled.
		} else {
			hasSignal, _ := workflow.AwaitWithTimeout(ctx, w.Timing.Idle, func() bool { return claimSignals.Len() > 0 })
			isIdle = !hasSignal
		}
	}
}

// removeAfterClose voids the claim of a run that closes without withdrawing it. It first waits
// for Timing.Call, so that the run's last request has arrived, and reads show its effect.
func (w Workflow) removeAfterClose(ctx workflow.Context, claims *availability.Claims, claim availability.Claim) {
	reader := &call.Reader{Timing: w.Timing, Summary: "watch " + claim.Operation}
	for mutex.AwaitRunClose(ctx, reader, mutex.Run{WorkflowID: claim.Operation, RunID: claim.RunID}) != nil {
		_ = workflow.Sleep(ctx, w.Timing.MaxBackoff())
	}
	if slices.ContainsFunc(*claims, func(other availability.Claim) bool { return other.RunID == claim.RunID }) {
		_ = workflow.Sleep(ctx, w.Timing.Call)
		claims.Remove(claim.RunID)
	}
}
