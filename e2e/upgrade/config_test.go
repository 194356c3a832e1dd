//go:build e2e

package upgrade_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/internal/sim/gcesim"
	"github.com/berth/berth/internal/sim/openstacksim"
	"github.com/berth/berth/internal/sim/scalewaysim"
)

// The names and the commands of the hook and the health check in berth.yaml.
const (
	hookName        = "checkpoint"
	hookCommand     = "begin-maintenance"
	hookUndoCommand = "end-maintenance"
	checkName       = "accepts-connections"
	checkCommand    = "connect-to-database"
)

// writeConfiguration writes the berth.yaml that both builds read, with one cloud for each environment.
// It is written as text, because worker.Config may gain keys that the released build rejects.
func writeConfiguration(t *testing.T, environments []*environment) devOptions {
	t.Helper()
	var config, openStackClouds strings.Builder
	fmt.Fprintf(&config, "hooks:\n  %s: {run: %s, undo: %s}\nchecks:\n  %s: {run: %s}\nclouds:\n", hookName, hookCommand, hookUndoCommand, checkName, checkCommand)
	openStackClouds.WriteString("clouds:\n")
	for _, e := range environments {
		fmt.Fprintf(&config, "  %s:\n    %s\n    %s\n", e.cloudName, formatProviderConfig(e), formatGuestConfig(e))
		if e.scenario.provider == openStack {
			fmt.Fprintf(&openStackClouds, "  %s:\n    region_name: %q\n    auth: {auth_url: %q, username: %q, password: %q, project_name: %q, user_domain_name: %[7]q, project_domain_name: %[7]q}\n",
				e.cloudName, openstacksim.Region, openstacksim.BuildAuthURL(e.URL), openstacksim.Username, openstacksim.Password, openstacksim.Project, openstacksim.Domain)
		}
	}

	directory := t.TempDir()
	configPath, openStackPath := filepath.Join(directory, "berth.yaml"), filepath.Join(directory, "clouds.yaml")
	require.NoError(t, os.WriteFile(configPath, []byte(config.String()), 0o600))
	require.NoError(t, os.WriteFile(openStackPath, []byte(openStackClouds.String()), 0o600))
	// All simulators of one provider accept the same credentials. The default endpoints in these
	// variables are on loopback too, and each cloud in berth.yaml overrides them.
	env := slices.DeleteFunc(environments[0].clouds.Env(), func(setting string) bool { return strings.HasPrefix(setting, "OS_") })
	return devOptions{
		databasePath: filepath.Join(directory, "temporal.db"), configPath: configPath,
		env: append(env, "OS_CLIENT_CONFIG_FILE="+openStackPath),
	}
}

func formatProviderConfig(e *environment) string {
	switch e.scenario.provider {
	case aws:
		return fmt.Sprintf("aws: {region: %q, endpoint: %q}", ec2sim.Region, e.URL)
	case gce:
		return fmt.Sprintf("gce: {project: %q, endpoint: %q}", gcesim.Project, gcesim.BuildEndpoint(e.URL))
	case scaleway:
		return fmt.Sprintf("scaleway: {region: %q, endpoint: %q}", scalewaysim.Region, e.URL)
	}
	return fmt.Sprintf("openstack: {cloud: %q}", e.cloudName)
}

func formatGuestConfig(e *environment) string {
	switch {
	case e.scenario.withoutGuest:
		return "guest: none"
	case e.Features.HasCommandAPI:
		return "guest: ssm"
	}
	ssh := e.clouds.Config().Clouds[e.scenario.provider].SSH
	return fmt.Sprintf("ssh: {user: %q, key_file: %q, known_hosts: %q, bastion: {host: %q, port: %d}}",
		ssh.User, ssh.KeyFile, ssh.KnownHosts, ssh.Bastion.Host, ssh.Bastion.Port)
}
