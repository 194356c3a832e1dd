//go:build e2e

package upgrade_test

import (
	"fmt"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/tools/tofu"
)

// terraformConfiguration has one attachment with the optional arguments that a guest needs, and one with none.
const terraformConfiguration = tofu.RequireBerth + `
resource "berth_attachment" "mounted" {
  cloud         = %[1]q
  server        = "db"
  volume        = "data"
  device        = "/dev/sdh"
  mount         = "/data"
  services      = ["postgresql"]
  allow_stop    = true
  stop_timeout  = "10m"
  guest_timeout = "2m"
}

resource "berth_attachment" "minimal" {
  cloud  = %[1]q
  server = %[2]q
  volume = %[3]q
}
`

// testTerraformState applies a configuration with the released provider, then plans and destroys it with the current one.
func testTerraformState(e *environment) {
	ctx, serverID := e.t.Context(), e.addServer("db")
	dataID, logsID := e.AddVolume(sim.Volume{Name: "data"}), e.AddVolume(sim.Volume{})
	configuration := fmt.Sprintf(terraformConfiguration, e.cloudName, serverID, logsID)
	released := e.openWorkspace(e.harness.released, configuration)
	_, err := released.RunJSON(ctx, "apply", "-auto-approve")
	require.NoError(e.t, err)
	e.terraformState, err = released.RunRaw(ctx, "state", "pull")
	require.NoError(e.t, err)
	e.waitForUpgrade()

	// The provider fails unless the new worker has begun to poll, which takes a while on a busy machine.
	e.waitUntil(e.client.CheckWorkers)
	current := e.openWorkspace(e.harness.current, configuration)
	require.NoError(e.t, current.WriteFile("terraform.tfstate", string(e.terraformState)))
	log, hasChanges, err := current.SavePlan(ctx)
	require.NoError(e.t, err)
	assert.False(e.t, hasChanges, "the plan has the actions %q", log.Actions())
	e.assertRunningWith(serverID, dataID, logsID)
	assert.Equal(e.t, mountPoint, e.Guests.MountPoint(serverID, dataID))

	_, err = current.RunJSON(ctx, "destroy", "-auto-approve")
	require.NoError(e.t, err)
	e.assertRunningWith(serverID)
	e.assertDetached(dataID)
	e.assertDetached(logsID)
}

// openWorkspace returns an OpenTofu working directory that uses the provider and the Temporal server of one build.
func (e *environment) openWorkspace(build *devProcess, configuration string) *tofu.Workspace {
	e.t.Helper()
	workspace, err := tofu.NewWorkspace("../../.tools/peers", "TEMPORAL_ADDRESS="+build.address)
	require.NoError(e.t, err)
	e.t.Cleanup(workspace.Close)
	// This replaces the workspace's CLI configuration, which names the provider on the PATH.
	require.NoError(e.t, workspace.WriteFile("tofurc", fmt.Sprintf("provider_installation {\n  dev_overrides {\n    %q = %q\n  }\n}\n", "berth/berth", build.directory)))
	require.NoError(e.t, workspace.WriteFile("main.tf", configuration))
	return workspace
}
