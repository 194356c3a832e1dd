package starter

import (
	"context"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/berth/berth/internal/sanitize"
)

// resourceIDHeader is where Temporal's SDK copies the workflow ID of a request, as a hint for routing.
const resourceIDHeader = "temporal-resource-id"

// EscapeHeaders returns an option for client.ConnectionOptions.DialOptions, which Dial sets itself.
//
// gRPC refuses to send a header that is not printable ASCII. Without this option, a worker cannot respond to any task
// of a workflow with an ID such as "café-1", not even to reject it, and a mutex cannot learn that such a holder has closed.
func EscapeHeaders() grpc.DialOption { return grpc.WithChainUnaryInterceptor(escapeResourceID) }

func escapeResourceID(
	ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	headers, _ := metadata.FromOutgoingContext(ctx)
	for i, value := range headers[resourceIDHeader] {
		if !sanitize.IsPrintableASCII(value) {
			headers[resourceIDHeader][i] = strconv.QuoteToASCII(value)
			ctx = metadata.NewOutgoingContext(ctx, headers)
		}
	}
	return invoke(ctx, method, request, response, conn, options...)
}
