package cloudtest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

const (
	launchTag = cloud.LaunchTag
	secret    = "hunter2-must-not-leak"
)

func (s suite) buildLaunchSpec(sourceID string) cloud.LaunchSpec {
	token := newUniqueName("token")
	var name string
	if hasCapability(s.Driver, cloud.CanRename) {
		name = newUniqueName("copy")
	}
	return cloud.LaunchSpec{
		SourceServerID: sourceID, Name: name, Image: s.NewImage, Token: token, Tags: cloud.Tags{launchTag: token},
		UserData: []byte("# " + secret), Metadata: map[string]string{"password": secret},
	}
}

func checkLaunchPreview(t *testing.T, f fixture, d cloud.Launcher) {
	ctx := t.Context()
	same := f.previewCopy(t, f.serverID)
	assert.False(t, same.Differs)
	assert.Equal(t, f.getServer(t, f.serverID).Type, same.Type)
	assert.Positive(t, same.FreeTagCount)

	changed, err := f.EvaluateLaunch(d.PreviewLaunch(ctx, f.buildLaunchSpec(f.serverID)))
	require.NoError(t, err)
	assert.True(t, changed.Differs)
	assert.NotEqual(t, same.Image, changed.Image)
	assert.Equal(t, same.Type, changed.Type)

	_, err = f.EvaluateLaunch(d.PreviewLaunch(ctx, cloud.LaunchSpec{SourceServerID: f.serverID, Image: "no-such-image"}))
	requireCode(t, err, fault.NotFound)
	_, err = f.EvaluateLaunch(d.PreviewLaunch(ctx, cloud.LaunchSpec{SourceServerID: f.serverID, Type: "no-such.type"}))
	requireCode(t, err, fault.NotFound)

	rejected := f.buildLaunchSpec(f.serverID)
	rejected.Validator = newRejectingValidator(t, changed.Image)
	_, err = d.LaunchServer(ctx, rejected)
	require.ErrorIs(t, err, errPreviewRejected)
	assert.Empty(t, newResult(d.FindLaunchedServers(ctx, launchTag, rejected.Token)).requireItems(t))
}

func checkLaunchCycle(t *testing.T, f fixture, d cloud.Launcher) {
	const oldTag = cloud.TagPrefix + "old"
	ctx, core := t.Context(), f.Driver
	require.NoError(t, core.SetTags(ctx, f.serverID, cloud.Tags{oldTag: "never copied"}))
	old, spec := f.getServer(t, f.serverID), f.buildLaunchSpec(f.serverID)
	if renamer, ok := d.(cloud.Renamer); ok {
		spec.Name = old.Name
		f.stopServer(t, f.serverID)
		require.NoError(t, core.SetTags(ctx, f.serverID, cloud.Tags{cloud.OriginalNameTag: old.Name}))
		require.NoError(t, renamer.RenameServer(ctx, f.serverID, old.Name, spec.Token))
	}
	device := f.buildAttachSpec(t, f.serverID, f.volumeID).Device
	spec.Volumes = []cloud.Attachment{{Volume: f.volumeID, Device: device}}
	preview, err := f.EvaluateLaunch(d.PreviewLaunch(ctx, spec))
	require.NoError(t, err)

	id, err := d.LaunchServer(ctx, spec)
	require.NoError(t, err)
	assert.Equal(t, id, f.waitForLaunch(t, d, spec))
	assert.Empty(t, newResult(d.FindLaunchedServers(ctx, oldTag, spec.Token)).requireItems(t))
	for _, miss := range getNearMisses(spec.Token) {
		assert.Empty(t, newResult(d.FindLaunchedServers(ctx, launchTag, miss)).requireItems(t), miss)
	}
	copied := f.getServer(t, id)
	assert.Equal(t, old.Name, copied.Name)
	assert.Equal(t, old.Zone, copied.Zone)
	assert.Equal(t, preview.Type, copied.Type)
	assert.Equal(t, preview.Image, copied.Image)
	delete(copied.Tags, cloud.OriginTag)
	assert.Equal(t, spec.Tags, copied.Tags)
	if root, ok := copied.Root(); ok {
		assert.True(t, root.DeleteWithServer)
	}
	assert.Len(t, newResult(core.FindServers(ctx, cloud.Ref{Name: f.name})).requireItems(t), 2)

	if !core.Properties().AttachesVolumesAtLaunch {
		require.NoError(t, core.AttachVolume(ctx, cloud.AttachSpec{Server: id, Volume: f.volumeID, Device: device}))
	}
	f.waitForAttachment(t, id, f.volumeID, cloud.Attached)
	data := f.getServer(t, id).DataAttachments()
	require.Len(t, data, 1)
	assert.False(t, data[0].DeleteWithServer)

	f.detachVolume(t, id, f.volumeID)
	f.deleteServer(t, id)
	assert.Len(t, newResult(core.FindServers(ctx, cloud.Ref{Name: f.name})).requireItems(t), 1)
	assert.Empty(t, newResult(core.FindServers(ctx, cloud.Ref{Name: id})).requireItems(t))
	assert.Empty(t, newResult(d.FindLaunchedServers(ctx, launchTag, spec.Token)).requireItems(t))
	assert.Equal(t, cloud.VolumeReady, f.getVolume(t, f.volumeID).State)
}

func checkLaunchOrigin(t *testing.T, f fixture, d cloud.Launcher) {
	spec := f.buildLaunchSpec(f.serverID)
	getOrigins := func() map[string]cloud.Origin {
		origins := map[string]cloud.Origin{}
		for _, server := range newResult(d.FindLaunchedServers(t.Context(), launchTag, spec.Token)).requireItems(t) {
			origins[server.ID] = server.Origin
		}
		return origins
	}
	id, err := d.LaunchServer(t.Context(), spec)
	require.NoError(t, err)
	expected := map[string]cloud.Origin{id: cloud.OriginLaunch}
	waitUntil(t, "the launched server is listed", func() bool { return len(getOrigins()) > 0 })
	assert.Equal(t, expected, getOrigins(), "before the launch has finished")

	f.waitForLaunch(t, d, spec)
	if f.CloneServer != nil {
		expected[f.CloneServer(t, id)] = cloud.OriginClone
	}

	assert.Equal(t, expected, getOrigins())
	f.deleteServer(t, id)
}

// waitForLaunch finds the server by its tag, as a caller does after a lost response, and returns its ID once it runs.
func (s suite) waitForLaunch(t *testing.T, d cloud.Launcher, spec cloud.LaunchSpec) string {
	t.Helper()
	var found []cloud.Server
	waitUntil(t, "the launched server is listed", func() bool {
		found = newResult(d.FindLaunchedServers(t.Context(), launchTag, spec.Token)).requireItems(t)
		return len(found) > 0
	})
	require.Len(t, found, 1)
	if staged, ok := d.(cloud.StagedLauncher); ok {
		require.NoError(t, staged.FinishLaunch(t.Context(), found[0].ID, spec))
		require.NoError(t, staged.FinishLaunch(t.Context(), found[0].ID, spec), "a repeat")
	}
	s.waitForState(t, found[0].ID, cloud.Running)
	return found[0].ID
}
