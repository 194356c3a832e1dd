package scalewaysim

import (
	"net"
	"slices"

	vpc "github.com/scaleway/scaleway-sdk-go/api/vpc/v2"
	"github.com/scaleway/scaleway-sdk-go/scw"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

const vpcRoot = "/vpc/v2/regions/{region}"

// AddRoute adds a custom route whose next hop is the server's first private NIC, and returns its ID.
func (a *API) AddRoute(serverID, destination string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, prefix, _ := net.ParseCIDR(destination) // A test passes a constant.
	nic := a.getSettings(serverID).nics[0]
	route := &vpc.Route{ID: a.newNetworkUUID(), Destination: scw.IPNet{IPNet: *prefix}, NexthopResourceID: &nic.id, NexthopPrivateNetworkID: &nic.network, Region: Region}
	a.routes = append(a.routes, route)
	return route.ID
}

// GetRouteServerID returns the ID of the server that is the route's next hop. It is empty if that NIC has been deleted.
func (a *API) GetRouteServerID(routeID string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	route := a.findRoute(routeID)
	return a.Cloud.ConsistentView().FindServerID(func(s sim.Server) bool {
		settings := a.settings[s.ID]
		return settings != nil && slices.ContainsFunc(settings.nics, func(nic *privateNIC) bool { return nic.id == *route.NexthopResourceID })
	})
}

func (a *API) findRoute(id string) *vpc.Route {
	route, _ := sim.FindFirst(a.routes, func(route *vpc.Route) bool { return route.ID == id })
	return route
}

func (a *API) routeVPC() {
	a.router.Handle("GET "+vpcRoot+"/routes-with-nexthop", sim.OpRead, func(r *router.Request) (*router.Response, error) {
		var routes []*vpc.RouteWithNexthop
		for _, route := range a.routes {
			if *route.NexthopResourceID == r.FormValue("nexthop_resource_id") {
				routes = append(routes, &vpc.RouteWithNexthop{Route: route})
			}
		}
		return router.NewOKResponse(vpc.ListRoutesWithNexthopResponse{TotalCount: uint64(len(routes)), Routes: selectPage(r, routes)}), nil
	})
	serveRoute := func(r *router.Request) (*router.Response, error) {
		route := a.findRoute(r.PathValue("id"))
		if route == nil {
			return nil, newNotFoundError("route", r.PathValue("id"))
		}
		if requested := router.DecodeJSON[vpc.UpdateRouteRequest](r); requested.NexthopResourceID != nil {
			route.NexthopResourceID = requested.NexthopResourceID
		}
		return router.NewOKResponse(route), nil
	}
	a.router.Handle("GET "+vpcRoot+"/routes/{id}", sim.OpRead, serveRoute)
	a.router.Handle("PATCH "+vpcRoot+"/routes/{id}", sim.OpAddress, serveRoute)
}
