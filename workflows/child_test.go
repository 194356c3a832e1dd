package workflows_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	berthworker "github.com/berth/berth/internal/worker"
	"github.com/berth/berth/starter"
)

const failSignal = "fail"

// startParent starts a user's workflow, on a task queue of its own, that runs request as a child and returns the child's failure as
// its result. It fails at once on failSignal. A timeout of 0 is none.
func startParent(t *testing.T, r *testEnv, request *api.ReplaceInstanceRequest, timeout time.Duration) client.WorkflowRun {
	t.Helper()
	request.RequestId = "child-" + rand.Text()
	taskQueue := r.Client.TaskQueue + "-parent"
	w := worker.New(r.Client.Temporal, taskQueue, worker.Options{})
	w.RegisterWorkflowWithOptions(func(ctx workflow.Context) (failure *api.Error, err error) {
		future, settle := workflow.NewFuture(ctx)
		workflow.Go(ctx, func(ctx workflow.Context) {
			ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{TaskQueue: r.Client.TaskQueue})
			_, err := starter.ExecuteChildWorkflow(ctx, request)
			failure, _ = api.AsError(err)
			settle.SetValue(nil)
		})
		workflow.NewSelector(ctx).AddFuture(future, func(workflow.Future) {}).
			AddReceive(workflow.GetSignalChannel(ctx, failSignal), func(workflow.ReceiveChannel, bool) { err = errors.New("the parent has failed") }).Select(ctx)
		return failure, err
	}, workflow.RegisterOptions{Name: "Parent"})
	require.NoError(t, w.Start())
	t.Cleanup(w.Stop)
	run, err := r.Client.Temporal.ExecuteWorkflow(r.Context(), client.StartWorkflowOptions{TaskQueue: taskQueue, WorkflowExecutionTimeout: timeout}, "Parent")
	require.NoError(t, err)
	return run
}

func TestAParentThatIsCancelledWaitsForTheRollbackOfItsChild(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, berthtest.New(t, "aws"))
	request, isHeld, release := db.ReplaceRequest(db.id), make(chan struct{}), make(chan struct{})
	db.InterceptCall(sim.OpStop, func() {
		close(isHeld)
		<-release
	})
	parent := startParent(t, db.testEnv, request, 0)
	<-isHeld
	require.NoError(t, db.Client.Temporal.CancelWorkflow(db.Context(), parent.GetID(), ""))
	db.AwaitProgress(db.Client.Operation(request.GetRequestId()), func(p *api.Progress) bool { return p.GetPendingAction() == api.PendingCancel })
	close(release)

	var failure api.Error
	require.NoError(t, parent.Get(db.Context(), &failure))

	db.assertUnchanged()
	assert.Equal(t, []api.ErrorType{api.RolledBack, api.Cancelled}, []api.ErrorType{failure.Type, failure.CauseType})
	assert.Contains(t, failure.Message, "Everything was rolled back")
}

func TestAParentGetsTheTypeOfItsChildsFailure(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")

	var failure api.Error
	require.NoError(t, startParent(t, r, r.ReplaceRequest("missing"), 0).Get(r.Context(), &failure))

	assert.Equal(t, []api.ErrorType{api.NotFound, api.NotFound}, []api.ErrorType{failure.Type, failure.CauseType})
}

func TestAParentThatEndsAtAnyStepOfAReplaceLeavesAServerRunningWithItsVolumes(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs three replaces for each step")
	}
	t.Parallel()
	planned := newDatabase(t, berthtest.New(t, "aws"))
	dryRun := planned.ReplaceRequest(planned.id)
	dryRun.DryRun = true
	for stepIndex, title := range planned.Run(dryRun).GetSteps() {
		for _, ending := range []string{"timeout", "failure", "termination"} {
			t.Run(fmt.Sprintf("%s/%d %s", ending, stepIndex, title), func(t *testing.T) {
				t.Parallel()
				// A timeout cannot be triggered, so one that fires before the child has reached its step is doubled.
				for timeout := 5 * time.Second; !endParentAtStep(t, stepIndex, ending, timeout); timeout *= 2 {
					t.Logf("the child had not reached the step after %s", timeout)
				}
			})
		}
	}
}

// stepCounter counts the steps that a worker logs. A progress query could not do that while a local activity is blocked.
type stepCounter struct {
	log.Logger
	count atomic.Int64
}

func (c *stepCounter) Info(message string, _ ...any) {
	if message == "step" {
		c.count.Add(1)
	}
}

// startCountingWorker starts the worker of an environment that has none.
func startCountingWorker(t *testing.T, r *testEnv) *stepCounter {
	t.Helper()
	counter := &stepCounter{Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler))}
	temporalClient, err := client.DialContext(t.Context(), client.Options{HostPort: r.TemporalAddress, Logger: counter})
	require.NoError(t, err)
	t.Cleanup(temporalClient.Close)
	timing := berthtest.QuickTiming()
	// A call that the test blocks must not time out before the parent does.
	timing.Call, timing.LockRetry = 3*time.Minute, time.Minute
	w := berthworker.New(temporalClient, berthworker.Options{Config: r.Config, TaskQueue: r.Client.TaskQueue, Timing: timing})
	require.NoError(t, w.Start())
	t.Cleanup(w.Stop)
	return counter
}

// endParentAtStep blocks the child's calls to the cloud from step stepIndex on, ends the parent, and checks what the child leaves.
// It reports whether the child had reached that step when the parent ended.
func endParentAtStep(t *testing.T, stepIndex int, ending string, timeout time.Duration) bool {
	db := newDatabase(t, berthtest.New(t, "aws", func(s *berthtest.Settings) { s.NoWorker = true }))
	steps, request := startCountingWorker(t, db.testEnv), db.ReplaceRequest(db.id)
	var isBlocked atomic.Bool
	release := make(chan struct{})
	releaseCalls := sync.OnceFunc(func() { close(release) })
	defer releaseCalls()
	db.OnCall(func(_ sim.Call, phase sim.Phase) {
		if phase == sim.Received && steps.count.Load() > int64(stepIndex) {
			isBlocked.Store(true)
			<-release
		}
	})
	if ending != "timeout" {
		timeout = 0
	}
	parent := startParent(t, db.testEnv, request, timeout)

	switch ending {
	case "failure":
		db.WaitUntil(isBlocked.Load, "the step")
		require.NoError(t, db.Client.Temporal.SignalWorkflow(db.Context(), parent.GetID(), "", failSignal, nil))
	case "termination":
		db.WaitUntil(isBlocked.Load, "the step")
		db.TerminateWorkflow(parent.GetID())
	}
	err := parent.Get(db.Context(), nil)
	require.Equal(t, ending == "timeout", temporal.IsTimeoutError(err), "%v", err)
	if !isBlocked.Load() {
		return false
	}
	child := db.Client.Operation(request.GetRequestId())
	db.WaitUntil(func() bool {
		described, err := db.Client.Temporal.DescribeWorkflow(db.Context(), child.ID, "")
		return err == nil && described.RawResponse.GetWorkflowExtendedInfo().GetCancelRequested()
	}, "the cancellation of the child")
	releaseCalls()

	if result, err := child.Wait(db.Context()); err == nil {
		db.assertReplacedBy(result.GetServer())
	} else {
		assert.Equal(t, api.RolledBack, api.TypeOf(err), err.Error())
		db.assertUnchanged()
	}
	return true
}
