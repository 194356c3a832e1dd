package starter

import (
	"context"
	"errors"
	"fmt"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
)

// maxPollAge is below the five minutes for which Temporal lists a poller, since a live worker polls at least once a minute.
const maxPollAge = 90 * time.Second

// ErrNoWorker is the error for a task queue that no worker has polled recently.
var ErrNoWorker = errors.New("no worker is polling")

// CheckWorkers returns ErrNoWorker unless a worker has polled the task queue recently. An
// operation started without one would run whenever one next appears.
func (c *Client) CheckWorkers(ctx context.Context) error {
	// Retry for 3 s, because a worker that has just started may not have polled yet.
	const attemptCount, interval = 20, 150 * time.Millisecond
	for range attemptCount {
		if isPolled, err := hasRecentPoller(ctx, c.Temporal, c.TaskQueue); isPolled || err != nil {
			return err
		}
		if !sleepContext(ctx, interval) {
			return ctx.Err()
		}
	}
	return fmt.Errorf("%w the task queue %q; start one with `berth worker` or `berth dev`", ErrNoWorker, c.TaskQueue)
}

// hasRecentPoller checks both types of task, because a worker whose slots for one type are all in use polls only for the other.
func hasRecentPoller(ctx context.Context, temporal client.Client, taskQueue string) (bool, error) {
	for _, taskType := range []enumspb.TaskQueueType{enumspb.TASK_QUEUE_TYPE_WORKFLOW, enumspb.TASK_QUEUE_TYPE_ACTIVITY} {
		if identities, err := listRecentPollers(ctx, temporal, taskQueue, taskType); len(identities) > 0 || err != nil {
			return err == nil, err
		}
	}
	return false, nil
}

// listRecentPollers returns the identities of the workers that have polled for taskType within maxPollAge.
func listRecentPollers(ctx context.Context, temporal client.Client, taskQueue string, taskType enumspb.TaskQueueType) (identities []string, err error) {
	queue, err := temporal.DescribeTaskQueue(ctx, taskQueue, taskType)
	if err != nil {
		return nil, fmt.Errorf("describe the task queue %q: %w", taskQueue, err)
	}
	for _, poller := range queue.GetPollers() {
		if time.Since(poller.GetLastAccessTime().AsTime()) < maxPollAge {
			identities = append(identities, poller.GetIdentity())
		}
	}
	return identities, nil
}

// explainFailedQuery returns the Progress.WaitingFor of an operation on taskQueue whose progress query has failed with queryErr.
// A busy worker also lets a query time out, so isWorkerMissing is true only if Temporal lists no poller.
func (o *Operation) explainFailedQuery(ctx context.Context, taskQueue string, queryErr error) (waitingFor string, isWorkerMissing bool) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	_, isNotReady := errors.AsType[*serviceerror.WorkflowNotReady](queryErr)
	switch isPolled, err := hasRecentPoller(ctx, o.temporal, taskQueue); {
	case err != nil:
		return "Temporal to respond", false
	case isPolled && isNotReady:
		return "its workflow task to succeed; if this lasts, read the workers' logs", false
	case isPolled:
		return "a worker to respond; the workers are busy, or have just stopped", false
	}
	return fmt.Sprintf("a worker: no worker has taken its next task, and none is polling the task queue %q; start one with `berth worker`", taskQueue), true
}
