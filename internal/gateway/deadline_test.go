package gateway_test

import (
	"context"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/gateway"
	"github.com/berth/berth/starter"
)

// expiringPollService is a Temporal server whose every workflow is an open operation. It fails each long poll with code
// shortly before the poll's deadline, which a real server does only occasionally.
type expiringPollService struct {
	workflowservice.UnimplementedWorkflowServiceServer
	code codes.Code
}

func (expiringPollService) DescribeWorkflowExecution(
	_ context.Context, request *workflowservice.DescribeWorkflowExecutionRequest,
) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	subject, err := converter.GetDefaultDataConverter().ToPayload(api.Subject{State: api.StateRunning})
	return &workflowservice.DescribeWorkflowExecutionResponse{WorkflowExecutionInfo: &workflowpb.WorkflowExecutionInfo{
		Execution: request.GetExecution(), Type: &commonpb.WorkflowType{Name: api.DestroyWorkflow}, Status: enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING,
		Memo: &commonpb.Memo{Fields: map[string]*commonpb.Payload{api.SubjectMemo: subject}},
		// The SDK dereferences this message.
		SearchAttributes: &commonpb.SearchAttributes{},
	}}, err
}

func (s expiringPollService) GetWorkflowExecutionHistory(
	ctx context.Context, _ *workflowservice.GetWorkflowExecutionHistoryRequest,
) (*workflowservice.GetWorkflowExecutionHistoryResponse, error) {
	const margin = 500 * time.Millisecond
	// The SDK gives every call a deadline.
	deadline, _ := ctx.Deadline()
	pollCtx, cancel := context.WithDeadline(ctx, deadline.Add(-margin))
	defer cancel()
	<-pollCtx.Done()
	return nil, status.Error(s.code, "the long poll has ended")
}

func TestAWaitEndsWithDeadlineExceededHoweverTemporalEndsItsLongPoll(t *testing.T) {
	t.Parallel()
	for _, code := range []codes.Code{codes.DeadlineExceeded, codes.Canceled} {
		t.Run(code.String(), func(t *testing.T) {
			t.Parallel()
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			server := grpc.NewServer()
			workflowservice.RegisterWorkflowServiceServer(server, expiringPollService{code: code})
			go func() { _ = server.Serve(listener) }() // Serve returns when Stop runs.
			t.Cleanup(server.Stop)
			temporal, err := client.DialContext(t.Context(), client.Options{HostPort: listener.Addr().String(), Logger: slog.New(slog.DiscardHandler)})
			require.NoError(t, err)
			t.Cleanup(temporal.Close)
			berth := api.NewBerthClient(startGateway(t, starter.New(temporal), gateway.Security{}, insecure.NewCredentials()))
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()

			_, err = berth.Wait(ctx, &api.OperationRef{Id: "id"})

			assert.Equal(t, codes.DeadlineExceeded, status.Code(err), err)
		})
	}
}
