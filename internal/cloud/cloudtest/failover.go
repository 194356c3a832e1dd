package cloudtest

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

func (s suite) fenceServer(t *testing.T, d cloud.FailoverDriver, id string) {
	t.Helper()
	require.NoError(t, d.FenceServer(t.Context(), id))
	s.waitForState(t, id, cloud.Stopped)
}

func checkFenceKeepsVolumes(t *testing.T, f fixture, d cloud.FailoverDriver) {
	ctx := t.Context()
	requireCode(t, d.FenceServer(ctx, f.AbsentIDs.Server), fault.NotFound)
	f.attachVolume(t, f.serverID, f.volumeID)
	attachments := f.getServer(t, f.serverID).Attachments

	f.fenceServer(t, d, f.serverID)

	requireCode(t, d.FenceServer(ctx, f.serverID), "", fault.Busy)
	f.waitForState(t, f.serverID, cloud.Stopped)
	assert.ElementsMatch(t, attachments, f.getServer(t, f.serverID).Attachments)
	f.detachVolume(t, f.serverID, f.volumeID)
	f.startServer(t, f.serverID)
}

func checkFenceDuringStop(t *testing.T, f fixture, d cloud.FailoverDriver) {
	require.NoError(t, f.Driver.StopServer(t.Context(), f.serverID))

	// On a real cloud, the stop may have ended before the fence arrives.
	if err := d.FenceServer(t.Context(), f.serverID); f.getServer(t, f.serverID).State != cloud.Stopped {
		require.NoError(t, err)
	}

	f.waitForState(t, f.serverID, cloud.Stopped)
	f.startServer(t, f.serverID)
}

// checkFenceAfterRestart keeps one idempotency key, with which a cloud might ignore the second fence.
func checkFenceAfterRestart(t *testing.T, f fixture, d cloud.FailoverDriver) {
	ctx := cloud.WithRequestID(t.Context(), newUniqueName("fence"))
	for range 2 {
		require.NoError(t, d.FenceServer(ctx, f.serverID))
		f.waitForState(t, f.serverID, cloud.Stopped)
		f.startServer(t, f.serverID)
	}
}

func checkTakeover(t *testing.T, f fixture, d cloud.FailoverDriver) {
	ctx, standbyID := t.Context(), f.NewServer(t, newUniqueName("standby"))
	previewTakeover := func(sourceID, targetID string) cloud.LaunchPreview {
		preview, err := f.EvaluateLaunch(d.PreviewTakeover(ctx, sourceID, targetID))
		require.NoError(t, err)
		return preview
	}
	_, err := d.PreviewTakeover(ctx, f.serverID, f.AbsentIDs.Server)
	requireCode(t, err, fault.NotFound)
	for _, add := range []func(*testing.T, string){f.AddAddress, f.AddInterface, f.AddMembership} {
		if add != nil {
			add(t, f.serverID)
		}
	}
	running := previewTakeover(f.serverID, standbyID)
	assert.Positive(t, running.FreeTagCount)
	assert.False(t, slices.ContainsFunc(running.Addresses, func(a cloud.Address) bool { return a.Kind == cloud.PrimaryAddress }))
	assert.Equal(t, f.AddAddress != nil, len(listPublicIPs(running)) > 0)
	assert.Equal(t, f.AddMembership != nil, len(running.Memberships) > 0)
	f.fenceServer(t, d, f.serverID)

	fenced := previewTakeover(f.serverID, standbyID)

	assert.Equal(t, running.Addresses, fenced.Addresses)
	assert.Equal(t, running.Interfaces, fenced.Interfaces)
	assert.Len(t, fenced.Memberships, len(running.Memberships))
	f.moveToStandby(t, fenced, standbyID)
	reversed := previewTakeover(standbyID, f.serverID)
	assert.Equal(t, listPublicIPs(fenced), listPublicIPs(reversed))
	assert.Len(t, reversed.Memberships, len(fenced.Memberships))
	assert.Empty(t, listPublicIPs(previewTakeover(f.serverID, standbyID)))
}

func listPublicIPs(preview cloud.LaunchPreview) []string {
	public := cloud.FilterSlice(preview.Addresses, func(a cloud.Address) bool { return a.Kind == cloud.PublicAddress })
	return cloud.MapSlice(public, func(a cloud.Address) string { return a.IP })
}

// moveToStandby makes each change that the preview promises. It repeats those that must be idempotent.
func (f fixture) moveToStandby(t *testing.T, preview cloud.LaunchPreview, standbyID string) {
	ctx := t.Context()
	for _, nic := range preview.Interfaces {
		mover := requireCapability[cloud.InterfaceMover](t, f.Driver)
		require.NoError(t, mover.DetachInterface(ctx, nic, f.serverID))
		waitForInterface(t, mover, nic, cloud.Attachment{})
		require.NoError(t, mover.AttachInterface(ctx, nic, standbyID))
		waitForInterface(t, mover, nic, cloud.Attachment{Server: standbyID, State: cloud.Attached})
	}
	for range 2 {
		for _, address := range preview.Addresses {
			require.NoError(t, requireCapability[cloud.AddressMover](t, f.Driver).MoveAddress(ctx, address, f.serverID, standbyID))
		}
		for _, membership := range preview.Memberships {
			balancer := requireCapability[cloud.LoadBalancer](t, f.Driver)
			require.NoError(t, balancer.RegisterTarget(ctx, membership, standbyID))
			require.NoError(t, balancer.DeregisterTarget(ctx, membership, f.serverID))
		}
	}
}

func prepareFence(t *testing.T, f fixture, d cloud.FailoverDriver) preparedChange {
	return preparedChange{
		send:          func(ctx context.Context) error { return d.FenceServer(ctx, f.serverID) },
		waitForEffect: func() { f.waitForState(t, f.serverID, cloud.Stopped) },
	}
}
