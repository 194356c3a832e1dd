package gateway_test

import (
	"context"
	"log/slog"
	"net"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/gateway"
	"github.com/berth/berth/starter"
)

// connectToStubTemporal returns a real client of a server that responds to each call with getError(method), or else with an empty message.
func connectToStubTemporal(t *testing.T, getError func(method string) error) *starter.Client {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		method, _ := grpc.MethodFromServerStream(stream)
		if err := getError(path.Base(method)); err != nil {
			return serviceerror.ToStatus(err).Err()
		}
		return stream.SendMsg(&emptypb.Empty{})
	}))
	go func() { _ = server.Serve(listener) }() // Serve returns when Stop runs.
	t.Cleanup(server.Stop)
	temporal, err := starter.Dial(t.Context(), nil, func(options *client.Options) {
		// Nothing from the environment may apply.
		*options = client.Options{HostPort: listener.Addr().String(), Logger: slog.New(slog.DiscardHandler)}
	})
	require.NoError(t, err)
	t.Cleanup(temporal.Close)
	return starter.New(temporal)
}

type statusDetails struct {
	reason       string
	hasRetryInfo bool
	fields       []string
}

func getDetails(result *status.Status) (details statusDetails) {
	for _, detail := range result.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			details.reason = detail.GetReason()
		case *errdetails.RetryInfo:
			details.hasRetryInfo = detail.GetRetryDelay().AsDuration() > 0
		case *errdetails.BadRequest:
			for _, violation := range detail.GetFieldViolations() {
				details.fields = append(details.fields, violation.GetField())
			}
		}
	}
	return details
}

func TestEachErrorOfTemporalHasOneCodeInEveryMethod(t *testing.T) {
	t.Parallel()
	ref, destroy := &api.OperationRef{Id: "id"}, &api.DestroyRequest{Cloud: "aws", Server: "db"}
	requests := map[string]proto.Message{
		"Destroy": destroy, "Join": &api.JoinRequest{Request: &api.JoinRequest_Destroy{Destroy: destroy}},
		"Get": ref, "Wait": ref, "Watch": ref, "Cancel": ref, "Pause": ref, "Resume": ref, "Abort": ref,
		"List": &api.ListRequest{}, "ListLocks": &api.ListLocksRequest{}, "CheckWorkers": &api.CheckWorkersRequest{},
		"Inspect": &api.InspectRequest{Cloud: "aws"}, "Snapshots": &api.SnapshotsRequest{Cloud: "aws"},
	}
	var calls sync.WaitGroup
	for _, c := range []struct {
		cause           error
		expectedCode    codes.Code
		expectedDetails statusDetails
	}{
		{serviceerror.NewNamespaceNotFound("default"), codes.FailedPrecondition, statusDetails{reason: "NamespaceNotFound"}},
		{serviceerror.NewPermissionDenied("denied", ""), codes.FailedPrecondition, statusDetails{reason: "TemporalAccessDenied"}},
		{status.Error(codes.Unauthenticated, "no key"), codes.FailedPrecondition, statusDetails{reason: "TemporalAccessDenied"}},
		{serviceerror.NewDataLoss("corrupt"), codes.Internal, statusDetails{reason: "Internal"}},
		{serviceerror.NewDeadlineExceeded("slow"), codes.Unavailable, statusDetails{reason: "TemporalUnavailable", hasRetryInfo: true}},
		{serviceerror.NewUnavailable("down"), codes.Unavailable, statusDetails{reason: "TemporalUnavailable", hasRetryInfo: true}},
		{&serviceerror.ResourceExhausted{Message: "rate limit"}, codes.ResourceExhausted, statusDetails{reason: "TemporalOverloaded", hasRetryInfo: true}},
	} {
		// The SDK retries these two for 10 s.
		if code := serviceerror.ToStatus(c.cause).Code(); testing.Short() && (code == codes.Unavailable || code == codes.ResourceExhausted) {
			continue
		}
		conn := startGateway(t, connectToStubTemporal(t, func(method string) error {
			if method == "GetSystemInfo" {
				return nil
			}
			return c.cause
		}), gateway.Security{}, insecure.NewCredentials())
		for method, request := range requests {
			calls.Go(func() {
				actual := callMethod(t.Context(), conn, method, request)
				assert.Equal(t, c.expectedCode, actual.Code(), "%s after %v", method, c.cause)
				assert.Equal(t, c.expectedDetails, getDetails(actual), "%s after %v", method, c.cause)
			})
		}
	}
	calls.Wait()
}

func TestABadRequestNamesEachFieldWithinTheSizeOfATrailer(t *testing.T) {
	t.Parallel()
	conn := startGateway(t, starter.New(nil), gateway.Security{}, insecure.NewCredentials())
	attach := &api.AttachRequest{Cloud: "aws", Volumes: []*api.AttachVolume{{Id: "a"}, {Id: "b", Mount: "data"}}}

	assert.Equal(t, statusDetails{reason: "InvalidRequest", fields: []string{"server", "volumes[1].mount"}}, getDetails(callMethod(t.Context(), conn, "Attach", attach)))
	joined := callMethod(t.Context(), conn, "Join", &api.JoinRequest{Request: &api.JoinRequest_Attach{Attach: attach}})
	assert.Equal(t, []string{"attach.server", "attach.volumes[1].mount"}, getDetails(joined).fields)

	large := callMethod(t.Context(), conn, "Rollout", &api.RolloutRequest{Cloud: "aws", Servers: make([]string, api.MaxServers)})
	assert.Equal(t, "servers[0]", getDetails(large).fields[0])
	assert.Less(t, proto.Size(large.Proto()), 4<<10)
}

func TestHealthFollowsReadinessAndShutdown(t *testing.T) {
	t.Parallel()
	var isDown atomic.Bool
	server, err := gateway.Listen("127.0.0.1:0", connectToStubTemporal(t, func(string) error {
		if isDown.Load() {
			return serviceerror.NewUnavailable("down")
		}
		return nil
	}), gateway.Options{Security: gateway.Security{TokenFile: createCredentials(t).TokenFile}})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	served := make(chan error)
	go func() { served <- server.Serve(ctx) }()
	// This connection never begins its handshake.
	silent, err := net.Dial("tcp", server.Addr().String())
	require.NoError(t, err)
	defer silent.Close()
	health := healthpb.NewHealthClient(dialGateway(t, server.Addr().String(), insecure.NewCredentials()))
	stream, err := health.Watch(t.Context(), &healthpb.HealthCheckRequest{Service: "berth.v1.Berth"})
	require.NoError(t, err)
	requireNextStatus := func(expected healthpb.HealthCheckResponse_ServingStatus) {
		next, err := stream.Recv()
		require.NoError(t, err)
		require.Equal(t, expected, next.GetStatus())
	}

	requireNextStatus(healthpb.HealthCheckResponse_SERVING)
	isDown.Store(true)
	requireNextStatus(healthpb.HealthCheckResponse_NOT_SERVING)
	checked, err := health.Check(t.Context(), &healthpb.HealthCheckRequest{})
	require.NoError(t, err)
	assert.Equal(t, healthpb.HealthCheckResponse_NOT_SERVING, checked.GetStatus())
	isDown.Store(false)
	requireNextStatus(healthpb.HealthCheckResponse_SERVING)

	stop()
	start := time.Now()
	requireNextStatus(healthpb.HealthCheckResponse_NOT_SERVING)
	require.NoError(t, <-served)
	assert.Less(t, time.Since(start), 30*time.Second, "the default grace period of Kubernetes")
}

func TestHealthIsNotServingWhileTheDatabaseIsFull(t *testing.T) {
	t.Parallel()
	conn := startGateway(t, connectToStubTemporal(t, func(method string) error {
		if strings.HasPrefix(method, "SignalWithStart") {
			return serviceerror.NewUnavailable("database or disk is full")
		}
		return nil
	}), gateway.Security{}, insecure.NewCredentials())

	checked, err := healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{})

	require.NoError(t, err)
	assert.Equal(t, healthpb.HealthCheckResponse_NOT_SERVING, checked.GetStatus())
}
