package scalewaysim

import (
	"net"
	"path"
	"slices"

	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	"github.com/scaleway/scaleway-sdk-go/scw"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// AddAddress attaches a new flexible IP to the server.
func (a *API) AddAddress(serverID string) (ip string) {
	return a.Cloud.AllocateAddress(a.newUUID(), sim.AddressTarget{Server: serverID})
}

// AddIPv6Address attaches a new flexible IPv6 address to the server.
func (a *API) AddIPv6Address(serverID string) (ip string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	id := a.newUUID()
	// The model has only IPv4 addresses, so the IPv6 one is derived from its address.
	a.ipv6Addresses[id] = net.ParseIP("2001:db8::" + a.Cloud.AllocateAddress(id, sim.AddressTarget{Server: serverID}))
	return a.ipv6Addresses[id].String()
}

// RejectDirectAddressMoves makes the API attach a flexible IP only if no server has it. No source shows whether Scaleway requires that.
func (a *API) RejectDirectAddressMoves() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.rejectsDirectAddressMoves = true
}

func (a *API) renderFlexibleIP(address sim.Address) *instance.ServerIP {
	if ipv6 := a.ipv6Addresses[address.ID]; ipv6 != nil {
		return &instance.ServerIP{ID: address.ID, Address: ipv6, Family: instance.ServerIPIPFamilyInet6}
	}
	return &instance.ServerIP{ID: address.ID, Address: net.ParseIP(address.IP), Family: instance.ServerIPIPFamilyInet}
}

// renderPublicIPs includes a dynamic address while a server that requires one is powered on and has no flexible IPv4 address.
func (a *API) renderPublicIPs(s sim.Server) (ips []*instance.ServerIP) {
	for _, address := range a.Cloud.ListServerAddresses(s.ID) {
		ips = append(ips, a.renderFlexibleIP(address))
	}
	hasIPv4 := slices.ContainsFunc(ips, func(ip *instance.ServerIP) bool { return ip.Family == instance.ServerIPIPFamilyInet })
	if a.getSettings(s.ID).DynamicIP && s.State != sim.Stopped && !hasIPv4 {
		address := net.IPv4(198, 51, 100, sim.DerivePrivateIP(s.ID).As4()[3])
		ips = append(ips, &instance.ServerIP{ID: path.Base(s.ID), Address: address, Family: instance.ServerIPIPFamilyInet, Dynamic: true})
	}
	return ips
}

func (a *API) routePublicAddresses() {
	a.router.Handle("GET "+instanceRoot+"/ips/{id}", sim.OpRead, a.serveFlexibleIP)
	a.router.Handle("PATCH "+instanceRoot+"/ips/{id}", sim.OpAddress, a.serveFlexibleIP)
}

// serveFlexibleIP returns a flexible IP. A request with a body first attaches it to the server that the body names, or detaches it.
func (a *API) serveFlexibleIP(r *router.Request) (*router.Response, error) {
	address, exists := a.Cloud.FindAddress(r.PathValue("id"))
	if !exists {
		return nil, newNotFoundError("instance_ip", getResourceID(r))
	}
	var err error
	switch uuid := router.DecodeJSON[struct{ Server string }](r).Server; {
	case uuid != "" && a.rejectsDirectAddressMoves && a.Cloud.GetAddressServerID(address.IP) != "":
		return nil, errAddressInUse
	case uuid != "":
		address, err = a.Cloud.AssociateAddress(address.ID, sim.AddressTarget{Server: qualifyID(r, uuid)})
	case len(r.Body) > 0:
		address, err = a.Cloud.AssociateAddress(address.ID, sim.AddressTarget{})
	}
	rendered := &instance.IP{ID: address.ID, Address: a.renderFlexibleIP(address).Address, Zone: scw.Zone(r.PathValue("zone"))}
	if s, isAttached := a.Cloud.ConsistentView().FindAddressServer(address); isAttached {
		rendered.Server = &instance.ServerSummary{ID: path.Base(s.ID), Name: s.Name}
	}
	return router.NewOKResponse(instance.GetIPResponse{IP: rendered}), err
}
