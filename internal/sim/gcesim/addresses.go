package gcesim

import (
	"fmt"
	"net/http"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// AddAddress reserves a static external address, and makes it the server's only one.
func (a *API) AddAddress(serverID string) (ip string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	ip = a.Cloud.AllocateAddress(fmt.Sprint("address-", len(a.Cloud.ListAddresses())), sim.AddressTarget{})
	a.setAccessConfigs(serverID, &compute.AccessConfig{Name: "External NAT", NatIP: ip})
	return ip
}

// RejectPointerRecords makes the caller one who has not verified the ownership of any domain.
func (a *API) RejectPointerRecords() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.rejectsPointers = true
}

// setAccessConfigs replaces the access configs of the server's first interface, and updates the static addresses to match.
func (a *API) setAccessConfigs(serverID string, configs ...*compute.AccessConfig) {
	a.getSettings(serverID).NetworkInterfaces[0].AccessConfigs = configs
	// AssociateAddress cannot fail here, because addresses are never deleted.
	for _, address := range a.Cloud.ListServerAddresses(serverID) {
		_, _ = a.Cloud.AssociateAddress(address.ID, sim.AddressTarget{})
	}
	for _, config := range configs {
		if address, isStatic := a.Cloud.FindAddress(config.NatIP); isStatic {
			_, _ = a.Cloud.AssociateAddress(address.ID, sim.AddressTarget{Server: serverID})
		}
	}
}

func (a *API) renderAddress(region string, address sim.Address) *compute.Address {
	rendered := &compute.Address{
		Name: address.ID, Address: address.IP, NetworkTier: "PREMIUM", SelfLink: linkPrefix + "/regions/" + region + "/addresses/" + address.ID,
	}
	if s, isUsed := a.Cloud.ConsistentView().FindAddressServer(address); isUsed {
		rendered.Users = []string{buildInstanceLink(s)}
	}
	return rendered
}

func (a *API) routeAddresses() {
	a.routeInstance("POST", "/deleteAccessConfig", sim.OpAddress, func(r *router.Request, s sim.Server) (*router.Response, error) {
		a.setAccessConfigs(s.ID)
		return a.beginOperation(r, "deleteAccessConfig", s.ID, nil, reportDone)
	})
	a.routeInstance("POST", "/addAccessConfig", sim.OpAddress, func(r *router.Request, s sim.Server) (*router.Response, error) {
		config := router.DecodeJSON[compute.AccessConfig](r)
		if len(a.getSettings(s.ID).NetworkInterfaces[0].AccessConfigs) > 0 || a.Cloud.GetAddressServerID(config.NatIP) != "" {
			return nil, newError(http.StatusBadRequest, "badRequest", "An interface takes one access config, with an address that is free.")
		}
		if err := a.requirePermissions("compute.addresses.use", "compute.subnetworks.useExternalIp"); err != nil {
			return nil, err
		}
		if config.SetPublicPtr && a.rejectsPointers {
			return nil, newError(http.StatusBadRequest, "invalid", "Please verify ownership of the PTR domain before applying it.")
		}
		a.setAccessConfigs(s.ID, &config)
		return a.beginOperation(r, "addAccessConfig", s.ID, nil, reportDone)
	})
	a.registerRoute("GET", "/regions/{region}/addresses", sim.OpRead, func(r *router.Request) (*router.Response, error) {
		addresses, next := selectPage(r, a.Cloud.ListAddresses(), func(address sim.Address, _ string) string { return address.IP })
		list := &compute.AddressList{Kind: "compute#addressList", NextPageToken: next}
		for _, address := range addresses {
			list.Items = append(list.Items, a.renderAddress(r.PathValue("region"), address))
		}
		return router.NewOKResponse(list), nil
	})
	a.registerRoute("GET", "/regions/{region}/addresses/{address}", sim.OpRead, func(r *router.Request) (*router.Response, error) {
		// The path takes an address's name, and not its IP.
		if address, exists := a.Cloud.FindAddress(r.PathValue("address")); exists && address.ID == r.PathValue("address") {
			return router.NewOKResponse(a.renderAddress(r.PathValue("region"), address)), nil
		}
		return nil, newNotFoundError(r)
	})
}
