package openstacksim

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// apiError is an error response in Nova's format, which the simulator also uses for Keystone, Cinder and Neutron.
type apiError struct {
	Status  int    `json:"code"`
	Message string `json:"message"`
}

func (e *apiError) Error() string { return e.Message }

// glanceError is an error response of Glance, which has no envelope.
type glanceError struct {
	status  int
	Message string `json:"message"`
}

func (e *glanceError) Error() string { return e.Message }

// faultNames has the key of the error's envelope for each HTTP status that does not use "computeFault".
var faultNames = map[int]string{
	http.StatusBadRequest: "badRequest", http.StatusUnauthorized: "error", http.StatusForbidden: "forbidden",
	http.StatusNotFound: "itemNotFound", http.StatusConflict: "conflictingRequest", http.StatusTooManyRequests: "overLimit",
}

func newError(status int, format string, args ...any) *apiError {
	return &apiError{status, fmt.Sprintf(format, args...)}
}

// newInputError quotes the value even if it is a secret, as Nova does, so that tests can check the driver's redaction.
func newInputError(field, value, problem string) *apiError {
	return newError(http.StatusBadRequest, "Invalid input for field/attribute %s. Value: %s. '%[2]s' %s", field, value, problem)
}

func (r request) newMalformedError() *apiError {
	return newInputError("body", string(r.Body), "is not valid")
}

func encodeError(r *router.Request, err error) *router.Response {
	if errors.Is(err, router.ErrUnavailable) {
		return &router.Response{Status: http.StatusServiceUnavailable}
	}
	if fromGlance, ok := errors.AsType[*glanceError](err); ok {
		return router.NewJSONResponse(fromGlance.status, fromGlance)
	}
	converted := convertError(request{r}, err)
	return newResponse(converted.Status, cmp.Or(faultNames[converted.Status], "computeFault"), converted)
}

// convertError returns OpenStack's error for err. It is no lookup table, because some of the messages depend on the request.
func convertError(r request, err error) *apiError {
	switch own, isOwn := errors.AsType[*apiError](err); {
	case isOwn:
		return own
	case errors.Is(err, router.ErrThrottled):
		return newError(http.StatusTooManyRequests, "This request was rate-limited.")
	case errors.Is(err, router.ErrUnauthenticated), errors.Is(err, router.ErrDenied) && r.Call.Op == sim.OpLogin:
		return newError(http.StatusUnauthorized, "The request you have made requires authentication.")
	case errors.Is(err, router.ErrDenied):
		return newError(http.StatusForbidden, "Policy doesn't allow %s to be performed.", r.Call.Op)
	case errors.Is(err, router.ErrNoCapacity):
		return newError(http.StatusBadRequest, noValidHostFault)
	case errors.Is(err, router.ErrRejected), errors.Is(err, router.ErrMalformed):
		return r.newMalformedError()
	}
	return newError(http.StatusInternalServerError, "%v", err)
}
