package ec2sim

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth/berth/internal/sim"
)

// assignments are the addresses and prefixes of a primary interface, except its primary IPv4 address.
type assignments struct{ ipv4, ipv6, ipv4Prefixes, ipv6Prefixes []string }

// ListAssignedAddresses returns the secondary addresses, IPv6 addresses and prefixes of the server's primary interface.
func (a *API) ListAssignedAddresses(serverID string) []string {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.listAssigned(serverID)
}

// listAssigned returns what the server's settings derive, without what has been unassigned or moved, and then what has moved to it.
func (a *API) listAssigned(serverID string) (assigned []string) {
	settings := a.instances[serverID]
	for i := range settings.SecondaryAddresses {
		assigned = append(assigned, derivePrivateIP(serverID, 1+i))
	}
	for i := range settings.IPv6Addresses {
		assigned = append(assigned, deriveIPv6Address(serverID, i))
	}
	for i := range settings.IPv4Prefixes {
		assigned = append(assigned, netip.PrefixFrom(sim.DerivePrivateIP(fmt.Sprint(serverID, "prefix", i)), 28).Masked().String())
	}
	for i := range settings.IPv6Prefixes {
		assigned = append(assigned, fmt.Sprintf("2001:db8:0:0:%x::/80", 1+hashID(serverID, i)%0xffff))
	}
	assigned = slices.DeleteFunc(assigned, func(address string) bool {
		holder, hasMoved := a.reassigned[address]
		return hasMoved && holder != serverID
	})
	for _, address := range slices.Sorted(maps.Keys(a.reassigned)) {
		if a.reassigned[address] == serverID && !slices.Contains(assigned, address) {
			assigned = append(assigned, address)
		}
	}
	return assigned
}

func (a *API) getAssignments(serverID string) (sorted assignments) {
	for _, address := range a.listAssigned(serverID) {
		list := &sorted.ipv4
		switch isIPv6, isPrefix := strings.Contains(address, ":"), strings.Contains(address, "/"); {
		case isIPv6 && isPrefix:
			list = &sorted.ipv6Prefixes
		case isIPv6:
			list = &sorted.ipv6
		case isPrefix:
			list = &sorted.ipv4Prefixes
		}
		*list = append(*list, address)
	}
	return sorted
}

// findHolder returns the ID of the existing server that has the address or prefix, or "".
func (a *API) findHolder(address string) string {
	holder, _ := sim.FindFirst(a.Cloud.ConsistentView().ListExistingServers(), func(s sim.Server) bool { return slices.Contains(a.listAssigned(s.ID), address) })
	return holder.ID
}

// getAssignmentRequest returns the server whose primary interface the request names, and the request's first address or prefix.
func (a *API) getAssignmentRequest(q query) (serverID, address string, err error) {
	s, err := a.getInterfaceOwner(q.Get("NetworkInterfaceId"))
	return s.ID, cmp.Or(q.Get("PrivateIpAddress.1"), q.Get("Ipv4Prefix.1"), q.Get("Ipv6Addresses.1"), q.Get("Ipv6Prefix.1")), err
}

// assignAddress takes only an IPv4 address from another interface, and moves its Elastic IP with it.
func (a *API) assignAddress(q query) (response, error) {
	serverID, address, err := a.getAssignmentRequest(q)
	if err != nil {
		return nil, err
	}
	if holder := a.findHolder(address); holder != "" && a.getSettings(holder).Subnet != a.getSettings(serverID).Subnet {
		return nil, newError("InvalidParameterValue", "%s does not fall within the subnet's address range.", address)
	}
	if a.findHolder(address) != "" && (!q.getBool("AllowReassignment") || !q.Has("PrivateIpAddress.1")) {
		return nil, newError("InvalidParameterValue", "%s is already assigned.", address)
	}
	a.reassigned[address] = serverID
	if public, exists := sim.FindFirst(a.Cloud.ListAddresses(), func(public sim.Address) bool { return public.PrivateIP == address }); exists {
		_, err = a.Cloud.AssociateAddress(public.ID, sim.AddressTarget{Server: serverID, PrivateIP: address})
	}
	return returnXML{true}, err
}

func (a *API) unassignAddress(q query) (response, error) {
	serverID, address, err := a.getAssignmentRequest(q)
	switch {
	case err != nil:
		return nil, err
	case a.findHolder(address) != serverID:
		return nil, newError("InvalidParameterValue", "Some of the specified addresses are not assigned to interface %s.", q.Get("NetworkInterfaceId"))
	}
	a.reassigned[address] = ""
	return returnXML{true}, nil
}
