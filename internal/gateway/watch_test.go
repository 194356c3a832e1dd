package gateway_test

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/gateway"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

// queryCounter counts the queries that reach Temporal.
type queryCounter struct {
	client.Client
	queryCount atomic.Int64
}

func (c *queryCounter) QueryWorkflow(ctx context.Context, workflowID, runID, queryType string, args ...any) (converter.EncodedValue, error) {
	c.queryCount.Add(1)
	return c.Client.QueryWorkflow(ctx, workflowID, runID, queryType, args...)
}

func TestManyWatchStreamsQueryNoMoreThanOne(t *testing.T) {
	t.Parallel()
	const streamCount, minQueryInterval = 240, 250 * time.Millisecond
	r := berthtest.New(t, "aws")
	counter := &queryCounter{Client: r.Client.Temporal}
	r.Client.Temporal = counter
	berth, ctx, start := api.NewBerthClient(startGateway(t, r.Client, gateway.Security{}, insecure.NewCredentials())), r.Context(), time.Now()

	var streams []grpc.ServerStreamingClient[api.Operation]
	operation := r.StartAndIntercept(r.ReplaceRequest(r.AddRunningServer("db")), sim.OpStop, func(operation *starter.Operation) {
		for range streamCount {
			stream, err := berth.Watch(ctx, &api.OperationRef{Id: operation.ID})
			require.NoError(t, err)
			streams = append(streams, stream)
		}
		for _, stream := range streams {
			_, err := stream.Recv()
			require.NoError(t, err)
		}
	})
	newServer := r.RequireResult(operation).GetServer()
	for _, stream := range streams {
		var last *api.Operation
		for next, err := stream.Recv(); !errors.Is(err, io.EOF); next, err = stream.Recv() {
			require.NoError(t, err)
			require.GreaterOrEqual(t, len(next.GetProgress().GetSteps()), len(last.GetProgress().GetSteps()))
			last = next
		}
		require.Equal(t, newServer, last.GetResult().GetServer())
	}

	// This is the most that a single stream can cause, its final query included, at any speed of the machine.
	maxQueryCount := int64(time.Since(start)/minQueryInterval) + 1
	assert.LessOrEqual(t, counter.queryCount.Load(), maxQueryCount)
}
