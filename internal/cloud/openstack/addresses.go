package openstack

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// portLinks are what leads traffic to a port from outside, and does not survive the loss of the port or of its address.
type portLinks struct {
	Floating    []floatingLink   `json:"floating,omitempty"`
	Forwardings []portForwarding `json:"forwardings,omitempty"`
}

// linkDetails are the Address.Details of a floating IP, which usually has none. Those of a port forwarding include them.
type linkDetails struct {
	Standby standbyTarget `json:"standby,omitzero"`
	// Forwardings move before the floating IP, because Neutron does not point a forwarding at a port that has a floating IP.
	Forwardings []cloud.Address `json:"after,omitempty"`
}

func (l floatingLink) toAddress(networkID string, details linkDetails) cloud.Address {
	address := cloud.Address{ID: l.ID, IP: l.IP, Network: networkID}
	if details.Standby.Port != "" || len(details.Forwardings) > 0 {
		address.Details = encodeDetails(details)
	}
	return address
}

// listLinks returns the links of each of the ports, by port ID.
func (d *Driver) listLinks(ctx context.Context, ports []neutronPort) (map[string]portLinks, error) {
	var ips []floatingIP
	var forwardings []portForwarding
	err := cloud.RunParallel(
		func() (err error) { ips, err = d.listFloatingIPs(ctx, ports...); return err },
		func() (err error) { forwardings, err = d.listForwardings(ctx, ports); return err },
	)
	links := map[string]portLinks{}
	for _, port := range ports {
		links[port.ID] = portLinks{
			Floating:    cloud.MapSlice(cloud.FilterSlice(ips, func(ip floatingIP) bool { return ip.Port == port.ID }), floatingIP.toLink),
			Forwardings: cloud.FilterSlice(forwardings, func(f portForwarding) bool { return f.Rule.Port == port.ID }),
		}
	}
	return links, err
}

// restoreLinks points the links at the port again. It leaves alone those that have been deleted, or that lead to another port.
func (d *Driver) restoreLinks(ctx context.Context, portID string, links portLinks) error {
	// The forwardings come first, because Neutron does not create one for a port that has a floating IP.
	for _, forwarding := range links.Forwardings {
		current, err := d.findForwardingRule(ctx, forwarding)
		if err == nil && current.ID == "" {
			err = d.putForwardingRule(ctx, forwarding, "", forwardingTarget{Port: portID, Address: forwarding.Rule.Address})
		}
		if err := ignoreCodes(err, fault.NotFound); err != nil {
			return err
		}
	}
	for _, link := range links.Floating {
		ip, err := d.getFloatingIP(ctx, link.ID)
		if err == nil && ip.Port == "" {
			err = d.associateFloatingIP(ctx, ip, floatingTarget{Port: &portID, Fixed: link.Fixed})
		}
		if err := ignoreCodes(err, fault.NotFound); err != nil {
			return err
		}
	}
	return nil
}

// describeAddresses returns what moves from the ports that a successor gets copies of.
func (p networkPlan) describeAddresses(links map[string]portLinks) (addresses []cloud.Address, findings []cloud.Finding) {
	for _, port := range p.ports {
		own := links[port.ID]
		if len(own.Floating)+len(own.Forwardings) > 0 && len(cloud.FilterSlice(p.ports, func(other neutronPort) bool { return other.Network == port.Network })) > 1 {
			findings = append(findings, newUncopyablePortFinding(port, "has a floating IP and shares its network with another of the server's ports"))
		}
		forwardings := cloud.MapSlice(own.Forwardings, func(f portForwarding) cloud.Address { return f.toAddress(port.Network) })
		for _, link := range own.Floating {
			addresses = append(addresses, link.toAddress(port.Network, linkDetails{Forwardings: forwardings}))
		}
		addresses = append(addresses, forwardings...)
	}
	for _, kept := range p.keptAddresses {
		addresses = append(addresses, kept.toAddress(links[kept.portID]))
	}
	return addresses, findings
}

// MoveAddress implements cloud.AddressMover.
func (d *Driver) MoveAddress(ctx context.Context, address cloud.Address, from, to string) error {
	switch address.Kind {
	case cloud.PrimaryAddress:
		return d.moveFixedAddress(ctx, address, from, to)
	case cloud.PortForwarding:
		return d.moveForwarding(ctx, address, from, to)
	}
	return d.moveFloatingIP(ctx, address, from, to)
}

// prepareMoveTarget returns the port of server to that should get the address, which now leads to the port holderID, if that is set.
// The target has no Address if it has given its IPv4 address up for a launch. It then gets its links back together with that address.
// On a standby, the target is the one that the preview has chosen, and the floating IPs that it displaces are disassociated.
func (d *Driver) prepareMoveTarget(ctx context.Context, address cloud.Address, holderID, from, to string) (forwardingTarget, error) {
	ports, err := d.listPorts(ctx, url.Values{"device_id": {to}})
	if err != nil || slices.ContainsFunc(ports, func(p neutronPort) bool { return p.ID == holderID }) {
		return forwardingTarget{Port: holderID}, err
	}
	if err := d.checkHolder(ctx, address, holderID, from); err != nil {
		return forwardingTarget{}, err
	}
	if chosen := decodeLinkDetails(address).Standby; slices.ContainsFunc(ports, func(p neutronPort) bool { return p.ID == chosen.Port && p.hasAddress(chosen.Address) }) {
		return forwardingTarget{Port: chosen.Port, Address: chosen.Address}, d.disassociateDisplaced(ctx, chosen)
	}
	index := slices.IndexFunc(ports, func(p neutronPort) bool { return address.Network == "" || p.Network == address.Network })
	if index < 0 {
		return forwardingTarget{}, fault.Errorf(fault.NotFound, "server %s has no port on network %s for %s", to, address.Network, address.Title())
	}
	return forwardingTarget{Port: ports[index].ID, Address: ports[index].findIPv4()}, nil
}

func (d *Driver) checkHolder(ctx context.Context, address cloud.Address, holderID, from string) error {
	if holderID == "" {
		return nil
	}
	holder, err := d.getPort(ctx, holderID)
	if err == nil && holder.Device == from {
		return nil
	}
	if err := ignoreCodes(err, fault.NotFound); err != nil {
		return err
	}
	return fault.Errorf(fault.Conflict, "%s now points at port %s of %q, not at server %s; disassociate it if it should move",
		address.Title(), holderID, holder.Device, from)
}

// encodeDetails cannot fail, because all details were decoded from JSON.
func encodeDetails[T any](details T) json.RawMessage {
	encoded, _ := json.Marshal(details)
	return encoded
}

// decodeLinkDetails returns the zero value for a floating IP that has no details.
func decodeLinkDetails(address cloud.Address) linkDetails {
	details, _ := decodeDetails[linkDetails](address)
	return details
}

func decodeDetails[T any](address cloud.Address) (details T, err error) {
	if json.Unmarshal(address.Details, &details) != nil {
		err = fault.Errorf(fault.Conflict, "the stored details of %s are not valid JSON", address.Title())
	}
	return details, err
}
