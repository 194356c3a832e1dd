package monitor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/metrics"
	"github.com/berth/berth/internal/visibility"
)

const (
	// terminationWindow is how long a termination counts, unless a later operation resolves it. It is
	// Temporal's shortest retention period, so a termination's marker workflow outlives the window.
	terminationWindow = 24 * time.Hour
	// maxListLag bounds how late a closed workflow appears in Temporal's lists, plus the skew between the clocks.
	maxListLag = time.Minute
	// maxRepeatedDescribeCount is how many unresolved terminations one scan checks again for a reset.
	maxRepeatedDescribeCount = 20
	// markerName is the type and the task queue of the marker workflows. No worker runs them.
	markerName = "berth-termination-marker"
)

// termination is a run that Temporal has ended with no rollback: it was terminated, or exceeded its execution timeout.
type termination struct {
	operationRun
	// isResolved means that the operation never began, that a reset has continued it, or that a later one has succeeded in its place.
	isResolved  bool
	isReported  bool
	describedAt time.Time
	// searchedUntil is the time up to which the successful operations have been compared with this one.
	searchedUntil time.Time
}

func (m *Monitor) countTerminations(ctx context.Context, snapshot *metrics.Snapshot) error {
	if err := m.updateTerminations(ctx, snapshot.ReadAt); err != nil {
		return err
	}
	if err := m.resolveTerminations(ctx, snapshot.ReadAt); err != nil {
		return err
	}
	for _, t := range m.terminations {
		if !t.isResolved {
			snapshot.Clouds[t.subject.Cloud] = snapshot.Clouds[t.subject.Cloud].AddCounts(metrics.OperationCounts{TerminatedCount: 1})
		}
	}
	return nil
}

// updateTerminations makes m.terminations match Temporal's list. To detect resets, it describes
// each new run, and the unresolved ones that were described the longest ago.
func (m *Monitor) updateTerminations(ctx context.Context, now time.Time) error {
	listed := map[string]operationRun{}
	condition := "ExecutionStatus IN ('Terminated', 'TimedOut') AND " + formatClosedAfter(now.Add(-terminationWindow))
	if err := m.listOperations(ctx, condition, func(run operationRun) { listed[run.runID] = run }); err != nil {
		return err
	}
	maps.DeleteFunc(m.terminations, func(runID string, _ *termination) bool { return listed[runID].runID == "" })
	var unresolved []*termination
	for _, t := range m.terminations {
		if !t.isResolved {
			unresolved = append(unresolved, t)
		}
	}
	slices.SortFunc(unresolved, func(a, b *termination) int { return a.describedAt.Compare(b.describedAt) })
	toDescribe := unresolved[:min(len(unresolved), maxRepeatedDescribeCount)]
	for runID, run := range listed {
		if m.terminations[runID] == nil {
			// An operation that never began has changed nothing, and has no server by which a later one could resolve it.
			toDescribe = append(toDescribe, &termination{operationRun: run, isResolved: !run.hasBegun, searchedUntil: run.closedAt})
		}
	}
	for _, t := range toDescribe {
		t.describedAt = now
		isReset, err := visibility.IsReset(ctx, m.temporal, t.id, t.runID)
		if _, isDeleted := errors.AsType[*serviceerror.NotFound](err); isDeleted {
			continue
		} else if err != nil {
			return err
		}
		if isReset {
			t.isResolved, t.isReported = true, true
		}
		m.terminations[t.runID] = t
	}
	return nil
}

// resolveTerminations finds the terminations after which an operation of the same type has succeeded on the same server.
// Sending the request again is how an operator finishes a terminated operation.
func (m *Monitor) resolveTerminations(ctx context.Context, now time.Time) error {
	unresolved, since := map[target][]*termination{}, now
	for _, t := range m.terminations {
		if t.isResolved {
			continue
		}
		for _, target := range t.listTargets() {
			unresolved[target] = append(unresolved[target], t)
			if t.searchedUntil.Before(since) {
				since = t.searchedUntil
			}
		}
	}
	if len(unresolved) == 0 {
		return nil
	}
	err := m.listOperations(ctx, "ExecutionStatus = 'Completed' AND "+formatClosedAfter(since.Add(-maxListLag)), func(success operationRun) {
		for _, target := range success.listTargets() {
			for _, t := range unresolved[target] {
				t.isResolved = t.isResolved || success.closedAt.After(t.closedAt)
			}
		}
	})
	if err != nil {
		return err
	}
	for _, t := range m.terminations {
		t.searchedUntil = now
	}
	return nil
}

// target is a type of operation on a server, which is given by its ID or by its name.
type target struct{ workflowType, cloud, server string }

func (r operationRun) listTargets() (targets []target) {
	for _, server := range r.subject.Servers {
		targets = append(targets, target{r.workflowType, r.subject.Cloud, server})
	}
	return targets
}

func formatClosedAfter(t time.Time) string {
	return "CloseTime > " + visibility.QuoteLiteral(t.UTC().Format(time.RFC3339Nano))
}

// reportTerminations logs and counts each termination that no worker has reported yet.
func (m *Monitor) reportTerminations(ctx context.Context) error {
	for _, t := range m.terminations {
		if t.isReported {
			continue
		}
		if err := m.startMarker(ctx, t.runID); err == nil {
			t.describeEnd().ReportEnd(m.logger, m.meter.ForTemporal())
		} else if !temporal.IsWorkflowExecutionAlreadyStartedError(err) {
			return fmt.Errorf("record the termination of operation %s: %w", t.id, err)
		}
		t.isReported = true
	}
	return nil
}

// startMarker starts a workflow that only times out. Temporal accepts its ID once, which selects one worker to report the run.
func (m *Monitor) startMarker(ctx context.Context, runID string) error {
	_, err := m.temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: markerName + "/" + runID, TaskQueue: markerName, WorkflowExecutionTimeout: time.Second,
		WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE, WorkflowExecutionErrorWhenAlreadyStarted: true,
		// Lists leave out a workflow that has a namespace division, unless their query names it.
		TypedSearchAttributes: temporal.NewSearchAttributes(temporal.NewSearchAttributeKeyKeyword("TemporalNamespaceDivision").ValueSet(markerName)),
	}, markerName)
	return err
}

func (t *termination) describeEnd() metrics.FinishedOperation {
	operation := metrics.FinishedOperation{
		ID: t.id, Type: t.workflowType, Cloud: t.subject.Cloud, Ending: api.EndingTerminated, Duration: max(t.closedAt.Sub(t.startedAt), 0),
		Failure: api.Errorf(api.Stuck, "Temporal ended the operation with no rollback, so it may be half done. Send the request again to finish it."),
	}
	if t.hasTimedOut {
		operation.Ending = api.EndingTimedOut
	}
	if len(t.subject.Servers) > 0 {
		operation.Server = t.subject.Servers[0]
	}
	return operation
}
