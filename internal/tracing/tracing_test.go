package tracing_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.temporal.io/sdk/client"

	"github.com/berth/berth/internal/tracing"
)

func TestOnlyTheStandardVariablesEnableTracing(t *testing.T) {
	for settings, expectedCount := range map[string]int{
		"OTEL_SERVICE_NAME=berth":                                        0,
		"OTEL_TRACES_EXPORTER=otlp":                                      1,
		"OTEL_EXPORTER_OTLP_ENDPOINT=http://a":                           1,
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://a":                    1,
		"OTEL_EXPORTER_OTLP_ENDPOINT=http://a OTEL_TRACES_EXPORTER=none": 0,
		"OTEL_EXPORTER_OTLP_ENDPOINT=http://a OTEL_SDK_DISABLED=TRUE":    0,
	} {
		t.Run(settings, func(t *testing.T) {
			for _, name := range []string{"OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_SDK_DISABLED"} {
				t.Setenv(name, "")
			}
			for setting := range strings.FieldsSeq(settings) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, value)
			}
			var options client.Options

			tracing.InstrumentClient(&options)

			assert.Len(t, options.Interceptors, expectedCount)
		})
	}
}

func TestARequestsSpanHasNoSecretAndTheRequestNoNewHeader(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	ctx, parent := trace.NewTracerProvider(trace.WithSpanProcessor(recorder)).Tracer("test").Start(t.Context(), "activity")
	request := httptest.NewRequestWithContext(ctx, http.MethodPost, "https://user:secret@cloud.test/servers/1?signature=secret", nil)
	request.Header.Set("Authorization", "secret")

	for _, sendErr := range []error{nil, fmt.Errorf("post %s: reset", request.URL)} {
		response, err := tracing.SendRequest(request, "", func(sent *http.Request) (*http.Response, error) {
			assert.Equal(t, http.Header{"Authorization": {"secret"}}, sent.Header)
			return &http.Response{StatusCode: http.StatusConflict, Body: http.NoBody}, sendErr
		})
		assert.Equal(t, sendErr, err)
		require.NoError(t, response.Body.Close())
	}

	spans := tracetest.SpanStubsFromReadOnlySpans(recorder.Ended())
	require.Len(t, spans, 2)
	assert.Subset(t, spans[0].Attributes, []attribute.KeyValue{attribute.String("url.path", "/servers/1"), attribute.Int("http.response.status_code", 409)})
	for _, span := range spans {
		assert.Equal(t, parent.SpanContext(), span.Parent)
		assert.Equal(t, codes.Error, span.Status.Code)
		assert.NotContains(t, fmt.Sprint(span.Name, new(attribute.NewSet(span.Attributes...)).MarshalLog(), span.Events, span.Status), "secret")
	}
}

func TestARequestOutsideATraceAllocatesNothing(t *testing.T) {
	request, expected := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil), &http.Response{Body: http.NoBody}
	send := func(*http.Request) (*http.Response, error) { return expected, nil }

	assert.Zero(t, testing.AllocsPerRun(10, func() {
		response, _ := tracing.SendRequest(request, "", send)
		_ = response.Body.Close()
	}))
}
