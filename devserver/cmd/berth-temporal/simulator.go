package main

import (
	"context"

	"go.temporal.io/api/serviceerror"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// simulatorHeader is the gRPC header that the worker of `berth dev --sim` sends with each call.
const simulatorHeader = "berth-simulator"

// newSimulatorInterceptor returns an interceptor that rejects each poll of simulatorQueue without simulatorHeader. An
// empty simulatorQueue disables it. A worker's own check at its start is not enough: a worker with real clouds that
// outlives an earlier server on this port reconnects, and would execute the requests that are meant for the simulator.
func newSimulatorInterceptor(simulatorQueue string) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		var queue *taskqueuepb.TaskQueue
		switch poll := request.(type) {
		case *workflowservice.PollWorkflowTaskQueueRequest:
			queue = poll.GetTaskQueue()
		case *workflowservice.PollActivityTaskQueueRequest:
			queue = poll.GetTaskQueue()
		}
		if simulatorQueue != "" && queue.GetName() == simulatorQueue && len(metadata.ValueFromIncomingContext(ctx, simulatorHeader)) == 0 {
			return nil, serviceerror.NewInvalidArgumentf(
				"task queue %q is reserved for the simulated clouds of `berth dev --sim`; point this worker at another Temporal server", simulatorQueue)
		}
		return handler(ctx, request)
	}
}
