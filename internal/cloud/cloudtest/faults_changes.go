package cloudtest

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"context"

	"github.com/berth/berth/internal/cloud"
)

// preparedChange is a change that the cloud would accept.
type preparedChange struct {
	send          func(context.Context) error
	waitForEffect func()
}

func prepareAttach(t *testing.T, f fixture, d cloud.Driver) preparedChange {
	spec := f.buildAttachSpec(t, f.serverID, f.volumeID)
	return preparedChange{
		send:          func(ctx context.Context) error { return d.AttachVolume(ctx, spec) },
		waitForEffect: func() { f.waitForAttachment(t, f.serverID, f.volumeID, cloud.Attached) },
	}
}

func prepareDetach(t *testing.T, f fixture, d cloud.Driver) preparedChange {
	f.attachVolume(t, f.serverID, f.volumeID)
	spec := cloud.DetachSpec{Server: f.serverID, Volume: f.volumeID}
	return preparedChange{
		send:          func(ctx context.Context) error { return d.DetachVolume(ctx, spec) },
		waitForEffect: func() { f.waitForAttachment(t, f.serverID, f.volumeID, "") },
	}
}

func prepareStop(t *testing.T, f fixture, d cloud.Driver) preparedChange {
	return preparedChange{
		send:          func(ctx context.Context) error { return d.StopServer(ctx, f.serverID) },
		waitForEffect: func() { f.waitForState(t, f.serverID, cloud.Stopped) },
	}
}

func prepareStart(t *testing.T, f fixture, d cloud.Driver) preparedChange {
	f.stopServer(t, f.serverID)
	return preparedChange{
		send:          func(ctx context.Context) error { return d.StartServer(ctx, f.serverID) },
		waitForEffect: func() { f.waitForState(t, f.serverID, cloud.Running) },
	}
}

func prepareTagging(t *testing.T, f fixture, d cloud.Driver) preparedChange {
	tags := cloud.Tags{launchTag: newUniqueName("token")}
	return preparedChange{
		send:          func(ctx context.Context) error { return d.SetTags(ctx, f.serverID, tags) },
		waitForEffect: func() { assert.Equal(t, tags, f.getServer(t, f.serverID).Tags) },
	}
}

func prepareDeleteFlag(t *testing.T, f fixture, d cloud.DeleteFlagSetter) preparedChange {
	f.attachVolume(t, f.serverID, f.volumeID)
	flagged, _ := f.getServer(t, f.serverID).FindAttachment(f.volumeID)
	flagged.DeleteWithServer = true
	return preparedChange{
		send:          func(ctx context.Context) error { return d.SetDeleteFlag(ctx, flagged) },
		waitForEffect: func() { assert.Contains(t, f.getServer(t, f.serverID).Attachments, flagged) },
	}
}

func prepareSnapshot(t *testing.T, f fixture, d cloud.Snapshotter) preparedChange {
	spec := newSnapshotSpec(f.serverID, f.volumeID)
	return preparedChange{
		send:          func(ctx context.Context) error { _, err := d.CreateSnapshot(ctx, spec); return err },
		waitForEffect: func() { assert.Len(t, newResult(d.FindSnapshots(t.Context(), spec)).requireItems(t), 1) },
	}
}

func prepareLaunch(t *testing.T, f fixture, d cloud.Launcher) preparedChange {
	spec := f.buildLaunchSpec(f.serverID)
	return preparedChange{
		send:          func(ctx context.Context) error { _, err := d.LaunchServer(ctx, spec); return err },
		waitForEffect: func() { f.deleteServer(t, f.waitForLaunch(t, d, spec)) },
	}
}

func prepareServerDelete(t *testing.T, f fixture, d cloud.ServerDeleter) preparedChange {
	f.stopServer(t, f.serverID)
	return preparedChange{
		send:          func(ctx context.Context) error { return d.DeleteServer(ctx, f.serverID) },
		waitForEffect: func() { f.waitForServerDeletion(t, f.serverID) },
	}
}

func prepareVolumeDelete(t *testing.T, f fixture, d cloud.VolumeDeleter) preparedChange {
	return preparedChange{
		send:          func(ctx context.Context) error { return d.DeleteVolume(ctx, f.volumeID) },
		waitForEffect: func() { waitForDeletion(t, f.Driver.GetVolumes, f.volumeID) },
	}
}
