package openstack

import (
	"context"
	"net/netip"
	"slices"

	"github.com/berth/berth/internal/cloud"
)

// standbyTarget is where a floating IP or a port forwarding goes on a standby. It is part of their Address.Details.
type standbyTarget struct {
	Port    string     `json:"port"`
	Address netip.Addr `json:"ip"`
	// DisplacedIDs are the standby's own floating IPs that must be disassociated first. The preview has reported each.
	DisplacedIDs []string `json:"displaces,omitempty"`
}

// sourceLink is a floating IP or a port forwarding that leads to a port which the source server keeps.
type sourceLink struct {
	networkID, subnetID, routerID string
	// Exactly one of these is set.
	floating   *floatingLink
	forwarding *portForwarding
}

func (l sourceLink) toAddress(details linkDetails) cloud.Address {
	if l.floating != nil {
		return l.floating.toAddress(l.networkID, details)
	}
	forwarding := *l.forwarding
	forwarding.Standby = details.Standby
	return forwarding.toAddress(l.networkID)
}

// listSourceLinks returns the port forwardings first, because the details of a floating IP include those that share its target.
func (b takeoverBuilder) listSourceLinks() []sourceLink {
	var forwardings, floatingIPs []sourceLink
	for _, port := range b.retainedPorts {
		for _, ip := range port.FixedIPs {
			for _, f := range cloud.FilterSlice(b.links[port.ID].Forwardings, func(f portForwarding) bool { return f.Rule.Address == ip.Address }) {
				forwardings = append(forwardings, sourceLink{networkID: port.Network, subnetID: ip.Subnet, routerID: f.RouterID, forwarding: &f})
			}
			for _, f := range cloud.FilterSlice(b.links[port.ID].Floating, func(f floatingLink) bool { return f.Fixed == ip.Address.String() }) {
				floatingIPs = append(floatingIPs, sourceLink{networkID: port.Network, subnetID: ip.Subnet, routerID: f.RouterID, floating: &f})
			}
		}
	}
	return slices.Concat(forwardings, floatingIPs)
}

// listTargets returns the standby's IPv4 addresses on the link's subnet or, if it has none, on the other subnets of the link's router.
func (b takeoverBuilder) listTargets(link sourceLink) []standbyTarget {
	var onSameSubnet, onSameRouter []standbyTarget
	for _, port := range b.standbyPorts {
		for _, ip := range cloud.FilterSlice(port.FixedIPs, func(ip fixedIP) bool { return ip.Address.Is4() }) {
			target := standbyTarget{Port: port.ID, Address: ip.Address}
			if ip.Subnet == link.subnetID {
				onSameSubnet = append(onSameSubnet, target)
			} else if slices.ContainsFunc(b.routerPorts, func(p neutronPort) bool { return p.Device == link.routerID && p.isOnSubnet(ip.Subnet) }) {
				onSameRouter = append(onSameRouter, target)
			}
		}
	}
	if len(onSameSubnet) > 0 {
		return onSameSubnet
	}
	return onSameRouter
}

// conflictsWith reports whether Neutron refuses to point both links at one fixed address.
func (l sourceLink) conflictsWith(other sourceLink) bool {
	if l.floating != nil {
		return other.floating != nil && l.floating.NetworkID == other.floating.NetworkID
	}
	return other.forwarding != nil && l.forwarding.Rule.overlapsInternally(other.forwarding.Rule)
}

// listDisplaced returns the standby's own floating IPs with which Neutron refuses to point the link at target.
func (b takeoverBuilder) listDisplaced(link sourceLink, target standbyTarget) []floatingLink {
	return cloud.FilterSlice(b.links[target.Port].Floating, func(own floatingLink) bool {
		return link.forwarding != nil || own.Fixed == target.Address.String() && link.conflictsWith(sourceLink{floating: &own})
	})
}

// assignLinks chooses a fixed address of the standby for each link. It reports the links that get none, and the floating IPs that they displace.
func (b takeoverBuilder) assignLinks() (addresses []cloud.Address, findings []cloud.Finding) {
	type targetKey struct {
		portID  string
		address netip.Addr
	}
	assigned := map[targetKey][]sourceLink{}
	for _, port := range b.standbyPorts {
		for _, own := range b.links[port.ID].Forwardings {
			key := targetKey{port.ID, own.Rule.Address}
			assigned[key] = append(assigned[key], sourceLink{forwarding: &own})
		}
	}
	for _, link := range b.listSourceLinks() {
		title, reachable := link.toAddress(linkDetails{}).Title(), b.listTargets(link)
		free := cloud.FilterSlice(reachable, func(t standbyTarget) bool {
			return !slices.ContainsFunc(assigned[targetKey{t.Port, t.Address}], link.conflictsWith)
		})
		if len(free) == 0 {
			findings = append(findings, b.completeFinding(cloud.Finding{Code: cloud.StandbyLacksPublicAddress, Address: title, Reason: link.describeConflict(len(reachable) > 0)}))
			continue
		}
		target := slices.MinFunc(free, func(x, y standbyTarget) int { return len(b.listDisplaced(link, x)) - len(b.listDisplaced(link, y)) })
		for _, own := range b.listDisplaced(link, target) {
			target.DisplacedIDs = append(target.DisplacedIDs, own.ID)
			if !slices.ContainsFunc(findings, func(f cloud.Finding) bool { return f.Address == own.IP }) {
				findings = append(findings, b.completeFinding(cloud.Finding{Code: cloud.StandbyReleasesAddress, Address: own.IP, Feature: title}))
			}
		}
		key := targetKey{target.Port, target.Address}
		forwardings := cloud.FilterSlice(addresses, func(a cloud.Address) bool {
			return a.Kind == cloud.PortForwarding && decodeLinkDetails(a).Standby.Port == target.Port
		})
		addresses, assigned[key] = append(addresses, link.toAddress(linkDetails{target, forwardings})), append(assigned[key], link)
	}
	return addresses, findings
}

// describeConflict returns the Reason of the finding about a link that cannot move.
func (l sourceLink) describeConflict(isReachable bool) string {
	switch {
	case !isReachable:
		return "it has no IPv4 address on a subnet of the same router"
	case l.floating != nil:
		return "it has too few fixed addresses, each of which takes one floating IP"
	}
	return "another port forwarding leads to the same internal port of the standby"
}

// disassociateDisplaced takes the standby's own floating IPs off the target port. They stay allocated to the project.
func (d *Driver) disassociateDisplaced(ctx context.Context, target standbyTarget) error {
	for _, id := range target.DisplacedIDs {
		if err := d.disassociateFloatingIP(ctx, id, target.Port); err != nil {
			return err
		}
	}
	return nil
}
