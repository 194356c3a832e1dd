package gce_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/gcesim"
)

func TestARegionalBootDiskIsRefusedOnlyWhereANewOneIsNeeded(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	ctx, rules, server := t.Context(), c.Rules(), c.AddServer(sim.Server{LocalRoot: true})
	boot := c.AddVolume(sim.Volume{Image: rules.OldImage, ReplicaZones: []string{rules.OtherZone}, Attachments: []sim.Attachment{{Server: server, Root: true}}})
	inPlace := func(image string) error {
		_, err := plantest.EvaluateLaunch(driver.PreviewRoot(ctx, cloud.RootSpec{Server: server, Image: image, Old: cloud.OldRoot{Volume: boot}}, nil))
		return err
	}
	_, launch := plantest.EvaluateLaunch(driver.PreviewLaunch(ctx, cloud.LaunchSpec{SourceServerID: server}))

	for _, err := range []error{launch, inPlace(rules.NewImage)} {
		require.ErrorContains(t, err, "is regional")
		assert.Equal(t, fault.Invalid, fault.CodeOf(err))
	}
	assert.NoError(t, inPlace(""))
	assert.NoError(t, inPlace(rules.OldImage))
}

func TestThePreviewChecksTheDiskTypesOfAMachineSeries(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	for _, fit := range []struct {
		machine, disk string
		expected      fault.Code
	}{
		{gcesim.C3Type, "pd-standard", fault.Invalid},
		{gcesim.C3Type, "pd-ssd", ""},
		{gcesim.C3DType, "pd-standard", fault.Invalid},
		{gcesim.H3Type, "pd-standard", fault.Invalid},
		{gcesim.H3Type, "pd-ssd", fault.Invalid},
		{gcesim.H3Type, "pd-balanced", ""},
	} {
		server, _ := c.ConsistentView().GetServer(c.AddServer(sim.Server{}))
		data := c.AddVolume(sim.Volume{})
		spec := cloud.LaunchSpec{SourceServerID: server.ID, Type: fit.machine, Volumes: []cloud.Attachment{{Volume: data}}}
		for _, disk := range []string{data, server.Attachments[0].Volume} {
			c.SetDiskType(disk, fit.disk)

			_, err := plantest.EvaluateLaunch(driver.PreviewLaunch(t.Context(), spec))

			assert.Equal(t, fit.expected, fault.CodeOf(err), "%v: %v", fit, err)
			spec.Volumes = nil
		}
	}
}
