package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/berth/berth/api"
)

const (
	pausePollInterval = 3 * time.Second
	// gracePollCount is how many polls must find an operation paused before the operator intervenes. That
	// is longer than a period of expired credentials plus the longest interval between automatic retries.
	gracePollCount = 5
	// maxResumeCount is how many resumes an operation gets in the adversarial mode before it is aborted.
	maxResumeCount = 2
)

// The counts of pauses in the report.
const (
	pausedCount          = "operations that paused"
	pausedForPersonCount = "operations that paused for a person"
)

// resumePaused simulates an operator. It gives a paused operation gracePollCount polls to recover by itself, and then resumes it.
func (w *chaosRun) resumePaused(ctx context.Context) {
	pollCounts := map[string]int{}
	for ; ctx.Err() == nil; time.Sleep(pausePollInterval) {
		open, _ := w.client.List(ctx, &api.ListRequest{OnlyOpen: true})
		for _, operation := range open.GetOperations() {
			// A rollout is paused only because one of its replaces is, and that replace is listed itself.
			if operation.GetState() != api.StatePaused || operation.GetType() == api.RolloutWorkflow {
				continue
			}
			id := operation.GetId()
			pollCounts[id]++
			w.countEventIf(pollCounts[id] == 1, pausedCount)
			if resumeCount := pollCounts[id] - gracePollCount; resumeCount >= 0 {
				w.resumeOrAbort(ctx, id, resumeCount)
			}
		}
	}
}

// resumeOrAbort resumes a paused operation, or aborts one that may be unable to finish. A run that was reset has been without its
// locks, so another operation may have taken its volumes permanently. The external actor may do the same to any operation.
func (w *chaosRun) resumeOrAbort(ctx context.Context, id string, resumeCount int) {
	operation := w.client.Operation(id)
	if resumeCount == 0 {
		progress, err := operation.Progress(ctx)
		w.recordPause(id, cmp.Or(progress.GetPauseReason(), fmt.Sprintf("(the query for its reason gave the state %q and the error %v)", progress.GetState(), err)))
	}
	switch _, wasReset := w.wasReset.Load(id); {
	case wasReset && resumeCount > 0:
		w.countEventIf(operation.Abort(ctx) == nil, "abort of a reset run")
	case w.adversarial && resumeCount >= maxResumeCount:
		w.countEventIf(operation.Abort(ctx) == nil, "abort after failed resumes")
	default:
		w.countEventIf(operation.Resume(ctx) == nil, "resume")
	}
}
