//go:build e2e

package real_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/instanceactions"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/e2e/openstack/testproject"
)

const largerFlavorVariable = "LAB_FLAVOR_MEDIUM"

func (f *fixture) testResizeRevert(t *testing.T) {
	port, memoryKB := f.project.getPort(t, f.primary), f.readMemoryKB(t)
	message := f.startResize(t, "--health", failingHealthCheck, "--skip-snapshot").requireFailure(t, api.RolledBack)
	t.Logf("the resize was rolled back with: %s", message)

	f.requireFlavor(t, f.flavor, "revertResize")
	f.project.requireAttachment(t, f.volume, f.primary)
	f.writer.waitForCommit(t, f.primary)
	assert.Equal(t, port, f.project.getPort(t, f.primary))
	assert.InEpsilon(t, memoryKB, f.readMemoryKB(t), 0.01)
	assert.Contains(t, message, "TCP port 1", "the health check must be what has failed")
}

func (f *fixture) testResize(t *testing.T) {
	// A guest gets a new machine ID on the first boot of a root disk.
	const machineIDFile = "/etc/machine-id"
	port, memoryKB, machineID := f.project.getPort(t, f.primary), f.readMemoryKB(t), f.readGuestFile(t, machineIDFile)
	result := f.startResize(t, "--health", passingHealthCheck).requireSuccess(t)

	f.requireFlavor(t, testproject.RequireEnv(t, largerFlavorVariable), "confirmResize")
	f.requireDatabaseOnPrimary(t, result)
	assert.Equal(t, port, f.project.getPort(t, f.primary))
	assert.Equal(t, machineID, f.readGuestFile(t, machineIDFile))
	assert.Greater(t, f.readMemoryKB(t), memoryKB)
}

// startResize starts a replace that changes only the type, and so is in place by default.
func (f *fixture) startResize(t *testing.T, args ...string) *operation {
	t.Helper()
	args = append([]string{"--type", testproject.RequireEnv(t, largerFlavorVariable), "--services", serviceName}, args...)
	return f.berth.startOperation(t, "replace", f.primary, args...)
}

// requireFlavor checks that the primary server is the only one, that it runs with the flavor, and how its latest resize has ended.
func (f *fixture) requireFlavor(t *testing.T, flavorID, expectedAction string) {
	t.Helper()
	require.Equal(t, []string{f.primary}, f.project.listServers(t))
	flavor, err := flavors.Get(f.ctx, f.project.Nova, flavorID).Extract()
	require.NoError(t, err)
	server := f.project.getServer(t, f.primary)
	require.Equal(t, "ACTIVE", server.Status)
	require.Equal(t, flavor.Name, server.Flavor["original_name"])

	// Nova lists the newest action first.
	actions := testproject.ListAll(t, instanceactions.List(f.project.Nova, f.primary, nil), instanceactions.ExtractInstanceActions)
	index := slices.IndexFunc(actions, func(a instanceactions.InstanceAction) bool {
		return slices.Contains([]string{"resize", "confirmResize", "revertResize"}, a.Action)
	})
	require.GreaterOrEqual(t, index, 0, "the action log has no resize")
	assert.Equal(t, expectedAction, actions[index].Action)
}

// readMemoryKB returns the size of the memory as the guest's kernel sees it.
func (f *fixture) readMemoryKB(t *testing.T) (memoryKB int) {
	t.Helper()
	_, err := fmt.Sscanf(f.readGuestFile(t, "/proc/meminfo"), "MemTotal: %d", &memoryKB)
	require.NoError(t, err)
	return memoryKB
}
