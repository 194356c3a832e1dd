package starter

import (
	"cmp"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/api"
)

// ExecuteChildWorkflow runs an operation as a child of the calling workflow, and waits for its end. api.AsError decodes its failure.
//
// If the parent times out, fails or is terminated, Temporal cancels the operation, which then rolls back or, past its commit
// point, finishes. If ctx is cancelled, the call returns only once that has happened. The operation has no timeout and no retry
// policy, whatever the parent has, since a timeout would end it with no rollback.
//
// Of the options that workflow.WithChildOptions has put into ctx, the task queue, the workflow ID, the memo and the priority apply.
// The request's request_id overrides the workflow ID.
//
// As for any child workflow, the task queue is the parent's unless ctx names another. A parent that does not run on
// one of berth's workers therefore names theirs, as in workflow.WithWorkflowTaskQueue(ctx, api.TaskQueue).
func ExecuteChildWorkflow(ctx workflow.Context, request api.Request) (*api.Result, error) {
	if err := request.Validate(); err != nil {
		return nil, err
	}
	input, err := api.Encode(request)
	if err != nil {
		return nil, api.Errorf(api.InvalidRequest, "the request cannot be encoded: %v", err)
	}
	ctx = workflow.WithChildOptions(ctx, newChildOptions(ctx, request))
	var output converter.RawValue
	if err := workflow.ExecuteChildWorkflow(ctx, request.Workflow(), input).Get(ctx, &output); err != nil {
		return nil, err
	}
	result := &api.Result{}
	return result, api.Decode(output, result)
}

func newChildOptions(ctx workflow.Context, request api.Request) workflow.ChildWorkflowOptions {
	inherited := workflow.GetChildWorkflowOptions(ctx)
	options := workflow.ChildWorkflowOptions{
		TaskQueue: inherited.TaskQueue, Memo: inherited.Memo, Priority: inherited.Priority,
		// With no ID, the SDK derives a unique one from the parent's run ID.
		WorkflowID:    cmp.Or(request.GetRequestId(), inherited.WorkflowID),
		StaticSummary: formatSummary(request),
		// The default policy terminates the child, which could leave a server stopped and its volumes detached.
		ParentClosePolicy:   enumspb.PARENT_CLOSE_POLICY_REQUEST_CANCEL,
		WaitForCancellation: true,
	}
	if request.GetRequestId() != "" {
		options.WorkflowIDReusePolicy = enumspb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE
	}
	return options
}
