// Package upgrade continues the operations that format 1 has left open.
//
// Today's engine cannot replay their histories. A worker therefore resets each such run to its
// start, which keeps its workflow ID and its parent. The new run reads the old history, plans from
// the state that the old run had observed, and enters that plan at the position that the old run had reached.
package upgrade

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

const (
	formatChangeID = "format"
	currentFormat  = 2
)

// resetTypes are the workflow types to reset. The histories of all other types still replay.
var resetTypes = []string{api.AttachWorkflow, api.DetachWorkflow, api.MoveWorkflow, api.DestroyWorkflow, api.ReplaceInstanceWorkflow}

// IsResetType reports whether open runs of the workflow type are reset, as opposed to replayed.
func IsResetType(workflowType string) bool { return slices.Contains(resetTypes, workflowType) }

// RecordFormat must be an operation's first command. On a history of format 1 it
// fails the workflow task, which leaves the run as it is until a worker resets it.
func RecordFormat(ctx workflow.Context) {
	workflow.GetVersion(ctx, formatChangeID, currentFormat, currentFormat)
}

// IsReset reports whether this run was created by a reset to the start. It is recorded, because a later reset changes the run ID again.
func IsReset(ctx workflow.Context) (isReset bool) {
	_ = workflow.SideEffect(ctx, func(ctx workflow.Context) any { // A bool always decodes.
		info := workflow.GetInfo(ctx)
		return info.WorkflowExecution.RunID != info.OriginalRunID
	}).Get(&isReset)
	return isReset
}

// ReadCheckpoint returns nil unless the calling run was reset from one of format 1.
const ReadCheckpoint activities.Read[activities.None, *Checkpoint] = "ReadFormat1Checkpoint"

// Client resets runs of format 1, and reads their histories.
type Client struct {
	Temporal client.Client
	Clouds   activities.Clouds
}

// Register adds ReadCheckpoint to a worker.
func (c *Client) Register(registry worker.ActivityRegistry) {
	ReadCheckpoint.Register(registry, c.readCheckpoint)
}

// StartResetting returns after one call of resetOpenRuns, and repeats that in the background until ctx ends.
// A worker calls it before it polls, so that no mutex passes its lock on while a queued run is yet to be reset.
func (c *Client) StartResetting(ctx context.Context, taskQueue string, logger log.Logger) {
	reset := func() {
		if err := c.resetOpenRuns(ctx, taskQueue); err != nil && ctx.Err() == nil {
			logger.Warn("could not check for open operations of format 1; trying again later", "error", err)
		}
	}
	reset()
	go func() {
		// Temporal's lists lag, so a run that began just before the upgrade may appear only later.
		const maxInterval = 5 * time.Minute
		for interval := 5 * time.Second; ; interval = min(2*interval, maxInterval) {
			select {
			case <-time.After(interval):
				reset()
			case <-ctx.Done():
				return
			}
		}
	}()
}

// resetOpenRuns resets each open operation of format 1 on the task queue. It is safe to repeat, on several workers at once.
func (c *Client) resetOpenRuns(ctx context.Context, taskQueue string) error {
	request := &workflowservice.ListWorkflowExecutionsRequest{
		Query: "ExecutionStatus = 'Running' AND WorkflowType IN ('" + strings.Join(resetTypes, "', '") + "')",
	}
	// The list is complete before the first reset, because resets would shift its pages.
	var executions []*commonpb.WorkflowExecution
	for hasMore := true; hasMore; hasMore = len(request.GetNextPageToken()) > 0 {
		page, err := c.Temporal.ListWorkflow(ctx, request)
		if err != nil {
			return fmt.Errorf("list the open operations: %w", err)
		}
		for _, info := range page.GetExecutions() {
			// RecordFormat sets this attribute, which spares reading the histories of today's runs.
			if info.GetTaskQueue() == taskQueue && info.GetSearchAttributes().GetIndexedFields()["TemporalChangeVersion"] == nil {
				executions = append(executions, info.GetExecution())
			}
		}
		request.NextPageToken = page.GetNextPageToken()
	}
	var errs []error
	for _, execution := range executions {
		// The client has filled its namespace into the list's request, and does not do so for a reset.
		if err := c.resetRun(ctx, request.GetNamespace(), execution); err != nil {
			errs = append(errs, fmt.Errorf("reset operation %s: %w", execution.GetWorkflowId(), err))
		}
	}
	return errors.Join(errs...)
}

func (c *Client) resetRun(ctx context.Context, namespace string, execution *commonpb.WorkflowExecution) error {
	events, err := c.readHistory(ctx, execution.GetWorkflowId(), execution.GetRunId())
	if err != nil || !isFormat1(events) {
		return err
	}
	// The list lags, and resetting a run that has closed would bring it back to life.
	described, err := c.Temporal.DescribeWorkflow(ctx, execution.GetWorkflowId(), execution.GetRunId())
	if err != nil || described.Status != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return err
	}
	_, err = c.Temporal.ResetWorkflowExecution(ctx, &workflowservice.ResetWorkflowExecutionRequest{
		Namespace: namespace, WorkflowExecution: execution, WorkflowTaskFinishEventId: events[findFirstCompletedTask(events)].GetEventId(),
		Reason: "berth was upgraded from format 1",
		// Two workers that reset the same run send the same request ID, so Temporal applies only one.
		RequestId: execution.GetRunId(),
		// The checkpoint accounts for the old signals. Delivered again, a resume would end a pause that it was not meant for.
		ResetReapplyExcludeTypes: []enumspb.ResetReapplyExcludeType{enumspb.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL},
	})
	return err
}

func (c *Client) readCheckpoint(ctx context.Context, _ activities.None) (*Checkpoint, error) {
	execution := activity.GetInfo(ctx).WorkflowExecution
	events, err := c.readHistory(ctx, execution.ID, execution.RunID)
	if err != nil {
		return nil, err
	}
	// A reset appears as a failed workflow task that names the earlier run.
	var baseRunID string
	for _, event := range events {
		if failed := event.GetWorkflowTaskFailedEventAttributes(); failed.GetCause() == enumspb.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW {
			baseRunID = failed.GetBaseRunId()
		}
	}
	if baseRunID == "" {
		return nil, nil
	}
	if events, err = c.readHistory(ctx, execution.ID, baseRunID); err != nil || !isFormat1(events) {
		return nil, err
	}
	return NewCheckpoint(events, func(cloudName string) (cloud.Driver, error) { return c.Clouds.GetDriver(ctx, cloudName) })
}

func (c *Client) readHistory(ctx context.Context, workflowID, runID string) (events []*historypb.HistoryEvent, _ error) {
	for iterator := c.Temporal.GetWorkflowHistory(ctx, workflowID, runID, false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); iterator.HasNext(); {
		event, err := iterator.Next()
		if err != nil {
			return nil, fault.Errorf(fault.Busy, "read the history of run %s: %v", runID, err)
		}
		events = append(events, event)
	}
	return events, nil
}

func findFirstCompletedTask(events []*historypb.HistoryEvent) int {
	return slices.IndexFunc(events, func(e *historypb.HistoryEvent) bool {
		return e.GetEventType() == enumspb.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
	})
}

// isFormat1 reports whether a worker has begun the run, without RecordFormat. A run that none has begun needs no reset.
func isFormat1(events []*historypb.HistoryEvent) bool {
	return findFirstCompletedTask(events) >= 0 && !slices.ContainsFunc(events, func(e *historypb.HistoryEvent) bool {
		marker := e.GetMarkerRecordedEventAttributes()
		return marker.GetMarkerName() == "Version" && decodePayloads[string](marker.GetDetails()["change-id"]) == formatChangeID
	})
}

// decodePayloads returns the first payload's JSON as a T. What is absent or has another shape gives zero values.
func decodePayloads[T any](payloads *commonpb.Payloads) (value T) {
	if all := payloads.GetPayloads(); len(all) > 0 {
		_ = json.Unmarshal(all[0].GetData(), &value)
	}
	return value
}
