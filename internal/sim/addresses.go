package sim

import (
	"hash/crc32"
	"net/netip"
	"slices"
)

// Address is a public IP address that outlives its server: an Elastic, floating, static or flexible IP.
// Replication lag does not apply to addresses.
type Address struct {
	ID, IP string
	AddressTarget
	// UpdateCount counts the calls of AssociateAddress.
	UpdateCount int
}

// AddressTarget is what an address is associated with. The zero value is no association.
type AddressTarget struct {
	// Server is the server's ID. It remains set after that server is deleted, so use View.FindAddressServer.
	Server string
	// Interface is the ID of a network interface, on a cloud where an address follows its interface to another server.
	Interface string
	// PrivateIP is the address to which the public one is translated, on a cloud where the caller can choose it.
	PrivateIP string
}

// AllocateAddress creates an address with the next unused IP of Rules.PublicNetwork, and returns that IP.
func (c *Cloud) AllocateAddress(id string, target AddressTarget) (ip string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastPublicIP = c.lastPublicIP.Next()
	ip = c.lastPublicIP.String()
	c.addresses = append(c.addresses, Address{ID: id, IP: ip, AddressTarget: target})
	c.recordAddressServer(id, target.Server)
	return ip
}

// AssociateAddress replaces the target of the address with this ID, and returns the updated address.
func (c *Cloud) AssociateAddress(id string, target AddressTarget) (Address, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	index := slices.IndexFunc(c.addresses, func(address Address) bool { return address.ID == id })
	if index < 0 {
		return Address{}, ErrNoAddress
	}
	c.addresses[index].AddressTarget = target
	c.addresses[index].UpdateCount++
	c.recordAddressServer(id, target.Server)
	return c.addresses[index], nil
}

// MoveInterfaceAddresses makes the addresses of a network interface follow it to a server.
// serverID is empty for an interface that has been detached.
func (c *Cloud) MoveInterfaceAddresses(interfaceID, serverID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.addresses {
		if c.addresses[i].Interface == interfaceID {
			c.addresses[i].Server = serverID
			c.recordAddressServer(c.addresses[i].ID, serverID)
		}
	}
}

func (c *Cloud) recordAddressServer(addressID, serverID string) {
	c.addressServers[addressID] = append(c.addressServers[addressID], serverID)
}

// ListAddressServers returns the ID of each server that the address has been associated with, oldest first. It is empty for a disassociation.
func (c *Cloud) ListAddressServers(addressID string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.addressServers[addressID])
}

// ListAddresses returns all addresses, oldest first.
func (c *Cloud) ListAddresses() []Address {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.addresses)
}

// ListServerAddresses returns the addresses that are associated with the server, oldest first.
func (c *Cloud) ListServerAddresses(serverID string) (addresses []Address) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, address := range c.addresses {
		if address.Server == serverID {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// FindAddress returns the address whose ID or IP is reference.
func (c *Cloud) FindAddress(reference string) (Address, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return FindFirst(c.addresses, func(address Address) bool { return address.ID == reference || address.IP == reference })
}

// GetAddressServerID returns the ID of the existing server that has the public IP, or an empty string if none has it.
func (c *Cloud) GetAddressServerID(ip string) string {
	address, _ := c.FindAddress(ip)
	server, _ := c.ConsistentView().FindAddressServer(address)
	return server.ID
}

// FindAddressServer returns the server that the address is associated with, unless this view shows it as deleted.
func (v View) FindAddressServer(address Address) (Server, bool) {
	return v.GetExistingServer(address.Server)
}

// DerivePrivateIP returns an address in 10.0.0.0/8 that depends only on key, so that a front end need not store it.
func DerivePrivateIP(key string) netip.Addr {
	hash := crc32.ChecksumIEEE([]byte(key))
	return netip.AddrFrom4([4]byte{10, byte(hash >> 16), byte(hash >> 8), byte(hash)})
}
