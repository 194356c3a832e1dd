package tracing

import (
	"cmp"
	"net/http"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

// SendRequest calls send within a span, if the request's context belongs to a sampled trace. The span's name
// is name, or else the HTTP method. Unlike otelhttp, it records no query string, which may hold a signature or
// user data, and adds no header, so the cloud receives exactly the request that its SDK has signed.
func SendRequest(request *http.Request, name string, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	parent := trace.SpanFromContext(request.Context())
	if !parent.SpanContext().IsSampled() {
		return send(request)
	}
	_, span := parent.TracerProvider().Tracer("berth").Start(request.Context(), cmp.Or(name, request.Method),
		trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(
			attribute.String("http.request.method", request.Method),
			attribute.String("server.address", request.URL.Hostname()),
			attribute.String("url.path", request.URL.Path)))
	defer span.End()
	response, err := send(request)
	if err != nil {
		redactingSpan{span}.RecordError(err)
		span.SetStatus(codes.Error, "")
		return response, err
	}
	span.SetAttributes(attribute.Int("http.response.status_code", response.StatusCode))
	if response.StatusCode >= http.StatusBadRequest {
		span.SetAttributes(errorTypeKey.String(strconv.Itoa(response.StatusCode)))
		span.SetStatus(codes.Error, "")
	}
	return response, nil
}
