package metrics

import (
	"cmp"
	"fmt"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/api"
)

// requestSummary is what an operation's metrics and its log line say about its request.
type requestSummary struct {
	cloud, server string
	isDryRun      bool
	begunAt       time.Time
}

type requestKey struct{}

// WithRequest returns a context in which metrics have the request's cloud as a label, and a dry run records none.
// The operation's duration counts from this call, because the workflow's start time precedes any start delay.
func WithRequest(ctx workflow.Context, request api.Request) workflow.Context {
	return workflow.WithValue(ctx, requestKey{}, requestSummary{request.GetCloud(), request.GetServer(), request.GetDryRun(), workflow.Now(ctx)})
}

func getRequest(ctx workflow.Context) requestSummary {
	request, _ := ctx.Value(requestKey{}).(requestSummary)
	return request
}

// ReportOperation logs and counts the end of the workflow's operation, unless the workflow is
// being replayed. ending is a value of api.Operation.Ending, and failure is nil after a success.
func ReportOperation(ctx workflow.Context, ending string, failure error) {
	info, request := workflow.GetInfo(ctx), getRequest(ctx)
	if workflow.IsReplaying(ctx) || !markReported(info.WorkflowExecution) {
		return
	}
	FinishedOperation{
		ID: info.WorkflowExecution.ID, Type: info.WorkflowType.Name, Cloud: request.cloud, Server: request.server, IsDryRun: request.isDryRun,
		Ending: ending, Failure: failure, Duration: workflow.Now(ctx).Sub(request.begunAt),
	}.ReportEnd(workflow.GetLogger(ctx), workflow.GetMetricsHandler(ctx))
}

var reportedRuns = mustCreate(lru.New[workflow.Execution, struct{}](1000))

// markReported returns false if this process has reported the run already. Temporal retries a run's last workflow task if a
// signal has arrived during it, or if its result could not be stored, and the SDK does not treat that retry as a replay.
//
//workflowcheck:ignore
func markReported(run workflow.Execution) bool {
	wasReported, _ := reportedRuns.ContainsOrAdd(run, struct{}{})
	return !wasReported
}

// FinishedOperation describes an operation that has ended.
type FinishedOperation struct {
	ID, Type, Cloud, Server string
	IsDryRun                bool
	// Ending is a value of api.Operation.Ending.
	Ending string
	// Failure is nil after a success.
	Failure  error
	Duration time.Duration
}

// ReportEnd writes the operation's log line and, unless it was a dry run, records it in berth_operation_seconds.
func (o FinishedOperation) ReportEnd(logger log.Logger, handler client.MetricsHandler) {
	// The names in an invalid request may have any length.
	const nameFormat = "%.256s"
	fields := []any{
		"id", o.ID, "type", o.Type, "cloud", fmt.Sprintf(nameFormat, o.Cloud), "server", fmt.Sprintf(nameFormat, o.Server),
		"ending", o.Ending, "duration_seconds", o.Duration.Seconds(),
	}
	outcome, writeLine := o.Ending, logger.Info
	if o.Failure != nil {
		failureType := string(api.TypeOf(o.Failure))
		fields, writeLine = append(fields, "failure_type", failureType, "error", o.Failure.Error()), logger.Warn
		if o.Ending != api.EndingTerminated && o.Ending != api.EndingTimedOut {
			outcome = cmp.Or(failureType, o.Ending)
		}
	}
	if o.IsDryRun {
		logger.Info("dry run finished", fields...)
		return
	}
	writeLine("operation finished", fields...)
	handler.WithTags(map[string]string{cloudLabel: o.Cloud, "workflow_type": o.Type, "outcome": outcome}).Timer(operationTimer.name).Record(o.Duration)
}
