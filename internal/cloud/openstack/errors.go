package openstack

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/fault"
)

// errorPatterns classify an error by its message, because OpenStack has no error codes, and one
// status covers both transient and permanent causes. The first match applies.
var errorPatterns = []struct {
	text        *regexp.Regexp
	code        fault.Code
	remediation string
}{
	{regexp.MustCompile(`^Invalid input for field`), fault.Invalid, ""},
	{regexp.MustCompile(`is locked`), fault.Conflict, "; if its owner agrees, run `openstack server unlock`"},
	{regexp.MustCompile(`(?i)quota exceeded|exceeds allowed|LimitExceeded|number of \w+ allowed|metadata items exceeds`), fault.Conflict, "; free some or have the quota raised"},
	{regexp.MustCompile(`maximum allowed number of disk devices`), fault.Conflict, "; detach a volume first"},
	{regexp.MustCompile(`No valid host`), fault.NoCapacity, ""},
	{regexp.MustCompile(`already attached|is not attached|(?i:status) must be|is in use by another|already in use|must change flavor|has not been resized`), fault.Busy, ""},
}

var faultCodeByStatus = map[int]fault.Code{
	http.StatusUnauthorized:       fault.Expired,
	http.StatusForbidden:          fault.Denied,
	http.StatusNotFound:           fault.NotFound,
	http.StatusRequestTimeout:     fault.Unavailable,
	http.StatusConflict:           fault.Busy,
	http.StatusPreconditionFailed: fault.Busy,
	// Older rate limiters respond with 413. Quota errors do too, but errorPatterns matches those first.
	http.StatusRequestEntityTooLarge: fault.Throttled,
	http.StatusTooManyRequests:       fault.Throttled,
}

func classifyError(service string, err error, secrets []string) error {
	if failed, ok := errors.AsType[*gophercloud.ErrUnableToReauthenticate](err); ok {
		// The service has rejected the request with 401, so it had no effect, however the login failed.
		return fault.Errorf(fault.Expired, "the token for %s has expired, and could not be renewed: %v", service, failed.ErrReauth)
	}
	if second, ok := errors.AsType[*gophercloud.ErrErrorAfterReauthentication](err); ok {
		err = second.ErrOriginal
	}
	response, ok := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err)
	if !ok {
		return classifyTransportError(service, err)
	}
	status, message := response.Actual, parseErrorMessage(response.Body)
	if status == http.StatusNotAcceptable {
		return fault.Errorf(fault.Invalid, "this cloud is too old: berth needs compute API %s (OpenStack %s or later), and %s says: %s",
			novaMicroversion, novaRelease, service, message)
	}
	code, remediation := classifyStatus(status, message)
	if code == fault.NotFound && message == "" && service != "Glance" {
		// A proxy with no route also responds with 404, so one without a message is no proof that the resource does not exist.
		code = fault.Unavailable
	}
	message = cmp.Or(apiclient.RedactSecrets(message, secrets), http.StatusText(status))
	return fault.Errorf(code, "got %d from %s: %s%s", status, service, message, remediation)
}

func classifyStatus(status int, message string) (code fault.Code, remediation string) {
	for _, pattern := range errorPatterns {
		// After a 5xx response the outcome is unknown, whatever the message says.
		if status < http.StatusInternalServerError && pattern.text.MatchString(message) {
			return pattern.code, pattern.remediation
		}
	}
	switch code := faultCodeByStatus[status]; {
	case code == fault.Denied:
		return code, "; check that the user has the member role in the project"
	case code == fault.Expired:
		return code, "; renew the worker's OpenStack credentials"
	case code != "":
		return code, ""
	case status >= http.StatusBadRequest && status < http.StatusInternalServerError:
		return fault.Invalid, ""
	}
	return fault.Unavailable, ""
}

// parseErrorMessage extracts the message from {"someKind": {"message": ...}}. It returns "" for any
// other body, which comes from a proxy or from Glance and may quote the request.
func parseErrorMessage(body []byte) string {
	var envelope responseEnvelope
	if json.Unmarshal(body, &envelope) != nil {
		return ""
	}
	for _, member := range envelope {
		var fault struct{ Message string }
		if json.Unmarshal(member, &fault) == nil && fault.Message != "" {
			// A validation error ends with the rejected value, which may be a secret.
			message, _, _ := strings.Cut(fault.Message, " Value: ")
			return strings.TrimRight(strings.Join(strings.Fields(message), " "), ".")
		}
	}
	return ""
}

// classifyTransportError classifies the error of a request that got no HTTP response.
func classifyTransportError(service string, err error) error {
	if notSent, ok := errors.AsType[*fault.Error](err); ok {
		return notSent // The rate limiter has rejected the request before it was sent.
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fault.Errorf(fault.Denied, "the certificate of %s is not trusted (%v); name its authority in OS_CACERT or clouds.yaml", service, err)
	}
	if _, ok := errors.AsType[*url.Error](err); ok {
		return fault.Errorf(fault.Unavailable, "no response from %s: %v", service, err)
	}
	return fault.Errorf(fault.Unavailable, "the response from %s cannot be read as JSON", service)
}

// classifyLoginError never quotes Keystone, whose validation errors repeat the password.
func classifyLoginError(err error, source string) error {
	response, hasResponse := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err)
	if !hasResponse {
		if _, sent := errors.AsType[*url.Error](err); sent {
			return classifyTransportError("Keystone", err)
		}
		return fault.Errorf(fault.Denied, "cannot log in to OpenStack: %v; check %s", err, source)
	}
	switch code, _ := classifyStatus(response.Actual, ""); {
	case code.IsRetryable() && code != fault.Expired:
		return fault.Errorf(code, "got %d from Keystone on logging in", response.Actual)
	case code == fault.NotFound:
		return fault.Errorf(fault.Denied, "got 404 from Keystone on logging in; check the auth URL and any application credential in %s", source)
	}
	return fault.Errorf(fault.Denied, "the login was rejected by Keystone (%d); check the user, password, project and domains, "+
		"or the application credential, in %s", response.Actual, source)
}

// ignoreCodes returns nil if err has one of the codes, and otherwise err.
func ignoreCodes(err error, codes ...fault.Code) error {
	if slices.Contains(codes, fault.CodeOf(err)) {
		return nil
	}
	return err
}
