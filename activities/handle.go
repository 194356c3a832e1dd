package activities

import (
	"context"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"

	"github.com/berth/berth/internal/fault"
)

// None is the input or the result of an activity that has none.
type None = struct{}

// Read is the handle of a quick activity that is safe to repeat. Its value is the name that histories store.
type Read[In, Out any] string

// Wait is the handle of an activity that heartbeats, and enforces its own timeout.
type Wait[In, Out any] string

// Change is the handle of an activity that sends a request to change a cloud or a guest.
type Change[In, Out any] struct {
	Name string
	// InGuest means that it heartbeats, and may take as long as the guest's services do.
	InGuest bool
}

// Register adds the implementation of a Read to a worker.
func (r Read[In, Out]) Register(registry worker.ActivityRegistry, run func(context.Context, In) (Out, error)) {
	registry.RegisterActivityWithOptions(run, activity.RegisterOptions{Name: string(r)})
}

// Register adds the implementation of a Wait to a worker.
func (w Wait[In, Out]) Register(registry worker.ActivityRegistry, run func(context.Context, In) (Out, error)) {
	registry.RegisterActivityWithOptions(run, activity.RegisterOptions{Name: string(w)})
}

// registrations has an entry for each handle in names.go.
var registrations []func(*Activities, worker.ActivityRegistry)

// Register adds every activity to a worker.
func (a *Activities) Register(registry worker.ActivityRegistry) {
	for _, register := range registrations {
		register(a, registry)
	}
}

type method[In, Out any] = func(*Activities, context.Context, In) (Out, error)

func addRegistration[In, Out any](name string, run method[In, Out]) string {
	registrations = append(registrations, func(a *Activities, registry worker.ActivityRegistry) {
		bound := func(ctx context.Context, in In) (Out, error) { return run(a, withReadFilter(ctx, a, in), in) }
		registry.RegisterActivityWithOptions(bound, activity.RegisterOptions{Name: name})
	})
	return name
}

func defineRead[In, Out any](name string, run method[In, Out]) Read[In, Out] {
	return Read[In, Out](addRegistration(name, run))
}

func defineWait[In, Out any](name string, run method[In, Out]) Wait[In, Out] {
	return Wait[In, Out](addRegistration(name, run))
}

func defineChange[In, Out any](name string, run method[In, Out]) Change[In, Out] {
	return Change[In, Out]{Name: addRegistration(name, run)}
}

func defineGuestChange[In, Out any](name string, run method[In, Out]) Change[In, Out] {
	return Change[In, Out]{Name: addRegistration(name, run), InGuest: true}
}

// withoutResult adapts a method that returns only an error.
func withoutResult[In any](run func(*Activities, context.Context, In) error) method[In, None] {
	return func(a *Activities, ctx context.Context, in In) (None, error) { return None{}, run(a, ctx, in) }
}

// limitAttemptsWithoutResponse is for an activity that precedes any change. Since there is nothing to roll back yet, it fails
// after a few attempts, so that a wrong endpoint or expired credentials do not take minutes to report.
func limitAttemptsWithoutResponse[In, Out any](run method[In, Out]) method[In, Out] {
	const maxAttemptCount = 4
	return func(a *Activities, ctx context.Context, in In) (Out, error) {
		out, err := run(a, ctx, in)
		switch code := fault.CodeOf(err); {
		case err == nil || activity.GetInfo(ctx).Attempt < maxAttemptCount:
		case code == fault.Unavailable:
			err = fault.Errorf(fault.Unreachable, "%v; check the endpoint and the worker's network, then try again", err)
		case code == fault.Expired:
			err = fault.Errorf(fault.Denied, "%v", err)
		}
		return out, err
	}
}
