package gce_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sim"
)

func TestEachKindOfAddressResumesItsMoveAndStaysWithAThirdServer(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	ctx, old, next, third := t.Context(), c.AddServer(sim.Server{}), c.AddServer(sim.Server{}), c.AddServer(sim.Server{})
	c.ApplyAllSettings(old)
	c.EditInstance(next, func(i *compute.Instance) { i.CanIpForward = true })
	listAddresses := func(serverID string) []cloud.Address {
		return previewLaunch(t, driver, cloud.LaunchSpec{SourceServerID: serverID, Warm: true}).Addresses
	}
	addresses := listAddresses(old)
	require.Len(t, addresses, 4)

	for _, address := range addresses {
		require.NoError(t, driver.MoveAddress(ctx, address, next, old), "the rollback of a move that never began")
		c.InjectFault(sim.Fault{Op: sim.OpAddress, Kind: sim.Outage, Skip: 1, Times: 1})
		require.Error(t, driver.MoveAddress(ctx, address, old, next))
		for range 2 {
			require.NoError(t, driver.MoveAddress(ctx, address, old, next))
		}
		assert.Equal(t, fault.Conflict, fault.CodeOf(driver.MoveAddress(ctx, address, old, third)), address.ID)
	}

	assert.Equal(t, addresses, listAddresses(next))
	assert.Empty(t, listAddresses(old))
}

func TestADrainingMemberIsNeitherUnregisteredNorRegisteredAgain(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c, driver := newSimulator(t, sim.Options{})
		ctx, server := t.Context(), c.AddServer(sim.Server{})
		c.AddToInstanceGroup("web", server)
		c.SetDrainTime(time.Minute)
		membership := previewLaunch(t, driver, cloud.LaunchSpec{SourceServerID: server}).Memberships[0]
		getHealth := func() cloud.TargetHealth {
			health, err := driver.GetTargetHealth(ctx, membership, server)
			require.NoError(t, err)
			return health
		}

		require.NoError(t, driver.DeregisterTarget(ctx, membership, server))

		assert.NotEqual(t, cloud.TargetUnregistered, getHealth())
		assert.Equal(t, fault.Busy, fault.CodeOf(driver.RegisterTarget(ctx, membership, server)))
		time.Sleep(time.Minute)
		assert.Equal(t, cloud.TargetUnregistered, getHealth())
		require.NoError(t, driver.RegisterTarget(ctx, membership, server))
		assert.Equal(t, []string{"web"}, c.ListGroupNames(server))
	})
}
