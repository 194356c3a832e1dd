package starter_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"

	"github.com/berth/berth/api"
	"github.com/berth/berth/starter"
)

var errDiskFull = serviceerror.NewInternal("AppendHistoryNodes: database or disk is full (13)")

type fakeService struct {
	workflowservice.WorkflowServiceClient
	temporal *fakeTemporal
}

func (f *fakeTemporal) WorkflowService() workflowservice.WorkflowServiceClient {
	return fakeService{temporal: f}
}

func (*fakeTemporal) CountWorkflow(context.Context, *workflowservice.CountWorkflowExecutionsRequest) (*workflowservice.CountWorkflowExecutionsResponse, error) {
	return &workflowservice.CountWorkflowExecutionsResponse{}, nil
}

func (s fakeService) GetSystemInfo(context.Context, *workflowservice.GetSystemInfoRequest, ...grpc.CallOption) (_ *workflowservice.GetSystemInfoResponse, err error) {
	s.temporal.updateState(func(*fakeRun) { err = s.temporal.readErr })
	return &workflowservice.GetSystemInfoResponse{}, err
}

func (s fakeService) SignalWithStartWorkflowExecution(
	ctx context.Context, _ *workflowservice.SignalWithStartWorkflowExecutionRequest, _ ...grpc.CallOption,
) (_ *workflowservice.SignalWithStartWorkflowExecutionResponse, err error) {
	var latency time.Duration
	s.temporal.updateState(func(*fakeRun) {
		s.temporal.writeCount++
		latency, err = s.temporal.writeLatency, s.temporal.writeErr
	})
	select {
	case <-time.After(latency):
		return &workflowservice.SignalWithStartWorkflowExecutionResponse{}, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestReadinessNamesTheCause(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		state         fakeState
		expectedError string
	}{
		"healthy":             {},
		"slow":                {state: fakeState{writeLatency: 9 * time.Second}},
		"rate limited":        {state: fakeState{readErr: serviceerror.NewResourceExhausted(0, "rate"), writeErr: serviceerror.NewResourceExhausted(0, "rate")}},
		"read-only caller":    {state: fakeState{writeErr: serviceerror.NewPermissionDenied("denied", "")}},
		"stopped":             {fakeState{readErr: serviceerror.NewUnavailable("connection refused")}, "no response from Temporal: connection refused"},
		"full SQLite":         {fakeState{writeErr: errDiskFull}, "its disk is full; free some space"},
		"full PostgreSQL":     {fakeState{writeErr: serviceerror.NewUnavailable("could not extend file: No space left on device")}, "its disk is full; free some space"},
		"masked error":        {fakeState{writeErr: serviceerror.NewInternal("something went wrong")}, "(something went wrong); check whether its disk is full"},
		"writes that hang":    {fakeState{writeLatency: time.Hour}, "does not accept writes"},
		"a missing namespace": {fakeState{writeErr: serviceerror.NewNamespaceNotFound("prod")}, "namespace"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				temporal := newFakeTemporal()
				temporal.readErr, temporal.writeErr, temporal.writeLatency = test.state.readErr, test.state.writeErr, test.state.writeLatency

				err := starter.New(temporal).CheckReadiness(t.Context())

				if test.expectedError == "" {
					require.NoError(t, err)
				} else {
					require.ErrorContains(t, err, test.expectedError)
				}
			})
		})
	}
}

func TestReadinessSharesItsWritesAndDoesNotFlap(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		temporal := newFakeTemporal()
		client := starter.New(temporal)
		checkFor := func(duration time.Duration) {
			for end := time.Now().Add(duration); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				err := client.CheckReadiness(ctx)
				cancel()
				if !assert.NoError(t, err) {
					return
				}
			}
		}
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() { checkFor(time.Minute) })
		}
		callers.Wait()
		assert.Equal(t, 12, temporal.writeCount)

		temporal.updateState(func(*fakeRun) { temporal.writeLatency = 8 * time.Second })
		checkFor(time.Minute)

		temporal.updateState(func(*fakeRun) { temporal.writeLatency, temporal.writeErr = 0, serviceerror.NewUnavailable("failover") })
		checkFor(8 * time.Second)
		temporal.updateState(func(*fakeRun) { temporal.writeErr = nil })
		checkFor(time.Minute)
	})
}

func TestAWatcherNamesAFullDiskUntilThereIsSpace(t *testing.T) {
	t.Parallel()
	for _, isWorkerDown := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			temporal := newFakeTemporal()
			temporal.writeErr, temporal.isWorkerDown = errDiskFull, isWorkerDown
			go func() {
				time.Sleep(time.Minute)
				temporal.updateState(func(*fakeRun) { temporal.writeErr, temporal.isWorkerDown = nil, false })
				time.Sleep(time.Minute)
				temporal.closeRun()
			}()
			var waits []string

			_, err := starter.New(temporal).Operation("replace").Watch(t.Context(), func(progress *api.Progress) {
				if len(waits) > 0 || progress.GetWaitingFor() != "" {
					waits = append(waits, progress.GetState()+": "+progress.GetWaitingFor())
				}
			})

			require.NoError(t, err)
			require.GreaterOrEqual(t, len(waits), 3)
			// The worker may answer before the next probe succeeds, and the cause is then shown again with the operation's state.
			whileFull, afterwards := waits[:len(waits)-2], waits[len(waits)-2:]
			for _, wait := range whileFull {
				assert.Contains(t, wait, "its disk is full")
			}
			assert.Equal(t, []string{"running: ", "done: "}, afterwards)
		})
	}
}
