//go:build e2e

package real_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (f *fixture) testFailoverToStandby(t *testing.T) {
	standby := f.standby
	f.standby = ""
	f.runFailover(t, "--to", standby)
	assert.Equal(t, standby, f.primary)
}

func (f *fixture) testFailoverToNewServer(t *testing.T) {
	earlierServers := f.project.listServers(t)
	f.runFailover(t, "--without-user-data")
	assert.NotContains(t, earlierServers, f.primary)
}

// runFailover panics the primary server's kernel and fails over with args. It then boots the old server, and finally deletes it.
func (f *fixture) runFailover(t *testing.T, args ...string) {
	t.Helper()
	oldServer := f.primary
	f.berth.runOperation(t, "save-mounts", oldServer)
	earlierFailedUnits := strings.Fields(f.guests.runScript(t, oldServer, listFailedUnitsScript))
	f.writer.waitForCommit(t, oldServer)
	f.guests.triggerPanic(t, oldServer)
	start := time.Now()
	server := f.project.getServer(t, oldServer)
	t.Logf("after the panic, Nova reports the status %s and the power state %s", server.Status, server.PowerState)

	// The request names no volume, so the mount can only come from what save-mounts has recorded.
	result := f.berth.runOperation(t, "failover", oldServer, append(args, "--services", serviceName, "--health", passingHealthCheck)...)
	t.Logf("the failover took %.1f s", time.Since(start).Seconds())
	require.NotEqual(t, oldServer, result.Server)
	f.primary = result.Server
	f.requireDatabaseOnPrimary(t, result)
	f.verifyRows(t)
	assert.Equal(t, oldServer, result.PreviousServer)
	assert.Len(t, result.Snapshots, 1, "the volume gets a snapshot, and the root disk stays with the old server")
	assert.ElementsMatch(t, []string{oldServer, f.primary}, f.project.listServers(t))

	server = f.project.getServer(t, oldServer)
	require.Equal(t, "SHUTOFF", server.Status)
	assert.Equal(t, f.primary, server.Metadata["berth-replaced-by"])
	assert.Contains(t, server.Metadata, "berth-fenced")

	f.assertBootWithoutVolume(t, oldServer, earlierFailedUnits)
	f.project.requireAttachment(t, f.volume, f.primary)
	assert.False(t, slices.ContainsFunc(f.writer.getCommits(), func(c commit) bool { return c.serverID == oldServer && c.time.After(start) }),
		"the old server must acknowledge no row after its panic")
	f.project.deleteServer(t, oldServer)
}

// assertBootWithoutVolume starts a fenced server, whose fstab still names the volume. Only allowedFailedUnits may fail.
func (f *fixture) assertBootWithoutVolume(t *testing.T, serverID string, allowedFailedUnits []string) {
	t.Helper()
	f.project.startServer(t, serverID)
	f.guests.waitForSSH(t, serverID)
	t.Logf("the old server has booted, and systemd's state is %s", strings.TrimSpace(f.guests.runScript(t, serverID, waitForBootScript)))

	assert.Empty(t, f.project.getServer(t, serverID).AttachedVolumes)
	assert.Subset(t, allowedFailedUnits, strings.Fields(f.guests.runScript(t, serverID, listFailedUnitsScript)), "the boot has made units fail")
	f.guests.runScript(t, serverID, requireNoVolumeScript, f.volume)
}
