package berthtest

import (
	"slices"
	"strings"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
	"github.com/berth/berth/workflows/mutex"
)

// StartOperation starts an operation.
func (r *Env) StartOperation(request api.Request) *starter.Operation {
	r.t.Helper()
	operation, err := r.Client.Start(r.Context(), request)
	require.NoError(r.t, err)
	return operation
}

// RequireResult requires an operation to succeed.
func (r *Env) RequireResult(operation *starter.Operation) *api.Result {
	r.t.Helper()
	result, err := operation.Wait(r.Context())
	require.NoError(r.t, err)
	return result
}

// RequireFailure requires an operation to fail with this type, and returns the message.
func (r *Env) RequireFailure(operation *starter.Operation, expected api.ErrorType) string {
	r.t.Helper()
	_, err := operation.Wait(r.Context())
	require.Error(r.t, err)
	require.Equal(r.t, expected, api.TypeOf(err), err.Error())
	return err.Error()
}

// Run requires a request to succeed.
func (r *Env) Run(request api.Request) *api.Result {
	r.t.Helper()
	return r.RequireResult(r.StartOperation(request))
}

// RunAll starts all the requests at once, and requires each to succeed.
func (r *Env) RunAll(requests ...api.Request) []*api.Result {
	r.t.Helper()
	operations := make([]*starter.Operation, len(requests))
	for i, request := range requests {
		operations[i] = r.StartOperation(request)
	}
	results := make([]*api.Result, len(requests))
	for i, operation := range operations {
		results[i] = r.RequireResult(operation)
	}
	return results
}

// RequireRefusal requires a request to fail with this type before any changing call, and returns the message.
func (r *Env) RequireRefusal(request api.Request, expected api.ErrorType) string {
	r.t.Helper()
	before := r.CountMutatingCalls()
	message := r.RequireFailure(r.StartOperation(request), expected)
	assert.Equal(r.t, before, r.CountMutatingCalls(), "changing calls")
	assert.Contains(r.t, message, "Nothing was changed")
	return message
}

// CountMutatingCalls counts the calls that asked for a change, accepted or not.
func (r *Env) CountMutatingCalls() int {
	return len(slices.DeleteFunc(r.ListCalls(), func(call sim.Call) bool { return !call.Op.IsMutating() }))
}

// AwaitProgress returns the first progress that matches.
func (r *Env) AwaitProgress(operation *starter.Operation, matches func(*api.Progress) bool) (progress *api.Progress) {
	r.t.Helper()
	ctx := r.Context()
	r.WaitUntil(func() bool {
		progress, _ = operation.Progress(ctx)
		return matches(progress) || progress.GetState() == api.StateDone || progress.GetState() == api.StateFailed
	}, "progress of "+operation.ID)
	if !matches(progress) {
		_, err := operation.Wait(ctx)
		require.FailNow(r.t, "the operation ended instead", "%v: %v", progress, err)
	}
	return progress
}

// AwaitPause returns the reason once the operation is paused.
func (r *Env) AwaitPause(operation *starter.Operation) string {
	r.t.Helper()
	return r.AwaitProgress(operation, func(p *api.Progress) bool { return p.GetState() == api.StatePaused }).GetPauseReason()
}

// TerminateWorkflow ends a workflow with no chance to clean up.
func (r *Env) TerminateWorkflow(workflowID string) {
	r.t.Helper()
	require.NoError(r.t, r.Client.Temporal.TerminateWorkflow(r.Context(), workflowID, "", "test"))
}

// InterceptCall runs act when the next call of this kind has been carried out,
// before its caller hears of it.
func (r *Env) InterceptCall(op sim.Op, callback func()) {
	var once sync.Once
	r.OnCall(func(call sim.Call, phase sim.Phase) {
		if call.Op == op && phase == sim.Applied {
			once.Do(callback)
		}
	})
}

// StartAndIntercept starts an operation, and runs act while its first call of this kind is held.
func (r *Env) StartAndIntercept(request api.Request, op sim.Op, callback func(*starter.Operation)) *starter.Operation {
	r.t.Helper()
	held, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	r.InterceptCall(op, func() {
		close(held)
		<-release
	})
	operation := r.StartOperation(request)
	select {
	case <-held:
	case <-r.Context().Done():
		require.FailNow(r.t, "no call of kind "+string(op))
	}
	callback(operation)
	return operation
}

// JoinWarnings returns a result's warnings as one text.
func JoinWarnings(result *api.Result) string { return strings.Join(result.GetWarnings(), " ") }

// AwaitQueue waits until so many operations wait for a server's lock.
func (r *Env) AwaitQueue(serverID string, waiting int) {
	r.t.Helper()
	id, ctx := mutex.Resource{Provider: r.Name, Kind: mutex.Server, ID: serverID}.MutexID(), r.Context()
	r.WaitUntil(func() bool {
		status, _ := (&mutex.Client{Temporal: r.Client.Temporal}).GetStatus(ctx, id)
		return status.Waiting == waiting
	}, "the queue of "+id)
}
