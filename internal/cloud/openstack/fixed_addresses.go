package openstack

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"slices"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// keptAddress is a fixed address that the old server's port gives up, so that the successor's port can have it. The old
// port stays attached, so after a rollback the guest finds the MAC address that its network configuration may name.
type keptAddress struct {
	portID, networkID string
	IP                fixedIP `json:"ip"`
	// Index is the port's position among those that are copied. Nova does not show that of a port without an address.
	Index int `json:"at,omitempty"`
	portLinks
}

// toAddress adds links, unless the address comes from a record that has the links from before it was given up.
func (k keptAddress) toAddress(links portLinks) cloud.Address {
	if len(k.Floating)+len(k.Forwardings) == 0 {
		k.portLinks = links
	}
	return cloud.Address{ID: k.portID, IP: k.IP.Address.String(), Network: k.networkID, Kind: cloud.PrimaryAddress, Details: encodeDetails(k)}
}

func parseKeptAddress(address cloud.Address) (keptAddress, error) {
	kept, err := decodeDetails[keptAddress](address)
	kept.portID, kept.networkID = address.ID, address.Network
	return kept, err
}

func parseKeptAddresses(addresses []cloud.Address) (all []keptAddress, err error) {
	for _, address := range addresses {
		kept, err := parseKeptAddress(address)
		if err != nil {
			return nil, err
		}
		all = append(all, kept)
	}
	return all, nil
}

// findKeepableAddress returns the address of the port that a launch can request, or the zero value if there is none. Neutron's default
// policy lets only a network's owner choose addresses. A launch names one for each port, and Neutron then adds only derived ones.
func (d *Driver) findKeepableAddress(ctx context.Context, port neutronPort, network neutronNetwork) (fixedIP, error) {
	if network.Project != d.projectID {
		return fixedIP{}, nil
	}
	assigned := port.FixedIPs
	if slices.ContainsFunc(assigned, func(ip fixedIP) bool { return ip.Address.Is6() }) {
		subnets, err := d.listSubnets(ctx, network.ID)
		if err != nil {
			return fixedIP{}, err
		}
		assigned = cloud.FilterSlice(assigned, func(ip fixedIP) bool { return !ip.isDerived(subnets) })
	}
	if len(assigned) != 1 {
		return fixedIP{}, nil
	}
	return assigned[0], nil
}

// restoreKeptAddresses returns the ports with the addresses that they have given up, and in their order from before that.
func restoreKeptAddresses(ports []neutronPort, kept []keptAddress) []neutronPort {
	var released []neutronPort
	var indexes []int
	for _, k := range slices.SortedFunc(slices.Values(kept), func(a, b keptAddress) int { return cmp.Compare(a.Index, b.Index) }) {
		if index := slices.IndexFunc(ports, func(p neutronPort) bool { return p.ID == k.portID }); index >= 0 {
			port := ports[index]
			if !port.hasAddress(k.IP.Address) {
				port.FixedIPs = append([]fixedIP{k.IP}, port.FixedIPs...)
			}
			ports, released, indexes = slices.Delete(ports, index, index+1), append(released, port), append(indexes, k.Index)
		}
	}
	for i, port := range released {
		ports = slices.Insert(ports, min(indexes[i], len(ports)), port)
	}
	return ports
}

func (d *Driver) moveFixedAddress(ctx context.Context, address cloud.Address, from, to string) error {
	kept, err := parseKeptAddress(address)
	if err != nil {
		return err
	}
	if from != "" && to != "" {
		return fault.Errorf(fault.Invalid, "the fixed address %s cannot move directly from server %s to server %s", address.IP, from, to)
	}
	ports, err := d.listPorts(ctx, url.Values{"device_id": {cmp.Or(from, to)}, "network_id": {kept.networkID}})
	switch port, exists := kept.selectPort(ports); {
	case err != nil:
		return err
	case to == "":
		return d.releaseFixedAddress(ctx, port, kept)
	case exists:
		return d.restoreFixedAddress(ctx, port, kept)
	}
	return fault.Errorf(fault.NotFound, "server %s has no port on network %s for the address %s", to, kept.networkID, address.IP)
}

// selectPort returns the one of a server's ports that has the address, or has given it up. That
// is the recorded port on the old server, and another on a successor that a rollback cannot delete.
func (k keptAddress) selectPort(ports []neutronPort) (port neutronPort, exists bool) {
	for _, matches := range []func(neutronPort) bool{
		func(p neutronPort) bool { return p.hasAddress(k.IP.Address) },
		func(p neutronPort) bool { return p.ID == k.portID },
		func(p neutronPort) bool { return !p.isOnSubnet(k.IP.Subnet) },
	} {
		if index := slices.IndexFunc(ports, matches); index >= 0 {
			return ports[index], true
		}
	}
	return neutronPort{}, false
}

func (d *Driver) releaseFixedAddress(ctx context.Context, port neutronPort, kept keptAddress) error {
	if !port.hasAddress(kept.IP.Address) {
		return nil
	}
	server, err := d.getNovaServer(ctx, port.Device)
	if err != nil {
		return err
	}
	if state := server.state(); state == cloud.Running {
		return fault.Errorf(fault.NeedsStop, "server %s is running, and must be stopped to give up the address %s", server.ID, kept.IP.Address)
	} else if state != cloud.Stopped && state != cloud.Failed {
		return fault.Errorf(fault.Busy, "server %s is %s, and must be stopped to give up the address %s", server.ID, server.detail(), kept.IP.Address)
	}
	// Neutron's newer releases refuse to remove an address that a floating IP maps to.
	for _, link := range kept.Floating {
		if err := d.disassociateFloatingIP(ctx, link.ID, port.ID); err != nil {
			return err
		}
	}
	return d.removeFixedAddress(ctx, port, kept.IP.Address)
}

func (d *Driver) restoreFixedAddress(ctx context.Context, port neutronPort, kept keptAddress) error {
	if !port.hasAddress(kept.IP.Address) {
		if err := d.freeFixedAddress(ctx, port.Network, kept.IP.Address); err != nil {
			return err
		}
		if err := d.setFixedAddresses(ctx, port, append([]fixedIP{kept.IP}, port.FixedIPs...)); err != nil {
			return err
		}
	}
	return d.restoreLinks(ctx, port.ID, kept.portLinks)
}

// freeFixedAddress fails with Busy while a port has the address. The exception is the port of a server that berth has
// launched and deleted on a cloud with soft deletes, which would keep the address until Nova reclaims that server.
func (d *Driver) freeFixedAddress(ctx context.Context, networkID string, address netip.Addr) error {
	holders, err := d.listPorts(ctx, url.Values{"network_id": {networkID}, "fixed_ips": {"ip_address=" + address.String()}})
	if holders = cloud.FilterSlice(holders, func(p neutronPort) bool { return p.hasAddress(address) }); err != nil || len(holders) == 0 {
		return err
	}
	holder := holders[0]
	if uuid.MatchString(holder.Device) {
		// The error does not matter, because only a server that Nova shows as soft-deleted loses the address.
		if server, _ := d.getNovaServer(ctx, holder.Device); server.Status == "SOFT_DELETED" && server.Metadata[cloud.LaunchTag] != "" {
			return d.removeFixedAddress(ctx, holder, address)
		}
	}
	return fault.Errorf(fault.Busy, "the address %s is in use by port %s of %q", address, holder.ID, holder.Device)
}

func (d *Driver) removeFixedAddress(ctx context.Context, port neutronPort, address netip.Addr) error {
	return d.setFixedAddresses(ctx, port, cloud.FilterSlice(port.FixedIPs, func(ip fixedIP) bool { return ip.Address != address }))
}

func (d *Driver) setFixedAddresses(ctx context.Context, port neutronPort, addresses []fixedIP) error {
	var body struct {
		Port struct {
			FixedIPs []fixedIP `json:"fixed_ips"`
		} `json:"port"`
	}
	body.Port.FixedIPs = append([]fixedIP{}, addresses...) // An empty list must not be encoded as null.
	return d.neutron.sendRequest(ctx, request{method: http.MethodPut, path: joinPath("ports", port.ID), body: body, headers: requireRevision(port.Revision)})
}
