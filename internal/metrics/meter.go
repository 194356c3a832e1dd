// Package metrics records berth's own metrics and those of Temporal's SDK through OpenTelemetry, and serves them to Prometheus.
package metrics

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/opentelemetry"

	"github.com/berth/berth/internal/fault"
)

const scopeName = "berth"

// Meter holds one process's metrics. A nil *Meter records nothing.
type Meter struct {
	getInstruments func() *instruments
	cloudNames     atomic.Pointer[[]string]
}

// New returns a meter. It builds nothing until its first use, because every command of berth creates one.
func New() *Meter { return &Meter{getInstruments: sync.OnceValue(newInstruments)} }

// ServeHTTP serves the metrics in Prometheus's format.
func (m *Meter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.getInstruments().httpHandler.ServeHTTP(w, r)
}

// ForTemporal returns the handler for a Temporal client. It receives the SDK's own metrics, and those that workflows record.
func (m *Meter) ForTemporal() client.MetricsHandler {
	if m == nil {
		return client.MetricsNopHandler
	}
	return cloudLabelHandler{m.getInstruments().temporalHandler, m}
}

// Provider returns the OpenTelemetry provider whose metrics the meter serves.
func (m *Meter) Provider() metric.MeterProvider {
	if m == nil {
		return noop.NewMeterProvider()
	}
	return m.getInstruments().provider
}

// CountCalls returns a context that counts each HTTP request made with it in berth_cloud_calls_total.
func (m *Meter) CountCalls(ctx context.Context) context.Context {
	if m == nil {
		return ctx
	}
	calls := m.getInstruments().calls
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(endpoint string) {
		calls.Add(ctx, 1, metric.WithAttributes(attribute.String("endpoint", endpoint)))
	}})
}

// CountThrottle counts err if its code is fault.Throttled.
func (m *Meter) CountThrottle(err error) {
	if m != nil && fault.CodeOf(err) == fault.Throttled {
		m.getInstruments().throttles.Add(context.Background(), 1)
	}
}

type instruments struct {
	provider         metric.MeterProvider
	httpHandler      http.Handler
	temporalHandler  client.MetricsHandler
	calls, throttles metric.Int64Counter
}

func newInstruments() *instruments {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	exporter := mustCreate(otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithAggregationSelector(selectAggregation),
		otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo()))
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter),
		sdkmetric.WithView(operationTimer.buildView(), stepTimer.buildView(), lockWaitTimer.buildView()))
	meter := provider.Meter(scopeName)
	i := &instruments{
		provider:        provider,
		httpHandler:     promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		temporalHandler: opentelemetry.NewMetricsHandler(opentelemetry.MetricsHandlerOptions{Meter: meter, UseMonotonicCounters: true}),
		calls:           mustCreate(meter.Int64Counter("berth_cloud_calls", metric.WithDescription("Requests to clouds."))),
		throttles:       mustCreate(meter.Int64Counter("berth_cloud_throttles", metric.WithDescription("Steps and polls that a rate limit rejected."))),
	}
	// A counter is exported only once it has a value, and Prometheus would miss its first increase.
	i.throttles.Add(context.Background(), 0)
	return i
}

// mustCreate panics on an error that only an invalid or duplicate name can cause. All of this package's names are constants.
func mustCreate[T any](created T, err error) T {
	if err != nil {
		panic(err)
	}
	return created
}

// selectAggregation gives the SDK's timers buckets from 1 ms to 4 minutes. They record seconds, and OpenTelemetry's default buckets suit milliseconds.
func selectAggregation(kind sdkmetric.InstrumentKind) sdkmetric.Aggregation {
	if kind == sdkmetric.InstrumentKindHistogram {
		return sdkmetric.AggregationExplicitBucketHistogram{Boundaries: prometheus.ExponentialBuckets(0.001, 4, 10)}
	}
	return sdkmetric.DefaultAggregationSelector(kind)
}
