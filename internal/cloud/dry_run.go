package cloud

import "context"

type dryRunKey struct{}

// WithDryRun marks the preflight checks under ctx as those of a dry run. No change follows them,
// so a driver may reuse the result of a check that has just passed, where it would wait for its rate limit.
func WithDryRun(ctx context.Context) context.Context {
	return context.WithValue(ctx, dryRunKey{}, true)
}

// IsDryRun reports whether WithDryRun has marked ctx.
func IsDryRun(ctx context.Context) bool { return ctx.Value(dryRunKey{}) != nil }
