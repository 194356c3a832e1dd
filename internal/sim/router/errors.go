package router

import (
	"errors"

	"github.com/berth/berth/internal/sim"
)

// The errors with which the router rejects a request before its handler runs. Config.EncodeError must handle each.
var (
	ErrMalformed       = errors.New("the request's query string or body cannot be read")
	ErrUnauthenticated = errors.New("the credentials are invalid or expired")
	ErrThrottled       = errors.New("the request exceeds a rate limit")
	ErrUnavailable     = errors.New("the service is unavailable")
	ErrDenied          = errors.New("the caller lacks the permission for this call")
	ErrNoCapacity      = errors.New("the zone has no capacity")
	ErrRejected        = errors.New("the request's content is rejected")
)

// faultErrors has the error for each kind of injected fault that rejects a call.
var faultErrors = map[sim.FaultKind]error{
	sim.Throttle: ErrThrottled, sim.Outage: ErrUnavailable, sim.Deny: ErrDenied,
	sim.Expire: ErrUnauthenticated, sim.NoCapacity: ErrNoCapacity, sim.Reject: ErrRejected,
}

// ConvertError returns err as an API's own error type E. That is err itself if it has this type, and otherwise its
// entry in known, whose keys are errors of this package and of the model. Any other error is passed to convertUnknown.
func ConvertError[E error](err error, known map[error]E, convertUnknown func(error) E) E {
	if converted, ok := errors.AsType[E](err); ok {
		return converted
	}
	for cause, converted := range known {
		if errors.Is(err, cause) {
			return converted
		}
	}
	return convertUnknown(err)
}
