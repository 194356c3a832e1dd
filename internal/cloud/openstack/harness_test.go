package openstack_test

import (
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"context"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/cloud/openstack"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/openstacksim"
	"github.com/berth/berth/internal/sim/simtest"
)

const (
	absentID = "00000000-0000-4000-8000-000000000000"
	secret   = "hunter2-must-not-leak"
)

// infiniteLatency exceeds the duration of any test, so that a change stays in progress.
var infiniteLatency = sim.NewFixedLatency(time.Hour)

// fixture is a driver and the simulated cloud that it talks to.
type fixture struct {
	*openstacksim.API
	t      *testing.T
	driver *openstack.Driver
}

// startSimulator listens on loopback, for the tests of settings that come from the environment.
func startSimulator(t *testing.T) (*openstacksim.API, string) {
	api := openstacksim.New(sim.Options{})
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	return api, server.URL
}

func newCredentials(url string) *openstack.Credentials {
	return &openstack.Credentials{
		AuthURL: openstacksim.BuildAuthURL(url), Username: openstacksim.Username, Password: openstacksim.Password,
		Project: openstacksim.Project, Domain: openstacksim.Domain,
	}
}

func openDriver(ctx context.Context, client apiclient.Options) (*openstack.Driver, error) {
	return openstack.New(ctx, openstack.Config{Credentials: newCredentials(simtest.URL), Client: client})
}

// newFixture fails the test at its end if the simulator has recorded an invariant violation.
func newFixture(t *testing.T, options sim.Options) fixture {
	api := openstacksim.New(options)
	driver, err := openDriver(t.Context(), simtest.ServeInMemory(t, api))
	require.NoError(t, err)
	t.Cleanup(func() { assert.Empty(t, api.Cloud.ListViolations()) })
	return fixture{API: api, t: t, driver: driver}
}

func (f fixture) getServer(id string) cloud.Server {
	f.t.Helper()
	found, err := f.driver.GetServers(f.t.Context(), []string{id})
	require.NoError(f.t, err)
	require.Len(f.t, found, 1)
	return found[0]
}

func (f fixture) getVolume(id string) cloud.Volume {
	f.t.Helper()
	found, err := f.driver.GetVolumes(f.t.Context(), []string{id})
	require.NoError(f.t, err)
	require.Len(f.t, found, 1)
	return found[0]
}

func (f fixture) addVolumeOn(serverID string) string {
	return f.Cloud.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: serverID}}})
}

// launchReplacement previews and launches a copy, and returns the simulator's record of
// it. It stops the original, which would otherwise count as a leak.
func (f fixture) launchReplacement(spec cloud.LaunchSpec) (cloud.LaunchPreview, sim.Server) {
	f.t.Helper()
	preview, err := plantest.EvaluateLaunch(f.driver.PreviewLaunch(f.t.Context(), spec))
	require.NoError(f.t, err)
	require.NoError(f.t, f.driver.StopServer(f.t.Context(), spec.SourceServerID))
	spec.Addresses = filterAddresses(preview, cloud.PrimaryAddress)
	for _, address := range spec.Addresses {
		require.NoError(f.t, f.driver.MoveAddress(f.t.Context(), address, spec.SourceServerID, ""))
	}
	id, err := f.driver.LaunchServer(f.t.Context(), spec)
	require.NoError(f.t, err)
	launched, _ := f.Cloud.ConsistentView().GetServer(id)
	return preview, launched
}

func filterAddresses(preview cloud.LaunchPreview, kind cloud.AddressKind) []cloud.Address {
	return cloud.FilterSlice(preview.Addresses, func(a cloud.Address) bool { return a.Kind == kind })
}

func (f fixture) getSettings(serverID string) (settings openstacksim.ServerSettings) {
	f.EditServer(serverID, func(s *openstacksim.ServerSettings) { settings = *s })
	return settings
}

func requireFault(t *testing.T, err error, code fault.Code, substring string) {
	t.Helper()
	require.Equal(t, code, fault.CodeOf(err), "error: %v", err)
	require.ErrorContains(t, err, substring)
	require.NotContains(t, err.Error(), secret)
}
