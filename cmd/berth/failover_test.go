package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
)

func TestAFailoverUsesTheMountsThatWereSaved(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests)
	server, standby := r.AddRunningServer("db"), r.AddRunningServer("standby")
	volume := r.AddVolume(sim.Volume{Name: "data", Attachments: []sim.Attachment{{Server: server}}})
	r.Guests.MountAt(server, volume, "/data")

	saved := runBerth(t.Context(), r, "save-mounts --cloud aws --server db")
	require.Zero(t, saved.code, saved.stderr)
	assert.Contains(t, saved.stdout, "lacks nofail")
	assert.Regexp(t, `current +/data`, runBerth(t.Context(), r, "inspect --cloud aws --server db").stdout)
	require.NoError(t, r.HangServer(server))

	failover := runBerth(t.Context(), r, "failover --cloud aws --server db --to standby")

	require.Zero(t, failover.code, failover.stderr)
	assert.Contains(t, failover.stdout, "replaces "+server)
	assert.Equal(t, "/data", r.Guests.MountPoint(standby, volume))
	r.AssertServer(server, sim.Stopped)
}
