//go:build e2e

package real_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
)

func (f *fixture) testAttach(t *testing.T) {
	f.guests.runScript(t, f.primary, unmountScript)
	f.project.detachVolume(t, f.primary, f.volume)
	f.attachVolume(t)
}

const startTimeQuery = "SELECT pg_postmaster_start_time()"

func (f *fixture) testBusyDetach(t *testing.T) {
	startTime := f.runQuery(t, startTimeQuery)
	f.berth.startOperation(t, "detach", f.primary, f.volume).requireFailure(t, api.GuestBusy)
	f.project.requireAttachment(t, f.volume, f.primary)
	assert.Equal(t, startTime, f.runQuery(t, startTimeQuery), "a refused detach must not restart the database")
}

func (f *fixture) testNoisyLogin(t *testing.T) {
	f.guests.runScript(t, f.primary, addLoginNoiseScript, f.user, terminalTitle)
	f.testBusyDetach(t)
	output := f.guests.runScript(t, f.primary, removeLoginNoiseScript, f.user)
	assert.Contains(t, output, terminalTitle, "the login shell of LAB_USER must read .bashrc")
}

func (f *fixture) testSlowStop(t *testing.T) {
	const stopDelaySeconds = 15
	f.guests.runScript(t, f.primary, addStopDelayScript, strconv.Itoa(stopDelaySeconds))
	result := f.berth.runOperation(t, "detach", f.primary, "--services", serviceName, f.volume)
	assert.Equal(t, []volumeResult{{ID: f.volume, Mount: mountPoint}}, result.Volumes)
	f.project.requireAttachment(t, f.volume, "")

	f.attachVolume(t)
	f.guests.runScript(t, f.primary, removeStopDelayScript)
}

func (f *fixture) testMove(t *testing.T) {
	for range 2 {
		result := f.berth.runOperation(t, "move", f.primary, "--to", f.standby, "--services", serviceName, f.volume)
		f.primary, f.standby = f.standby, f.primary
		assert.Equal(t, f.standby, result.PreviousServer)
		f.requireDatabaseOnPrimary(t, result)
		f.verifyRows(t)
	}
}

func (f *fixture) testDestroy(t *testing.T) {
	f.berth.runOperation(t, "destroy", f.primary, "--services", serviceName)
	f.primary, f.standby = f.standby, ""
	require.Equal(t, []string{f.primary}, f.project.listServers(t))
	f.project.requireAttachment(t, f.volume, "")
	f.attachVolume(t)
}

func (f *fixture) testReboot(t *testing.T) {
	// This attach changes nothing. It makes berth verify the host key even if no earlier case has run.
	f.attachVolume(t)
	// A hard reboot cuts the power, so the guest's own files must be on disk first.
	f.guests.runScript(t, f.primary, "sync")
	f.project.rebootServer(t, f.primary)
	f.writer.waitForCommit(t, f.primary)
	f.guests.waitForSSH(t, f.primary)
	require.False(t, f.guests.readConsoleLog(t, f.primary), "this case needs a cloud that erases the console log at a hard reboot")

	f.berth.worker.Kill()
	f.berth.startWorker()
	// Only the guest can report that the volume is busy, so the refusal proves that the new worker has trusted its key.
	f.testBusyDetach(t)
}

// attachVolume has berth attach the volume to the primary server, mount it, and start the database.
func (f *fixture) attachVolume(t *testing.T) {
	t.Helper()
	f.requireDatabaseOnPrimary(t, f.berth.runOperation(t, "attach", f.primary, "--services", serviceName, f.volume+",mount="+mountPoint))
}

// requireDatabaseOnPrimary checks that the result, the cloud and the writer all find the volume on the primary server.
func (f *fixture) requireDatabaseOnPrimary(t *testing.T, result outcome) {
	t.Helper()
	require.Equal(t, f.primary, result.Server)
	assert.Equal(t, []volumeResult{{ID: f.volume, Mount: mountPoint}}, result.Volumes)
	f.project.requireAttachment(t, f.volume, f.primary)
	f.writer.waitForCommit(t, f.primary)
}
