//go:build e2e

package upgrade_test

import (
	"context"
	"fmt"
	"strings"

	"go.temporal.io/api/workflowservice/v1"

	"github.com/berth/berth/api"
	"github.com/berth/berth/starter"
)

// phase is how far a workflow has come under the released build.
type phase string

const (
	planning         phase = "planning"
	queued           phase = "queued"
	awaitingApproval phase = "awaiting approval"
	// running is before the commit point, and committed is after it.
	running     phase = "running"
	committed   phase = "committed"
	rollingBack phase = "rolling back"
	closed      phase = "closed"
)

// trackedWorkflow is a workflow's state at the upgrade. The fixtures include the history of each.
type trackedWorkflow struct {
	id     string
	phase  phase
	paused bool
	// mutexName is set for a mutex, whose workflow ID is no valid file name.
	mutexName string
}

// waitForState waits until a workflow has the state that it is to have at the upgrade, and tracks it.
func (e *environment) waitForState(w trackedWorkflow) {
	e.t.Helper()
	e.waitUntil(func(ctx context.Context) error { return w.checkState(ctx, e.client) })
	e.tracked = append(e.tracked, w)
}

// checkState compares the state with what the released build reports. That build does
// not report its commit point, so each scenario's faults determine on which side of it an operation is.
func (w trackedWorkflow) checkState(ctx context.Context, client *starter.Client) error {
	if w.phase != closed && w.mutexName == "" {
		return checkProgress(ctx, client, w.id, w.matchesProgress)
	}
	description, err := describeWorkflow(ctx, client, w.id)
	if info := description.GetWorkflowExecutionInfo(); err == nil && (info.GetCloseTime() != nil) != (w.phase == closed) {
		return fmt.Errorf("workflow %s has the status %s, expected the phase %q", w.id, info.GetStatus(), w.phase)
	}
	return err
}

func (w trackedWorkflow) matchesProgress(progress *api.Progress) bool {
	if w.paused {
		return isPaused(progress) && strings.Contains(progress.GetPauseReason(), "needs approval") == (w.phase == awaitingApproval)
	}
	switch w.phase {
	case planning:
		return progress.GetState() == api.StatePlanning
	case queued:
		return progress.GetState() == api.StatePlanning && strings.Contains(progress.GetWaitingFor(), ", behind ")
	case rollingBack:
		return progress.GetState() == api.StateRollingBack
	default:
		return progress.GetState() == api.StateRunning
	}
}

// describeWorkflow returns Temporal's description of the latest run of any workflow, whether or not it is an operation.
func describeWorkflow(ctx context.Context, client *starter.Client, workflowID string) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	description, err := client.Temporal.DescribeWorkflow(ctx, workflowID, "")
	if err != nil {
		return nil, err
	}
	return description.RawResponse, nil
}
