package openstacksim

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// Forwarding is a port forwarding of a floating IP.
type Forwarding struct {
	ID         string     `json:"id,omitempty"`
	FloatingID string     `json:"-"`
	Port       string     `json:"internal_port_id"`
	Address    netip.Addr `json:"internal_ip_address"`
	Protocol   string     `json:"protocol"`
	// A forwarding has either single ports, or ranges such as 5000:5009.
	ExternalPort  int    `json:"external_port,omitempty"`
	InternalPort  int    `json:"internal_port,omitempty"`
	ExternalRange string `json:"external_port_range,omitempty"`
	InternalRange string `json:"internal_port_range,omitempty"`
	Description   string `json:"description"`
}

// fillRanges returns the forwarding as Neutron shows it, with a range beside each single port.
func (f Forwarding) fillRanges() Forwarding {
	f.ExternalRange, f.InternalRange = cmp.Or(f.ExternalRange, fmt.Sprintf("%d:%[1]d", f.ExternalPort)), cmp.Or(f.InternalRange, fmt.Sprintf("%d:%[1]d", f.InternalPort))
	return f
}

// AddForwarding forwards a TCP port of a new floating IP to the first address of the server's first port.
func (a *API) AddForwarding(serverID string, externalPort, internalPort int) {
	a.addForwarding(serverID, Forwarding{ExternalPort: externalPort, InternalPort: internalPort})
}

// AddRangeForwarding is AddForwarding for ranges of ports.
func (a *API) AddRangeForwarding(serverID, externalRange, internalRange string) {
	a.addForwarding(serverID, Forwarding{ExternalRange: externalRange, InternalRange: internalRange})
}

func (a *API) addForwarding(serverID string, f Forwarding) {
	a.mu.Lock()
	defer a.mu.Unlock()
	port := a.getSettings(serverID).Ports[0]
	f.ID, f.FloatingID, f.Port, f.Address, f.Protocol, f.Description = newID(), newID(), port.ID, port.Addresses[0], "tcp", "forwarded"
	a.Cloud.AllocateAddress(f.FloatingID, sim.AddressTarget{})
	a.forwardings = append(a.forwardings, f)
}

// ListForwardings returns the forwardings that lead to the server.
func (a *API) ListForwardings(serverID string) []Forwarding {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.filterForwardings(func(_ Forwarding, port portJSON) bool { return port.Device == serverID })
}

// filterForwardings returns the forwardings that match, of those whose port still exists.
func (a *API) filterForwardings(matches func(Forwarding, portJSON) bool) []Forwarding {
	return slices.DeleteFunc(slices.Clone(a.forwardings), func(f Forwarding) bool {
		port, exists := a.findPort(a.Cloud.ConsistentView(), f.Port)
		return !exists || !matches(f, port)
	})
}

func (a *API) listForwardingsOf(floatingID string) []Forwarding {
	return a.filterForwardings(func(f Forwarding, _ portJSON) bool { return f.FloatingID == floatingID })
}

func (a *API) listForwardings(r request, address sim.Address) (*router.Response, error) {
	var rendered []Forwarding
	for _, f := range a.listForwardingsOf(address.ID) {
		rendered = append(rendered, f.fillRanges())
	}
	return newPageResponse(r, a.deployment.PageSize, "port_forwardings", rendered, func(f Forwarding) string { return f.ID })
}

// putForwarding creates a forwarding or, if the request's path names one, updates it.
func (a *API) putForwarding(r request, address sim.Address) (*router.Response, error) {
	existing, id := a.listForwardingsOf(address.ID), r.PathValue("forwarding")
	var body struct {
		Forwarding Forwarding `json:"port_forwarding"`
	}
	var isUpdate bool
	if body.Forwarding, isUpdate = sim.FindFirst(existing, func(f Forwarding) bool { return f.ID == id }); !isUpdate && id != "" {
		return nil, newError(http.StatusNotFound, "Port Forwarding %s could not be found.", id)
	}
	if !r.decodeBody(&body) || body.Forwarding.ID != id {
		return nil, r.newMalformedError()
	}
	requested := body.Forwarding
	if !isUpdate {
		requested.ID, requested.FloatingID = newID(), address.ID
	}
	if err := cmp.Or(checkRanges(r, requested), a.checkForwarding(requested)); err != nil {
		return nil, err
	}
	a.forwardings = append(slices.DeleteFunc(a.forwardings, func(f Forwarding) bool { return f.ID == id }), requested)
	return newResponse(http.StatusOK, "port_forwarding", requested), nil
}

// checkRanges checks the request that results in the forwarding f. Neutron takes the single internal port for one that an update omits, and a rule with a range has none.
func checkRanges(r request, f Forwarding) error {
	var body struct {
		Sent Forwarding `json:"port_forwarding"`
	}
	switch {
	case !r.decodeBody(&body), f.ExternalPort != 0 && f.ExternalRange != "", f.InternalPort != 0 && f.InternalRange != "":
		return r.newMalformedError()
	case f.InternalRange != "" && (body.Sent.InternalRange == "" || body.Sent.ExternalRange == ""):
		return newError(http.StatusInternalServerError, "Request Failed: internal server error while processing your request.")
	}
	return nil
}

func (a *API) checkForwarding(requested Forwarding) error {
	port, _ := a.findPort(a.Cloud.ConsistentView(), requested.Port)
	duplicates := a.filterForwardings(func(f Forwarding, _ portJSON) bool {
		existing, ranges := f.fillRanges(), requested.fillRanges()
		return f.ID != requested.ID && f.Protocol == requested.Protocol && (f.FloatingID == requested.FloatingID && existing.ExternalRange == ranges.ExternalRange ||
			f.Address == requested.Address && existing.InternalRange == ranges.InternalRange)
	})
	switch {
	case len(port.listFloatingTargets(requested.Address.String())) == 0:
		return newError(http.StatusBadRequest, "Requested internal IP address %s is not suitable for internal neutron port %s", requested.Address, requested.Port)
	case slices.ContainsFunc(a.Cloud.ListAddresses(), func(address sim.Address) bool { return address.Interface == port.ID }):
		return newError(http.StatusConflict, "Cannot create port forwarding with port %s, as that port already has a binding floating IP.", port.ID)
	case len(duplicates) > 0:
		return newError(http.StatusBadRequest, "A duplicate port forwarding entry with same attributes already exists")
	}
	return a.checkRouted(port)
}

func (a *API) deleteForwarding(r request, _ sim.Address) (*router.Response, error) {
	a.forwardings = slices.DeleteFunc(a.forwardings, func(f Forwarding) bool { return f.ID == r.PathValue("forwarding") })
	return &router.Response{Status: http.StatusNoContent}, nil
}
