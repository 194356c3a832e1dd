package gateway_test

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/gateway"
	"github.com/berth/berth/starter"
)

func createCredentials(t *testing.T) gateway.Security {
	t.Helper()
	files, _, err := gateway.LoadOrCreateCredentials(t.TempDir(), nil)
	require.NoError(t, err)
	return files
}

func readText(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.TrimSpace(string(content))
}

func waitUntil(t *testing.T, condition func() bool, description string) {
	t.Helper()
	require.Eventually(t, condition, 5*time.Minute, 50*time.Millisecond, description)
}

// logBuffer is the output of a logger, which a test may read while the server writes.
type logBuffer struct {
	mutex sync.Mutex
	text  strings.Builder
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.Write(line)
}

func (b *logBuffer) countMatches(substring string) int {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return strings.Count(b.text.String(), substring)
}

// callList calls a gateway on a new connection, with the token, the client certificate and the trusted server certificate of three sets of files.
func callList(t *testing.T, address string, token, identity, trusted gateway.Security) codes.Code {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(identity.CertFile, identity.KeyFile)
	require.NoError(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	config.RootCAs.AppendCertsFromPEM([]byte(readText(t, trusted.CertFile)))
	ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+readText(t, token.TokenFile))
	conn := dialGateway(t, address, credentials.NewTLS(config))
	defer conn.Close()
	return callMethod(ctx, conn, "List", &api.ListRequest{}).Code()
}

func TestCredentialsAreReloadedAndBadOnesAreIgnored(t *testing.T) {
	t.Parallel()
	first, second, truncated := createCredentials(t), createCredentials(t), createCredentials(t)
	require.NoError(t, os.WriteFile(truncated.TokenFile, []byte(" \n"), 0o600))
	certificate := readText(t, truncated.CertFile)
	require.NoError(t, os.WriteFile(truncated.CertFile, []byte(certificate+"\n"+certificate[:100]), 0o600))
	// Kubernetes updates a mounted secret in this way.
	link := filepath.Join(t.TempDir(), "data")
	swapLink := func(files gateway.Security) {
		require.NoError(t, os.Symlink(filepath.Dir(files.CertFile), link+".new"))
		require.NoError(t, os.Rename(link+".new", link))
	}
	swapLink(first)
	log, signals := &logBuffer{}, make(chan os.Signal)
	address := listenAndServe(t, starter.New(emptyTemporal{}), gateway.Options{
		Security:      gateway.Security{CertFile: link + "/cert.pem", KeyFile: link + "/key.pem", ClientCAFile: link + "/cert.pem", TokenFile: link + "/token"},
		ReloadSignals: signals, Logger: slog.New(slog.NewTextHandler(log, nil)),
	})
	require.Equal(t, codes.OK, callList(t, address, first, first, first))

	swapLink(second)
	waitUntil(t, func() bool { return log.countMatches("credentials reloaded") == 3 }, "the change is detected")
	assert.Equal(t, codes.OK, callList(t, address, second, second, second))
	assert.Equal(t, codes.Unauthenticated, callList(t, address, first, second, second), "the old token")
	assert.Equal(t, codes.Unavailable, callList(t, address, second, first, second), "the old client certificate")
	waitUntil(t, func() bool { return log.countMatches("connection rejected") > 0 }, "the handshake is logged")

	swapLink(truncated)
	// The channel is unbuffered, so the second send returns once the first reload has ended.
	signals <- syscall.SIGHUP
	signals <- syscall.SIGHUP
	assert.GreaterOrEqual(t, log.countMatches("reload failed"), 3)
	assert.Equal(t, 3, log.countMatches("credentials reloaded"))
	assert.Equal(t, codes.OK, callList(t, address, second, second, second))
}

func TestAnUnusableTokenPreventsTheStart(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "token")
	for _, content := range []string{"", strings.Repeat(" \n", 20), "short", "the-first-long-token\nthe-second-long-token"} {
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := gateway.Listen("127.0.0.1:0", starter.New(nil), gateway.Options{Security: gateway.Security{TokenFile: path}})
		require.ErrorContains(t, err, "at least 16 characters")
	}
}

func TestARejectedCallIsLoggedCountedAndTracedWithoutItsToken(t *testing.T) {
	t.Parallel()
	files, log, reader, spans := createCredentials(t), &logBuffer{}, sdkmetric.NewManualReader(), tracetest.NewSpanRecorder()
	conn := dialGateway(t, listenAndServe(t, starter.New(emptyTemporal{}), gateway.Options{
		Security: gateway.Security{TokenFile: files.TokenFile}, Logger: slog.New(slog.NewTextHandler(log, nil)),
		MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)),
	}), insecure.NewCredentials())
	token := readText(t, files.TokenFile)
	call := func(token string, request *api.ListRequest) codes.Code {
		return callMethod(metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+token), conn, "List", request).Code()
	}

	assert.Equal(t, codes.OK, call(token, &api.ListRequest{}))
	assert.Equal(t, codes.Unauthenticated, call(token+"x", &api.ListRequest{}))
	assert.Equal(t, codes.InvalidArgument, call(token, &api.ListRequest{PageSize: -1}))

	waitUntil(t, func() bool { return len(spans.Ended()) == 3 }, "each call has a span")
	assert.Equal(t, 2, log.countMatches("\n"))
	assert.Equal(t, 1, log.countMatches("method=/berth.v1.Berth/List code=Unauthenticated peer=127.0.0.1:"))
	assert.Zero(t, log.countMatches(token))
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	assert.Equal(t, "rpc.server.call.duration", collected.ScopeMetrics[0].Metrics[0].Name)
}

func TestOwnCertificateFollowsItsHosts(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	loadCertificate := func(expectedReissue bool, hosts ...string) *x509.Certificate {
		files, isReissued, err := gateway.LoadOrCreateCredentials(directory, hosts)
		require.NoError(t, err)
		assert.Equal(t, expectedReissue, isReissued, hosts)
		pair, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
		require.NoError(t, err)
		return pair.Leaf
	}
	first := loadCertificate(false, "192.0.2.7", "grpc")
	token := readText(t, filepath.Join(directory, "token"))
	require.NoError(t, first.VerifyHostname("192.0.2.7"))
	assert.True(t, first.Equal(loadCertificate(false, "GRPC", "192.0.2.7")))
	assert.True(t, first.Equal(loadCertificate(false)))

	second := loadCertificate(true, "2001:db8::7")
	require.NoError(t, second.VerifyHostname("2001:db8::7"))
	require.Error(t, second.VerifyHostname("192.0.2.7"))
	assert.Equal(t, token, readText(t, filepath.Join(directory, "token")))

	for _, host := range []string{"", "grpc:7300", "https://grpc"} {
		_, _, err := gateway.LoadOrCreateCredentials(directory, []string{host})
		require.ErrorContains(t, err, "a DNS name or an IP address")
	}
}
