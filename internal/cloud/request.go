package cloud

import "context"

type requestKey struct{}

// WithRequestID sets the idempotency key of the change that is sent under ctx. The caller keeps the key
// when it retries after an unknown outcome, and uses a new one after a rejection.
func WithRequestID(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, requestKey{}, id)
}

// RequestID returns the key that WithRequestID has set, or "". Where the cloud takes request IDs,
// a driver derives each one from this key, the method and its target.
func RequestID(ctx context.Context) string {
	id, _ := ctx.Value(requestKey{}).(string)
	return id
}
