package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"

	"github.com/berth/berth/internal/cloud"
)

// portForwarding holds all that is needed to recreate a forwarding, because Neutron deletes one with its port or its internal address.
type portForwarding struct {
	FloatingID string         `json:"floating"`
	IP         string         `json:"-"`
	RouterID   string         `json:"-"`
	Rule       forwardingRule `json:"rule"`
	linkDetails
}

type forwardingRule struct {
	ID string `json:"id,omitempty"`
	forwardingTarget
	Protocol      string `json:"protocol"`
	ExternalPort  int    `json:"external_port,omitempty"`
	ExternalRange string `json:"external_port_range,omitempty"`
	InternalPort  int    `json:"internal_port,omitempty"`
	InternalRange string `json:"internal_port_range,omitempty"`
	Description   string `json:"description,omitempty"`
}

type forwardingTarget struct {
	Port    string     `json:"internal_port_id"`
	Address netip.Addr `json:"internal_ip_address"`
}

// forwardingUpdate points a rule at another target. Neutron fails the update of a rule with an internal range unless it repeats both ranges.
type forwardingUpdate struct {
	forwardingTarget
	ExternalRange string `json:"external_port_range,omitempty"`
	InternalRange string `json:"internal_port_range,omitempty"`
}

// formatExternalPorts returns the port or the range. With the protocol it identifies a rule of a floating IP, even one that has been recreated.
func (r forwardingRule) formatExternalPorts() string {
	return cmp.Or(r.ExternalRange, strconv.Itoa(r.ExternalPort))
}

// getInternalPorts returns the first and the last internal port of a rule that has no redundant range.
func (r forwardingRule) getInternalPorts() (first, last int) {
	if _, err := fmt.Sscanf(r.InternalRange, "%d:%d", &first, &last); err != nil {
		return r.InternalPort, r.InternalPort
	}
	return first, last
}

// overlapsInternally reports whether the rules have a protocol and an internal port in common.
func (r forwardingRule) overlapsInternally(other forwardingRule) bool {
	first, last := r.getInternalPorts()
	otherFirst, otherLast := other.getInternalPorts()
	return r.Protocol == other.Protocol && first <= otherLast && otherFirst <= last
}

// dropRedundantRanges removes the range that Neutron shows beside a single port, because it rejects a request that has both.
func (r forwardingRule) dropRedundantRanges() forwardingRule {
	if r.ExternalPort != 0 {
		r.ExternalRange = ""
	}
	if r.InternalPort != 0 {
		r.InternalRange = ""
	}
	return r
}

func (f portForwarding) toAddress(networkID string) cloud.Address {
	endpoint := f.IP + ":" + f.Rule.formatExternalPorts()
	return cloud.Address{ID: endpoint + "/" + f.Rule.Protocol, IP: endpoint, Network: networkID, Kind: cloud.PortForwarding, Details: encodeDetails(f)}
}

func formatForwardingsPath(floatingID string) string {
	return joinPath("floatingips", floatingID, "port_forwardings")
}

func (d *Driver) listForwardingRules(ctx context.Context, floatingID string) ([]forwardingRule, error) {
	rules, err := listResources[forwardingRule](ctx, d.neutron, formatForwardingsPath(floatingID), "port_forwardings", nil)
	return cloud.MapSlice(rules, forwardingRule.dropRedundantRanges), err
}

// listForwardings returns all forwardings of the floating IPs that forward to an address of the ports. Such
// an IP has no port of its own, and Neutron cannot filter by a forwarding, so it reads all those of the project.
func (d *Driver) listForwardings(ctx context.Context, ports []neutronPort) ([]portForwarding, error) {
	if len(ports) == 0 {
		return nil, nil
	}
	ips, err := d.searchFloatingIPs(ctx, url.Values{"project_id": {d.projectID}})
	if err != nil {
		return nil, err
	}
	leadsToPorts := func(target forwardingTarget) bool {
		return slices.ContainsFunc(ports, func(p neutronPort) bool { return p.hasAddress(target.Address) })
	}
	ips = cloud.FilterSlice(ips, func(ip floatingIP) bool { return slices.ContainsFunc(ip.Forwardings, leadsToPorts) })
	return cloud.FlatMapParallel(ips, func(ip floatingIP) ([]portForwarding, error) {
		rules, err := d.listForwardingRules(ctx, ip.ID)
		return cloud.MapSlice(rules, func(rule forwardingRule) portForwarding {
			rule.ID = ""
			return portForwarding{FloatingID: ip.ID, IP: ip.IP, RouterID: ip.RouterID, Rule: rule}
		}), err
	})
}

// findForwardingRule returns the forwarding's present rule, whose ID is empty if there is none.
func (d *Driver) findForwardingRule(ctx context.Context, f portForwarding) (forwardingRule, error) {
	rules, err := d.listForwardingRules(ctx, f.FloatingID)
	for _, rule := range rules {
		if rule.Protocol == f.Rule.Protocol && rule.formatExternalPorts() == f.Rule.formatExternalPorts() {
			return rule, nil
		}
	}
	return forwardingRule{}, err
}

// putForwardingRule points the rule ruleID at target or, if ruleID is empty, creates the rule.
func (d *Driver) putForwardingRule(ctx context.Context, f portForwarding, ruleID string, target forwardingTarget) error {
	const key = "port_forwarding"
	if ruleID != "" {
		update := forwardingUpdate{forwardingTarget: target}
		if f.Rule.InternalRange != "" {
			update.ExternalRange, update.InternalRange = f.Rule.ExternalRange, f.Rule.InternalRange
		}
		return d.neutron.sendRequest(ctx, request{
			method: http.MethodPut, path: formatForwardingsPath(f.FloatingID) + "/" + joinPath(ruleID), body: map[string]forwardingUpdate{key: update},
		})
	}
	f.Rule.forwardingTarget = target
	return d.neutron.sendRequest(ctx, request{method: http.MethodPost, path: formatForwardingsPath(f.FloatingID), body: map[string]forwardingRule{key: f.Rule}})
}

func (d *Driver) moveForwarding(ctx context.Context, address cloud.Address, from, to string) error {
	forwarding, err := decodeDetails[portForwarding](address)
	if err != nil {
		return err
	}
	current, err := d.findForwardingRule(ctx, forwarding)
	if err != nil {
		return err
	}
	switch target, err := d.prepareMoveTarget(ctx, address, current.Port, from, to); {
	case err != nil, target.Port == current.Port:
		return err
	case target.Address.IsValid():
		return d.putForwardingRule(ctx, forwarding, current.ID, target)
	case current.ID != "":
		return d.neutron.sendRequest(ctx, request{method: http.MethodDelete, path: formatForwardingsPath(forwarding.FloatingID) + "/" + joinPath(current.ID)})
	}
	return nil
}
