package starter

import (
	"context"
	"sync"

	workflowpb "go.temporal.io/api/workflow/v1"
)

// describeBatcher keeps at most one DescribeWorkflow in flight for each operation, since each takes the workflow's
// lock in Temporal. Callers that arrive meanwhile share the next call, so no response is older than its request.
type describeBatcher struct {
	mutex sync.Mutex
	// latestCalls has, by workflow ID, the call that is queued or else the one in flight.
	latestCalls map[string]*describeCall
}

// describeCall has its info or its error once done is closed. The callers share info, and must not modify it.
type describeCall struct {
	isSent bool
	done   chan struct{}
	info   *workflowpb.WorkflowExecutionInfo
	err    error
}

func (b *describeBatcher) describeWorkflow(ctx context.Context, operation *Operation) (*workflowpb.WorkflowExecutionInfo, error) {
	call := b.joinCall(ctx, operation)
	select {
	case <-call.done:
		return call.info, call.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// joinCall returns a call that has not been sent yet, and queues one if there is none.
func (b *describeBatcher) joinCall(ctx context.Context, operation *Operation) *describeCall {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	previous := b.latestCalls[operation.ID]
	if previous != nil && !previous.isSent {
		return previous
	}
	if b.latestCalls == nil {
		b.latestCalls = map[string]*describeCall{}
	}
	call := &describeCall{done: make(chan struct{})}
	b.latestCalls[operation.ID] = call
	go func() {
		if previous != nil {
			<-previous.done
		}
		// The cancellation of the first caller must not fail the others. The SDK sets its own timeout.
		b.sendCall(context.WithoutCancel(ctx), operation, call)
	}()
	return call
}

func (b *describeBatcher) sendCall(ctx context.Context, operation *Operation, call *describeCall) {
	defer close(call.done)
	b.mutex.Lock()
	call.isSent = true
	b.mutex.Unlock()

	described, err := operation.temporal.DescribeWorkflow(ctx, operation.ID, "")
	if call.err = err; err == nil {
		call.info = described.RawResponse.GetWorkflowExecutionInfo()
	}

	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.latestCalls[operation.ID] == call {
		delete(b.latestCalls, operation.ID)
	}
}
