package scaleway_test

import (
	"testing"

	"github.com/scaleway/scaleway-sdk-go/scw"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/scaleway"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/scalewaysim"
)

// newSimulatorWithServer returns a simulator with one server, and a request for its next root volume.
func newSimulatorWithServer(t *testing.T) (*scalewaysim.API, *scaleway.Driver, cloud.RootSpec) {
	t.Helper()
	c, driver := newSimulator(t, sim.Options{})
	server, _ := c.ConsistentView().GetServer(c.AddServer(sim.Server{}))
	spec := cloud.RootSpec{Server: server.ID, Image: c.Rules().NewImage, Old: cloud.OldRoot{Volume: server.Attachments[0].Volume}, Token: "token"}
	return c.API, driver, spec
}

func TestAnEncryptedRootKeepsItsKeyInPlace(t *testing.T) {
	t.Parallel()
	api, driver, spec := newSimulatorWithServer(t)
	api.SetVolumeKey(spec.Old.Volume, "key")

	id, err := driver.CreateRoot(t.Context(), spec)

	require.NoError(t, err)
	assert.Equal(t, "key", api.GetVolumeKey(id))
}

func TestAnEncryptedRootIsRefusedALaunch(t *testing.T) {
	t.Parallel()
	api, driver, spec := newSimulatorWithServer(t)
	api.SetVolumeKey(spec.Old.Volume, "key")

	_, err := plantest.EvaluateLaunch(driver.PreviewLaunch(t.Context(), cloud.LaunchSpec{SourceServerID: spec.Server}))

	require.ErrorContains(t, err, "in-place")
	assert.Equal(t, fault.Invalid, fault.CodeOf(err))
}

func TestANewRootIsLargeEnoughForItsImage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		snapshot scalewaysim.ImageSnapshot
		expected fault.Code
	}{
		"larger":                {snapshot: scalewaysim.ImageSnapshot{Size: 50 * scw.GB}},
		"unreadable":            {snapshot: scalewaysim.ImageSnapshot{Size: 5 * scw.GB, Hidden: true}},
		"unreadable and larger": {snapshot: scalewaysim.ImageSnapshot{Size: 50 * scw.GB, Hidden: true}, expected: fault.Invalid},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api, driver, spec := newSimulatorWithServer(t)
			api.SetImageSnapshot(c.snapshot)

			_, inPlace := driver.CreateRoot(t.Context(), spec)
			_, launch := driver.LaunchServer(t.Context(), cloud.LaunchSpec{SourceServerID: spec.Server, Image: spec.Image})

			assert.Equal(t, c.expected, fault.CodeOf(inPlace), inPlace)
			assert.Equal(t, c.expected, fault.CodeOf(launch), launch)
		})
	}
}
