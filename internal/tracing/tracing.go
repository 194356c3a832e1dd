// Package tracing creates berth's spans: those of Temporal's workflows and activities, and those of requests to clouds.
// Spans have names, IDs and status codes, but no error messages, since a message may quote a request or a guest's output.
// Package otlp exports them. It is separate so that the users of package starter do not link an exporter.
package tracing

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/opentelemetry"
	"go.temporal.io/sdk/temporal"
)

const errorTypeKey = attribute.Key("error.type")

// IsEnabled reports whether OpenTelemetry's standard environment variables ask for traces over OTLP.
func IsEnabled() bool {
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return false
	}
	if exporter := os.Getenv("OTEL_TRACES_EXPORTER"); exporter != "" {
		return exporter == "otlp"
	}
	return os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") != "" || os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != ""
}

// InstrumentClient makes a Temporal client, and the workers that use it, create spans with the global tracer provider.
// It does nothing unless IsEnabled. A trace travels in Temporal's headers, which a replay does not compare.
func InstrumentClient(options *client.Options) {
	if !IsEnabled() {
		return
	}
	interceptor, err := opentelemetry.NewTracingInterceptor(opentelemetry.TracerOptions{
		// A watcher queries several times a second, and a caller's baggage would be stored in the history.
		DisableQueryTracing: true, DisableBaggage: true,
		// Otherwise a malformed header would fail the operation.
		AllowInvalidParentSpans: true,
		SpanStarter: func(ctx context.Context, tracer trace.Tracer, name string, options ...trace.SpanStartOption) trace.Span {
			_, span := tracer.Start(ctx, name, options...)
			return redactingSpan{span}
		},
	})
	if err != nil {
		panic(err) // NewTracingInterceptor rejects no options.
	}
	options.Interceptors = append(options.Interceptors, interceptor)
}

// redactingSpan records the type of an error instead of its message.
type redactingSpan struct{ trace.Span }

func (s redactingSpan) SetStatus(code codes.Code, _ string) { s.Span.SetStatus(code, "") }

func (s redactingSpan) RecordError(err error, _ ...trace.EventOption) {
	if err == nil {
		return
	}
	var errorType string
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		errorType = failure.Type()
	}
	s.SetAttributes(errorTypeKey.String(cmp.Or(errorType, "_OTHER")))
}
