package mutex_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/worker"
	"github.com/berth/berth/workflows/mutex"
)

func TestMain(m *testing.M) { berthtest.RunTests(m) }

// lockFixture runs workflows that contend for one mutex, and records their critical sections.
type lockFixture struct {
	*berthtest.Env
	t        *testing.T
	timing   activities.Timing
	resource mutex.Resource
	// unblock is closed to let the critical sections end.
	unblock chan struct{}
	// terminatesHolder, if set, selects the contenders that are terminated in their critical section.
	terminatesHolder func(index int) bool

	mu                          sync.Mutex
	holderCount, maxHolderCount int
	entryOrder                  []int
	// reservedUntil is how long the activity of a terminated holder may still be changing the resource.
	reservedUntil time.Time
}

// contender is the input of one workflow that requests the lock.
type contender struct {
	Index       int
	LockTimeout time.Duration
}

func newLockFixture(t *testing.T) *lockFixture {
	t.Helper()
	f := &lockFixture{
		Env: berthtest.New(t, "aws", func(s *berthtest.Settings) { s.NoWorker = true }),
		t:   t, timing: berthtest.QuickTiming(), unblock: make(chan struct{}),
	}
	f.resource = mutex.Resource{Provider: "aws", Kind: mutex.Server, ID: f.AddRunningServer("db")}
	w := worker.New(f.Client.Temporal, worker.Options{Config: f.Config, TaskQueue: f.Client.TaskQueue, Timing: f.timing})
	w.RegisterWorkflow(f.RunContender)
	w.RegisterActivity(f.RunCriticalSection)
	require.NoError(t, w.Start())
	t.Cleanup(w.Stop)
	return f
}

func (f *lockFixture) RunContender(ctx workflow.Context, c contender) error {
	timing := f.timing
	// A waiter repeats its request once, after a second. Periodic repeats by hundreds of waiters would add
	// load in proportion to how long the test takes, so that a slow machine could never finish it.
	timing.Lock, timing.LockRetry = c.LockTimeout, c.LockTimeout
	// Only the mutex, which waits it out after a terminated holder, needs a short timeout for calls.
	timing.Call = time.Minute
	locks := mutex.NewSet(ctx, timing, "aws")
	if err := locks.AcquireLocks(ctx, []mutex.Resource{f.resource}); err != nil {
		return err
	}
	defer locks.ReleaseAll(ctx)
	return workflow.ExecuteActivity(workflow.WithStartToCloseTimeout(ctx, time.Hour), f.RunCriticalSection, c.Index).Get(ctx, nil)
}

func (f *lockFixture) RunCriticalSection(ctx context.Context, index int) error {
	f.mu.Lock()
	f.holderCount++
	f.maxHolderCount, f.entryOrder = max(f.maxHolderCount, f.holderCount), append(f.entryOrder, index)
	assert.False(f.t, time.Now().Before(f.reservedUntil), "contender %d entered before the activity of a terminated holder timed out", index)
	f.mu.Unlock()
	<-f.unblock

	isTerminated := f.terminatesHolder != nil && f.terminatesHolder(index)
	f.mu.Lock()
	f.holderCount--
	if isTerminated {
		f.reservedUntil = time.Now().Add(f.timing.Call)
	}
	f.mu.Unlock()
	if isTerminated {
		assert.NoError(f.t, f.Client.Temporal.TerminateWorkflow(ctx, f.formatWorkflowID(index), "", "test"))
	}
	return nil
}

func (f *lockFixture) formatWorkflowID(index int) string {
	return fmt.Sprint(f.Client.TaskQueue, "-", index)
}

func (f *lockFixture) startContender(c contender) client.WorkflowRun {
	f.t.Helper()
	options := client.StartWorkflowOptions{ID: f.formatWorkflowID(c.Index), TaskQueue: f.Client.TaskQueue}
	run, err := f.Client.Temporal.ExecuteWorkflow(f.Context(), options, f.RunContender, c)
	require.NoError(f.t, err)
	return run
}

// enqueueContender returns once the mutex has a holder, and index waiters behind it.
func (f *lockFixture) enqueueContender(index int) client.WorkflowRun {
	f.t.Helper()
	run, ctx := f.startContender(contender{Index: index, LockTimeout: time.Hour}), f.Context()
	f.WaitUntil(func() bool {
		status, _ := (&mutex.Client{Temporal: f.Client.Temporal}).GetStatus(ctx, f.resource.MutexID())
		return status.Holder != nil && status.Waiting == index
	}, "the request of "+run.GetID())
	return run
}

func TestTwoHundredRequestsAreServedOneAtATimeInOrder(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs 200 workflows")
	}
	t.Parallel()
	const contenderCount = 200
	isCancelled := func(i int) bool { return i%9 == 4 }
	isTerminatedWaiter := func(i int) bool { return i%31 == 7 && !isCancelled(i) }
	f := newLockFixture(t)
	f.terminatesHolder = func(i int) bool { return i%45 == 20 }

	var runs []client.WorkflowRun
	for i := range contenderCount {
		runs = append(runs, f.enqueueContender(i))
	}
	first, err := f.Client.Temporal.DescribeWorkflow(f.Context(), f.resource.MutexID(), "")
	require.NoError(t, err)
	var expectedOrder []int
	for i := range contenderCount {
		switch {
		case isCancelled(i):
			require.NoError(t, f.Client.Temporal.CancelWorkflow(f.Context(), runs[i].GetID(), ""))
			require.Error(t, runs[i].Get(f.Context(), nil))
		case isTerminatedWaiter(i):
			f.TerminateWorkflow(runs[i].GetID())
		default:
			expectedOrder = append(expectedOrder, i)
		}
	}
	close(f.unblock)
	for _, i := range slices.DeleteFunc(slices.Clone(expectedOrder), f.terminatesHolder) {
		require.NoError(t, runs[i].Get(f.Context(), nil))
	}

	assert.Equal(t, 1, f.maxHolderCount)
	assert.Equal(t, expectedOrder, f.entryOrder)
	run := first.WorkflowExecution
	require.NoError(t, f.Client.Temporal.GetWorkflow(f.Context(), run.ID, "").Get(f.Context(), nil), "the mutex ends when idle")
	early, err := f.Client.Temporal.DescribeWorkflow(f.Context(), run.ID, run.RunID)
	require.NoError(t, err)
	assert.Equal(t, enumspb.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW, early.Status)
}

func TestAWaiterGivesUpButTheLockNeverExpires(t *testing.T) {
	t.Parallel()
	f := newLockFixture(t)
	holder, waiter := f.enqueueContender(0), f.enqueueContender(1)

	// Neither a cancellation nor an undecodable message affects the mutex.
	require.NoError(t, f.Client.Temporal.CancelWorkflow(f.Context(), f.resource.MutexID(), ""))
	require.NoError(t, f.Client.Temporal.SignalWorkflow(f.Context(), f.resource.MutexID(), "", "mutex-message", "nonsense"))
	timedOut := f.startContender(contender{Index: 2, LockTimeout: 5 * time.Second})

	require.ErrorContains(t, timedOut.Get(f.Context(), nil), holder.GetID())
	close(f.unblock)
	require.NoError(t, holder.Get(f.Context(), nil))
	require.NoError(t, waiter.Get(f.Context(), nil))
	assert.Equal(t, 1, f.maxHolderCount)
	assert.Equal(t, []int{0, 1}, f.entryOrder)
}
