package openstacksim

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// findAddressHolder returns the port that has the address on the network, with the ID of its server.
func (a *API) findAddressHolder(networkID string, address netip.Addr) (serverID string, holder Port, exists bool) {
	for serverID, port := range a.iteratePorts(a.Cloud.ConsistentView()) {
		if port.Network == networkID && slices.Contains(port.Addresses, address) {
			return serverID, port, true
		}
	}
	return "", Port{}, false
}

// updatePort replaces the fixed addresses of a server's port, which is all that an update can change here.
func (a *API) updatePort(r request) (*router.Response, error) {
	var body struct {
		Port struct {
			FixedIPs []addressJSON `json:"fixed_ips"`
		}
	}
	if !r.decodeBody(&body) || body.Port.FixedIPs == nil {
		return nil, r.newMalformedError()
	}
	port, _ := a.findPort(a.Cloud.ConsistentView(), r.PathValue("id"))
	if port.Device == "" {
		return nil, newError(http.StatusNotFound, "Port %s could not be found.", r.PathValue("id"))
	}
	var addresses []netip.Addr
	for _, ip := range body.Port.FixedIPs {
		address, _ := netip.ParseAddr(ip.Address)
		addresses = append(addresses, address)
	}
	if err := a.checkPortUpdate(r, port, addresses); err != nil {
		return nil, err
	}
	ports := slices.Clone(a.getSettings(port.Device).Ports)
	index := slices.IndexFunc(ports, func(p Port) bool { return p.ID == port.ID })
	ports[index].Addresses, a.getSettings(port.Device).Ports = addresses, ports
	a.portRevisions[port.ID]++
	a.forwardings = slices.DeleteFunc(a.forwardings, func(f Forwarding) bool { return f.Port == port.ID && !slices.Contains(addresses, f.Address) })
	return newResponse(http.StatusOK, "port", a.renderPort(port.Device, ports[index])), nil
}

func (a *API) checkPortUpdate(r request, port portJSON, addresses []netip.Addr) error {
	if network, _ := a.findNetwork(port.Network); network.Foreign {
		return newError(http.StatusForbidden, "(rule:update_port and rule:update_port:fixed_ips) is disallowed by policy")
	}
	if err := r.checkRevision(port.Revision); err != nil {
		return err
	}
	for _, address := range addresses {
		if _, holder, isTaken := a.findAddressHolder(port.Network, address); isTaken && holder.ID != port.ID {
			return newError(http.StatusConflict, "IP address %s already allocated in subnet", address)
		}
	}
	// Zed lacks this check, which later releases have.
	if slices.ContainsFunc(a.Cloud.ListAddresses(), func(floating sim.Address) bool {
		return floating.Interface == port.ID && !slices.ContainsFunc(addresses, func(kept netip.Addr) bool { return kept.String() == floating.PrivateIP })
	}) {
		return newError(http.StatusBadRequest, "Cannot update the fixed_ips of the port %s, because it is associated with a floating IP", port.ID)
	}
	return nil
}

// checkRevision applies the request's If-Match header to a resource that has this revision.
func (r request) checkRevision(revision int) error {
	if condition := r.Header.Get("If-Match"); condition != "" && condition != fmt.Sprintf("revision_number=%d", revision) {
		return newError(http.StatusPreconditionFailed, "Constrained to %s, but current revision is %d", condition, revision)
	}
	return nil
}

// checkRequestedAddresses returns the error for a launch that asks for a fixed address which it cannot have.
func (a *API) checkRequestedAddresses(requests []networkRequest) error {
	for _, request := range requests {
		if !request.Address.IsValid() {
			continue
		}
		if network, _ := a.findNetwork(request.UUID); network.Foreign {
			return newError(http.StatusForbidden, "(rule:create_port and rule:create_port:fixed_ips:ip_address) is disallowed by policy")
		}
		if serverID, _, isTaken := a.findAddressHolder(request.UUID, request.Address); isTaken {
			return newError(http.StatusBadRequest, "Fixed IP address %s is already in use on instance %s.", request.Address, serverID)
		}
	}
	return nil
}

// Route is an extra route of the project's router.
type Route struct {
	Destination string `json:"destination"`
	NextHop     string `json:"nexthop"`
}

func (a *API) listRouters(request) (*router.Response, error) {
	type routerJSON struct {
		ID     string  `json:"id"`
		Routes []Route `json:"routes"`
	}
	return newResponse(http.StatusOK, "routers", []routerJSON{{routerID, append([]Route{}, a.deployment.Routes...)}}), nil
}
