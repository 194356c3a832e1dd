package scaleway

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/scaleway/scaleway-sdk-go/scw"

	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/fault"
)

// transientErrorPattern matches the errors that the Instance API reports as invalid
// requests, although they depend on the resource's current state.
var transientErrorPattern = regexp.MustCompile(`is being stopped|should be (stopped|running|powered)|not attached|already attached|in use|not available`)

func isErrorType[T error](err error) bool {
	_, ok := errors.AsType[T](err)
	return ok
}

// ignoreCode returns nil in place of an error that has one of the codes.
func ignoreCode(err error, codes ...fault.Code) error {
	if slices.Contains(codes, fault.CodeOf(err)) {
		return nil
	}
	return err
}

func classifyError(err error) error {
	if err == nil {
		return nil
	}
	if classified, ok := errors.AsType[*fault.Error](err); ok {
		return classified
	}
	// The SDK returns a nil pointer, whose Error panics, for an unknown_resource that quotes no UUID.
	if missing, ok := errors.AsType[*scw.ResourceNotFoundError](err); ok && missing == nil {
		return fault.Errorf(fault.NotFound, "the Scaleway call failed: a resource in the request does not exist")
	}
	message := strings.ReplaceAll(err.Error(), "scaleway-sdk-go: ", "")
	code, remediation := fault.Unavailable, ""
	switch plain, _ := errors.AsType[*scw.ResponseError](err); {
	case isErrorType[*scw.ResourceNotFoundError](err):
		code = fault.NotFound
	case isSmallerThanSnapshot(err):
		code, remediation = fault.Invalid, "; the image is larger than the old root volume, so grow that volume first, or give another image"
	case isErrorType[*scw.TransientStateError](err), isErrorType[*scw.PreconditionFailedError](err):
		code = fault.Busy
	case isErrorType[*scw.OutOfStockError](err):
		code = fault.NoCapacity
	case isErrorType[*scw.QuotasExceededError](err), isErrorType[*scw.ResourceLockedError](err):
		code = fault.Conflict
	case isErrorType[*scw.DeniedAuthenticationError](err), hasStatus(plain, http.StatusUnauthorized):
		code, remediation = fault.Expired, "; renew the worker's API key"
	case isErrorType[*scw.PermissionsDeniedError](err), hasStatus(plain, http.StatusForbidden):
		code, remediation = fault.Denied, "; check the worker's API key and its policy (docs/scaleway.md)"
	case hasStatus(plain, http.StatusTooManyRequests):
		code = fault.Throttled
	case isErrorType[*scw.InvalidArgumentsError](err), hasStatus(plain, http.StatusBadRequest):
		if code = fault.Invalid; transientErrorPattern.MatchString(message) {
			code = fault.Busy
		}
	}
	return fault.Errorf(code, "the Scaleway call failed: %s%s", message, remediation)
}

// isSmallerThanSnapshot recognises a volume size below that of its source snapshot.
// Unlike other failed preconditions, a retry cannot fix it.
func isSmallerThanSnapshot(err error) bool {
	failed, ok := errors.AsType[*scw.PreconditionFailedError](err)
	return ok && strings.Contains(string(failed.RawBody), "larger than the size of the source snapshot")
}

func hasStatus(err *scw.ResponseError, status int) bool {
	return err != nil && err.StatusCode == status
}

// errUnexpectedResponse is returned for a successful response that lacks its resource.
var errUnexpectedResponse = apiclient.NewForeignResponseError("Scaleway")

var errNoAPIMetadata = errors.New("berth blocks the SDK's request for API metadata")

func isUserData(request *http.Request) bool { return strings.Contains(request.URL.Path, "/user_data/") }

// checkedClient rejects an empty response to a read, which the SDK would decode as an empty list.
type checkedClient struct{ client *http.Client }

func (w checkedClient) Do(request *http.Request) (*http.Response, error) {
	// The SDK requests its API metadata after other calls, without their context, and stores it
	// without a lock. It ignores a failure, so the request is blocked.
	if strings.HasSuffix(request.URL.Path, "/metadata") && !isUserData(request) {
		return nil, errNoAPIMetadata
	}
	response, err := w.client.Do(request)
	if err == nil && request.Method == http.MethodGet && response.StatusCode < http.StatusMultipleChoices &&
		response.ContentLength == 0 && !isUserData(request) {
		return nil, errors.Join(errUnexpectedResponse, response.Body.Close())
	}
	return response, err
}
