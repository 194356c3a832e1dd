package aws_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
)

func TestASelectiveReadIsOneRequestInALargeAccount(t *testing.T) {
	w := newTestEnv(t)
	for range 600 {
		_, err := w.Cloud.CreateSnapshot(sim.Snapshot{Volume: w.Cloud.AddVolume(sim.Volume{}), Server: w.Cloud.AddServer(sim.Server{})})
		require.NoError(t, err)
	}
	spec := cloud.SnapshotSpec{Server: w.Cloud.AddServer(sim.Server{}), Volume: w.Cloud.AddVolume(sim.Volume{}), Token: "token"}
	_, err := w.driver.CreateSnapshot(t.Context(), spec)
	require.NoError(t, err)

	snapshots, err := w.driver.FindSnapshots(t.Context(), spec)
	w.getServer(spec.Server)
	w.getVolume(spec.Volume)

	require.NoError(t, err)
	assert.Len(t, snapshots, 1)
	assert.Len(t, cloud.FilterSlice(w.Cloud.ListCalls(), func(call sim.Call) bool { return call.Op == sim.OpRead }), 3)
}
