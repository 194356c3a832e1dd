package cloudtest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
)

func checkProperties(t *testing.T, _ fixture, d cloud.Driver) {
	properties := d.Properties()
	assert.NotEmpty(t, properties.Provider)
	assert.NotEmpty(t, properties.Account)
	assert.Positive(t, properties.MaxConcurrentChanges)
	assert.Positive(t, properties.ReadBatchSize)
	assert.Positive(t, properties.PollsPerSecond)
	assert.Equal(t, hasCapability(d, cloud.CanSwapRoot), properties.RootSwap != "", "only a RootPreviewer has a RootSwap")
	if properties.AttachesVolumesAtLaunch {
		requireCapability[cloud.Launcher](t, d)
	}
}

func checkAbsentReads(t *testing.T, f fixture, d cloud.Driver) {
	ctx := t.Context()
	serverID, volumeID := f.AbsentIDs.Server, f.AbsentIDs.Volume
	assert.Empty(t, newResult(d.GetServers(ctx, []string{serverID})).requireItems(t))
	assert.Empty(t, newResult(d.GetVolumes(ctx, []string{volumeID})).requireItems(t))
	assert.Empty(t, newResult(d.FindServers(ctx, cloud.Ref{Name: serverID})).requireItems(t))
	assert.Empty(t, newResult(d.FindVolumes(ctx, cloud.Ref{Name: volumeID})).requireItems(t))

	assert.Len(t, newResult(d.GetServers(ctx, []string{serverID, f.serverID})).requireItems(t), 1)
	assert.Len(t, newResult(d.GetVolumes(ctx, []string{volumeID, f.volumeID})).requireItems(t), 1)
	assert.Empty(t, newResult(d.GetServers(ctx, nil)).requireItems(t), "no IDs must not mean all servers")
	assert.Empty(t, newResult(d.GetVolumes(ctx, nil)).requireItems(t), "no IDs must not mean all volumes")
}

func checkNewResources(t *testing.T, f fixture, d cloud.Driver) {
	server := f.getServer(t, f.serverID)
	assert.Equal(t, f.name, server.Name)
	assert.Equal(t, cloud.Running, server.State)
	assert.NotEmpty(t, server.Type)
	assert.Empty(t, server.DataAttachments())
	assert.Empty(t, server.Tags)

	volume := f.getVolume(t, f.volumeID)
	assert.Equal(t, f.name, volume.Name)
	assert.Equal(t, cloud.VolumeReady, volume.State)
	assert.False(t, volume.Shared)
	assert.Empty(t, volume.Attachments)

	constraints := f.EvaluateLifecycle(t, d, server)
	assert.Empty(t, constraints.NoStop)
	assert.Empty(t, constraints.NoDelete)
	assert.False(t, constraints.Protected)
}

func checkNameLookup(t *testing.T, f fixture, d cloud.Driver) {
	ctx := t.Context()
	for _, ref := range []cloud.Ref{{Name: f.serverID}, {Name: f.name}, {Zone: f.getServer(t, f.serverID).Zone, Name: f.name}} {
		found := newResult(d.FindServers(ctx, ref)).requireItems(t)
		require.Len(t, found, 1, "%+v", ref)
		assert.Equal(t, f.serverID, found[0].ID)
	}
	for _, ref := range []cloud.Ref{{Name: f.volumeID}, {Name: f.name}, {Zone: f.getVolume(t, f.volumeID).Zone, Name: f.name}} {
		found := newResult(d.FindVolumes(ctx, ref)).requireItems(t)
		require.Len(t, found, 1, "%+v", ref)
		assert.Equal(t, f.volumeID, found[0].ID)
	}

	misses := []cloud.Ref{{Zone: "no-such-zone", Name: f.name}}
	for _, name := range getNearMisses(f.name) {
		misses = append(misses, cloud.Ref{Name: name})
	}
	for _, ref := range misses {
		assert.Empty(t, newResult(d.FindServers(ctx, ref)).requireItems(t), "%+v", ref)
		assert.Empty(t, newResult(d.FindVolumes(ctx, ref)).requireItems(t), "%+v", ref)
	}
}

func checkServerListing(t *testing.T, f fixture, d cloud.Driver) {
	const key = cloud.TagPrefix + "listed"
	require.NoError(t, d.SetTags(t.Context(), f.serverID, cloud.Tags{key: f.name}))

	listed := cloud.FilterSlice(newResult(d.ListServers(t.Context())).requireItems(t), func(l cloud.ServerSummary) bool { return l.ID == f.serverID })

	require.Len(t, listed, 1)
	assert.Equal(t, f.name, listed[0].Name)
	assert.Equal(t, f.name, listed[0].Tags[key])
	require.NoError(t, d.RemoveTags(t.Context(), f.serverID, []string{key}))
}
