package openstacksim

import (
	"cmp"
	"fmt"
	"iter"
	"net/http"
	"net/netip"
	"slices"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

func (a *API) routeNeutron() {
	const root = neutronRoot + "/v2.0"
	a.registerRoute("GET "+root+"/ports", sim.OpRead, a.listPorts)
	a.registerRoute("POST "+root+"/ports", sim.OpNetwork, a.createPort)
	a.registerRoute("GET "+root+"/ports/{id}", sim.OpRead, a.showPort)
	a.registerRoute("GET "+root+"/networks/{id}", sim.OpRead, a.showNetwork)
	a.registerRoute("GET "+root+"/subnets", sim.OpRead, a.listSubnets)
	a.registerRoute("GET "+root+"/security-groups/{id}", sim.OpRead, a.showSecurityGroup)
	a.registerRoute("GET "+root+"/floatingips", sim.OpRead, a.listFloatingIPs)
	a.registerRoute("GET "+root+"/floatingips/{id}", sim.OpRead, a.withFloatingIP(a.showFloatingIP))
	a.registerRoute("PUT "+root+"/floatingips/{id}", sim.OpAddress, a.withFloatingIP(a.moveFloatingIP))
	a.registerRoute("PUT "+root+"/ports/{id}", sim.OpAddress, a.updatePort)
	const forwardings = root + "/floatingips/{id}/port_forwardings"
	a.registerRoute("GET "+forwardings, sim.OpRead, a.withFloatingIP(a.listForwardings))
	a.registerRoute("POST "+forwardings, sim.OpAddress, a.withFloatingIP(a.putForwarding))
	a.registerRoute("PUT "+forwardings+"/{forwarding}", sim.OpAddress, a.withFloatingIP(a.putForwarding))
	a.registerRoute("DELETE "+forwardings+"/{forwarding}", sim.OpAddress, a.withFloatingIP(a.deleteForwarding))
	a.registerRoute("GET "+root+"/routers", sim.OpRead, a.listRouters)
	a.registerRoute("GET "+root+"/quotas/{project}/details", sim.OpRead, a.showNetworkQuotas)
}

// AddPort attaches a new port on the network to the server, as if Nova had created that port.
func (a *API) AddPort(serverID, networkID string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	network, _ := a.findNetwork(networkID)
	settings := a.getSettings(serverID)
	settings.Ports = append(settings.Ports, a.newPort(network, netip.Addr{}, nil))
}

func (a *API) findNetwork(id string) (Network, bool) {
	return sim.FindFirst(a.deployment.Networks, func(n Network) bool { return n.ID == id })
}

func (a *API) newPort(network Network, address netip.Addr, groups []string) Port {
	a.portCount++
	if !address.IsValid() {
		address = network.Subnets[0].Addr().Next()
		for range a.portCount {
			address = address.Next()
		}
	}
	if len(groups) == 0 && !network.PortSecurityOff {
		groups = []string{defaultSecurityGroup}
	}
	return Port{
		ID: newID(), MAC: fmt.Sprintf("fa:16:3e:00:%02x:%02x", byte(a.portCount>>8), byte(a.portCount)), Network: network.ID,
		Addresses: []netip.Addr{address}, SecurityGroups: groups, VNICType: "normal", PortSecurityOff: network.PortSecurityOff,
	}
}

type portJSON struct {
	ID             string        `json:"id"`
	Network        string        `json:"network_id"`
	Name           string        `json:"name"`
	Device         string        `json:"device_id"`
	MAC            string        `json:"mac_address"`
	FixedIPs       []addressJSON `json:"fixed_ips"`
	SecurityGroups []string      `json:"security_groups"`
	PortSecurity   bool          `json:"port_security_enabled"`
	VNICType       string        `json:"binding:vnic_type"`
	AddressPairs   []addressJSON `json:"allowed_address_pairs"`
	Revision       int           `json:"revision_number"`
}

type addressJSON struct {
	Subnet  string `json:"subnet_id,omitempty"`
	Address string `json:"ip_address"`
}

// iteratePorts yields each port with the ID of its server, which is empty for a detached port.
func (a *API) iteratePorts(view sim.View) iter.Seq2[string, Port] {
	return func(yield func(string, Port) bool) {
		for _, s := range view.ListExistingServers() {
			for _, port := range a.getSettings(s.ID).Ports {
				if !yield(s.ID, port) {
					return
				}
			}
		}
		for _, port := range a.detachedPorts {
			if !yield("", port) {
				return
			}
		}
	}
}

func (a *API) isMACInUse(mac string) bool {
	for _, port := range a.iteratePorts(a.Cloud.ConsistentView()) {
		if port.MAC == mac {
			return true
		}
	}
	return false
}

func (a *API) renderPort(serverID string, p Port) portJSON {
	rendered := portJSON{
		ID: p.ID, Name: p.Name, Network: p.Network, Device: serverID, MAC: p.MAC,
		SecurityGroups: p.SecurityGroups, PortSecurity: !p.PortSecurityOff, VNICType: p.VNICType, Revision: a.portRevisions[p.ID],
	}
	network, _ := a.findNetwork(p.Network)
	for _, address := range p.Addresses {
		subnet, _ := sim.FindFirst(network.Subnets, func(s netip.Prefix) bool { return s.Contains(address) })
		rendered.FixedIPs = append(rendered.FixedIPs, addressJSON{Subnet: deriveSubnetID(subnet), Address: address.String()})
	}
	for _, address := range p.AddressPairs {
		rendered.AddressPairs = append(rendered.AddressPairs, addressJSON{Address: address})
	}
	return rendered
}

func (a *API) findPort(view sim.View, id string) (portJSON, bool) {
	for serverID, port := range a.iteratePorts(view) {
		if port.ID == id {
			return a.renderPort(serverID, port), true
		}
	}
	return portJSON{}, false
}

// listPorts sorts the ports by ID, so that a driver cannot infer the order of a server's interfaces from the list.
func (a *API) listPorts(r request) (*router.Response, error) {
	var ports []portJSON
	if slices.Contains(r.Form["device_id"], routerID) {
		ports = a.listRouterPorts()
	}
	for serverID, port := range a.iteratePorts(r.GetView()) {
		hasAddress := !r.Form.Has("fixed_ips") || slices.ContainsFunc(port.Addresses, func(ip netip.Addr) bool { return r.matchesFilter("fixed_ips", "ip_address="+ip.String()) })
		if hasAddress && r.matchesFilter("device_id", serverID) && r.matchesFilter("network_id", port.Network) && r.matchesFilter("mac_address", port.MAC) {
			ports = append(ports, a.renderPort(serverID, port))
		}
	}
	slices.SortFunc(ports, func(x, y portJSON) int { return cmp.Compare(x.ID, y.ID) })
	return newPageResponse(r, a.deployment.PageSize, "ports", ports, func(p portJSON) string { return p.ID })
}

func (a *API) showPort(r request) (*router.Response, error) {
	port, ok := a.findPort(r.GetView(), r.PathValue("id"))
	if !ok {
		return nil, newError(http.StatusNotFound, "Port %s could not be found.", r.PathValue("id"))
	}
	return newResponse(http.StatusOK, "port", port), nil
}

func (a *API) showNetwork(r request) (*router.Response, error) {
	network, ok := a.findNetwork(r.PathValue("id"))
	if !ok {
		return nil, newError(http.StatusNotFound, "Network %s could not be found.", r.PathValue("id"))
	}
	rendered := struct {
		reference
		Project      string   `json:"project_id"`
		Subnets      []string `json:"subnets"`
		PortSecurity bool     `json:"port_security_enabled"`
	}{ID: network.ID, Name: network.Name, Project: projectID, PortSecurity: !network.PortSecurityOff}
	if network.Foreign {
		rendered.Project = "operator"
	}
	for _, subnet := range network.Subnets {
		rendered.Subnets = append(rendered.Subnets, deriveSubnetID(subnet))
	}
	return newResponse(http.StatusOK, "network", rendered), nil
}

func (a *API) showSecurityGroup(r request) (*router.Response, error) {
	rendered := struct {
		ID      string `json:"id"`
		Project string `json:"project_id"`
	}{r.PathValue("id"), projectID}
	if slices.Contains(a.deployment.SharedSecurityGroups, rendered.ID) {
		rendered.Project = "operator"
	}
	return newResponse(http.StatusOK, "security_group", rendered), nil
}

type subnetJSON struct {
	ID    string         `json:"id"`
	CIDR  netip.Prefix   `json:"cidr"`
	Pools []poolJSON     `json:"allocation_pools"`
	Mode  nullableString `json:"ipv6_address_mode"`
}

type poolJSON struct {
	Start netip.Addr `json:"start"`
	End   netip.Addr `json:"end"`
}

func (a *API) listSubnets(r request) (*router.Response, error) {
	const poolSize = 250
	network, _ := a.findNetwork(r.Form.Get("network_id"))
	var subnets []subnetJSON
	for _, cidr := range network.Subnets {
		start := cidr.Addr().Next().Next()
		end := start
		for n := 1; n < poolSize && cidr.Contains(end.Next().Next()); n++ {
			end = end.Next()
		}
		subnets = append(subnets, subnetJSON{ID: deriveSubnetID(cidr), CIDR: cidr, Pools: []poolJSON{{start, end}}, Mode: nullableString(network.getAddressMode(cidr))})
	}
	return newPageResponse(r, a.deployment.PageSize, "subnets", subnets, func(s subnetJSON) string { return s.ID })
}

func deriveSubnetID(cidr netip.Prefix) string { return "subnet-" + cidr.Addr().String() }

func (n Network) getAddressMode(subnet netip.Prefix) string {
	if subnet.Addr().Is4() {
		return ""
	}
	return n.IPv6Mode
}

func (n Network) derivesAddresses(subnet netip.Prefix) bool {
	return slices.Contains([]string{"slaac", "dhcpv6-stateless"}, n.getAddressMode(subnet))
}
