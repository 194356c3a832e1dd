package starter_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth/berth/api"
)

// fakeTemporal is one workflow ID on a Temporal server, with its worker. It runs on the virtual clock of synctest.
type fakeTemporal struct {
	client.Client

	mutex sync.Mutex
	fakeState
	// changed is closed, and replaced, by each update.
	changed chan struct{}
}

type fakeState struct {
	// runs has the latest run last.
	runs            []*fakeRun
	queryCount      int
	describeCount   int
	describeLatency time.Duration
	queryLatency    time.Duration
	isWorkerDown    bool
	// isWorkerBusy means that the worker polls, but responds to no query.
	isWorkerBusy    bool
	isHistoryBroken bool
	// readErr and writeErr are the responses to a readiness check's two calls.
	readErr, writeErr error
	writeLatency      time.Duration
	writeCount        int
	// executionTime, if set, is the end of a start delay, and no worker has begun the run.
	executionTime time.Time
	// queryErr is the immediate response to every query.
	queryErr error
	// listed is the only page of the list. Each run's input is a dry run.
	listed         []*workflowpb.WorkflowExecutionInfo
	startReadCount int
	// resultLatency delays the response to the long poll for a run's result.
	resultLatency time.Duration
}

// fakeRun has one history event, a completed workflow task, for each step.
type fakeRun struct {
	id        string
	stepCount int
	isClosed  bool
	// next is set if the run has continued as new.
	next *fakeRun
}

func newFakeTemporal() *fakeTemporal {
	f := &fakeTemporal{changed: make(chan struct{})}
	f.startRun()
	return f
}

func (f *fakeTemporal) updateState(update func(latest *fakeRun)) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	var latest *fakeRun
	if len(f.runs) > 0 {
		latest = f.runs[len(f.runs)-1]
	}
	update(latest)
	close(f.changed)
	f.changed = make(chan struct{})
}

func (f *fakeTemporal) startRun() {
	f.updateState(func(*fakeRun) { f.runs = append(f.runs, &fakeRun{id: fmt.Sprint("run-", len(f.runs)), stepCount: 1}) })
}

func (f *fakeTemporal) continueAsNew() {
	f.updateState(func(run *fakeRun) {
		run.isClosed, run.next = true, &fakeRun{id: run.id + "-next", stepCount: run.stepCount}
		f.runs = append(f.runs, run.next)
	})
}

func (f *fakeTemporal) addStep()  { f.updateState(func(run *fakeRun) { run.stepCount++ }) }
func (f *fakeTemporal) closeRun() { f.updateState(func(run *fakeRun) { run.isClosed = true }) }

func (f *fakeTemporal) getQueryCount() int {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.queryCount
}

// waitUntil evaluates condition under the mutex.
func (f *fakeTemporal) waitUntil(ctx context.Context, condition func() bool) error {
	for ctx.Err() == nil {
		f.mutex.Lock()
		isMet, changed := condition(), f.changed
		f.mutex.Unlock()
		if isMet {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (f *fakeTemporal) getLatestRun() *fakeRun {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.runs[len(f.runs)-1]
}

func (f *fakeTemporal) DescribeWorkflow(_ context.Context, id, _ string) (*client.WorkflowExecutionDescription, error) {
	var run fakeRun
	var latency time.Duration
	f.updateState(func(latest *fakeRun) { run, latency, f.describeCount = *latest, f.describeLatency, f.describeCount+1 })
	time.Sleep(latency)
	memo, err := converter.GetDefaultDataConverter().ToPayload(api.Subject{State: api.StateRunning})
	description := &client.WorkflowExecutionDescription{}
	description.RawResponse = &workflowservice.DescribeWorkflowExecutionResponse{WorkflowExecutionInfo: &workflowpb.WorkflowExecutionInfo{
		Execution: &commonpb.WorkflowExecution{WorkflowId: id, RunId: run.id}, Type: &commonpb.WorkflowType{Name: api.AttachWorkflow},
		Status: enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING, HistoryLength: int64(run.stepCount),
		Memo: &commonpb.Memo{Fields: map[string]*commonpb.Payload{api.SubjectMemo: memo}},
	}}
	if info := description.RawResponse.GetWorkflowExecutionInfo(); !f.executionTime.IsZero() {
		info.Memo, info.ExecutionTime = nil, timestamppb.New(f.executionTime)
	}
	return description, err
}

func (f *fakeTemporal) QueryWorkflow(ctx context.Context, _, _, _ string, _ ...any) (converter.EncodedValue, error) {
	progress := &api.Progress{State: api.StateRunning}
	var latency time.Duration
	f.updateState(func(run *fakeRun) {
		f.queryCount, latency = f.queryCount+1, f.queryLatency
		for index := range run.stepCount {
			progress.Steps = append(progress.Steps, &api.Step{Title: fmt.Sprint("step ", index)})
		}
		if run.isClosed {
			progress.State = api.StateDone
		}
	})
	if f.queryErr != nil {
		return nil, f.queryErr
	}
	time.Sleep(latency)
	return fakeValue{progress}, f.waitUntil(ctx, func() bool { return !f.isWorkerDown && !f.isWorkerBusy })
}

func (f *fakeTemporal) DescribeTaskQueue(context.Context, string, enumspb.TaskQueueType) (*workflowservice.DescribeTaskQueueResponse, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	lastPoll := time.Now()
	if f.isWorkerDown {
		lastPoll = lastPoll.Add(-2 * time.Minute)
	}
	return &workflowservice.DescribeTaskQueueResponse{Pollers: []*taskqueuepb.PollerInfo{{LastAccessTime: timestamppb.New(lastPoll)}}}, nil
}

type fakeValue struct{ message proto.Message }

func (fakeValue) HasValue() bool { return true }

func (v fakeValue) Get(target any) (err error) {
	*target.(*converter.RawValue), err = api.Encode(v.message)
	return err
}

func (f *fakeTemporal) GetWorkflow(context.Context, string, string) client.WorkflowRun {
	return &fakeWorkflowRun{temporal: f, run: f.getLatestRun()}
}

type fakeWorkflowRun struct {
	client.WorkflowRun
	temporal *fakeTemporal
	run      *fakeRun
}

// Get returns a result whose server is the ID of the last run.
func (r *fakeWorkflowRun) Get(ctx context.Context, target any) error {
	var latency time.Duration
	if err := r.temporal.waitUntil(ctx, func() bool {
		for r.run.next != nil {
			r.run = r.run.next
		}
		latency = r.temporal.resultLatency
		return r.run.isClosed
	}); err != nil {
		return err
	}
	time.Sleep(latency)
	return fakeValue{&api.Result{Server: r.run.id}}.Get(target)
}

func (f *fakeTemporal) GetWorkflowHistory(ctx context.Context, _, _ string, _ bool, _ enumspb.HistoryEventFilterType) client.HistoryEventIterator {
	return &fakeHistory{ctx: ctx, temporal: f, run: f.getLatestRun()}
}

type fakeHistory struct {
	ctx       context.Context
	temporal  *fakeTemporal
	run       *fakeRun
	readCount int
	err       error
}

func (h *fakeHistory) HasNext() bool {
	var hasEvent, isBroken bool
	h.err = h.temporal.waitUntil(h.ctx, func() bool {
		hasEvent, isBroken = h.readCount < h.run.stepCount, h.temporal.isHistoryBroken
		return hasEvent || isBroken || h.run.isClosed
	})
	if isBroken {
		h.err = errors.New("the history is unavailable")
	}
	return hasEvent || h.err != nil
}

func (h *fakeHistory) Next() (*historypb.HistoryEvent, error) {
	h.readCount++
	return &historypb.HistoryEvent{EventType: enumspb.EVENT_TYPE_WORKFLOW_TASK_COMPLETED}, h.err
}

func (f *fakeTemporal) ListWorkflow(context.Context, *workflowservice.ListWorkflowExecutionsRequest) (*workflowservice.ListWorkflowExecutionsResponse, error) {
	return &workflowservice.ListWorkflowExecutionsResponse{Executions: f.listed}, nil
}

// GetWorkflowExecutionHistory takes a second, and returns the start of a dry run.
func (s fakeService) GetWorkflowExecutionHistory(
	_ context.Context, request *workflowservice.GetWorkflowExecutionHistoryRequest, _ ...grpc.CallOption,
) (*workflowservice.GetWorkflowExecutionHistoryResponse, error) {
	var isBroken bool
	s.temporal.updateState(func(*fakeRun) {
		s.temporal.startReadCount, isBroken = s.temporal.startReadCount+1, s.temporal.isHistoryBroken
	})
	time.Sleep(time.Second)
	if isBroken || request.GetMaximumPageSize() != 1 {
		return nil, errors.New("the history is unavailable")
	}
	started := &historypb.WorkflowExecutionStartedEventAttributes{
		WorkflowType: &commonpb.WorkflowType{Name: api.DestroyWorkflow},
		Input:        &commonpb.Payloads{Payloads: []*commonpb.Payload{{Data: []byte(`{"cloud": "aws", "server": "db", "dry_run": true}`)}}},
	}
	return &workflowservice.GetWorkflowExecutionHistoryResponse{History: &historypb.History{Events: []*historypb.HistoryEvent{
		{Attributes: &historypb.HistoryEvent_WorkflowExecutionStartedEventAttributes{WorkflowExecutionStartedEventAttributes: started}},
	}}}, nil
}
