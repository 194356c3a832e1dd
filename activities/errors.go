package activities

import (
	"errors"

	"go.temporal.io/sdk/temporal"

	"github.com/berth/berth/internal/fault"
)

// interruptedType is the type of the failure of an activity whose worker is stopping.
const interruptedType = "Interrupted"

// encodeError returns a fault as Temporal stores it. The code is the failure's type, so that the Web UI shows it.
func encodeError(failure *fault.Error, isRetryable bool) error {
	return temporal.NewApplicationErrorWithOptions(failure.Message, string(failure.Code), temporal.ApplicationErrorOptions{
		NonRetryable: !isRetryable,
		Details:      []any{failure},
		// Workflows report the failures that matter. The SDK would log each one as an error.
		Category: temporal.ApplicationErrorCategoryBenign,
	})
}

// DecodeError turns the error that a workflow gets for an activity into nil, a cancellation or a *fault.Error.
func DecodeError(err error) error {
	if err == nil || temporal.IsCanceledError(err) {
		return err
	}
	if temporal.IsTimeoutError(err) {
		return fault.Errorf(fault.Unavailable, "the cloud or the worker gave no answer in time")
	}
	failure, ok := errors.AsType[*temporal.ApplicationError](err)
	if !ok || failure.Type() == interruptedType {
		return fault.Errorf(fault.Unavailable, "%v", err)
	}
	decoded := fault.New(fault.Code(failure.Type()), failure.Message())
	_ = failure.Details(decoded) // Failures in histories of format 1 have only a type and a message.
	return decoded
}
