package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
)

const (
	taskQueue    = "test"
	finishSignal = "finish"
	pingQuery    = "ping"
)

func incrementCount(_ context.Context, n int) (int, error) { return n + 1, nil }

// countTo runs limit activities, one after another.
func countTo(ctx workflow.Context, limit int) (int, error) {
	ctx = workflow.WithStartToCloseTimeout(ctx, time.Minute)
	var n int
	for n < limit {
		if err := workflow.ExecuteActivity(ctx, incrementCount, n).Get(ctx, &n); err != nil {
			return 0, err
		}
	}
	return n, nil
}

// awaitFinish responds to pingQuery until it receives finishSignal.
func awaitFinish(ctx workflow.Context) error {
	if err := workflow.SetQueryHandler(ctx, pingQuery, func() (bool, error) { return true, nil }); err != nil {
		return err
	}
	workflow.GetSignalChannel(ctx, finishSignal).Receive(ctx, nil)
	return nil
}

func newStartOptions(id string) client.StartWorkflowOptions {
	return client.StartWorkflowOptions{ID: id, TaskQueue: taskQueue}
}

func startWorker(t testing.TB, c client.Client) worker.Worker {
	t.Helper()
	w := worker.New(c, taskQueue, worker.Options{})
	w.RegisterWorkflow(countTo)
	w.RegisterWorkflow(awaitFinish)
	w.RegisterActivity(incrementCount)
	require.NoError(t, w.Start())
	t.Cleanup(w.Stop)
	return w
}

func runCountTo(t testing.TB, c client.Client, id string, limit int) {
	t.Helper()
	run, err := c.ExecuteWorkflow(t.Context(), newStartOptions(id), countTo, limit)
	require.NoError(t, err)
	requireCount(t, run, limit)
}

func requireCount(t testing.TB, run client.WorkflowRun, expected int) {
	t.Helper()
	var actual int
	require.NoError(t, run.Get(t.Context(), &actual))
	require.Equal(t, expected, actual)
}

// signalWithStart starts a workflow with a signal and waits for it to close, as happens to an uncontended mutex.
func signalWithStart(t testing.TB, c client.Client, id string) {
	t.Helper()
	run, err := c.SignalWithStartWorkflow(t.Context(), id, finishSignal, nil, newStartOptions(id), awaitFinish)
	require.NoError(t, err)
	require.NoError(t, run.Get(t.Context(), nil))
}
