package mutex

import (
	"context"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
)

// This file has the mutex's side of a failover, which must not wait for an operation that is stuck on the dead server.

// findPreemptor returns the first request that preempts, whether it holds the lock or waits for it, or nil.
func (q *Queue) findPreemptor() *Request {
	if q.Holder != nil && q.Holder.Preempts {
		return q.Holder
	}
	if index := slices.IndexFunc(q.Waiting, func(r Request) bool { return r.Preempts }); index >= 0 {
		return &q.Waiting[index]
	}
	return nil
}

func isPreemptible(r Request) bool { return !r.IsFailover }

func (q *Queue) hasPreemptedWaiters() bool {
	return q.findPreemptor() != nil && slices.ContainsFunc(q.Waiting, isPreemptible)
}

// rejectWaiters makes each waiter give up its other locks. A failover does not acquire its own in the usual order, so it could otherwise deadlock with them.
func (m *mutex) rejectWaiters(ctx workflow.Context) {
	preemptorID := m.findPreemptor().WorkflowID
	replies := cloud.MapSlice(cloud.FilterSlice(m.Waiting, isPreemptible), func(waiter Request) workflow.Future {
		m.DropTicket(waiter.Ticket)
		return sendReply(ctx, waiter.Ticket, Reply{Number: waiter.Number, PreemptedBy: preemptorID})
	})
	for _, reply := range replies {
		_ = reply.Get(ctx, nil) // A waiter may have closed.
	}
}

// preemptHolder terminates the holder once a failover has waited for Timing.Preempt. The caller cancels ctx when the holder changes.
func (m *mutex) preemptHolder(ctx workflow.Context) {
	shouldTerminate := func() bool { return m.Holder != nil && isPreemptible(*m.Holder) && m.findPreemptor() != nil }
	for workflow.Await(ctx, shouldTerminate) == nil && workflow.Sleep(ctx, m.sender.Timing.Preempt) == nil {
		if shouldTerminate() {
			reason := "the failover " + m.findPreemptor().WorkflowID + " has taken over " + m.Resource.String()
			// After a failure, the loop tries again.
			_, _ = m.sender.Read(ctx, terminateRun, Termination{Run: m.Holder.Run, Reason: reason})
		}
	}
}

// runUntilPreempted returns early if a failover preempts the mutex. job then sends no further change, and its result is discarded.
func (m *mutex) runUntilPreempted(ctx workflow.Context, job func(workflow.Context) error) (isPreempted bool, err error) {
	if m.findPreemptor() != nil {
		return true, nil
	}
	jobCtx, cancel := workflow.WithCancel(ctx)
	defer cancel()
	result, settable := workflow.NewFuture(ctx)
	workflow.Go(jobCtx, func(ctx workflow.Context) { settable.SetError(job(ctx)) })
	_ = workflow.Await(ctx, func() bool { return result.IsReady() || m.findPreemptor() != nil }) // A mutex ignores cancellation.
	if !result.IsReady() {
		return true, nil
	}
	return false, result.Get(ctx, nil)
}

// Termination names a run to terminate.
type Termination struct {
	Run
	Reason string `json:"reason"`
}

func (c *Client) terminateRun(ctx context.Context, in Termination) (activities.None, error) {
	if err := c.Temporal.TerminateWorkflow(ctx, in.WorkflowID, in.RunID, in.Reason); err != nil && !isNotFound(err) {
		return activities.None{}, newTemporalError(err)
	}
	return activities.None{}, nil
}
