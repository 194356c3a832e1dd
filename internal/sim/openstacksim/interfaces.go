package openstacksim

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// detachPorts detaches the ports for which shouldDetach returns true. Those that Nova created are also deleted.
func (a *API) detachPorts(s instance, shouldDetach func(Port) bool) {
	for _, port := range s.settings.Ports {
		if !shouldDetach(port) {
			continue
		}
		a.Cloud.MoveInterfaceAddresses(port.ID, "")
		if port.Preserved {
			a.detachedPorts = append(a.detachedPorts, port)
		}
	}
	s.settings.Ports = slices.DeleteFunc(s.settings.Ports, shouldDetach)
}

func (a *API) takePort(id string) (Port, bool) {
	hasName := func(p Port) bool { return p.ID == id }
	port, isDetached := sim.FindFirst(a.detachedPorts, hasName)
	a.detachedPorts = slices.DeleteFunc(a.detachedPorts, hasName)
	return port, isDetached
}

func listInterfaces(_ request, s instance) (*router.Response, error) {
	type interfaceJSON struct {
		Port string         `json:"port_id"`
		Tag  nullableString `json:"tag"`
	}
	interfaces := []interfaceJSON{}
	for _, port := range s.settings.Ports {
		interfaces = append(interfaces, interfaceJSON{port.ID, nullableString(s.settings.DeviceTags[port.ID])})
	}
	return newResponse(http.StatusOK, "interfaceAttachments", interfaces), nil
}

func (a *API) attachPort(r request, s instance) (*router.Response, error) {
	var body struct {
		Attachment struct {
			Port string `json:"port_id"`
		} `json:"interfaceAttachment"`
	}
	if !r.decodeBody(&body) {
		return nil, r.newMalformedError()
	}
	if s.task != "" || s.State == sim.Failed {
		return nil, s.newStateError("attach_interface")
	}
	// Nova's API waits for the compute host to attach an interface, so this failure is in the response too.
	if s.settings.FailingAction == "attach_interface" {
		a.recordAction(s.ID, "attach_interface", time.Now())
		return nil, newError(http.StatusInternalServerError, "Failed to attach network adapter device to %s", s.ID)
	}
	port, isDetached := a.takePort(body.Attachment.Port)
	if !isDetached {
		return nil, newError(http.StatusConflict, "Port %s is still in use.", body.Attachment.Port)
	}
	s.settings.Ports = append(s.settings.Ports, port)
	a.Cloud.MoveInterfaceAddresses(port.ID, s.ID)
	a.recordAction(s.ID, "attach_interface", time.Time{})
	return &router.Response{Status: http.StatusOK}, nil
}

func (a *API) detachPort(r request, s instance) (*router.Response, error) {
	if s.task != "" || s.State == sim.Failed {
		return nil, s.newStateError("detach_interface")
	}
	_ = a.runAction(s, "detach_interface", func() error { // This change returns no error.
		a.detachPorts(s, func(p Port) bool { return p.ID == r.PathValue("port") })
		return nil
	})
	return accepted, nil
}

func (a *API) createPort(r request) (*router.Response, error) {
	var body struct{ Port portJSON }
	if !r.decodeBody(&body) || len(body.Port.FixedIPs) == 0 {
		return nil, r.newMalformedError()
	}
	requested := body.Port
	if a.isMACInUse(requested.MAC) {
		return nil, newError(http.StatusConflict, "The mac address %s is in use.", requested.MAC)
	}
	network, _ := a.findNetwork(requested.Network)
	port := a.newPort(network, netip.Addr{}, requested.SecurityGroups)
	port.Name, port.MAC, port.Preserved, port.Addresses = requested.Name, requested.MAC, true, nil
	for _, ip := range requested.FixedIPs {
		subnet, _ := sim.FindFirst(network.Subnets, func(s netip.Prefix) bool { return deriveSubnetID(s) == ip.Subnet })
		address, _ := netip.ParseAddr(ip.Address) // The request omits the address on a subnet with automatic addresses.
		if network.derivesAddresses(subnet) {
			if address.IsValid() {
				return nil, newError(http.StatusBadRequest, "IPv6 address %s cannot be directly assigned to a port on subnet %s "+
					"as the subnet is configured for automatic addresses", address, ip.Subnet)
			}
			address = DeriveAddress(subnet, port.MAC)
		}
		port.Addresses = append(port.Addresses, address)
	}
	a.detachedPorts = append(a.detachedPorts, port)
	return newResponse(http.StatusCreated, "port", a.renderPort("", port)), nil
}

// DeriveAddress returns the EUI-64 address of a port with this MAC address on a subnet with automatic addresses.
func DeriveAddress(subnet netip.Prefix, mac string) netip.Addr {
	address := subnet.Addr().As16()
	if m, err := net.ParseMAC(mac); err == nil {
		copy(address[8:], []byte{m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
	}
	return netip.AddrFrom16(address)
}
