package main

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/serviceerror"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/metadata"
)

func TestAccessIsRestricted(t *testing.T) {
	queue := &taskqueuepb.TaskQueue{Name: newStartOptions("").TaskQueue}
	server := startProcess(t, "--db", newDBPath(t), "--simulator-queue", queue.GetName())

	t.Run("the Web UI accepts only a loopback Host header", func(t *testing.T) {
		for host, expected := range map[string]int{
			"127.0.0.1:8233": http.StatusOK, "localhost": http.StatusOK, "LOCALHOST:9000": http.StatusOK, "[::1]:8233": http.StatusOK,
			"example.com:8233": http.StatusForbidden, "localhost.example.com": http.StatusForbidden,
			"127.0.0.1.example.com": http.StatusForbidden, "192.0.2.7": http.StatusForbidden,
		} {
			for _, path := range []string{"/", "/api/v1/settings", "/api/v1/namespaces/default/workflows"} {
				request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.UI+path, nil)
				require.NoError(t, err)
				request.Host = host
				response, err := http.DefaultClient.Do(request)
				require.NoError(t, err)
				require.NoError(t, response.Body.Close())
				assert.Equal(t, expected, response.StatusCode, "%s%s", host, path)
			}
		}
	})

	t.Run("only the simulator polls its queue", func(t *testing.T) {
		// Temporal rejects a poll without a deadline.
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		c := server.dialClient(t)
		_, err := c.ExecuteWorkflow(t.Context(), newStartOptions("simulated"), awaitFinish)
		require.NoError(t, err)
		poll := &workflowservice.PollWorkflowTaskQueueRequest{Namespace: namespace, TaskQueue: queue}

		_, err = c.WorkflowService().PollWorkflowTaskQueue(ctx, poll)
		require.ErrorAs(t, err, new(*serviceerror.InvalidArgument))
		_, err = c.WorkflowService().PollActivityTaskQueue(ctx, &workflowservice.PollActivityTaskQueueRequest{Namespace: namespace, TaskQueue: queue})
		require.ErrorContains(t, err, "reserved for the simulated clouds")

		task, err := c.WorkflowService().PollWorkflowTaskQueue(metadata.AppendToOutgoingContext(ctx, simulatorHeader, "true"), poll)
		require.NoError(t, err)
		assert.Equal(t, "simulated", task.GetWorkflowExecution().GetWorkflowId())
	})
}
