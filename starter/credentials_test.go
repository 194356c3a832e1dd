package starter

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"
	grpccredentials "google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/test/bufconn"
)

// identityServer reports the caller's certificate and API key as its version.
type identityServer struct {
	workflowservice.UnimplementedWorkflowServiceServer
}

func (identityServer) GetSystemInfo(ctx context.Context, _ *workflowservice.GetSystemInfoRequest) (*workflowservice.GetSystemInfoResponse, error) {
	caller, _ := peer.FromContext(ctx)
	name := caller.AuthInfo.(grpccredentials.TLSInfo).State.PeerCertificates[0].Subject.CommonName
	return &workflowservice.GetSystemInfoResponse{ServerVersion: fmt.Sprint(name, metadata.ValueFromIncomingContext(ctx, "authorization"))}, nil
}

// newCertificatePEM returns a self-signed certificate, followed by its key.
func newCertificatePEM(t *testing.T, name string) []byte {
	t.Helper()
	publicKey, privateKey, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{"temporal.test"}, NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, publicKey, privateKey)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(privateKey)
	require.NoError(t, err)
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
}

func TestDialReloadsTheCertificateAndTheAPIKey(t *testing.T) {
	directory := t.TempDir()
	writeFile := func(name string, content []byte) {
		require.NoError(t, os.WriteFile(filepath.Join(directory, name), content, 0o600))
	}
	t.Setenv("TEMPORAL_CONFIG_FILE", filepath.Join(directory, "temporal.toml"))
	t.Setenv("TEMPORAL_ADDRESS", "passthrough:///temporal.test")
	t.Setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", filepath.Join(directory, "server.pem"))
	t.Setenv("TEMPORAL_TLS_CLIENT_CERT_PATH", filepath.Join(directory, "client.pem"))
	t.Setenv("TEMPORAL_TLS_CLIENT_KEY_PATH", filepath.Join(directory, "client.pem"))
	synctest.Test(t, func(t *testing.T) {
		writeCredentials := func(name string) {
			writeFile("client.pem", newCertificatePEM(t, name))
			writeFile("temporal.toml", fmt.Appendf(nil, "[profile.default]\napi_key = %q\n", name))
		}
		serverPEM := newCertificatePEM(t, "server")
		writeFile("server.pem", serverPEM)
		certificate, err := tls.X509KeyPair(serverPEM, serverPEM)
		require.NoError(t, err)
		// Like Temporal's frontend, the server closes old connections, so that clients make a new handshake.
		const maxConnectionAge = 5 * time.Second
		listener, server := bufconn.Listen(1<<16), grpc.NewServer(grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: maxConnectionAge}),
			grpc.Creds(grpccredentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequireAnyClientCert})))
		workflowservice.RegisterWorkflowServiceServer(server, identityServer{})
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		writeCredentials("first")
		temporal, err := Dial(t.Context(), nil, func(options *client.Options) {
			options.ConnectionOptions.DialOptions = []grpc.DialOption{
				grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
			}
		})
		require.NoError(t, err)
		defer temporal.Close()
		getIdentityLater := func() string {
			// The files are read again after the reload interval, and the certificate is used at the first handshake after
			// that. gRPC adds a random 10% to a connection's age, so twice that age includes a handshake.
			time.Sleep(credentialsReloadInterval + 2*maxConnectionAge)
			info, err := temporal.WorkflowService().GetSystemInfo(t.Context(), &workflowservice.GetSystemInfoRequest{})
			require.NoError(t, err)
			return info.GetServerVersion()
		}
		assert.Equal(t, "first[Bearer first]", getIdentityLater())

		writeFile("client.pem", []byte("half written"))
		assert.Equal(t, "first[Bearer first]", getIdentityLater())

		writeCredentials("second")
		assert.Equal(t, "second[Bearer second]", getIdentityLater())
	})
}
