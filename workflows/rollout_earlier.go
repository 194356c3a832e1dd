package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/workflows/internal/call"
)

// awaitEarlierChildren waits for the children that a terminated run with the same workflow ID has left open.
// This run needs their IDs, and could not keep to its limits while servers that it does not count are down.
// Until they end, it forwards signals and a cancellation to them, as it does to its own.
func (r *rollout) awaitEarlierChildren(ctx workflow.Context) (err error) {
	if workflow.GetVersion(ctx, "await-earlier-children", workflow.DefaultVersion, 1) == workflow.DefaultVersion {
		return nil
	}
	uncancellable := call.IgnoreCancel(ctx)
	r.earlierChildren, err = r.reader.AwaitResult(uncancellable, activities.ListEarlierChildren, r.request.GetDryRun())
	for _, child := range r.earlierChildren {
		ended, settle := workflow.NewFuture(ctx)
		workflow.Go(uncancellable, func(ctx workflow.Context) {
			settle.Set(r.reader.AwaitResult(ctx, activities.AwaitOperation, child.GetOperation()))
		})
		r.events.AddFuture(ended, func(workflow.Future) {
			child.State, child.Detail = api.StateFailed, ""
			r.haltRollout(ended.Get(uncancellable, &child.State))
		})
	}
	for isCancelSent := false; r.findEarlierChildInFlight() != nil; r.events.Select(ctx) {
		r.publishState(ctx)
		if ctx.Err() != nil && !isCancelSent {
			isCancelSent = true
			for _, child := range r.earlierChildren {
				// The request fails only for a child that has ended.
				workflow.RequestCancelExternalWorkflow(uncancellable, child.GetOperation(), "")
			}
		}
	}
	return err
}

func (r *rollout) findEarlierChildInFlight() *api.Member {
	if index := slices.IndexFunc(r.earlierChildren, (*api.Member).InFlight); index >= 0 {
		return r.earlierChildren[index]
	}
	return nil
}

// listChildren returns the members, preceded by the children of earlier runs.
func (r *rollout) listChildren() []*api.Member { return slices.Concat(r.earlierChildren, r.Members) }

// describeEarlierChildren says how the children of earlier runs have ended, for a run that began no replace itself.
func (r *rollout) describeEarlierChildren() string {
	sentences := []string{"This run began no replace."}
	for _, child := range r.earlierChildren {
		sentences = append(sentences, "Operation "+child.GetOperation()+", which an earlier run had left open, has ended as "+child.GetState()+".")
	}
	return joinSentences(sentences...)
}
