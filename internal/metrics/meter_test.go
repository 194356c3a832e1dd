package metrics_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/metrics"
)

func scrapeLines(t *testing.T, meter *metrics.Meter) []string {
	t.Helper()
	response := httptest.NewRecorder()
	meter.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(t, http.StatusOK, response.Code, response.Body.String())
	return strings.Split(response.Body.String(), "\n")
}

func filterByPrefix(lines []string, prefix string) (matches []string) {
	for _, line := range lines {
		if strings.HasPrefix(line, prefix) {
			matches = append(matches, line)
		}
	}
	return matches
}

// buildHistogramLines returns the series of a histogram with one observation, in the documented buckets.
func buildHistogramLines(name, labels string, seconds float64) (lines []string) {
	for _, bound := range []float64{0.05, 0.2, 0.8, 3.2, 12.8, 51.2, 204.8, 819.2, 3276.8} {
		count := 0
		if seconds <= bound {
			count = 1
		}
		lines = append(lines, fmt.Sprintf(`%s_bucket{%s,le="%v"} %d`, name, labels, bound, count))
	}
	return append(lines, fmt.Sprintf(`%s_bucket{%s,le="+Inf"} 1`, name, labels),
		fmt.Sprintf("%s_sum{%s} %v", name, labels, seconds), fmt.Sprintf("%s_count{%s} 1", name, labels))
}

func TestWorkflowTimersHaveTheDocumentedNamesLabelsAndBuckets(t *testing.T) {
	meter := metrics.New()
	meter.SetCloudNames([]string{"aws"})
	attach := func(ctx workflow.Context) error {
		// The test environment has no start delay, so a timer separates the start time from the operation's beginning.
		if err := workflow.Sleep(ctx, time.Hour); err != nil {
			return err
		}
		ctx = metrics.WithRequest(ctx, &api.AttachRequest{Cloud: "aws"})
		// A dry run records nothing.
		metrics.RecordLockWait(metrics.WithRequest(ctx, &api.AttachRequest{Cloud: "aws", DryRun: true}), "volume", time.Second)
		metrics.RecordLockWait(ctx, "volume", 100*time.Millisecond)
		metrics.RecordStep(ctx, "attach", "failed", 2*time.Second)
		err := workflow.Sleep(ctx, time.Minute)
		// A retry of the last workflow task makes the second call.
		metrics.ReportOperation(ctx, api.EndingDone, nil)
		metrics.ReportOperation(ctx, api.EndingDone, nil)
		return err
	}
	var suite testsuite.WorkflowTestSuite
	// A worker adds these tags to every workflow's metrics, and the test environment does not.
	suite.SetMetricsHandler(meter.ForTemporal().WithTags(map[string]string{"namespace": "default", "task_queue": "berth", "workflow_type": "Attach"}))
	environment := suite.NewTestWorkflowEnvironment()
	environment.SetStartTime(time.Now())
	environment.SetStartWorkflowOptions(client.StartWorkflowOptions{ID: rand.Text()})
	environment.RegisterWorkflowWithOptions(attach, workflow.RegisterOptions{Name: api.AttachWorkflow})

	environment.ExecuteWorkflow(api.AttachWorkflow)

	require.NoError(t, environment.GetWorkflowError())
	lines := scrapeLines(t, meter)
	for name, expected := range map[string]struct {
		labels  string
		seconds float64
	}{
		"berth_lock_wait_seconds": {`cloud="aws",kind="volume"`, 0.1},
		"berth_step_seconds":      {`cloud="aws",outcome="failed",step="attach"`, 2},
		"berth_operation_seconds": {`cloud="aws",outcome="done",workflow_type="Attach"`, 60},
	} {
		assert.Contains(t, lines, "# TYPE "+name+" histogram")
		assert.Equal(t, buildHistogramLines(name, expected.labels, expected.seconds), filterByPrefix(lines, name))
	}
}

func TestSDKMetricsAreServed(t *testing.T) {
	meter := metrics.New()
	handler := meter.ForTemporal().WithTags(map[string]string{"namespace": "default"})

	// The SDK gives one metric different sets of tags, which a plain Prometheus vector would reject.
	handler.Counter("temporal_workflow_task_execution_failed").Inc(1)
	handler.WithTags(map[string]string{"failure_reason": "NonDeterminismError"}).Counter("temporal_workflow_task_execution_failed").Inc(2)
	handler.Gauge("temporal_sticky_cache_size").Update(7)
	handler.Timer("temporal_request_latency").Record(3 * time.Millisecond)

	assert.Subset(t, scrapeLines(t, meter), []string{
		`temporal_workflow_task_execution_failed_total{namespace="default"} 1`,
		`temporal_workflow_task_execution_failed_total{failure_reason="NonDeterminismError",namespace="default"} 2`,
		`temporal_sticky_cache_size{namespace="default"} 7`,
		`temporal_request_latency_seconds_bucket{namespace="default",le="0.001"} 0`,
		`temporal_request_latency_seconds_bucket{namespace="default",le="0.004"} 1`,
	})
}

func TestCallsAndThrottlesAreCounted(t *testing.T) {
	meter := metrics.New()
	assert.Contains(t, scrapeLines(t, meter), "berth_cloud_throttles_total 0")
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()

	for range 2 {
		request, err := http.NewRequestWithContext(meter.CountCalls(t.Context()), http.MethodGet, server.URL, nil)
		require.NoError(t, err)
		response, err := server.Client().Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
	}
	for _, err := range []error{nil, errors.New("unclassified"), fault.New(fault.Busy, "busy"), fault.New(fault.Throttled, "throttled")} {
		meter.CountThrottle(err)
	}

	assert.Equal(t, []string{fmt.Sprintf(`berth_cloud_calls_total{endpoint="%s"} 2`, server.Listener.Addr()), "berth_cloud_throttles_total 1"},
		filterByPrefix(scrapeLines(t, meter), "berth_cloud_"))
}

func TestGoAndProcessMetricsAreServed(t *testing.T) {
	lines := scrapeLines(t, metrics.New())

	assert.Len(t, filterByPrefix(lines, "go_goroutines "), 1)
	assert.Len(t, filterByPrefix(lines, "process_cpu_seconds_total "), 1)
}

func TestNilMeterCountsNothing(t *testing.T) {
	var meter *metrics.Meter

	assert.Equal(t, t.Context(), meter.CountCalls(t.Context()))
	assert.Equal(t, client.MetricsNopHandler, meter.ForTemporal())
	assert.NotPanics(t, func() { meter.CountThrottle(fault.New(fault.Throttled, "throttled")) })
}

func TestNewBuildsNoExporter(t *testing.T) {
	assert.Less(t, testing.AllocsPerRun(10, func() { metrics.New() }), 10.0)
}
