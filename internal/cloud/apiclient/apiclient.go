// Package apiclient has what every driver needs around its SDK: rate limits, an injectable HTTP transport,
// renewable credentials, bounded caches, batches of IDs, and the redaction of secrets from error messages.
package apiclient

import (
	"cmp"
	"net/http"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/tracing"
)

// Options say how a driver's requests reach its cloud. The zero value is for production, at the full rate limits.
type Options struct {
	// RateLimiter bounds all requests. Its owner keeps it when it opens the driver again, which would otherwise refill every bucket.
	RateLimiter *RateLimiter
	// Transport, if set, replaces the network. Tests use it to reach a simulated cloud in memory.
	Transport http.RoundTripper
}

// WithDefaults returns the options with a RateLimiter for the full rate limits, if they have none.
func (o Options) WithDefaults() Options {
	if o.RateLimiter == nil {
		o.RateLimiter = NewRateLimiter(1)
	}
	return o
}

// NewTransport returns a transport that takes a token from the bucket that selectBucket chooses, and then sends
// the request through o.Transport or, if that is nil, through defaultTransport, within a span. o.RateLimiter must be set.
func (o Options) NewTransport(defaultTransport http.RoundTripper, selectBucket func(*http.Request) Bucket) http.RoundTripper {
	return rateLimitedTransport{o.RateLimiter, selectBucket, cmp.Or(o.Transport, defaultTransport)}
}

type rateLimitedTransport struct {
	limiter      *RateLimiter
	selectBucket func(*http.Request) Bucket
	base         http.RoundTripper
}

func (t rateLimitedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := t.limiter.WaitForToken(request.Context(), t.selectBucket(request), request.Method+" "+request.URL.Path); err != nil {
		if request.Body != nil {
			_ = request.Body.Close() // A RoundTripper must close the body. The rate limiter's error is the one to report.
		}
		return nil, err
	}
	return tracing.SendRequest(request, "", t.base.RoundTrip)
}

// NewForeignResponseError returns the error for a successful response that lacks the service's content, such as a proxy's
// blank page. An SDK would decode that as an empty list, and the caller would conclude that a resource was deleted.
func NewForeignResponseError(service string) error {
	return fault.Errorf(fault.Unavailable, "the response is not from %s; check the endpoint and any proxy", service)
}
