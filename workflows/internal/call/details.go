package call

import "go.temporal.io/sdk/workflow"

// PublishDetails keeps what the Web UI shows of a workflow up to date. That writes nothing to its history.
func PublishDetails(ctx workflow.Context, formatDetails func() string) {
	workflow.Go(IgnoreCancel(ctx), func(ctx workflow.Context) {
		// The SDK evaluates the condition whenever anything in the workflow has progressed, and it never holds.
		_ = workflow.Await(ctx, func() bool {
			workflow.SetCurrentDetails(ctx, formatDetails())
			return false
		})
	})
}
