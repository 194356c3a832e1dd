package openstack

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

type neutronPort struct {
	ID             string            `json:"id"`
	Network        string            `json:"network_id"`
	Device         string            `json:"device_id"`
	Name           string            `json:"name"`
	Created        time.Time         `json:"created_at"`
	MAC            string            `json:"mac_address"`
	FixedIPs       []fixedIP         `json:"fixed_ips"`
	SecurityGroups []string          `json:"security_groups"`
	PortSecurity   *bool             `json:"port_security_enabled"`
	VNICType       string            `json:"binding:vnic_type"`
	QoSPolicy      string            `json:"qos_policy_id"`
	AddressPairs   []json.RawMessage `json:"allowed_address_pairs"`
	DHCPOptions    []json.RawMessage `json:"extra_dhcp_opts"`
	Trunk          *struct{}         `json:"trunk_details"`
	Revision       *int              `json:"revision_number"`
}

func (p neutronPort) hasAddress(address netip.Addr) bool {
	return slices.ContainsFunc(p.FixedIPs, func(ip fixedIP) bool { return ip.Address == address })
}

func (p neutronPort) isOnSubnet(subnetID string) bool {
	return slices.ContainsFunc(p.FixedIPs, func(ip fixedIP) bool { return ip.Subnet == subnetID })
}

func (p neutronPort) isSecured() bool { return p.PortSecurity != nil && *p.PortSecurity }

// findIPv4 returns the port's first IPv4 address, or the zero value.
func (p neutronPort) findIPv4() netip.Addr {
	for _, ip := range p.FixedIPs {
		if ip.Address.Is4() {
			return ip.Address
		}
	}
	return netip.Addr{}
}

type fixedIP struct {
	Subnet  string     `json:"subnet_id"`
	Address netip.Addr `json:"ip_address,omitzero"`
}

type neutronNetwork struct {
	ID           string   `json:"id"`
	Name         string   `json:"name"`
	Project      string   `json:"project_id"`
	Subnets      []string `json:"subnets"`
	PortSecurity *bool    `json:"port_security_enabled"`
}

// networkPlan says how a successor gets its ports. Nova deletes the ports that it
// creates with their server, so a rollback leaves none behind.
type networkPlan struct {
	// movedPorts are the old server's ports that move to the successor, by interface index.
	movedPorts map[int]neutronPort
	// ports are the old server's other ports, in interface order. The successor gets new ones like them.
	ports          []neutronPort
	requests       networkRequests
	securityGroups []string
	keptAddresses  []keptAddress
	findings       []cloud.Finding
}

// listChangedAddresses returns the fixed addresses that the successor does not get.
func (p networkPlan) listChangedAddresses() []string {
	changes := cloud.FilterSlice(p.findings, func(f cloud.Finding) bool { return f.Code == cloud.FixedAddressChanges })
	return cloud.MapSlice(changes, func(f cloud.Finding) string { return f.Address })
}

type networkRequest struct {
	Network string     `json:"uuid,omitempty"`
	Port    string     `json:"port,omitempty"`
	Address netip.Addr `json:"fixed_ip,omitzero"`
}

type networkRequests []networkRequest

func (r networkRequests) MarshalJSON() ([]byte, error) {
	if len(r) == 0 {
		return []byte(`"none"`), nil
	}
	return json.Marshal([]networkRequest(r))
}

func (d *Driver) listPorts(ctx context.Context, query url.Values) ([]neutronPort, error) {
	return listResources[neutronPort](ctx, d.neutron, "ports", "ports", query)
}

func (d *Driver) getPort(ctx context.Context, id string) (neutronPort, error) {
	return getResource[neutronPort](ctx, d.neutron, joinPath("ports", id), "port")
}

// sortPorts returns the ports in the guest's interface order. Neutron lists them in no particular order, but Nova lists their MAC addresses in that one.
func (s novaServer) sortPorts(ports []neutronPort) []neutronPort {
	position := func(p neutronPort) uint { return uint(bytes.Index(s.Addresses, []byte(p.MAC))) }
	return slices.SortedStableFunc(slices.Values(ports), func(a, b neutronPort) int { return cmp.Compare(position(a), position(b)) })
}

// getNetworks returns the networks of the ports, by ID.
func (d *Driver) getNetworks(ctx context.Context, ports []neutronPort) (map[string]neutronNetwork, error) {
	ids := slices.Compact(slices.Sorted(slices.Values(cloud.MapSlice(ports, func(p neutronPort) string { return p.Network }))))
	found, err := cloud.FlatMapParallel(ids, func(id string) ([]neutronNetwork, error) {
		network, err := getResource[neutronNetwork](ctx, d.neutron, joinPath("networks", id), "network")
		return []neutronNetwork{network}, err
	})
	networks := map[string]neutronNetwork{}
	for _, network := range found {
		networks[network.ID] = network
	}
	return networks, err
}

func (d *Driver) planNetwork(ctx context.Context, old novaServer, ports []neutronPort, spec cloud.LaunchSpec, offersAddresses bool) (plan networkPlan, err error) {
	plan.movedPorts = map[int]neutronPort{}
	if plan.keptAddresses, err = parseKeptAddresses(spec.Addresses); err != nil {
		return plan, err
	}
	ports = restoreKeptAddresses(old.sortPorts(ports), plan.keptAddresses)
	var networks map[string]neutronNetwork
	var foreignGroupIDs []string
	err = cloud.RunParallel(
		func() (err error) { networks, err = d.getNetworks(ctx, ports); return err },
		func() (err error) { foreignGroupIDs, err = d.listForeignSecurityGroups(ctx, ports); return err },
	)
	if err != nil {
		return plan, err
	}
	for i, port := range ports {
		// A successor that boots while the old server runs needs a first port of its own.
		if !plan.findKeptAddress(port).IsValid() && port.survivesDetach(old, networks[port.Network].Project == d.projectID) && (i > 0 || !spec.Warm) {
			plan.movedPorts[i] = port
		} else if err := d.planPortCopy(ctx, &plan, port, networks[port.Network], offersAddresses); err != nil {
			return plan, err
		}
	}
	if len(plan.ports) == 0 {
		return plan, nil
	}
	// All the ports that are copied have the same groups.
	if foreign := cloud.FilterSlice(plan.securityGroups, func(id string) bool { return slices.Contains(foreignGroupIDs, id) }); len(foreign) > 0 {
		plan.findings = append(plan.findings, newUncopyablePortFinding(plan.ports[0], "has another project's security group "+foreign[0]))
	}
	plan.findings = append(plan.findings, cloud.Finding{Code: cloud.PortsRecreated, Resource: old.ID})
	return plan, nil
}

// findKeptAddress returns the address of the port that the successor gets, or the zero value.
func (p networkPlan) findKeptAddress(port neutronPort) netip.Addr {
	for _, kept := range p.keptAddresses {
		if kept.portID == port.ID {
			return kept.IP.Address
		}
	}
	return netip.Addr{}
}

// planPortCopy adds the request for a port like the given one to plan.
func (d *Driver) planPortCopy(ctx context.Context, plan *networkPlan, port neutronPort, network neutronNetwork, offersAddress bool) (err error) {
	if plan.ports = append(plan.ports, port); len(plan.ports) == 1 {
		plan.securityGroups = slices.Sorted(slices.Values(port.SecurityGroups))
	}
	choice := subnetChoice{address: plan.findKeptAddress(port), uncopyableReason: port.findUncopyableSetting(network, plan.securityGroups)}
	if offersAddress && choice == (subnetChoice{}) {
		ip, err := d.findKeepableAddress(ctx, port, network)
		if err != nil {
			return err
		}
		if choice.address = ip.Address; ip.Address.IsValid() {
			plan.keptAddresses = append(plan.keptAddresses, keptAddress{portID: port.ID, networkID: network.ID, IP: ip, Index: len(plan.ports) - 1})
		}
	}
	if choice == (subnetChoice{}) {
		if choice, err = d.chooseSubnet(ctx, port, network); err != nil {
			return err
		}
	}
	plan.requests = append(plan.requests, networkRequest{Network: network.ID, Address: choice.address})
	plan.findings = append(plan.findings, listPortFindings(port, network, choice)...)
	return nil
}

// listPortFindings reports why a port cannot be copied or, if it can, how its copy differs.
func listPortFindings(port neutronPort, network neutronNetwork, choice subnetChoice) []cloud.Finding {
	if choice.uncopyableReason != "" {
		return []cloud.Finding{newUncopyablePortFinding(port, choice.uncopyableReason)}
	}
	networkName := cmp.Or(network.Name, network.ID)
	changed := cloud.FilterSlice(port.FixedIPs, func(ip fixedIP) bool { return ip.Address != choice.address })
	findings := cloud.MapSlice(changed, func(ip fixedIP) cloud.Finding {
		return cloud.Finding{Code: cloud.FixedAddressChanges, Resource: port.Device, Related: networkName, Address: ip.Address.String()}
	})
	if choice.isUnpinned {
		findings = append(findings, cloud.Finding{Code: cloud.SubnetMayChange, Resource: port.Device, Related: networkName})
	}
	return findings
}

// listForeignSecurityGroups returns the IDs of the ports' groups that another project owns. A launch finds only the project's own groups.
func (d *Driver) listForeignSecurityGroups(ctx context.Context, ports []neutronPort) ([]string, error) {
	ids := slices.Concat(cloud.MapSlice(ports, func(p neutronPort) []string { return p.SecurityGroups })...)
	return cloud.FlatMapParallel(slices.Compact(slices.Sorted(slices.Values(ids))), func(id string) (foreignIDs []string, err error) {
		group, err := getResource[struct {
			Project string `json:"project_id"`
		}](ctx, d.neutron, joinPath("security-groups", id), "security_group")
		if d.projectID != "" && group.Project != d.projectID {
			foreignIDs = []string{id}
		}
		// Neutron hides another project's group that is not shared.
		return foreignIDs, ignoreCodes(err, fault.NotFound)
	})
}

// findUncopyableSetting describes a setting of the port that a port created by Nova would not have, or returns "".
func (p neutronPort) findUncopyableSetting(network neutronNetwork, securityGroups []string) string {
	secured := p.isSecured()
	switch {
	case p.VNICType != "" && p.VNICType != "normal":
		return "has vnic type " + p.VNICType
	case len(p.AddressPairs) > 0:
		return "has allowed address pairs"
	case p.Trunk != nil:
		return "is the parent of a trunk"
	case p.QoSPolicy != "":
		return "has its own QoS policy"
	case len(p.DHCPOptions) > 0:
		return "has its own DHCP options"
	case len(p.FixedIPs) == 0:
		return "has no address"
	case network.PortSecurity != nil && *network.PortSecurity != secured:
		return "differs from its network in port security"
	case secured && len(p.SecurityGroups) == 0:
		return "has no security group, where a new port would get the default one"
	case !slices.Equal(slices.Sorted(slices.Values(p.SecurityGroups)), securityGroups):
		return "differs from the server's first port in its security groups"
	}
	return ""
}

func newUncopyablePortFinding(port neutronPort, predicate string) cloud.Finding {
	return cloud.Finding{Code: cloud.PortUncopyable, Resource: port.Device, Related: port.ID, Reason: "it " + predicate}
}
