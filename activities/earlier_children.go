package activities

import (
	"context"
	"errors"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/activity"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/visibility"
)

// ListEarlierChildren returns the open children of earlier runs under the calling rollout's workflow ID. It
// describes the children's IDs in order until one is unused, because Temporal's list may omit a recent workflow.
// For a dry run, it returns only dry runs.
func (a *Activities) ListEarlierChildren(ctx context.Context, isDryRun bool) (children []*api.Member, err error) {
	rolloutID := activity.GetInfo(ctx).WorkflowExecution.ID
	for index, isUsed := 0, true; isUsed && index < api.MaxServers; index++ {
		isUsed = false
		for _, isChildDryRun := range []bool{true, false} {
			id := plan.FormatChildID(rolloutID, index, isChildDryRun)
			info, err := describeWorkflow(ctx, id)
			if err != nil {
				return nil, err
			}
			isUsed = isUsed || info != nil
			if isOpen(info) && info.GetParentExecution().GetWorkflowId() == rolloutID && (isChildDryRun || !isDryRun) {
				children = append(children, newEarlierChild(id, visibility.DecodeSubject(info)))
			}
		}
	}
	return children, nil
}

func newEarlierChild(id string, subject api.Subject) *api.Member {
	child := &api.Member{Operation: id, Server: id, State: api.StateRunning}
	if len(subject.Servers) > 0 {
		child.Server = subject.Servers[0]
	}
	if subject.Paused {
		child.State, child.Detail = api.StatePaused, "An earlier run of this rollout began it as operation "+id+", whose progress has the reason."
	}
	return child
}

// AwaitOperation waits until no run with the workflow ID is open, and returns api.StateDone or api.StateFailed.
func (a *Activities) AwaitOperation(ctx context.Context, id string) (string, error) {
	for ctx.Err() == nil {
		// The workflow's own failure is an error here too, and a reset continues it in another run, so only a description is conclusive.
		_ = activity.GetClient(ctx).GetWorkflow(ctx, id, "").Get(ctx, nil)
		switch info, err := describeWorkflow(ctx, id); {
		case err != nil, isOpen(info):
			time.Sleep(a.Timing.Backoff)
		case info.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED:
			return api.StateDone, nil
		default:
			return api.StateFailed, nil
		}
	}
	return "", ctx.Err()
}

// describeWorkflow returns the latest run with the workflow ID, or nil if there is none.
func describeWorkflow(ctx context.Context, id string) (*workflowpb.WorkflowExecutionInfo, error) {
	response, err := activity.GetClient(ctx).DescribeWorkflow(ctx, id, "")
	if _, isNotFound := errors.AsType[*serviceerror.NotFound](err); isNotFound {
		return nil, nil
	} else if err != nil {
		return nil, fault.Errorf(fault.Unavailable, "describe workflow %q: %v", id, err)
	}
	return response.RawResponse.GetWorkflowExecutionInfo(), nil
}

func isOpen(info *workflowpb.WorkflowExecutionInfo) bool {
	return info.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING
}
