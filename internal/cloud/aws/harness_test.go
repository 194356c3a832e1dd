package aws_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"context"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/cloud/aws"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/internal/sim/simtest"
)

// testEnv is a driver and the simulated EC2 behind it. The test fails if the simulator records an invariant violation.
type testEnv struct {
	*ec2sim.API
	t      *testing.T
	driver *aws.Driver
}

func newTestEnv(t *testing.T) testEnv { return newTestEnvWithOptions(t, sim.Options{}) }

func newTestEnvWithOptions(t *testing.T, options sim.Options) testEnv {
	api := ec2sim.New(options)
	t.Cleanup(func() { assert.Empty(t, api.Cloud.ListViolations()) })
	return testEnv{API: api, t: t, driver: newDriver(t, api)}
}

// startHTTPServer listens on loopback, for the tests of settings that come from the environment.
func startHTTPServer(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// newDriver returns a driver whose requests go to handler, except those with which it reads its account.
func newDriver(t *testing.T, handler http.Handler) *aws.Driver {
	var isOpen atomic.Bool
	defer isOpen.Store(true)
	client := simtest.ServeInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isOpen.Load() {
			handler.ServeHTTP(w, r)
		} else {
			ec2sim.New(sim.Options{}).ServeHTTP(w, r)
		}
	}))
	driver, err := openDriver(t.Context(), client)
	require.NoError(t, err)
	return driver
}

func openDriver(ctx context.Context, client apiclient.Options) (*aws.Driver, error) {
	return aws.New(ctx, aws.Config{
		Region: ec2sim.Region, Endpoint: simtest.URL, Client: client,
		Credentials: &aws.Credentials{AccessKeyID: ec2sim.AccessKeyID, SecretAccessKey: ec2sim.SecretAccessKey},
	})
}

func (w testEnv) addServer(s sim.Server, settings ec2sim.InstanceSettings) string {
	id := w.Cloud.AddServer(s)
	w.SetInstanceSettings(id, settings)
	return id
}

func (w testEnv) addVolumeOn(serverID, device string) string {
	return w.Cloud.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: serverID, Device: device}}})
}

func (w testEnv) getServer(id string) cloud.Server {
	w.t.Helper()
	found, err := w.driver.GetServers(w.t.Context(), []string{id})
	require.NoError(w.t, err)
	require.Len(w.t, found, 1)
	return found[0]
}

func (w testEnv) getVolume(id string) cloud.Volume {
	w.t.Helper()
	found, err := w.driver.GetVolumes(w.t.Context(), []string{id})
	require.NoError(w.t, err)
	require.Len(w.t, found, 1)
	return found[0]
}

// retryUntilAccepted retries a change, which EC2 rejects while the previous one is in progress.
func (w testEnv) retryUntilAccepted(change func() error) {
	w.t.Helper()
	require.Eventually(w.t, func() bool { return change() == nil }, 10*time.Second, 10*time.Millisecond)
}

func requireFault(t *testing.T, err error, faultCode fault.Code, text string) {
	t.Helper()
	require.ErrorContains(t, err, text)
	require.Equal(t, faultCode, fault.CodeOf(err), err)
}

// previewLaunch returns a preview that the planner does not reject.
func (w testEnv) previewLaunch(spec cloud.LaunchSpec) cloud.LaunchPreview {
	w.t.Helper()
	preview, err := plantest.EvaluateLaunch(w.driver.PreviewLaunch(w.t.Context(), spec))
	require.NoError(w.t, err)
	return preview
}

func listCodes(preview cloud.LaunchPreview) []cloud.FindingCode {
	return cloud.MapSlice(preview.Findings, func(f cloud.Finding) cloud.FindingCode { return f.Code })
}
