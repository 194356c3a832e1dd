package gateway_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	temporalclient "go.temporal.io/sdk/client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/gateway"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

func TestMain(m *testing.M) { berthtest.RunTests(m) }

// listenAndServe returns the address of a gateway that runs until the test ends.
func listenAndServe(t *testing.T, client *starter.Client, options gateway.Options) string {
	t.Helper()
	server, err := gateway.Listen("127.0.0.1:0", client, options)
	require.NoError(t, err)
	go func() { assert.NoError(t, server.Serve(t.Context())) }()
	return server.Addr().String()
}

func dialGateway(t *testing.T, address string, transport credentials.TransportCredentials) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(transport))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func startGateway(t *testing.T, client *starter.Client, security gateway.Security, transport credentials.TransportCredentials) *grpc.ClientConn {
	t.Helper()
	return dialGateway(t, listenAndServe(t, client, gateway.Options{Security: security}), transport)
}

func newTestEnv(t *testing.T) (*berthtest.Env, api.BerthClient, context.Context) {
	t.Helper()
	t.Parallel()
	r := berthtest.New(t, "aws")
	return r, api.NewBerthClient(startGateway(t, r.Client, gateway.Security{}, insecure.NewCredentials())), r.Context()
}

func TestAnOperationIsStartedWatchedAndJoined(t *testing.T) {
	r, berth, ctx := newTestEnv(t)
	server, volume := r.AddRunningServer("db"), r.AddVolume(sim.Volume{})
	request := r.AttachRequest(server, volume)
	request.RequestId = t.Name()

	started, err := berth.Attach(ctx, request)
	require.NoError(t, err)
	stream, err := berth.Watch(ctx, &api.OperationRef{Id: started.GetId()})
	require.NoError(t, err)
	var last *api.Operation
	for next, err := stream.Recv(); !errors.Is(err, io.EOF); next, err = stream.Recv() {
		require.NoError(t, err)
		last = next
	}
	assert.Equal(t, api.StateDone, last.GetState())
	assert.Equal(t, volume, last.GetResult().GetVolumes()[0].GetId())
	r.AssertServer(server, sim.Running, volume)

	again, err := berth.Attach(ctx, request)
	require.NoError(t, err)
	assert.Equal(t, []string{t.Name(), api.StateDone}, []string{again.GetId(), again.GetState()})
	assert.True(t, proto.Equal(last.GetResult(), again.GetResult()), "a repeated start lacks the result: %v", again)
	request.DryRun = true
	_, err = berth.Attach(ctx, request)
	assert.Equal(t, codes.AlreadyExists, status.Code(err))
	_, err = berth.Cancel(ctx, &api.OperationRef{Id: t.Name()})
	assert.Equal(t, codes.FailedPrecondition, status.Code(err))
}

func TestAFailureIsInTheOperationAndAnUnknownIDIsNotFound(t *testing.T) {
	r, berth, ctx := newTestEnv(t)
	request := r.MoveRequest("nothing", "else", "data")
	request.RequestId = t.Name()
	started, err := berth.Move(ctx, request)
	require.NoError(t, err)
	ended, err := berth.Wait(ctx, &api.OperationRef{Id: started.GetId()})
	require.NoError(t, err)
	assert.Equal(t, []string{api.StateFailed, string(api.NotFound)}, []string{ended.GetState(), ended.GetFailure().GetType()})
	again, err := berth.Move(ctx, request)
	require.NoError(t, err)
	assert.True(t, proto.Equal(ended, again), "a repeated start differs from Get: %v", again)

	_, err = berth.Get(ctx, &api.OperationRef{Id: "nothing"})
	assert.Equal(t, codes.NotFound, status.Code(err))
}

func TestCancelRollsBack(t *testing.T) {
	r, berth, ctx := newTestEnv(t)
	server := r.AddRunningServer("db")
	operation := r.StartAndIntercept(r.ReplaceRequest(server), sim.OpStop, func(o *starter.Operation) {
		open, err := berth.Get(ctx, &api.OperationRef{Id: o.ID})
		require.NoError(t, err)
		assert.Contains(t, open.GetProgress().GetPlan(), "stop "+server)
		_, err = berth.Cancel(ctx, &api.OperationRef{Id: o.ID})
		require.NoError(t, err)
	})
	r.RequireFailure(operation, api.RolledBack)
	r.AssertServer(server, sim.Running)
}

func TestAPausedOperationIsResumedOrAborted(t *testing.T) {
	r, berth, ctx := newTestEnv(t)
	startPausedDetach := func(name string) *api.OperationRef {
		server := r.AddRunningServer(name)
		r.InjectFault(sim.Fault{Op: sim.OpStart, Kind: sim.Deny, Times: sim.Always})
		operation := r.StartOperation(r.DetachRequest(server, r.AddMountedVolumes(server, 1)...))
		r.AwaitPause(operation)
		r.ClearFaults()
		return &api.OperationRef{Id: operation.ID}
	}
	waitForOutcome := func(ref *api.OperationRef) string {
		ended, err := berth.Wait(ctx, ref)
		require.NoError(t, err)
		return ended.GetState() + " " + ended.GetFailure().GetType()
	}

	resumed := startPausedDetach("a")
	_, err := berth.Resume(ctx, resumed)
	require.NoError(t, err)
	assert.Equal(t, "done ", waitForOutcome(resumed))

	aborted := startPausedDetach("b")
	_, err = berth.Abort(ctx, aborted)
	require.NoError(t, err)
	assert.Equal(t, "failed Stuck", waitForOutcome(aborted))
}

func TestListPagesAndFilters(t *testing.T) {
	r, berth, ctx := newTestEnv(t)
	server, other, volume := r.AddRunningServer("db"), r.AddRunningServer(`it's\`), r.AddVolume(sim.Volume{})
	r.RunAll(r.AttachRequest("db", volume), r.AttachRequest("db", r.AddVolume(sim.Volume{})), r.AttachRequest(other, r.AddVolume(sim.Volume{})))
	countOperations := func(request *api.ListRequest) (n int) {
		for more := true; more; more = request.GetPageToken() != "" {
			request.PageSize = 2
			page, err := berth.List(ctx, request)
			require.NoError(t, err)
			n, request.PageToken = n+len(page.GetOperations()), page.GetNextPageToken()
		}
		return n
	}
	r.WaitUntil(func() bool {
		return countOperations(&api.ListRequest{}) == 3 && countOperations(&api.ListRequest{OnlyOpen: true}) == 0
	}, "the list")

	assert.Equal(t, 2, countOperations(&api.ListRequest{Cloud: "AWS", Server: server}))
	assert.Equal(t, 1, countOperations(&api.ListRequest{Volume: volume}))
	assert.Equal(t, 1, countOperations(&api.ListRequest{Server: `it's\`}))
	assert.Zero(t, countOperations(&api.ListRequest{Server: "x' OR BerthCloud = 'aws"}))

	first, err := berth.List(ctx, &api.ListRequest{PageSize: 1})
	require.NoError(t, err)
	_, err = berth.List(ctx, &api.ListRequest{Server: server, PageToken: first.GetNextPageToken()})
	assert.Equal(t, codes.InvalidArgument, status.Code(err), "the token is from a list with other filters")
}

func TestWithoutAWorkerAnOperationSaysSoAndWaitsTimeOut(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", func(s *berthtest.Settings) { s.NoWorker = true })
	conn, ctx := startGateway(t, r.Client, gateway.Security{}, insecure.NewCredentials()), r.Context()
	berth := api.NewBerthClient(conn)
	started, err := berth.Destroy(ctx, r.DestroyRequest("db"))
	require.NoError(t, err)
	ref := &api.OperationRef{Id: started.GetId()}

	var calls sync.WaitGroup
	for i := range 25 {
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, time.Duration(i)*100*time.Millisecond)
			defer cancel()
			_, err := berth.Wait(ctx, ref)
			assert.Equal(t, codes.DeadlineExceeded, status.Code(err), err)
		})
	}
	defer calls.Wait()
	stream, err := berth.Watch(ctx, ref)
	require.NoError(t, err)
	var open *api.Operation
	r.WaitUntil(func() bool {
		open, err = berth.Get(ctx, ref)
		require.NoError(t, err)
		return strings.Contains(open.GetProgress().GetWaitingFor(), "no worker has taken it")
	}, "Get reports the missing worker")
	watched, err := stream.Recv()
	require.NoError(t, err)
	assert.Equal(t, []string{api.StateRunning, open.GetProgress().GetWaitingFor()}, []string{watched.GetState(), watched.GetProgress().GetWaitingFor()})
}

func TestAWorkflowWithAnUnusableIDFailsBeforeAnyLock(t *testing.T) {
	r, berth, ctx := newTestEnv(t)
	input, err := api.Encode(r.DestroyRequest(r.AddRunningServer("db")))
	require.NoError(t, err)
	for _, id := range []string{"café-1", "host-keys/aws/db"} {
		_, err := r.Client.Temporal.ExecuteWorkflow(ctx, temporalclient.StartWorkflowOptions{ID: id, TaskQueue: r.Client.TaskQueue}, api.DestroyWorkflow, input)
		require.NoError(t, err)
		ended, err := berth.Wait(ctx, &api.OperationRef{Id: id})
		require.NoError(t, err)
		assert.Equal(t, string(api.InvalidRequest), ended.GetFailure().GetType(), id)
	}
	assert.Zero(t, r.CountCalls(sim.OpRead), "an operation reads the cloud before it takes a lock")
}
