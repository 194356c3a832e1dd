package monitor_test

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/metrics"
	"github.com/berth/berth/internal/monitor"
)

const pageLatency = 200 * time.Millisecond

// fakeList is a Temporal server that has only open operations. A page token is the number of the page.
type fakeList struct {
	client.Client
	open      []*workflowpb.WorkflowExecutionInfo
	callCount atomic.Int64
}

func (f *fakeList) addOperations(t *testing.T, count int, subject api.Subject, age time.Duration) {
	memo, err := converter.GetDefaultDataConverter().ToPayload(subject)
	require.NoError(t, err)
	f.open = append(f.open, slices.Repeat([]*workflowpb.WorkflowExecutionInfo{{
		ExecutionTime: timestamppb.New(time.Now().Add(-age)), Memo: &commonpb.Memo{Fields: map[string]*commonpb.Payload{api.SubjectMemo: memo}},
	}}, count)...)
}

func (f *fakeList) ListWorkflow(_ context.Context, request *workflowservice.ListWorkflowExecutionsRequest) (*workflowservice.ListWorkflowExecutionsResponse, error) {
	f.callCount.Add(1)
	time.Sleep(pageLatency)
	response, pageIndex := &workflowservice.ListWorkflowExecutionsResponse{}, 0
	if token := request.GetNextPageToken(); len(token) > 0 {
		pageIndex = int(token[0])
	}
	if strings.Contains(request.GetQuery(), "'Running'") {
		pages := slices.Collect(slices.Chunk(f.open, int(request.GetPageSize())))
		if response.Executions = pages[pageIndex]; pageIndex+1 < len(pages) {
			response.NextPageToken = []byte{byte(pageIndex + 1)}
		}
	}
	return response, nil
}

func TestTenThousandOperationsAreCountedInASmallShareOfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const duration = 4 * time.Minute
		temporal, meter := &fakeList{}, metrics.New()
		temporal.addOperations(t, 9999, api.Subject{Cloud: "aws"}, time.Minute)
		temporal.addOperations(t, 1, api.Subject{Cloud: "aws", DryRun: true}, 2*time.Hour)
		temporal.addOperations(t, 1, api.Subject{Cloud: "aws"}, -time.Hour)
		temporal.addOperations(t, 1, api.Subject{Cloud: "aws", Paused: true}, time.Hour)
		temporal.addOperations(t, 1, api.Subject{Cloud: "users-text"}, time.Minute)
		temporal.addOperations(t, 1, api.Subject{}, 0)
		meter.SetCloudNames([]string{"aws"})

		go monitor.New(temporal, "berth", meter, slog.New(slog.DiscardHandler)).Run(t.Context())
		time.Sleep(duration)

		assert.Less(t, time.Duration(temporal.callCount.Load())*pageLatency, duration/20)
		assert.Equal(t, []string{`{cloud="aws"} 10000`, `{cloud="unknown"} 2`}, scrapeSeries(meter, "berth_operations_open", "berth"))
		assert.Equal(t, []string{`{cloud="aws"} 1`, `{cloud="unknown"} 0`}, scrapeSeries(meter, "berth_operations_paused", "berth"))
		assert.Equal(t, []string{`{cloud="aws"} 3840`, `{cloud="unknown"} 300`}, scrapeSeries(meter, "berth_operations_oldest_age_seconds", "berth"))
	})
}

// fakeTerminations is a Temporal server that has only terminated operations.
type fakeTerminations struct {
	client.Client
	runs          []*workflowpb.WorkflowExecutionInfo
	resetRunID    string
	describeCount int
}

func (f *fakeTerminations) ListWorkflow(_ context.Context, request *workflowservice.ListWorkflowExecutionsRequest) (*workflowservice.ListWorkflowExecutionsResponse, error) {
	response := &workflowservice.ListWorkflowExecutionsResponse{}
	if strings.Contains(request.GetQuery(), "'Terminated'") {
		response.Executions = f.runs
	}
	return response, nil
}

func (f *fakeTerminations) DescribeWorkflow(context.Context, string, string) (*client.WorkflowExecutionDescription, error) {
	f.describeCount++
	description := &client.WorkflowExecutionDescription{}
	description.RawResponse = &workflowservice.DescribeWorkflowExecutionResponse{WorkflowExtendedInfo: &workflowpb.WorkflowExecutionExtendedInfo{ResetRunId: f.resetRunID}}
	return description, nil
}

func (*fakeTerminations) ExecuteWorkflow(context.Context, client.StartWorkflowOptions, any, ...any) (client.WorkflowRun, error) {
	return nil, serviceerror.NewWorkflowExecutionAlreadyStarted("another worker has reported it", "", "")
}

func TestATerminationIsResolvedIfItNeverBeganOrIsResetLater(t *testing.T) {
	memo, err := converter.GetDefaultDataConverter().ToPayload(api.Subject{Cloud: "aws", Servers: []string{"db"}})
	require.NoError(t, err)
	temporal, meter := &fakeTerminations{runs: []*workflowpb.WorkflowExecutionInfo{{Execution: &commonpb.WorkflowExecution{RunId: "not-begun"}}}}, metrics.New()
	for index := range 30 {
		temporal.runs = append(temporal.runs, &workflowpb.WorkflowExecutionInfo{
			Execution: &commonpb.WorkflowExecution{RunId: strconv.Itoa(index)}, Memo: &commonpb.Memo{Fields: map[string]*commonpb.Payload{api.SubjectMemo: memo}},
		})
	}
	meter.SetCloudNames([]string{"aws"})
	m := monitor.New(temporal, "berth", meter, slog.New(slog.DiscardHandler))

	for _, expected := range []struct {
		gauge         string
		describeCount int
	}{{"30", 31}, {"10", 20}, {"0", 10}, {"0", 0}} {
		require.NoError(t, m.ScanOperations(t.Context()))
		assert.Equal(t, []string{`{cloud="aws"} ` + expected.gauge, `{cloud="unknown"} 0`}, scrapeSeries(meter, "berth_operations_terminated", "berth"))
		assert.Equal(t, expected.describeCount, temporal.describeCount)
		temporal.resetRunID, temporal.describeCount = "next", 0
	}
}
