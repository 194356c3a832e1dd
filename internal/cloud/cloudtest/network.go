package cloudtest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

func checkAddressMove(t *testing.T, f fixture, d cloud.AddressMover) {
	if f.AddAddress == nil {
		t.Skip("the harness has no AddAddress")
	}
	ctx := t.Context()
	listPublicAddresses := func(serverID string) []cloud.Address {
		return cloud.FilterSlice(f.previewCopy(t, serverID).Addresses, func(a cloud.Address) bool { return a.Kind == cloud.PublicAddress })
	}
	f.AddAddress(t, f.serverID)
	addresses := listPublicAddresses(f.serverID)
	require.Len(t, addresses, 1)
	nextID, thirdID := f.NewServer(t, newUniqueName("next")), f.NewServer(t, newUniqueName("third"))

	require.NoError(t, d.MoveAddress(ctx, addresses[0], f.serverID, nextID))

	require.NoError(t, d.MoveAddress(ctx, addresses[0], f.serverID, nextID), "a repeat")
	requireCode(t, d.MoveAddress(ctx, addresses[0], f.serverID, thirdID), fault.Conflict)
	assert.Equal(t, addresses, listPublicAddresses(nextID))
	assert.Empty(t, listPublicAddresses(f.serverID))
	assert.Empty(t, listPublicAddresses(thirdID))

	require.NoError(t, d.MoveAddress(ctx, addresses[0], nextID, f.serverID), "a rollback")
	assert.Equal(t, addresses, listPublicAddresses(f.serverID))
}

func checkInterfaceMove(t *testing.T, f fixture, d cloud.InterfaceMover) {
	if f.AddInterface == nil {
		t.Skip("the harness has no AddInterface")
	}
	ctx := t.Context()
	getInterface := func(serverID string) cloud.Interface {
		interfaces := f.previewCopy(t, serverID).Interfaces
		require.Len(t, interfaces, 1)
		return interfaces[0]
	}
	f.AddInterface(t, f.serverID)
	nic, nextID := getInterface(f.serverID), f.NewServer(t, newUniqueName("next"))
	waitForInterface(t, d, nic, cloud.Attachment{Server: f.serverID, State: cloud.Attached})

	require.NoError(t, d.DetachInterface(ctx, nic, f.serverID))
	waitForInterface(t, d, nic, cloud.Attachment{})
	require.NoError(t, d.AttachInterface(ctx, nic, nextID))
	waitForInterface(t, d, nic, cloud.Attachment{Server: nextID, State: cloud.Attached})

	// A late duplicate must not take the interface from its next server.
	requireCode(t, d.DetachInterface(ctx, nic, f.serverID), fault.Busy)
	assert.Empty(t, f.previewCopy(t, f.serverID).Interfaces)
	assert.False(t, getInterface(nextID).DeleteWithServer)
	if nic.DeleteWithServer {
		require.NoError(t, d.SetInterfaceDeleteFlag(ctx, nic))
		assert.True(t, getInterface(nextID).DeleteWithServer)
	}
}

func waitForInterface(t *testing.T, d cloud.InterfaceMover, nic cloud.Interface, expected cloud.Attachment) {
	t.Helper()
	waitUntil(t, nic.ID+" is stable", func() bool {
		actual, err := d.GetInterfaceAttachment(t.Context(), nic)
		require.NoError(t, err)
		return actual == expected
	})
}

func checkTargetRegistration(t *testing.T, f fixture, d cloud.LoadBalancer) {
	if f.AddMembership == nil {
		t.Skip("the harness has no AddMembership")
	}
	ctx := t.Context()
	f.AddMembership(t, f.serverID)
	memberships := f.previewCopy(t, f.serverID).Memberships
	require.Len(t, memberships, 1)
	membership, nextID := memberships[0], f.NewServer(t, newUniqueName("next"))
	assert.NotEmpty(t, membership.Name)
	waitForHealth := func(serverID string, expected cloud.TargetHealth) {
		waitUntil(t, serverID+" is "+string(expected), func() bool {
			actual, err := d.GetTargetHealth(ctx, membership, serverID)
			require.NoError(t, err)
			return actual == expected
		})
	}
	waitForHealth(f.serverID, cloud.TargetServing)
	waitForHealth(nextID, cloud.TargetUnregistered)

	// Both changes can be repeated.
	for range 2 {
		require.NoError(t, d.RegisterTarget(ctx, membership, nextID))
		require.NoError(t, d.DeregisterTarget(ctx, membership, f.serverID))
	}

	waitForHealth(nextID, cloud.TargetServing)
	waitForHealth(f.serverID, cloud.TargetUnregistered)
}
