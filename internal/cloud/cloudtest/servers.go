package cloudtest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

func checkGuestAccess(t *testing.T, f fixture, d cloud.GuestLocator) {
	ctx := t.Context()
	access, err := d.GetAccess(ctx, f.serverID)
	require.NoError(t, err)
	assert.NotEmpty(t, access.PrivateAddress)
	assert.Empty(t, access.UnsupportedReason)
	assert.Empty(t, newResult(d.GetHostKeys(ctx, f.serverID)).requireItems(t), "it has no guest to publish any")
	_, err = d.GetAccess(ctx, f.AbsentIDs.Server)
	requireCode(t, err, fault.NotFound)

	f.attachVolume(t, f.serverID, f.volumeID)
	attachment, _ := f.getServer(t, f.serverID).FindAttachment(f.volumeID)
	assert.NotEmpty(t, d.GetSerials(attachment))
	f.detachVolume(t, f.serverID, f.volumeID)
}

func checkProtection(t *testing.T, f fixture, d cloud.Protector) {
	if f.RemoveProtection == nil {
		t.Skip("the harness has no RemoveProtection")
	}
	ctx := t.Context()
	// Some clouds do not stop a protected server, and some do not delete a running one.
	f.stopServer(t, f.serverID)

	require.NoError(t, d.ProtectServer(ctx, f.serverID))

	defer f.RemoveProtection(t, f.serverID)
	require.NoError(t, d.ProtectServer(ctx, f.serverID), "a repeat")
	constraints := f.EvaluateLifecycle(t, f.Driver, f.getServer(t, f.serverID))
	assert.True(t, constraints.Protected)
	assert.NotEmpty(t, constraints.NoDelete)
	if deleter, ok := d.(cloud.ServerDeleter); ok {
		requireCode(t, deleter.DeleteServer(ctx, f.serverID), fault.Conflict)
	}
}

func checkRename(t *testing.T, f fixture, d cloud.Renamer) {
	ctx, token := t.Context(), newUniqueName("token")
	findByName := func() []cloud.Server {
		return newResult(f.Driver.FindServers(ctx, cloud.Ref{Name: f.name})).requireItems(t)
	}
	requireCode(t, d.RenameServer(ctx, f.serverID, f.name, token), fault.NeedsStop)
	f.stopServer(t, f.serverID)

	require.NoError(t, d.RenameServer(ctx, f.serverID, f.name, token))

	temporaryName := f.getServer(t, f.serverID).Name
	assert.NotEqual(t, f.name, temporaryName)
	require.NoError(t, d.RenameServer(ctx, f.serverID, f.name, token), "a repeat")
	assert.Equal(t, temporaryName, f.getServer(t, f.serverID).Name)
	assert.Empty(t, findByName())
	require.NoError(t, f.Driver.SetTags(ctx, f.serverID, cloud.Tags{cloud.OriginalNameTag: f.name}))
	assert.Len(t, findByName(), 1, "with LentNameMark")

	require.NoError(t, d.RenameServer(ctx, f.serverID, f.name, ""))
	assert.Equal(t, f.name, f.getServer(t, f.serverID).Name)
}

func checkServerDelete(t *testing.T, f fixture, d cloud.ServerDeleter) {
	ctx := t.Context()
	requireCode(t, d.DeleteServer(ctx, f.AbsentIDs.Server), fault.NotFound, "")
	root, hasRoot := f.getServer(t, f.serverID).Root()

	f.deleteServer(t, f.serverID)

	assert.Empty(t, newResult(f.Driver.FindServers(ctx, cloud.Ref{Name: f.name})).requireItems(t))
	for _, listing := range newResult(f.Driver.ListServers(ctx)).requireItems(t) {
		assert.NotEqual(t, f.serverID, listing.ID)
	}
	switch {
	case !hasRoot:
	case root.DeleteWithServer && !root.NeedsSeparateDelete:
		waitForDeletion(t, f.Driver.GetVolumes, root.Volume)
	default:
		waitUntil(t, root.Volume+" is free", func() bool {
			volume := f.getVolume(t, root.Volume)
			return volume.State == cloud.VolumeReady && len(volume.Attachments) == 0
		})
	}
}
