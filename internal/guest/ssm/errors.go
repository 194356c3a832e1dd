package ssm

import (
	"errors"
	"net/http"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/berth/berth/internal/fault"
)

func classifyError(err error) error {
	if own, ok := errors.AsType[*fault.Error](err); ok {
		return own
	}
	action := "a request"
	if operation, ok := errors.AsType[*smithy.OperationError](err); ok {
		action, err = operation.OperationName, operation.Err
	}
	apiError, isAPIError := errors.AsType[smithy.APIError](err)
	reply, replied := errors.AsType[*smithyhttp.ResponseError](err)
	if !isAPIError || !replied || reply.HTTPStatusCode() >= http.StatusInternalServerError {
		return fault.Errorf(fault.Unavailable, "no usable answer from SSM to %s: %v", action, err)
	}
	kind, remediation := fault.Invalid, ""
	switch apiError.ErrorCode() {
	case "ThrottlingException":
		kind = fault.Throttled
	// The first is also the answer for an agent that is not running, and the second for a command that was just sent.
	case "InvalidInstanceId", "InvocationDoesNotExist":
		kind = fault.Busy
	case "AccessDeniedException":
		kind, remediation = fault.Denied, "; allow ssm:"+action+" for the worker (docs/aws.md has the whole policy)"
	case "ExpiredTokenException", "UnrecognizedClientException", "InvalidSignatureException":
		kind, remediation = fault.Expired, "; renew the worker's AWS credentials"
	}
	return fault.Errorf(kind, "the SSM call %s failed: %s: %s%s", action, apiError.ErrorCode(), apiError.ErrorMessage(), remediation)
}

// markNotStarted turns an unknown outcome into Busy, for a call that precedes SendCommand: the script has certainly not started.
func markNotStarted(err error) error {
	if fault.CodeOf(err) == fault.Unavailable {
		return fault.Errorf(fault.Busy, "%v", err)
	}
	return err
}
