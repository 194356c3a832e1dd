package starter

import (
	"context"

	"go.temporal.io/api/serviceerror"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// overloadKey is the context key of a pointer to the ResourceExhausted error of a call's latest completed attempt.
type overloadKey struct{}

// keepOverloadErrors returns the dial options that make a call fail with ResourceExhausted if Temporal's rate limit
// has rejected it until its timeout. The SDK's retry loop would return only the timeout, which hides the cause.
func keepOverloadErrors() []grpc.DialOption {
	// The SDK's interceptors are chained, so the first option runs outside its retry loop, and the second one inside.
	return []grpc.DialOption{grpc.WithUnaryInterceptor(restoreOverloadError), grpc.WithChainUnaryInterceptor(recordOverloadError)}
}

func restoreOverloadError(
	ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	var overloadErr error
	err := invoke(context.WithValue(ctx, overloadKey{}, &overloadErr), method, request, response, conn, options...)
	if overloadErr != nil && serviceerror.ToStatus(err).Code() == codes.DeadlineExceeded {
		return overloadErr
	}
	return err
}

func recordOverloadError(
	ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	err := invoke(ctx, method, request, response, conn, options...)
	if overloadErr, ok := ctx.Value(overloadKey{}).(*error); ok && status.Code(err) != codes.DeadlineExceeded {
		if *overloadErr = nil; status.Code(err) == codes.ResourceExhausted {
			*overloadErr = serviceerror.FromStatus(status.Convert(err))
		}
	}
	return err
}
