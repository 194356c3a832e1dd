package starter

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/serviceerror"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/internal/visibility"
)

// ErrNotWritable is the error for a Temporal server that responds, but cannot store anything.
var ErrNotWritable = errors.New("the database of Temporal does not accept writes, so no operation can proceed")

const (
	// writeProbeName is the ID, the type, the task queue and the signal of the workflow that write probes signal. No worker runs it.
	writeProbeName = "berth-write-probe"
	// writeProbeLifetime is when Temporal times that workflow out, which bounds its history. The next probe starts another run.
	writeProbeLifetime = 15 * time.Minute
	// writeProbeInterval is how long a Client reuses a probe's result.
	writeProbeInterval = 5 * time.Second
	// writeProbeTimeout is how long writes must fail before the database counts as not writable, so that a slow one does not.
	writeProbeTimeout = 10 * time.Second
	// maxWriteProbeWait is how long a check waits for a new result before it returns the previous one.
	maxWriteProbeWait = 500 * time.Millisecond
)

// CheckReadiness fails unless Temporal responds and its database accepts writes. The error names the cause.
// It needs no worker, and may be called at any rate: a Client writes at most once in 5 seconds.
// The first call waits for that write, for at most 10 seconds. Later calls do not wait for a slow one.
func (c *Client) CheckReadiness(ctx context.Context) error {
	return checkReadiness(ctx, c.Temporal, &c.shared.writeProbes)
}

func checkReadiness(ctx context.Context, temporal client.Client, writeProbes *probeCache) error {
	// This is the call that Dial makes. Unlike gRPC's health check, every proxy in front of Temporal must forward it.
	_, err := temporal.WorkflowService().GetSystemInfo(ctx, &workflowservice.GetSystemInfoRequest{})
	// A server that applies its rate limit is busy, but does respond.
	if err != nil && serviceerror.ToStatus(err).Code() != codes.ResourceExhausted {
		return fmt.Errorf("no response from Temporal: %w", err)
	}
	return writeProbes.getResult(ctx, func(ctx context.Context) error { return probeWrites(ctx, temporal) })
}

// probeCache runs one probe at a time, in the background, and keeps the latest result.
type probeCache struct {
	mutex   sync.Mutex
	err     error
	endedAt time.Time
	// done is set while a probe runs, and is closed when it ends.
	done chan struct{}
}

func (p *probeCache) getResult(ctx context.Context, probe func(context.Context) error) error {
	if done, hasResult := p.startIfExpired(probe); done != nil {
		var timeout <-chan time.Time
		if hasResult {
			timeout = time.After(maxWriteProbeWait)
		}
		select {
		case <-done:
		case <-timeout:
		case <-ctx.Done():
			return fmt.Errorf("wait for a test write to Temporal's database: %w", ctx.Err())
		}
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.err
}

// startIfExpired returns the channel of the probe in progress, or nil if the latest result has not expired.
func (p *probeCache) startIfExpired(probe func(context.Context) error) (done <-chan struct{}, hasResult bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.done == nil && time.Since(p.endedAt) > writeProbeInterval {
		p.done = make(chan struct{})
		go func() {
			// The probe serves every caller, so it takes neither the deadline nor the trace of the first.
			err := probe(context.Background())
			p.mutex.Lock()
			defer p.mutex.Unlock()
			close(p.done)
			p.err, p.endedAt, p.done = err, time.Now(), nil
		}()
	}
	return p.done, !p.endedAt.IsZero()
}

// probeWrites returns ErrNotWritable if the database's disk is full, or if every write fails for writeProbeTimeout.
func probeWrites(ctx context.Context, temporal client.Client) error {
	ctx, cancel := context.WithTimeout(ctx, writeProbeTimeout)
	defer cancel()
	var cause error
	for {
		err := signalProbeWorkflow(ctx, temporal)
		switch serviceerror.ToStatus(err).Code() {
		case codes.OK, codes.ResourceExhausted, codes.PermissionDenied, codes.InvalidArgument:
			// A rate limit, or a rule that rejects the probe, says nothing against the database.
			return nil
		case codes.NotFound, codes.Unauthenticated:
			return fmt.Errorf("cannot use Temporal's namespace: %w", err)
		default:
		}
		if isDiskFull(err) {
			return fmt.Errorf("%w: its disk is full; free some space, and operations will continue", ErrNotWritable)
		}
		// The first error is the most specific. Later ones report only that Temporal is still recovering from it.
		if cause == nil {
			cause = err
		}
		if !sleepContext(ctx, time.Second) {
			return fmt.Errorf("%w (%w); check whether its disk is full, and read Temporal's log", ErrNotWritable, cause)
		}
	}
}

// isDiskFull recognises the messages of SQLite, PostgreSQL and MySQL, which Temporal passes on only as text.
// A server with frontend.maskInternalErrorDetails, which is the default, replaces them with a generic one.
func isDiskFull(err error) bool {
	message := strings.ToLower(err.Error())
	return strings.Contains(message, "disk is full") || strings.Contains(message, "no space left on device")
}

// signalProbeWorkflow makes Temporal commit one transaction. It calls the service directly,
// because the SDK's retries would replace the database's error with a timeout.
func signalProbeWorkflow(ctx context.Context, temporal client.Client) error {
	// Lists leave out a workflow that has a namespace division, unless their query names it.
	division, err := converter.GetDefaultDataConverter().ToPayload(writeProbeName)
	if err != nil {
		return err
	}
	_, err = temporal.WorkflowService().SignalWithStartWorkflowExecution(ctx, &workflowservice.SignalWithStartWorkflowExecutionRequest{
		Namespace: visibility.GetNamespace(temporal), RequestId: rand.Text(), WorkflowId: writeProbeName, SignalName: writeProbeName,
		WorkflowType: &commonpb.WorkflowType{Name: writeProbeName}, TaskQueue: &taskqueuepb.TaskQueue{Name: writeProbeName},
		WorkflowRunTimeout: durationpb.New(writeProbeLifetime),
		SearchAttributes:   &commonpb.SearchAttributes{IndexedFields: map[string]*commonpb.Payload{"TemporalNamespaceDivision": division}},
	})
	return err
}
