package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	namespacepb "go.temporal.io/api/namespace/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/berth/berth/internal/visibility"
)

// This file keeps simulated and real workers apart. A simulated worker leaves a reservation in Temporal, and a real
// worker does not run where it finds one. A reservation outlives its worker, because so do that worker's open operations.
const (
	// simulatedNamespaceKey is the key, in a namespace's data, that reserves the whole namespace.
	simulatedNamespaceKey = "berth-simulator"
	// reservationType is the type and the task queue of the workflow that reserves one task queue. No worker executes
	// it, so it stays open until a user terminates it.
	reservationType = "berth-simulator"
	// documentedSimulatorQueue is the task queue that the manual and Docker Compose give to `berth worker --sim`.
	documentedSimulatorQueue = "berth-sim"

	reservationCheckInterval = 10 * time.Second
)

// ErrReserved is the error of a real worker whose task queue or namespace is reserved for simulated clouds.
var ErrReserved = errors.New("reserved for simulated clouds")

func formatReservationID(taskQueue string) string { return "simulator/" + taskQueue }

// ReserveNamespace reserves the default namespace of a temporary Temporal server for simulated clouds.
func ReserveNamespace(ctx context.Context, temporal client.Client) error {
	_, err := temporal.WorkflowService().UpdateNamespace(ctx, &workflowservice.UpdateNamespaceRequest{
		Namespace:  client.DefaultNamespace,
		UpdateInfo: &namespacepb.UpdateNamespaceInfo{Data: map[string]string{simulatedNamespaceKey: "true"}},
	})
	if err != nil {
		return fmt.Errorf("reserve the namespace for simulated clouds: %w", err)
	}
	return nil
}

// ReserveTaskQueue reserves taskQueue for simulated clouds. It fails if a real worker may be using that queue.
func ReserveTaskQueue(ctx context.Context, temporal client.Client, taskQueue string) error {
	isReserved, err := isTaskQueueReserved(ctx, temporal, taskQueue)
	if err != nil || isReserved {
		return err
	}
	if err := checkTaskQueueUnused(ctx, temporal, taskQueue); err != nil {
		return fmt.Errorf("cannot reserve task queue %q for simulated clouds: %w", taskQueue, err)
	}
	_, err = temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: formatReservationID(taskQueue), TaskQueue: reservationType, StaticSummary: "Keeps real workers off a simulator's task queue",
	}, reservationType)
	if err != nil {
		return fmt.Errorf("reserve task queue %q for simulated clouds: %w", taskQueue, err)
	}
	return nil
}

func checkTaskQueueUnused(ctx context.Context, temporal client.Client, taskQueue string) error {
	const remediation = "set BERTH_TASK_QUEUE to an unused name"
	queue, err := temporal.DescribeTaskQueue(ctx, taskQueue, enumspb.TASK_QUEUE_TYPE_WORKFLOW)
	if err != nil {
		return err
	}
	if pollers := queue.GetPollers(); len(pollers) > 0 {
		return fmt.Errorf("worker %q has polled it in the last 5 minutes, and may serve real clouds; %s", pollers[0].GetIdentity(), remediation)
	}
	// The workflows on this queue are those of a simulated worker of format 1, which made no reservation.
	if taskQueue == documentedSimulatorQueue {
		return nil
	}
	page, err := temporal.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{PageSize: 1, Query: "TaskQueue = " + visibility.QuoteLiteral(taskQueue)})
	if err == nil && len(page.GetExecutions()) > 0 {
		return fmt.Errorf("it has workflow %q, which may belong to a real worker; %s", page.GetExecutions()[0].GetExecution().GetWorkflowId(), remediation)
	}
	return err
}

func isTaskQueueReserved(ctx context.Context, temporal client.Client, taskQueue string) (bool, error) {
	reservation, err := temporal.DescribeWorkflow(ctx, formatReservationID(taskQueue), "")
	if _, isNotFound := errors.AsType[*serviceerror.NotFound](err); isNotFound {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("read the reservation of task queue %q: %w", taskQueue, err)
	}
	return reservation.Status == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING, nil
}

// checkNotReserved returns ErrReserved if a real worker must not poll taskQueue.
func checkNotReserved(ctx context.Context, temporal client.Client, namespace, taskQueue string) error {
	isReserved, err := isTaskQueueReserved(ctx, temporal, taskQueue)
	if err != nil {
		return err
	}
	if isReserved {
		return fmt.Errorf("task queue %q is %w by `berth worker --sim`; use another queue, or stop that worker and terminate its open operations and the workflow %q",
			taskQueue, ErrReserved, formatReservationID(taskQueue))
	}
	// `berth dev --sim` has only the default namespace.
	if namespace != client.DefaultNamespace {
		return nil
	}
	// Any error here, such as a missing permission, comes from another server or is repeated by the next check.
	described, err := temporal.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: namespace})
	if err == nil && described.GetNamespaceInfo().GetData()[simulatedNamespaceKey] != "" {
		return fmt.Errorf("this Temporal server belongs to `berth dev --sim` and is %w; set TEMPORAL_ADDRESS to another server, or run `berth dev` without --sim", ErrReserved)
	}
	return nil
}

// awaitReservation repeats checkNotReserved until it finds a reservation, or returns nil once ctx ends. A running worker
// needs this because it reconnects to whichever server next listens on its address.
func awaitReservation(ctx context.Context, temporal client.Client, namespace, taskQueue string) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(reservationCheckInterval):
		}
		if err := checkNotReserved(ctx, temporal, namespace, taskQueue); errors.Is(err, ErrReserved) {
			return err
		}
	}
}

// guardAgainstSimulator fails if w is a real worker whose task queue is reserved, and stops w if that happens before ctx ends.
func (w *Worker) guardAgainstSimulator(ctx context.Context) error {
	if w.isSimulated {
		return nil
	}
	namespace := visibility.GetNamespace(w.temporal)
	if err := checkNotReserved(ctx, w.temporal, namespace, w.taskQueue); err != nil {
		return err
	}
	go func() {
		if err := awaitReservation(ctx, w.temporal, namespace, w.taskQueue); err != nil {
			w.logger.Error("The worker is stopping", "error", err)
			w.reservationError.Store(&err)
			w.Stop()
		}
	}()
	return nil
}
