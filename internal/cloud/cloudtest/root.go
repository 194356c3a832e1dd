package cloudtest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// previewRootSwap returns a spec for NewImage in canonical form. It skips the test if the driver rejects the
// swap because the server boots from a volume and the cloud could only overwrite it.
func (f fixture) previewRootSwap(t *testing.T) cloud.RootSpec {
	t.Helper()
	server := f.getServer(t, f.serverID)
	root, hasRoot := server.Root()
	spec := cloud.RootSpec{
		Server: f.serverID, Image: f.NewImage, Token: newUniqueName("token"), SnapshotToken: newUniqueName("token"),
		Old: cloud.OldRoot{Volume: root.Volume, Device: root.Device, DeleteWithServer: root.DeleteWithServer, Image: server.Image},
	}
	preview, err := f.EvaluateLaunch(requireCapability[cloud.RootPreviewer](t, f.Driver).PreviewRoot(t.Context(), spec, nil))
	if hasRoot && f.Driver.Properties().RootSwap == cloud.Overwrites && fault.CodeOf(err) == fault.Invalid {
		t.Skip(err)
	}
	require.NoError(t, err)
	require.True(t, preview.Differs)
	require.NotEqual(t, server.Image, preview.Image)
	spec.Image = preview.Image
	return spec
}

func checkRootPreview(t *testing.T, f fixture, d cloud.RootPreviewer) {
	if f.Driver.Properties().RootSwap == cloud.SwapsStopped {
		requireCapability[cloud.RootCreator](t, f.Driver)
	} else {
		requireCapability[cloud.Reimager](t, f.Driver)
	}
	server := f.getServer(t, f.serverID)
	root, _ := server.Root()
	spec := cloud.RootSpec{Server: f.serverID, Old: cloud.OldRoot{Volume: root.Volume, Device: root.Device, Image: server.Image}}
	for _, spec.Image = range []string{"", server.Image} {
		preview, err := f.EvaluateLaunch(d.PreviewRoot(t.Context(), spec, map[string]string{"password": secret}))
		require.NoError(t, err, "image %q", spec.Image)
		assert.False(t, preview.Differs, "image %q", spec.Image)
		assert.Positive(t, preview.FreeTagCount)
	}
	spec.Image = "no-such-image"
	_, err := f.EvaluateLaunch(d.PreviewRoot(t.Context(), spec, nil))
	requireCode(t, err, fault.NotFound)
}

func checkReimage(t *testing.T, f fixture, d cloud.Reimager) {
	ctx, spec := t.Context(), f.previewRootSwap(t)
	getState := func() cloud.RootState {
		state, err := d.GetRootState(ctx, spec)
		require.NoError(t, err)
		return state
	}
	f.attachVolume(t, f.serverID, f.volumeID)
	require.Equal(t, cloud.RootOld, getState())

	for _, spec.Rollback = range []bool{false, true} {
		waitUntil(t, "Reimage is accepted", func() bool {
			task, err := d.ReimageServer(ctx, spec)
			requireCode(t, err, fault.Busy, "")
			if task != nil {
				assert.NotEmpty(t, task.ID)
				assert.Equal(t, spec.Rollback, task.Rollback)
				assert.NotZero(t, task.AcceptedAt)
				spec.LastTask = task
			}
			return err == nil
		})
		var state cloud.RootState
		waitUntil(t, "the root disk has changed", func() bool {
			state = getState()
			return state != cloud.RootChanging
		})
		require.Equal(t, spec.DesiredState(), state, "once Reimage has returned, no read may show the earlier root disk")
		f.waitForState(t, f.serverID, cloud.Running)
		f.waitForAttachment(t, f.serverID, f.volumeID, cloud.Attached)
		if !spec.Rollback {
			assert.Equal(t, spec.Image, f.getServer(t, f.serverID).Image)
		}
	}

	root, _ := f.getServer(t, f.serverID).Root()
	assert.Equal(t, spec.Old.Volume, root.Volume)
	f.detachVolume(t, f.serverID, f.volumeID)
}

func checkRootCreation(t *testing.T, f fixture, d cloud.RootCreator) {
	ctx, spec := t.Context(), f.previewRootSwap(t)
	rejected := spec
	rejected.Validator = newRejectingValidator(t, spec.Image)
	_, err := d.CreateRoot(ctx, rejected)
	require.ErrorIs(t, err, errPreviewRejected)
	require.Empty(t, newResult(d.FindRoots(ctx, spec)).requireItems(t))

	id, err := d.CreateRoot(ctx, spec)

	require.NoError(t, err)
	found := newResult(d.FindRoots(ctx, spec)).requireItems(t)
	require.Len(t, found, 1)
	assert.Equal(t, id, found[0].ID)
	otherToken := spec
	otherToken.Token = newUniqueName("token")
	assert.Empty(t, newResult(d.FindRoots(ctx, otherToken)).requireItems(t))
	f.waitForAttachment(t, f.serverID, id, "")

	f.stopServer(t, f.serverID)
	f.detachVolume(t, f.serverID, spec.Old.Volume)
	require.NoError(t, f.Driver.AttachVolume(ctx, cloud.AttachSpec{Server: f.serverID, Volume: id, Device: spec.Old.Device, Root: true}))
	f.waitForAttachment(t, f.serverID, id, cloud.Attached)
	f.startServer(t, f.serverID)

	root, _ := f.getServer(t, f.serverID).Root()
	assert.Equal(t, id, root.Volume)
	assert.Equal(t, cloud.VolumeReady, f.getVolume(t, spec.Old.Volume).State)
}
