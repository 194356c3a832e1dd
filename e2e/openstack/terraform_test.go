//go:build e2e

package openstack_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/tools/tofu"
)

func TestMultiattach_TerraformNeedsNoDependsOn(t *testing.T) {
	p := openProject(t)
	r := startRealWorker(t)
	a, b := p.NewServer(t, serverSpec{Name: generateName("a")}), p.NewServer(t, serverSpec{Name: generateName("b")})
	volume := p.NewVolume(t, generateName("shared"), p.MultiattachType)
	workspace, err := tofu.NewWorkspace("../../.tools/peers", r.ListTemporalSettings()...)
	require.NoError(t, err)
	defer workspace.Close()
	require.NoError(t, workspace.WriteFile("main.tf", tofu.RequireBerth+fmt.Sprintf(`resource "berth_attachment" "shared" {
  for_each   = toset([%q, %q])
  cloud      = "openstack"
  server     = each.key
  volume     = %q
  allow_stop = true
}`, a, b, volume)))

	_, err = workspace.RunJSON(t.Context(), "apply", "-auto-approve")
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{a, b}, p.listAttachedServers(t, volume))
	_, changes, err := workspace.SavePlan(t.Context())
	require.NoError(t, err)
	assert.False(t, changes)

	_, err = workspace.RunJSON(t.Context(), "destroy", "-auto-approve")
	require.NoError(t, err)
	assert.Equal(t, "available", p.GetVolume(t, volume).Status)
}
