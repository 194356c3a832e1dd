package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	sdkworker "go.temporal.io/sdk/worker"
	"go.uber.org/zap/zapcore"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/logs"
	"github.com/berth/berth/internal/metrics"
	"github.com/berth/berth/internal/process"
	"github.com/berth/berth/internal/worker"
	"github.com/berth/berth/starter"
)

// purgePath is the URL path that makes a worker empty the SDK's workflow cache before it reports its metrics.
// A run that has ended on another worker otherwise stays in that cache until it is evicted.
const purgePath = "/purge"

// workerMessage is a line of a worker's standard output.
type workerMessage struct {
	// Metrics is the URL of the worker's metrics.
	Metrics   string       `json:"metrics,omitempty"`
	Span      *span        `json:"span,omitempty"`
	Change    *changeEvent `json:"change,omitempty"`
	GroupRead *groupRead   `json:"group_read,omitempty"`
}

// changeEvent is the start or the end of an attempt to change the cloud, whatever its outcome.
type changeEvent struct {
	Operation string
	Time      time.Time
	// Server is set at the start of a change that concerns one server.
	Server string
}

// groupRead is a read of the members of a group. Time is its start.
type groupRead struct {
	Operation string
	Time      time.Time
	// IsBlocked is set if the operation has to wait.
	IsBlocked bool
}

// span is a change that succeeded, and the locks under which it was made.
type span struct {
	Operation, Run string
	Locks          []string
	From, To       time.Time
}

// runWorker runs berth's worker with the timeouts of newTiming, and reports each of its changes on standard output.
func runWorker(configFile string) error {
	config, err := worker.LoadConfig(configFile)
	if err != nil {
		return err
	}
	meter := metrics.New()
	connected, err := starter.Dial(context.Background(), logs.ForTemporal(logs.New(os.Stderr, zapcore.DebugLevel)), func(o *client.Options) {
		o.MetricsHandler, o.Interceptors = meter.ForTemporal(), []interceptor.ClientInterceptor{&changeReporter{}}
	})
	if err != nil {
		return err
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == purgePath {
			sdkworker.PurgeStickyWorkflowCache()
			time.Sleep(time.Second)
		}
		runtime.GC()
		meter.ServeHTTP(w, r)
	}))
	writeMessage(workerMessage{Metrics: server.URL})
	if err := worker.New(connected, worker.Options{Config: config, Timing: newTiming(), Meter: meter, SlotCount: 8}).Start(); err != nil {
		return err
	}
	// The parent holds the other end of standard input, so the worker exits when the parent does.
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func writeMessage(n workerMessage) { _ = json.NewEncoder(os.Stdout).Encode(n) }

// changeReporter is an interceptor that writes a workerMessage for each activity that changes the cloud.
type changeReporter struct{ interceptor.InterceptorBase }

func (*changeReporter) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	return &reportingActivity{interceptor.ActivityInboundInterceptorBase{Next: next}}
}

type reportingActivity struct {
	interceptor.ActivityInboundInterceptorBase
}

func (w *reportingActivity) ExecuteActivity(ctx context.Context, in *interceptor.ExecuteActivityInput) (any, error) {
	info, from := activity.GetInfo(ctx), time.Now()
	// An attempt that is older than its timeout was in a frozen worker, and Temporal has already timed it out.
	isCurrentChange := func() bool {
		return strings.HasPrefix(info.ActivityID, "change-") && time.Since(info.StartedTime) < newTiming().Call
	}
	var scope activities.ServerScope
	reportChange := func(serverID string) {
		if isCurrentChange() {
			writeMessage(workerMessage{Change: &changeEvent{info.WorkflowExecution.ID, time.Now(), serverID}})
		}
	}
	if isCurrentChange() {
		text, _ := json.Marshal(in.Args[0])
		_ = json.Unmarshal(text, &scope)
	}
	reportChange(scope.Server)
	defer reportChange("")
	result, err := w.Next.ExecuteActivity(ctx, in)
	if err == nil && isCurrentChange() {
		writeMessage(workerMessage{Span: &span{info.WorkflowExecution.ID, info.WorkflowExecution.RunID, scope.Locks, from, time.Now()}})
	}
	if checkResult, isGroupRead := result.(activities.GroupCheckResult); isGroupRead && err == nil {
		writeMessage(workerMessage{GroupRead: &groupRead{info.WorkflowExecution.ID, from, len(checkResult.Blockers) > 0}})
	}
	return result, err
}

// workerProcess is the parent's handle on one worker, across its restarts.
type workerProcess struct {
	run    *chaosRun
	number int
	config string
	env    []string

	process    *process.Process
	metricsURL atomic.Pointer[string]
}

// start starts this program as a worker, and returns once that has reported its metrics URL.
func (p *workerProcess) start() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	command := process.NewCommand(context.Background(), p.env, self, "-worker", p.config)
	command.Stdout = process.NewLineWriter(p.handleLine)
	command.Stderr = logFile(filepath.Join(p.run.dir, fmt.Sprint("worker-", p.number, ".log")))
	started, _, err := process.StartAndAwaitLine(command, "")
	if err != nil {
		return fmt.Errorf("worker %d: %w", p.number, err)
	}
	p.process = started
	return nil
}

// handleLine records one line of the worker's standard output, which must be a workerMessage.
func (p *workerProcess) handleLine(line string) {
	var message workerMessage
	switch err := json.Unmarshal([]byte(line), &message); {
	case err == nil && message.Metrics != "":
		p.metricsURL.Store(&message.Metrics)
	case err == nil && message.Change != nil:
		p.run.recordChange(*message.Change)
	case err == nil && message.GroupRead != nil:
		p.run.recordGroupRead(*message.GroupRead)
	case err == nil && message.Span != nil:
		p.run.recordSpan(*message.Span)
	default:
		p.run.reportViolation("worker %d wrote an unexpected line to its standard output: %.300s", p.number, line)
	}
}

// kill sends SIGKILL to the worker's current process, which changes at each restart.
func (p *workerProcess) kill() { p.process.Kill() }

func (p *workerProcess) getMetrics(path string) []byte {
	response, err := (&http.Client{Timeout: time.Minute}).Get(*p.metricsURL.Load() + path)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return text
}

func (p *workerProcess) formatResourceUsage(path string) string {
	text := p.getMetrics(path)
	value := func(name string) (n float64) {
		_, _ = fmt.Sscanf(string(regexp.MustCompile(`(?m)^`+name+` .*`).Find(text)), name+" %g", &n)
		return n
	}
	return fmt.Sprintf("%.0f goroutines and a heap of %.0f MB", value("go_goroutines"), value("go_memstats_heap_alloc_bytes")/(1<<20))
}
