package openstacksim

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// All floating IPs are on one external network, behind one router.
const (
	externalNetworkID = "cccccccc-0000-4000-8000-0000000000ee"
	routerID          = "router-1"
)

type floatingIPJSON struct {
	Network     string         `json:"floating_network_id"`
	Router      nullableString `json:"router_id"`
	ID          string         `json:"id"`
	IP          string         `json:"floating_ip_address"`
	Port        nullableString `json:"port_id"`
	Fixed       nullableString `json:"fixed_ip_address"`
	Revision    int            `json:"revision_number"`
	Forwardings []Forwarding   `json:"port_forwardings"`
}

// AddAddress associates a new floating IP with the first address of the server's first port.
func (a *API) AddAddress(serverID string) (ip string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	port := a.getSettings(serverID).Ports[0]
	return a.Cloud.AllocateAddress(newID(), sim.AddressTarget{Server: serverID, Interface: port.ID, PrivateIP: port.Addresses[0].String()})
}

// renderFloatingIP shows the address as unassociated if its port has been deleted.
func (a *API) renderFloatingIP(address sim.Address) floatingIPJSON {
	rendered := floatingIPJSON{ID: address.ID, IP: address.IP, Network: externalNetworkID, Revision: address.UpdateCount, Forwardings: a.listForwardingsOf(address.ID)}
	if _, exists := a.findPort(a.Cloud.ConsistentView(), address.Interface); exists {
		rendered.Port, rendered.Fixed = nullableString(address.Interface), nullableString(address.PrivateIP)
	}
	if rendered.Port != "" || len(rendered.Forwardings) > 0 {
		rendered.Router = routerID
	}
	return rendered
}

func (a *API) listFloatingIPs(r request) (*router.Response, error) {
	var ips []floatingIPJSON
	for _, address := range a.Cloud.ListAddresses() {
		if !r.matchesFilter("port_id", address.Interface) {
			continue
		}
		// The filter applies again, because the address of a deleted port is no longer associated.
		if ip := a.renderFloatingIP(address); r.matchesFilter("port_id", string(ip.Port)) {
			ips = append(ips, ip)
		}
	}
	return newPageResponse(r, a.deployment.PageSize, "floatingips", ips, func(ip floatingIPJSON) string { return ip.ID })
}

// withFloatingIP returns a handler that passes the address in the request's path to handle.
func (a *API) withFloatingIP(handle func(request, sim.Address) (*router.Response, error)) handler {
	return func(r request) (*router.Response, error) {
		address, exists := a.Cloud.FindAddress(r.PathValue("id"))
		if !exists || address.ID != r.PathValue("id") {
			return nil, newError(http.StatusNotFound, "Floating IP %s could not be found", r.PathValue("id"))
		}
		return handle(r, address)
	}
}

func (a *API) showFloatingIP(_ request, address sim.Address) (*router.Response, error) {
	return newResponse(http.StatusOK, "floatingip", a.renderFloatingIP(address)), nil
}

// moveFloatingIP associates the address with the requested port even if another port has it, as Neutron does.
func (a *API) moveFloatingIP(r request, address sim.Address) (*router.Response, error) {
	var body struct{ FloatingIP floatingIPJSON }
	if !r.decodeBody(&body) {
		return nil, r.newMalformedError()
	}
	if err := r.checkRevision(address.UpdateCount); err != nil {
		return nil, err
	}
	target, err := a.resolveFloatingTarget(address.ID, body.FloatingIP)
	if err == nil {
		address, err = a.Cloud.AssociateAddress(address.ID, target)
	}
	if err != nil {
		return nil, err
	}
	return a.showFloatingIP(r, address)
}

// resolveFloatingTarget returns the port and fixed IP that an update selects. An update without a port disassociates.
func (a *API) resolveFloatingTarget(floatingID string, requested floatingIPJSON) (target sim.AddressTarget, err error) {
	port, exists := a.findPort(a.Cloud.ConsistentView(), string(requested.Port))
	switch fixedIPs := port.listFloatingTargets(string(requested.Fixed)); {
	case requested.Port == "":
	case !exists:
		err = newError(http.StatusNotFound, "Port %s could not be found.", requested.Port)
	case len(fixedIPs) == 0:
		err = newError(http.StatusBadRequest, "Bad floatingip request: Port %s does not have fixed ip %s.", port.ID, requested.Fixed)
	case len(fixedIPs) > 1:
		err = newError(http.StatusBadRequest, "Bad floatingip request: Port %s has multiple fixed IPv4 addresses.  "+
			"Must provide a specific IPv4 address when assigning a floating IP.", port.ID)
	case slices.ContainsFunc(a.Cloud.ListAddresses(), func(other sim.Address) bool {
		return other.ID != floatingID && other.Interface == port.ID && other.PrivateIP == fixedIPs[0]
	}):
		err = newError(http.StatusConflict, "Cannot associate floating IP %s with port %s using fixed IP %s, "+
			"as that fixed IP already has a floating IP on external network %s.", floatingID, port.ID, fixedIPs[0], externalNetworkID)
	default:
		target, err = sim.AddressTarget{Server: port.Device, Interface: port.ID, PrivateIP: fixedIPs[0]}, a.checkRouted(port)
	}
	return target, err
}

func (a *API) checkRouted(port portJSON) error {
	if network, _ := a.findNetwork(port.Network); network.IsUnrouted {
		return newError(http.StatusNotFound, "External network %s is not reachable from the subnet of port %s.", externalNetworkID, port.ID)
	}
	return nil
}

// listRouterPorts returns the router's interface on each subnet that it serves.
func (a *API) listRouterPorts() (ports []portJSON) {
	for _, network := range a.deployment.Networks {
		for _, subnet := range network.Subnets {
			if !network.IsUnrouted {
				ports = append(ports, a.renderPort(routerID, Port{ID: "port-" + deriveSubnetID(subnet), Network: network.ID, Addresses: []netip.Addr{subnet.Addr().Next()}}))
			}
		}
	}
	return ports
}

// listFloatingTargets are the port's IPv4 addresses, or the one of them that is asked for.
func (p portJSON) listFloatingTargets(requested string) (targets []string) {
	for _, ip := range p.FixedIPs {
		if !strings.Contains(ip.Address, ":") && (requested == "" || requested == ip.Address) {
			targets = append(targets, ip.Address)
		}
	}
	return targets
}
