package visibility

import (
	"context"
	"iter"
	"strings"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/berth/berth/api"
)

// QuoteLiteral returns text as a string literal of a visibility query, so that it cannot change the query's syntax.
func QuoteLiteral(text string) string {
	return "'" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(text) + "'"
}

// FormatOperationFilter returns the condition that matches the workflow types of all operations.
func FormatOperationFilter() string {
	return "WorkflowType IN ('" + strings.Join(api.OperationTypes(), "', '") + "')"
}

// ListRuns yields the workflow runs on taskQueue that match the query condition filter. An error ends the sequence.
func ListRuns(ctx context.Context, temporal client.Client, taskQueue, filter string) iter.Seq2[*workflowpb.WorkflowExecutionInfo, error] {
	const pageSize = 1000
	return func(yield func(*workflowpb.WorkflowExecutionInfo, error) bool) {
		request := &workflowservice.ListWorkflowExecutionsRequest{PageSize: pageSize, Query: "TaskQueue = " + QuoteLiteral(taskQueue) + " AND " + filter}
		for hasMore := true; hasMore; hasMore = len(request.GetNextPageToken()) > 0 {
			page, err := temporal.ListWorkflow(ctx, request)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, info := range page.GetExecutions() {
				if !yield(info, nil) {
					return
				}
			}
			request.NextPageToken = page.GetNextPageToken()
		}
	}
}
