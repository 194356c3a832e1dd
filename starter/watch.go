package starter

import (
	"context"
	"sync"

	workflowpb "go.temporal.io/api/workflow/v1"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/api"
)

// Watch is Wait, and calls report with each new progress, the last included.
// While no worker responds, the progress says that it waits for one.
//
// All the watchers that one Client has on an operation share their calls to Temporal. A slow report delays
// no other watcher: its next call gets the latest progress, which includes every earlier step.
func (o *Operation) Watch(ctx context.Context, report func(*api.Progress)) (*api.Result, error) {
	info, err := o.describeRun(ctx)
	if err != nil {
		return nil, err
	}
	follower, unsubscribe := o.shared.followers.addSubscriber(ctx, o, info)
	defer unsubscribe()

	// An earlier response could show, for example, a pause that the caller has just resumed.
	firstSequence := follower.requestQuery()
	var reported *api.Progress
	for {
		state, changed := follower.getState()
		if state.sequence >= firstSequence && !proto.Equal(state.progress, reported) {
			reported = state.progress
			report(proto.CloneOf(reported))
		}
		if state.hasEnded {
			return proto.CloneOf(state.result), state.err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// followerSet has one follower for each run that is being watched. The key is the run ID because Join
// reuses workflow IDs, and the watcher of a new operation must not get the result of the previous one.
type followerSet struct {
	mutex   sync.Mutex
	entries map[string]*followerEntry
}

type followerEntry struct {
	follower        *follower
	cancel          context.CancelFunc
	subscriberCount int
}

// addSubscriber returns the follower of run, and starts it if there is none. It stops when its last subscriber unsubscribes.
func (s *followerSet) addSubscriber(ctx context.Context, operation *Operation, run *workflowpb.WorkflowExecutionInfo) (_ *follower, unsubscribe func()) {
	runID := run.GetExecution().GetRunId()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	entry := s.entries[runID]
	// A follower that has ended may hold a connection error, which says nothing about a new subscriber's call.
	if entry == nil || entry.follower.hasEnded() {
		if s.entries == nil {
			s.entries = map[string]*followerEntry{}
		}
		followerCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		entry = &followerEntry{follower: newFollower(operation, run), cancel: cancel}
		s.entries[runID] = entry
		go entry.follower.followOperation(followerCtx)
	}
	entry.subscriberCount++
	return entry.follower, func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		if entry.subscriberCount--; entry.subscriberCount > 0 {
			return
		}
		entry.cancel()
		if s.entries[runID] == entry {
			delete(s.entries, runID)
		}
	}
}
