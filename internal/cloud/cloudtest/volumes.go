package cloudtest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

func checkDeleteFlag(t *testing.T, f fixture, d cloud.DeleteFlagSetter) {
	f.attachVolume(t, f.serverID, f.volumeID)
	expected, _ := f.getServer(t, f.serverID).FindAttachment(f.volumeID)
	for _, expected.DeleteWithServer = range []bool{true, false} {
		require.NoError(t, d.SetDeleteFlag(t.Context(), expected))
		waitUntil(t, "the delete flag has changed", func() bool {
			actual, _ := f.getServer(t, f.serverID).FindAttachment(f.volumeID)
			return actual == expected
		})
	}
	f.detachVolume(t, f.serverID, f.volumeID)
}

func checkForcedDetach(t *testing.T, f fixture, d cloud.ForcedDetacher) {
	spec := cloud.DetachSpec{Server: f.serverID, Volume: f.volumeID}
	f.attachVolume(t, f.serverID, f.volumeID)

	require.NoError(t, d.ForceDetachVolume(t.Context(), spec))

	f.waitForAttachment(t, f.serverID, f.volumeID, "")
	assert.Equal(t, cloud.Running, f.getServer(t, f.serverID).State)

	// A late duplicate must not take the volume from its next server.
	nextID := f.NewServer(t, newUniqueName("next"))
	f.attachVolume(t, nextID, f.volumeID)
	requireCode(t, d.ForceDetachVolume(t.Context(), spec), fault.Busy)
	f.waitForAttachment(t, nextID, f.volumeID, cloud.Attached)
	f.detachVolume(t, nextID, f.volumeID)
}

func checkVolumeDelete(t *testing.T, f fixture, d cloud.VolumeDeleter) {
	ctx := t.Context()
	f.attachVolume(t, f.serverID, f.volumeID)
	require.NoError(t, f.EvaluateFindings(d.PreviewDeleteVolume(ctx, f.getVolume(t, f.volumeID))), "the preview assumes a detach")
	requireCode(t, d.DeleteVolume(ctx, f.volumeID), fault.Busy)
	f.detachVolume(t, f.serverID, f.volumeID)

	require.NoError(t, d.DeleteVolume(ctx, f.volumeID))

	waitForDeletion(t, f.Driver.GetVolumes, f.volumeID)
	requireCode(t, d.DeleteVolume(ctx, f.volumeID), fault.NotFound)
}
