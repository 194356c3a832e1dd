package sim_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/sim"
)

func TestAddressOutlivesItsServer(t *testing.T) {
	c := newTestCloud(1)
	old, successor := c.AddServer(sim.Server{}), c.AddServer(sim.Server{})
	ip, otherIP := c.AllocateAddress("a", sim.AddressTarget{Server: old}), c.AllocateAddress("b", sim.AddressTarget{})
	assert.Equal(t, []string{"203.0.113.1", "203.0.113.2"}, []string{ip, otherIP})
	assert.Equal(t, old, c.GetAddressServerID(ip))

	require.NoError(t, c.DeleteServer(old))
	assert.Empty(t, c.GetAddressServerID(ip))

	moved, err := c.AssociateAddress("a", sim.AddressTarget{Server: successor})
	require.NoError(t, err)
	assert.Equal(t, 1, moved.UpdateCount)
	assert.Equal(t, successor, c.GetAddressServerID(ip))
	assert.Equal(t, []sim.Address{moved}, c.ListServerAddresses(successor))
	assert.Empty(t, c.GetAddressServerID(otherIP))

	_, err = c.AssociateAddress("unknown", sim.AddressTarget{Server: successor})
	assert.ErrorIs(t, err, sim.ErrNoAddress)
}

func TestAddressFollowsItsInterface(t *testing.T) {
	c := newTestCloud(1)
	old, successor := c.AddServer(sim.Server{}), c.AddServer(sim.Server{})
	ip := c.AllocateAddress("a", sim.AddressTarget{Server: old, Interface: "port-1"})
	otherIP := c.AllocateAddress("b", sim.AddressTarget{Server: old, Interface: "port-2"})

	c.MoveInterfaceAddresses("port-1", "")
	assert.Empty(t, c.GetAddressServerID(ip))
	c.MoveInterfaceAddresses("port-1", successor)
	assert.Equal(t, successor, c.GetAddressServerID(ip))
	assert.Equal(t, old, c.GetAddressServerID(otherIP))
}
