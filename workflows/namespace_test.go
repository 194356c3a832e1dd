package workflows_test

import (
	"context"
	"crypto/rand"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/logs"
	"github.com/berth/berth/internal/visibility"
	"github.com/berth/berth/internal/worker"
	"github.com/berth/berth/starter"
)

// useFormat1Namespace points the environment's client at a new namespace with only the three search attributes of format 1.
func useFormat1Namespace(t *testing.T, r *testEnv, interceptor grpc.UnaryClientInterceptor) {
	t.Helper()
	namespace := rand.Text()
	temporal, err := client.DialContext(t.Context(), client.Options{
		HostPort: r.TemporalAddress, Namespace: namespace, Logger: logs.ForTemporal(zap.NewNop()),
		ConnectionOptions: client.ConnectionOptions{DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(interceptor)}},
	})
	require.NoError(t, err)
	t.Cleanup(temporal.Close)
	_, err = temporal.WorkflowService().RegisterNamespace(t.Context(), &workflowservice.RegisterNamespaceRequest{
		Namespace: namespace, WorkflowExecutionRetentionPeriod: durationpb.New(24 * time.Hour),
	})
	require.NoError(t, err)
	r.WaitUntil(func() bool {
		// The call fails until Temporal's cache has the namespace.
		_, _ = temporal.OperatorService().AddSearchAttributes(t.Context(), &operatorservice.AddSearchAttributesRequest{
			Namespace: namespace, SearchAttributes: map[string]enumspb.IndexedValueType{
				api.SearchCloud:  enumspb.INDEXED_VALUE_TYPE_KEYWORD,
				api.SearchServer: enumspb.INDEXED_VALUE_TYPE_KEYWORD_LIST, api.SearchVolume: enumspb.INDEXED_VALUE_TYPE_KEYWORD_LIST,
			},
		})
		return new(visibility.Cache).HasResources(t.Context(), temporal)
	}, "the search attributes")
	r.Client = &starter.Client{Temporal: temporal, TaskQueue: r.Client.TaskQueue}
}

func TestANamespaceWorksWithoutBerthStateAndGainsItOnceAWorkerMayRegisterIt(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for Temporal to refresh its cache of namespaces")
	}
	t.Parallel()
	r := berthtest.New(t, "aws", func(s *berthtest.Settings) { s.NoWorker = true })
	var isDenied atomic.Bool
	useFormat1Namespace(t, r, func(ctx context.Context, method string, request, reply any, connection *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if isDenied.Load() && strings.HasSuffix(method, "/AddSearchAttributes") {
			return status.Error(codes.PermissionDenied, "not an administrator")
		}
		return invoke(ctx, method, request, reply, connection, options...)
	})
	attachOnNewWorker := func() *starter.Operation {
		w := worker.New(r.Client.Temporal, worker.Options{Config: r.Config, TaskQueue: r.Client.TaskQueue, Timing: berthtest.QuickTiming(), Logger: logs.ForTemporal(zap.NewNop())})
		require.NoError(t, w.Start())
		defer w.Stop()
		operation := r.StartOperation(r.AttachRequest(r.AddRunningServer(rand.Text()), r.AddFreeVolumes(1)...))
		r.RequireResult(operation)
		return operation
	}

	isDenied.Store(true)
	waitUntilQueryFinds(t, r, "BerthCloud = 'aws'", attachOnNewWorker())
	assert.False(t, new(visibility.Cache).HasState(t.Context(), r.Client.Temporal))

	isDenied.Store(false)
	waitUntilQueryFinds(t, r, "BerthState = 'done'", attachOnNewWorker())
	waitUntilListHas(t, r, &api.ListRequest{}, 2)
}
