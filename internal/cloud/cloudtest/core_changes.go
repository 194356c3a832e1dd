package cloudtest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

func checkAbsentChanges(t *testing.T, f fixture, d cloud.Driver) {
	ctx, absentID := t.Context(), f.AbsentIDs.Server
	requireCode(t, d.StartServer(ctx, absentID), fault.NotFound)
	requireCode(t, d.StopServer(ctx, absentID), fault.NotFound)
	spec := f.buildAttachSpec(t, f.serverID, f.volumeID)
	spec.Volume = f.AbsentIDs.Volume
	requireCode(t, d.AttachVolume(ctx, spec), fault.NotFound)
}

func checkTags(t *testing.T, f fixture, d cloud.Driver) {
	const first, second = cloud.TagPrefix + "first", cloud.TagPrefix + "second"
	ctx := t.Context()
	value, longest := newUniqueName("value"), strings.Repeat("x", cloud.MaxTagLength)

	require.NoError(t, d.SetTags(ctx, f.serverID, cloud.Tags{first: "earlier", second: longest}))
	require.NoError(t, d.SetTags(ctx, f.serverID, cloud.Tags{first: value}))
	assert.Equal(t, cloud.Tags{first: value, second: longest}, f.getServer(t, f.serverID).Tags)
	tags, err := d.GetTags(ctx, f.serverID)
	require.NoError(t, err)
	assert.Equal(t, cloud.Tags{first: value, second: longest}, cloud.FilterOwnTags(tags))

	require.NoError(t, d.RemoveTags(ctx, f.serverID, nil))
	require.NoError(t, d.RemoveTags(ctx, f.serverID, []string{cloud.TagPrefix + "absent", first}))
	assert.Equal(t, cloud.Tags{second: longest}, f.getServer(t, f.serverID).Tags)
	require.NoError(t, d.RemoveTags(ctx, f.serverID, []string{first, second}))
	after := f.getServer(t, f.serverID)
	assert.Empty(t, after.Tags)
	assert.Equal(t, f.name, after.Name)
}

func checkAttachCycle(t *testing.T, f fixture, d cloud.Driver) {
	ctx := t.Context()
	spec := f.attachVolume(t, f.serverID, f.volumeID)
	attachment, _ := f.getServer(t, f.serverID).FindAttachment(f.volumeID)
	assert.Equal(t, f.serverID, attachment.Server)
	assert.NotEmpty(t, attachment.Device)
	assert.False(t, attachment.Root)
	assert.False(t, attachment.DeleteWithServer)
	assert.False(t, attachment.NeedsSeparateDelete)
	requireCode(t, d.AttachVolume(ctx, spec), fault.Busy)

	if !d.Properties().AssignsDeviceNames {
		assert.Equal(t, spec.Device, attachment.Device)
		other := f.buildAttachSpec(t, f.serverID, f.NewVolume(t, newUniqueName("other")))
		assert.NotEqual(t, spec.Device, other.Device)
		other.Device = spec.Device
		requireCode(t, d.AttachVolume(ctx, other), fault.DeviceTaken)
	}

	f.detachVolume(t, f.serverID, f.volumeID)
	requireCode(t, d.DetachVolume(ctx, cloud.DetachSpec{Server: f.serverID, Volume: f.volumeID}), fault.Busy)
}

func checkPowerCycle(t *testing.T, f fixture, d cloud.Driver) {
	f.stopServer(t, f.serverID)
	requireCode(t, d.StopServer(t.Context(), f.serverID), fault.Busy, "")

	f.attachVolume(t, f.serverID, f.volumeID)
	f.detachVolume(t, f.serverID, f.volumeID)
	assert.Equal(t, cloud.Stopped, f.getServer(t, f.serverID).State)

	f.startServer(t, f.serverID)
	requireCode(t, d.StartServer(t.Context(), f.serverID), fault.Busy, "")
}

func checkSharedVolume(t *testing.T, f fixture, _ cloud.Driver) {
	if f.NewSharedVolume == nil {
		t.Skip("the harness has no NewSharedVolume")
	}
	sharedID, secondID := f.NewSharedVolume(t, newUniqueName("shared")), f.NewServer(t, newUniqueName("second"))
	require.True(t, f.getVolume(t, sharedID).Shared)

	f.attachVolume(t, f.serverID, sharedID)
	f.attachVolume(t, secondID, sharedID)
	assert.Len(t, f.getVolume(t, sharedID).Attachments, 2)

	f.detachVolume(t, f.serverID, sharedID)
	f.waitForAttachment(t, secondID, sharedID, cloud.Attached)
	f.detachVolume(t, secondID, sharedID)
}
