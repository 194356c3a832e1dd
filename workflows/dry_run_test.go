package workflows_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/logs"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/worker"
	"github.com/berth/berth/starter"
)

// callsByTitle says which mutating calls a step with such a title must make, and which it may. The first pattern that matches counts.
var callsByTitle = []struct {
	pattern  string
	required sim.Op
	optional []sim.Op
}{
	{pattern: `^(record|remove the record|let the snapshots)`, required: sim.OpTag},
	{pattern: `^(stop \S+$|tell \S+ to stop)`, required: sim.OpStop},
	{pattern: `^(start|tell \S+ to start)`, required: sim.OpStart},
	{pattern: `^attach`, required: sim.OpAttach},
	{pattern: `^detach`, required: sim.OpDetach},
	{pattern: `^snapshot`, required: sim.OpSnapshot, optional: []sim.Op{sim.OpTag}},
	{pattern: `^rename`, required: sim.OpRename},
	// Scaleway's launch takes several requests.
	{pattern: `^launch`, required: sim.OpLaunch, optional: []sim.Op{sim.OpStart, sim.OpTag, sim.OpModify, sim.OpNetwork, sim.OpAttach}},
	// Once a public address has moved, the new server's temporary one is turned off.
	{pattern: `^move`, required: sim.OpAddress, optional: []sim.Op{sim.OpModify}},
	{pattern: `^take \S+ from`, optional: []sim.Op{sim.OpAddress, sim.OpNetwork}},
	{pattern: `^(change the type|confirm the resize)`, required: sim.OpResize},
	{pattern: `^copy delete flags`, required: sim.OpModify},
	{pattern: `^make a root`, required: sim.OpCreate},
	{pattern: `^give`, required: sim.OpReimage},
	{pattern: `^set the delete flag`, optional: []sim.Op{sim.OpModify, sim.OpTag}},
	{pattern: `^delete the old root`, required: sim.OpDeleteStorage},
	{pattern: `^delete`, optional: []sim.Op{sim.OpDelete, sim.OpDeleteStorage}},
	// A mount of an attach or a move writes the saved mounts meanwhile, and their own step then has nothing to do.
	{pattern: `^(mount|save the mounts)`, optional: []sim.Op{sim.OpTag}},
	{pattern: `^(wait|check|release|stop postgresql)`},
}

type timedCall struct {
	op sim.Op
	at time.Time
}

func assertCallsFollowSteps(t *testing.T, steps []*api.Step, calls []timedCall) {
	t.Helper()
	for _, step := range steps {
		var ops []sim.Op
		for len(calls) > 0 && calls[0].at.Before(step.GetEnded().AsTime()) {
			ops, calls = append(ops, calls[0].op), calls[1:]
		}
		isKnown := false
		for _, expected := range callsByTitle {
			if isKnown = regexp.MustCompile(expected.pattern).MatchString(step.GetTitle()); isKnown {
				assert.Subset(t, append([]sim.Op{expected.required}, expected.optional...), ops, step.GetTitle())
				assert.True(t, expected.required == "" || slices.Contains(ops, expected.required), "%s made the calls %v", step.GetTitle(), ops)
				break
			}
		}
		assert.True(t, isKnown, "no pattern matches %q", step.GetTitle())
	}
	assert.Empty(t, calls, "calls after the last step")
}

func newReplaceScenario(strategy string) func(*testEnv, string, string) api.Request {
	return func(r *testEnv, server, volume string) api.Request {
		r.AddAddress(server)
		r.FlagForDeletion(server, volume)
		request := r.ReplaceRequest(server)
		// Without a channel, the volumes of a running server cannot be released for a snapshot.
		request.Strategy, request.SkipSnapshot = strategy, strategy == api.StrategyInPlace && r.Features.ReimagesWhileRunning
		return request
	}
}

// operationScenarios has a request of each kind, for the server of addScenarioServer.
var operationScenarios = map[string]func(r *testEnv, server, volume string) api.Request{
	"attach": func(r *testEnv, server, _ string) api.Request { return r.AttachRequest(server, r.AddFreeVolumes(2)...) },
	"detach": func(r *testEnv, server, volume string) api.Request { return r.DetachRequest(server, volume) },
	"move": func(r *testEnv, server, volume string) api.Request {
		return r.MoveRequest(server, r.AddRunningServer("other"), volume)
	},
	"destroy":           func(r *testEnv, server, volume string) api.Request { return r.DestroyRequest(server, volume) },
	"resize":            func(r *testEnv, server, _ string) api.Request { return r.ResizeRequest(server) },
	api.StrategyCold:    newReplaceScenario(api.StrategyCold),
	api.StrategyWarm:    newReplaceScenario(api.StrategyWarm),
	api.StrategyInPlace: newReplaceScenario(api.StrategyInPlace),
}

func addScenarioServer(r *testEnv, scenarioName string) (_ *testEnv, server, volume string) {
	server = r.AddServer(sim.Server{Name: "db", LocalRoot: r.Features.ReimageNeedsLocalRoot && scenarioName == api.StrategyInPlace})
	volume = r.AddMountedVolumes(server, 1)[0]
	r.Guests.MountAt(server, volume, "/data")
	return r, server, volume
}

func TestTheMutatingCallsAreTheStepsOfTheDryRunInOrder(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, newRequest := range operationScenarios {
		for _, hasGuests := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/guests=%t", name, hasGuests), func(t *testing.T) {
				t.Parallel()
				berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
					assertRunFollowsDryRun(t, r, newRequest(addScenarioServer(r, name)))
				}, func(s *berthtest.Settings) { s.Sim = sim.Options{Agents: hasGuests} })
			})
		}
	}
}

func assertRunFollowsDryRun(t *testing.T, r *testEnv, request api.Request) {
	t.Helper()
	dryRun := proto.CloneOf(request)
	dryRun.ProtoReflect().Set(dryRun.ProtoReflect().Descriptor().Fields().ByName("dry_run"), protoreflect.ValueOfBool(true))
	planned := r.Run(dryRun)
	require.Zero(t, r.CountMutatingCalls())
	require.NotEmpty(t, planned.GetSteps())

	var mu sync.Mutex
	var calls []timedCall
	r.OnCall(func(call sim.Call, phase sim.Phase) {
		mu.Lock()
		defer mu.Unlock()
		if call.Op.IsMutating() && phase == sim.Received {
			calls = append(calls, timedCall{call.Op, time.Now()})
		}
	})
	// The digest of a dry run must be that of the real run, on every cloud and for every operation.
	require.NotEmpty(t, planned.GetPlanDigest())
	request.ProtoReflect().Set(request.ProtoReflect().Descriptor().Fields().ByName("plan_digest"), protoreflect.ValueOfString(planned.GetPlanDigest()))
	operation := r.StartOperation(request)
	assert.Equal(t, planned.GetWarnings(), r.RequireResult(operation).GetWarnings())

	progress, err := operation.Progress(r.Context())
	require.NoError(t, err)
	var executed []string
	for _, step := range progress.GetSteps() {
		executed = append(executed, step.GetTitle())
	}
	assert.Equal(t, planned.GetSteps(), executed)
	mu.Lock()
	defer mu.Unlock()
	assertCallsFollowSteps(t, progress.GetSteps(), calls)
}

// The dry run is cancelled while it reads the search attributes, a read whose error it ignores.
func TestACancelledDryRunOfAnUnfinishedReplaceChangesNothing(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, berthtest.New(t, "aws"))
	db.StartAndIntercept(db.ReplaceRequest(db.id), sim.OpAddress, func(o *starter.Operation) { db.TerminateWorkflow(o.ID) })
	callCount := db.CountMutatingCalls()

	// A worker also queries the search attributes when it starts.
	var isWorkerStarted atomic.Bool
	isReading := make(chan struct{})
	announceRead := sync.OnceFunc(func() { close(isReading) })
	blockCount := func(ctx context.Context, method string, request, reply any, connection *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if !isWorkerStarted.Load() || !strings.HasSuffix(method, "/CountWorkflowExecutions") {
			return invoke(ctx, method, request, reply, connection, options...)
		}
		announceRead()
		<-ctx.Done()
		return ctx.Err()
	}
	temporal, err := client.DialContext(t.Context(), client.Options{
		HostPort: db.TemporalAddress, Logger: logs.ForTemporal(zap.NewNop()),
		ConnectionOptions: client.ConnectionOptions{DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(blockCount)}},
	})
	require.NoError(t, err)
	defer temporal.Close()
	slow, timing := &starter.Client{Temporal: temporal, TaskQueue: db.Client.TaskQueue + "-slow"}, berthtest.QuickTiming()
	timing.Call = time.Minute
	w := worker.New(temporal, worker.Options{Config: db.Config, TaskQueue: slow.TaskQueue, Timing: timing})
	require.NoError(t, w.Start())
	defer w.Stop()
	isWorkerStarted.Store(true)

	request := db.ReplaceRequest(db.id)
	request.DryRun = true
	operation, err := slow.Start(db.Context(), request)
	require.NoError(t, err)
	<-isReading
	require.NoError(t, operation.Cancel(db.Context()))
	_, _ = operation.Wait(db.Context()) // Whether the cancellation came in time does not matter.

	assert.Equal(t, callCount, db.CountMutatingCalls())
	assert.Len(t, db.ListLiveServers(), 2)
	for events := temporal.GetWorkflowHistory(db.Context(), operation.ID, "", false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		require.NoError(t, err)
		assert.Nil(t, event.GetActivityTaskScheduledEventAttributes())
	}
}
