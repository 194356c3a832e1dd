package openstack

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"slices"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

type neutronSubnet struct {
	ID    string       `json:"id"`
	CIDR  netip.Prefix `json:"cidr"`
	Pools []struct {
		Start netip.Addr `json:"start"`
		End   netip.Addr `json:"end"`
	} `json:"allocation_pools"`
	AddressMode string `json:"ipv6_address_mode"`
	RAMode      string `json:"ipv6_ra_mode"`
}

// derivesAddresses reports whether the subnet derives a port's address from its MAC
// address. Neutron then rejects a request for a specific address.
func (s neutronSubnet) derivesAddresses() bool {
	automatic := []string{"slaac", "dhcpv6-stateless"}
	return slices.Contains(automatic, s.AddressMode) || slices.Contains(automatic, s.RAMode)
}

func (ip fixedIP) isDerived(subnets []neutronSubnet) bool {
	return slices.ContainsFunc(subnets, func(s neutronSubnet) bool { return s.ID == ip.Subnet && s.derivesAddresses() })
}

func (d *Driver) listSubnets(ctx context.Context, networkID string) ([]neutronSubnet, error) {
	return listResources[neutronSubnet](ctx, d.neutron, "subnets", "subnets", url.Values{"network_id": {networkID}})
}

// subnetChoice says how to put a new port on the same subnets as the old one.
type subnetChoice struct {
	// address is the fixed IP to request, if Neutron might otherwise choose another subnet.
	address netip.Addr
	// isUnpinned means that Neutron may choose another subnet, because only the network's owner may request an address.
	isUnpinned bool
	// uncopyableReason is set if no launch can give the new port the old one's subnets.
	uncopyableReason string
}

// chooseSubnet keeps a new port on the old one's subnet, although a launch request can name only networks and
// addresses. By default, Neutron gives a port one address of each family, from any subnet.
func (d *Driver) chooseSubnet(ctx context.Context, port neutronPort, network neutronNetwork) (subnetChoice, error) {
	if len(network.Subnets) <= 1 && len(port.FixedIPs) == 1 {
		return subnetChoice{}, nil
	}
	subnets, err := d.listSubnets(ctx, network.ID)
	if err != nil {
		return subnetChoice{}, err
	}
	unused := cloud.FilterSlice(subnets, func(s neutronSubnet) bool { return !port.isOnSubnet(s.ID) })
	subnetIndex := slices.IndexFunc(subnets, func(s neutronSubnet) bool { return s.ID == port.FixedIPs[0].Subnet })
	switch ipv4 := len(cloud.FilterSlice(port.FixedIPs, func(ip fixedIP) bool { return ip.Address.Is4() })); {
	case ipv4 > 1 || len(port.FixedIPs)-ipv4 > 1:
		return subnetChoice{uncopyableReason: "has several addresses of one family"}, nil
	case len(unused) == 0 && subnetIndex >= 0:
		return subnetChoice{}, nil
	case network.Project != d.projectID || subnetIndex < 0:
		return subnetChoice{isUnpinned: true}, nil
	case len(port.FixedIPs) > 1:
		return subnetChoice{uncopyableReason: "has addresses on only some of its network's subnets"}, nil
	}
	address, err := d.pickFreeAddress(ctx, network, subnets[subnetIndex])
	return subnetChoice{address: address}, err
}

// pickFreeAddress chooses at random, so that concurrent launches seldom collide.
func (d *Driver) pickFreeAddress(ctx context.Context, network neutronNetwork, subnet neutronSubnet) (netip.Addr, error) {
	const maxCandidateCount = 1024
	ports, err := d.listPorts(ctx, url.Values{"network_id": {network.ID}})
	if err != nil {
		return netip.Addr{}, err
	}
	isInUse := map[netip.Addr]bool{}
	for _, port := range ports {
		for _, ip := range port.FixedIPs {
			isInUse[ip.Address] = true
		}
	}
	var free []netip.Addr
	for _, pool := range subnet.Pools {
		for a := pool.Start; a.IsValid() && !pool.End.Less(a) && len(free) < maxCandidateCount; a = a.Next() {
			if !isInUse[a] {
				free = append(free, a)
			}
		}
	}
	if len(free) == 0 {
		return netip.Addr{}, fault.Errorf(fault.Conflict, "subnet %s has no free address for the new server; free one", subnet.CIDR)
	}
	return free[rand.IntN(len(free))], nil
}
