package main

import (
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/process"
	"github.com/berth/berth/internal/sim"
)

// spanCollector receives OTLP over HTTP.
type spanCollector struct {
	mutex sync.Mutex
	spans []*tracepb.Span
}

func (c *spanCollector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	export := &collectorpb.ExportTraceServiceRequest{}
	if body, err := io.ReadAll(r.Body); err != nil || proto.Unmarshal(body, export) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, resource := range export.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			c.spans = append(c.spans, scope.GetSpans()...)
		}
	}
}

// listPaths returns, for each span of a trace, the names of its ancestors and its own.
func (c *spanCollector) listPaths(traceID string) (paths []string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	byID := map[string]*tracepb.Span{}
	for _, span := range c.spans {
		if hex.EncodeToString(span.GetTraceId()) == traceID {
			byID[string(span.GetSpanId())] = span
		}
	}
	for _, span := range byID {
		var names []string
		for ; span != nil; span = byID[string(span.GetParentSpanId())] {
			names = slices.Insert(names, 0, span.GetName())
		}
		paths = append(paths, strings.Join(names, " > "))
	}
	return paths
}

func TestATraceReachesFromTheCallerToTheCloud(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts several processes")
	}
	t.Parallel()
	const grpcTraceID, commandTraceID = "11111111111111111111111111111111", "22222222222222222222222222222222"
	formatParent := func(traceID string) string { return "00-" + traceID + "-0123456789abcdef-01" }
	r, collector := berthtest.New(t, "aws", func(s *berthtest.Settings) { s.NoWorker = true }), &spanCollector{}
	server := httptest.NewServer(collector)
	defer server.Close()
	executable, err := os.Executable()
	require.NoError(t, err)
	program := filepath.Join(t.TempDir(), "berth")
	require.NoError(t, os.Symlink(executable, program))
	untraced := append(r.ListTemporalSettings(), r.Env...)
	traced := append(slices.Clone(untraced), "OTEL_EXPORTER_OTLP_ENDPOINT="+server.URL)

	// This replace pauses twice, so that its history is written with tracing off, then on, then off again.
	worker := berthtest.StartProcess(t, untraced, program, "worker")
	database := r.AddRunningServer("db")
	r.AddMountedVolumes(database, 1)
	r.InjectFault(sim.Fault{Op: sim.OpDetach, Kind: sim.Reject, Times: 2})
	request := r.ReplaceRequest(database)
	request.OnFailure = api.OnFailurePause
	replace := r.StartOperation(request)
	r.AwaitPause(replace)
	require.NoError(t, worker.SendSignal(syscall.SIGHUP))
	require.NoError(t, worker.Stop(syscall.SIGTERM), "SIGHUP must not end a worker")
	worker = berthtest.StartProcess(t, traced, program, "worker")
	require.NoError(t, replace.Resume(t.Context()))
	r.AwaitProgress(replace, func(progress *api.Progress) bool {
		failedSteps := slices.DeleteFunc(progress.GetSteps(), func(step *api.Step) bool { return step.GetState() != api.StateFailed })
		return progress.GetState() == api.StatePaused && len(failedSteps) == 2
	})

	gateway, address, err := process.StartAndAwaitLine(process.NewCommand(t.Context(), traced, program, "serve", "--listen", "127.0.0.1:0"), "gRPC: ")
	require.NoError(t, err)
	berthtest.KillAtCleanup(t, gateway)
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	web := r.AddRunningServer("web")
	attach, err := api.NewBerthClient(connection).Attach(
		metadata.AppendToOutgoingContext(t.Context(), "traceparent", formatParent(grpcTraceID)), r.AttachRequest(web, r.AddVolume(sim.Volume{})))
	require.NoError(t, err)
	require.NoError(t, connection.Close())
	r.RequireResult(r.Client.Operation(attach.GetId()))
	_, err = process.Run(process.NewCommand(t.Context(), append(slices.Clone(traced), "TRACEPARENT="+formatParent(commandTraceID)),
		program, "attach", "--cloud", "aws", "--server", web, "users-text"))
	require.ErrorContains(t, err, "NotFound")
	// Each process exports its remaining spans when it exits.
	require.NoError(t, gateway.Stop(syscall.SIGTERM))
	require.NoError(t, worker.Stop(syscall.SIGTERM))

	assert.Regexp(t, `(?m)^berth.v1.Berth/Attach > StartWorkflow:Attach > RunWorkflow:Attach > StartActivity:\w+ > RunActivity:\w+ > EC2.AttachVolume$`,
		strings.Join(collector.listPaths(grpcTraceID), "\n"))
	assert.Regexp(t, `(?m)^StartWorkflow:Attach > RunWorkflow:Attach > .* > EC2.DescribeVolumes$`, strings.Join(collector.listPaths(commandTraceID), "\n"))
	for _, span := range collector.spans {
		assert.NotContains(t, span.String(), "users-text")
	}

	berthtest.StartProcess(t, untraced, program, "worker")
	require.NoError(t, replace.Resume(t.Context()))
	r.RequireResult(replace)
}
