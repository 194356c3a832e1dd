//go:build e2e

package real_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
)

const (
	passingHealthCheck = "tcp=" + databasePort
	// Nothing listens on port 1. The database runs until the check's timeout.
	failingHealthCheck = "tcp=1,timeout=20s"
)

func (f *fixture) testColdReplace(t *testing.T) {
	r := f.startReplace(t, "--strategy", "cold", "--health", passingHealthCheck)
	result := f.requireReplaced(t, r)
	assert.NotEqual(t, r.oldServer, result.Server)
	assert.Equal(t, r.oldPort.address, f.project.getPort(t, result.Server).address)
	assert.Equal(t, []string{r.oldPort.address}, result.Addresses)
	assert.Len(t, result.Snapshots, 2, "the root disk and the volume each get a snapshot")
}

func (f *fixture) testWarmReplace(t *testing.T) {
	r := f.startReplace(t, "--strategy", "warm", "--health", passingHealthCheck, "--skip-snapshot")
	result := f.requireReplaced(t, r)
	assert.NotEqual(t, r.oldServer, result.Server)
	launchTime := f.project.getServer(t, result.Server).LaunchedAt
	assert.True(t, slices.ContainsFunc(f.writer.getCommits(), func(c commit) bool { return c.serverID == r.oldServer && c.time.After(launchTime) }),
		"the old server must acknowledge rows while the new one boots")
}

func (f *fixture) testInPlaceReplace(t *testing.T) {
	r := f.startReplace(t, "--strategy", "in-place", "--health", passingHealthCheck)
	result := f.requireReplaced(t, r)
	assert.Equal(t, r.oldServer, result.Server)
	assert.Len(t, result.Snapshots, 2, "the root disk and the volume each get a snapshot")
}

func (f *fixture) testRollback(t *testing.T) {
	earlierCount := len(f.writer.getCommits())
	r := f.startReplace(t, "--health", failingHealthCheck, "--skip-snapshot")
	r.requireFailure(t, api.RolledBack)

	require.Equal(t, []string{r.oldServer}, f.project.listServers(t))
	f.project.requireAttachment(t, f.volume, r.oldServer)
	assert.Equal(t, r.oldPort, f.project.getPort(t, r.oldServer))
	f.writer.waitForCommit(t, r.oldServer)
	assert.Equal(t, r.oldImageFile, f.readImageFile(t))
	assert.True(t, slices.ContainsFunc(f.writer.getCommits()[earlierCount:], func(c commit) bool { return c.serverID != r.oldServer }),
		"the new server must acknowledge rows, which the rollback then has to keep")
}

func (f *fixture) testWorkerKill(t *testing.T) {
	r := f.startReplace(t, "--health", passingHealthCheck, "--skip-snapshot")
	// At this point the volume has left the old server, and a worker that repeated the launch would create a third one.
	waitUntil(f.ctx, t, apiPollInterval, "the cloud lists the new server", func() bool { return r.hasExited() || len(f.project.listServers(t)) > 1 })
	require.False(t, r.hasExited(), "the replace ended before the worker was killed")
	f.berth.worker.Kill()
	f.berth.startWorker()
	assert.NotEqual(t, r.oldServer, f.requireReplaced(t, r).Server)
	assert.Equal(t, r.oldPort.address, f.project.getPort(t, f.primary).address)
}

// replacement is a running replace, with the state that preceded it.
type replacement struct {
	*operation
	oldServer, oldImageFile, newImage string
	oldPort                           portState
}

// startReplace starts to replace the primary server with one from the image that it does not have.
func (f *fixture) startReplace(t *testing.T, args ...string) replacement {
	t.Helper()
	r := replacement{oldServer: f.primary, oldImageFile: f.readImageFile(t), newImage: f.imageB, oldPort: f.project.getPort(t, f.primary)}
	if f.project.getServer(t, f.primary).Image["id"] == f.imageB {
		r.newImage = f.imageA
	}
	args = append([]string{"--image", r.newImage, "--without-user-data", "--services", serviceName}, args...)
	r.operation = f.berth.startOperation(t, "replace", f.primary, args...)
	return r
}

// requireReplaced waits for the replace, and checks that the only server left runs the database on the new image.
func (f *fixture) requireReplaced(t *testing.T, r replacement) outcome {
	t.Helper()
	result := r.requireSuccess(t)
	f.primary = result.Server
	require.Equal(t, []string{f.primary}, f.project.listServers(t))
	f.requireDatabaseOnPrimary(t, result)
	assert.Equal(t, r.newImage, f.project.getServer(t, f.primary).Image["id"])
	if newImageFile := f.readImageFile(t); r.oldImageFile == "" && newImageFile == "" {
		t.Logf("neither image has %s, so only Nova's record shows that the image has changed", f.imageFile)
	} else {
		t.Logf("%s held %q, and now holds %q", f.imageFile, r.oldImageFile, newImageFile)
		assert.NotEqual(t, r.oldImageFile, newImageFile, "the contents of %s", f.imageFile)
	}
	return result
}

func (f *fixture) readImageFile(t *testing.T) string {
	t.Helper()
	return f.readGuestFile(t, f.imageFile)
}

// readGuestFile returns the start of a file as the database's process sees it, or "" if there is no such file.
func (f *fixture) readGuestFile(t *testing.T, path string) string {
	t.Helper()
	return f.runQuery(t, "SELECT pg_read_file('"+strings.ReplaceAll(path, "'", "''")+"', 0, 4096, true)")
}
