package api

import (
	"cmp"
	"errors"

	"go.temporal.io/sdk/temporal"
)

// TypeOf returns the type of the failure that AsError finds in err, or "" if there is none.
func TypeOf(err error) ErrorType {
	if failure, ok := AsError(err); ok {
		return failure.Type
	}
	return ""
}

// AsError returns the failure of an operation from err. That is an *Error in err's chain, or else the error that Temporal's
// SDK returns for one of berth's workflows, whether it ran as a child workflow or was started by a client.
func AsError(err error) (*Error, bool) {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure, true
	}
	// The errors of activities have the same Go types as those of workflows, so only the direct cause of a workflow's error is decoded.
	if child, ok := errors.AsType[*temporal.ChildWorkflowExecutionError](err); ok {
		if _, isTaken := errors.AsType[*temporal.ChildWorkflowExecutionAlreadyStartedError](child); isTaken {
			return &Error{Type: Conflict, CauseType: Conflict, Message: "Another workflow has the ID " + child.WorkflowID() + ". Nothing was changed."}, true
		}
		return decodeWorkflowFailure(child.Unwrap())
	}
	if execution, ok := errors.AsType[*temporal.WorkflowExecutionError](err); ok {
		return decodeWorkflowFailure(execution.Unwrap())
	}
	return nil, false
}

// decodeWorkflowFailure ignores missing details, because the workflows of stored format 1 have no *Error among them.
func decodeWorkflowFailure(cause error) (*Error, bool) {
	const halfDone = ", so it may be half done. Send the request again to finish it."
	failure := &Error{}
	if failed, ok := errors.AsType[*temporal.ApplicationError](cause); ok {
		if !ErrorType(failed.Type()).Known() {
			return nil, false
		}
		_ = failed.Details(failure)
		failure.Type, failure.Message = ErrorType(failed.Type()), failed.Message()
		return failure, true
	}
	if cancelled, ok := errors.AsType[*temporal.CanceledError](cause); ok {
		var message string
		_ = cancelled.Details(&message, failure)
		failure.Type, failure.CauseType = RolledBack, cmp.Or(failure.CauseType, Cancelled)
		failure.Message = cmp.Or(message, "The operation was cancelled.")
		return failure, true
	}
	switch {
	case temporal.IsTerminatedError(cause):
		return &Error{Type: Stuck, CauseType: Terminated, Message: "The operation was terminated" + halfDone}, true
	case temporal.IsTimeoutError(cause):
		return &Error{Type: Stuck, CauseType: TimedOut, Message: "The operation exceeded its workflow timeout" + halfDone}, true
	}
	return nil, false
}
