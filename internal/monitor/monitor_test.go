package monitor_test

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	sdkworker "go.temporal.io/sdk/worker"
	"go.uber.org/zap/zapcore"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/logs"
	"github.com/berth/berth/internal/metrics"
	"github.com/berth/berth/internal/monitor"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/worker"
	"github.com/berth/berth/starter"
)

func TestMain(m *testing.M) { berthtest.RunTests(m) }

type logLine struct {
	Message         string  `json:"msg"`
	ID              string  `json:"id"`
	Type            string  `json:"type"`
	Cloud           string  `json:"cloud"`
	Server          string  `json:"server"`
	Ending          string  `json:"ending"`
	FailureType     string  `json:"failure_type"`
	DurationSeconds float64 `json:"duration_seconds"`
}

// logRecorder keeps the lines of finished operations.
type logRecorder struct {
	mutex sync.Mutex
	lines []logLine
}

func (r *logRecorder) Write(data []byte) (int, error) {
	if !bytes.Contains(data, []byte(`"msg":"operation finished"`)) {
		return len(data), nil
	}
	var line logLine
	err := json.Unmarshal(data, &line)
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.lines = append(r.lines, line)
	return len(data), err
}

// listLines returns the lines without their durations, which must be positive.
func (r *logRecorder) listLines(t *testing.T) (lines []logLine) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, line := range r.lines {
		assert.Positive(t, line.DurationSeconds)
		line.Message, line.DurationSeconds = "", 0
		lines = append(lines, line)
	}
	return lines
}

// scrapeSeries returns the series of one metric, without its name and the label task_queue.
func scrapeSeries(meter *metrics.Meter, name, taskQueue string) (series []string) {
	response := httptest.NewRecorder()
	meter.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.SplitSeq(response.Body.String(), "\n") {
		if rest, isMatch := strings.CutPrefix(line, name+"{"); isMatch {
			series = append(series, "{"+strings.Replace(rest, `,task_queue="`+taskQueue+`"`, "", 1))
		}
	}
	return series
}

// fixture is a worker whose log and metrics the test can read. The test runs the monitors' scans itself.
type fixture struct {
	*berthtest.Env
	t     *testing.T
	log   *logRecorder
	meter *metrics.Meter
}

func newFixture(t *testing.T) fixture {
	f := fixture{berthtest.New(t, "aws", func(s *berthtest.Settings) { s.NoWorker = true }), t, &logRecorder{}, metrics.New()}
	temporal, err := client.DialContext(t.Context(), client.Options{
		HostPort: f.TemporalAddress, Logger: logs.ForTemporal(logs.New(f.log, zapcore.InfoLevel)), MetricsHandler: f.meter.ForTemporal(),
	})
	require.NoError(t, err)
	t.Cleanup(temporal.Close)
	w := worker.New(temporal, worker.Options{Config: f.Config, TaskQueue: f.Client.TaskQueue, Timing: berthtest.QuickTiming(), Meter: f.meter})
	require.NoError(t, w.Start())
	t.Cleanup(w.Stop)
	return f
}

// newMonitor returns a function that scans until a gauge has the expected value for the cloud aws, since Temporal's lists lag.
func (f fixture) newMonitor(meter *metrics.Meter) (awaitGauge func(name, expected string)) {
	meter.SetCloudNames([]string{"aws", "gce"})
	m := monitor.New(f.Client.Temporal, f.Client.TaskQueue, meter, logs.ForTemporal(logs.New(f.log, zapcore.InfoLevel)))
	assert.Empty(f.t, scrapeSeries(meter, "berth_operations_paused", f.Client.TaskQueue), "a 0 before the first scan would resolve an alert")
	return func(name, expected string) {
		f.WaitUntil(func() bool {
			require.NoError(f.t, m.ScanOperations(f.t.Context()))
			return assert.ObjectsAreEqual([]string{`{cloud="aws"} ` + expected, `{cloud="gce"} 0`, `{cloud="unknown"} 0`}, scrapeSeries(meter, name, f.Client.TaskQueue))
		}, name+" to be "+expected)
	}
}

func (f fixture) startPausedReplace(server string) *starter.Operation {
	f.InjectFault(sim.Fault{Op: sim.OpDetach, Kind: sim.Reject, Times: 1})
	request := f.ReplaceRequest(server)
	request.OnFailure = api.OnFailurePause
	operation := f.StartOperation(request)
	f.AwaitPause(operation)
	return operation
}

func TestEachOperationIsLoggedAndCountedOnce(t *testing.T) {
	f := newFixture(t)
	server, volume := f.AddRunningServer("db"), f.AddVolume(sim.Volume{})
	dryRun, unknownCloud := f.AttachRequest(server, volume), f.AttachRequest(server, volume)
	dryRun.DryRun, unknownCloud.Cloud = true, "users-text"
	f.Run(dryRun)
	attach, refused := f.StartOperation(f.AttachRequest(server, volume)), f.StartOperation(unknownCloud)
	f.RequireResult(attach)
	f.RequireFailure(refused, api.InvalidRequest)

	// A query replays a closed run that is not in the cache.
	sdkworker.PurgeStickyWorkflowCache()
	_, err := attach.Progress(t.Context())
	require.NoError(t, err)

	assert.ElementsMatch(t, []logLine{
		{ID: attach.ID, Type: "Attach", Cloud: "aws", Server: server, Ending: api.EndingDone},
		{ID: refused.ID, Type: "Attach", Cloud: "users-text", Server: server, Ending: api.EndingRefused, FailureType: "InvalidRequest"},
	}, f.log.listLines(t))
	assert.Equal(t, []string{
		`{cloud="aws",outcome="done",workflow_type="Attach"} 1`, `{cloud="unknown",outcome="InvalidRequest",workflow_type="Attach"} 1`,
	}, scrapeSeries(f.meter, "berth_operation_seconds_count", ""))
	assert.Equal(t, []string{`{cloud="aws",outcome="done",step="attach_volumes"} 1`}, scrapeSeries(f.meter, "berth_step_seconds_count", ""))
}

func TestGaugesFollowAnOperationThatPausesIsTerminatedAndIsSentAgain(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs two replaces")
	}
	f := newFixture(t)
	server := f.AddRunningServer("db")
	f.AddMountedVolumes(server, 1)
	awaitGauge := f.newMonitor(f.meter)
	awaitGauge("berth_operations_oldest_age_seconds", "0")

	operation := f.startPausedReplace(server)
	awaitGauge("berth_operations_paused", "1")
	awaitGauge("berth_operations_open", "1")

	f.TerminateWorkflow(operation.ID)
	awaitGauge("berth_operations_terminated", "1")
	awaitGauge("berth_operations_open", "0")
	// A second worker, or a restarted one, has the same gauge, and does not report the termination again.
	secondMeter := metrics.New()
	f.newMonitor(secondMeter)("berth_operations_terminated", "1")
	assert.Equal(t, []logLine{
		{ID: operation.ID, Type: "ReplaceInstance", Cloud: "aws", Server: server, Ending: api.EndingTerminated, FailureType: "Stuck"},
	}, f.log.listLines(t))
	assert.Equal(t, []string{`{cloud="aws",outcome="terminated",workflow_type="ReplaceInstance"} 1`}, scrapeSeries(f.meter, "berth_operation_seconds_count", ""))
	assert.Empty(t, scrapeSeries(secondMeter, "berth_operation_seconds_count", ""))

	f.Run(f.ReplaceRequest(server))
	awaitGauge("berth_operations_terminated", "0")
	f.newMonitor(metrics.New())("berth_operations_terminated", "0")

	require.NoError(t, f.Client.CheckReadiness(t.Context()))
	listed, err := f.Client.Temporal.ListWorkflow(t.Context(), &workflowservice.ListWorkflowExecutionsRequest{})
	require.NoError(t, err)
	assert.NotRegexp(t, "berth-termination-marker|berth-write-probe", listed.String())
}

func TestATimeoutIsATerminationAndAResetIsNot(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for a timeout")
	}
	f := newFixture(t)
	server := f.AddRunningServer("db")
	f.AddMountedVolumes(server, 1)
	operation := f.startPausedReplace(server)
	const firstCompletedTaskEventID = 4
	f.InjectFault(sim.Fault{Op: sim.OpDetach, Kind: sim.Reject, Times: 1})
	_, err := f.Client.Temporal.ResetWorkflowExecution(t.Context(), &workflowservice.ResetWorkflowExecutionRequest{
		Namespace: client.DefaultNamespace, WorkflowExecution: &commonpb.WorkflowExecution{WorkflowId: operation.ID},
		WorkflowTaskFinishEventId: firstCompletedTaskEventID, RequestId: operation.ID,
	})
	require.NoError(t, err)
	f.AwaitPause(operation)
	// This operation waits for the paused one's lock.
	input, err := api.Encode(f.AttachRequest(server, f.AddVolume(sim.Volume{})))
	require.NoError(t, err)
	run, err := f.Client.Temporal.ExecuteWorkflow(t.Context(),
		client.StartWorkflowOptions{TaskQueue: f.Client.TaskQueue, WorkflowExecutionTimeout: time.Second}, api.AttachWorkflow, input)
	require.NoError(t, err)

	m := monitor.New(f.Client.Temporal, f.Client.TaskQueue, nil, logs.ForTemporal(logs.New(f.log, zapcore.InfoLevel)))
	f.WaitUntil(func() bool {
		require.NoError(t, m.ScanOperations(t.Context()))
		return len(f.log.listLines(t)) > 0
	}, "a log line")

	lines := f.log.listLines(t)
	require.Len(t, lines, 1)
	assert.Equal(t, run.GetID(), lines[0].ID)
	assert.Equal(t, api.EndingTimedOut, lines[0].Ending)
}
