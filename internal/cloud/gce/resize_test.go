package gce_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/gcesim"
)

func TestAnIncompatibleTypeIsRefusedByThePreview(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		server      sim.Server
		instance    compute.Instance
		machineType string
		expected    string
	}{
		{machineType: gcesim.LargeType, instance: compute.Instance{MinCpuPlatform: "Intel Ice Lake"}},
		{machineType: gcesim.SmallType},
		{machineType: "absent", expected: "not found"},
		{machineType: gcesim.C3Type, expected: "third generation"},
		{machineType: gcesim.LargeType, server: sim.Server{Type: gcesim.C3Type}, expected: "third generation"},
		{machineType: gcesim.HyperdiskType, server: sim.Server{Type: gcesim.C3Type}, expected: "only Hyperdisk"},
		{machineType: gcesim.LargeType, server: sim.Server{LocalDisks: true}, expected: "Local SSD"},
		{machineType: gcesim.LargeType, server: sim.Server{Type: "t2a-standard-1"}, expected: "Arm"},
		{machineType: gcesim.C3Type, server: sim.Server{Type: "c3-standard-192-metal"}, expected: "bare metal"},
		{machineType: gcesim.SmallType, instance: compute.Instance{MinCpuPlatform: "Intel Ice Lake"}, expected: "minimum CPU platform"},
		{machineType: gcesim.SmallType, instance: compute.Instance{GuestAccelerators: []*compute.AcceleratorConfig{{}}}, expected: "GPUs"},
		{machineType: gcesim.SmallType, instance: compute.Instance{NetworkInterfaces: []*compute.NetworkInterface{{}, {}, {}}}, expected: "3 network interfaces"},
	} {
		c, driver := newSimulator(t, sim.Options{})
		server := c.AddServer(test.server)
		c.EditInstance(server, func(i *compute.Instance) { *i = test.instance })

		preview, err := plantest.EvaluateLaunch(driver.PreviewResize(t.Context(), server, test.machineType))

		if test.expected != "" {
			require.ErrorContains(t, err, test.expected)
			continue
		}
		require.NoError(t, err)
		assert.True(t, preview.Differs)
		assert.Equal(t, []string{test.machineType, c.Rules().OldImage}, []string{preview.Type, preview.Image})
	}
}
