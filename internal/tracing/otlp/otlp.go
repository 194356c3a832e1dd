// Package otlp exports the process's spans to a collector, as OpenTelemetry's standard environment variables configure it.
package otlp

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/berth/berth/internal/tracing"
)

// flushTimeout bounds how long an unreachable collector delays the exit of a command.
const flushTimeout = 2 * time.Second

// StartExporting sets the global tracer provider and propagator, if tracing.IsEnabled. The process must call flush before
// it exits. The returned context continues the trace that TRACEPARENT names, as a CI job or a script may set it.
func StartExporting(ctx context.Context) (_ context.Context, flush func(), err error) {
	if !tracing.IsEnabled() {
		return ctx, func() {}, nil
	}
	exporter, err := newExporter(ctx)
	if err != nil {
		return nil, nil, err
	}
	// OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES come last, so they override the default name.
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "berth")), resource.WithFromEnv())
	if err != nil {
		return nil, nil, fmt.Errorf("read OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	provider, propagator := trace.NewTracerProvider(trace.WithBatcher(exporter), trace.WithResource(service)), propagation.TraceContext{}
	otel.SetTracerProvider(provider)
	otel.SetTextMapPropagator(propagator)
	parent := propagation.MapCarrier{"traceparent": os.Getenv("TRACEPARENT"), "tracestate": os.Getenv("TRACESTATE")}
	return propagator.Extract(ctx, parent), func() {
		flushCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(flushCtx); err != nil {
			otel.Handle(fmt.Errorf("export the last spans: %w", err))
		}
	}, nil
}

func newExporter(ctx context.Context) (trace.SpanExporter, error) {
	switch protocol := cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), os.Getenv("OTEL_EXPORTER_OTLP_PROTOCOL")); protocol {
	case "", "http/protobuf":
		return otlptracehttp.New(ctx)
	case "grpc":
		return otlptracegrpc.New(ctx)
	default:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, got %q", protocol)
	}
}
