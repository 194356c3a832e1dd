package activities

import (
	"context"
	"fmt"
	"iter"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/activity"

	"github.com/berth/berth/internal/visibility"
)

// listExecutions yields the workflow runs on the activity's task queue that match a visibility filter. An error ends the sequence.
func listExecutions(ctx context.Context, filter string) iter.Seq2[*workflowpb.WorkflowExecutionInfo, error] {
	return func(yield func(*workflowpb.WorkflowExecutionInfo, error) bool) {
		for info, err := range visibility.ListRuns(ctx, activity.GetClient(ctx), activity.GetInfo(ctx).TaskQueue, filter) {
			if err != nil {
				err = fmt.Errorf("cannot list the earlier operations in Temporal: %w", err)
			}
			if !yield(info, err) {
				return
			}
		}
	}
}
