package gcesim

import (
	"net/http"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// AddRoute adds a static route to the default network.
func (a *API) AddRoute(route compute.Route) {
	a.mu.Lock()
	defer a.mu.Unlock()
	route.Network = NetworkLink
	a.storeRoute(route)
}

func (a *API) storeRoute(route compute.Route) {
	route.Kind, route.Id, route.SelfLink = "compute#route", a.serial.Add(1), linkPrefix+"/global/routes/"+route.Name
	a.routes = append(a.routes, &route)
}

// GetRoute returns a route, and the ID of the server that gets its traffic. Both are empty if they do not exist.
func (a *API) GetRoute(name string) (route compute.Route, serverID string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if index := a.findRouteIndex(name); index >= 0 {
		route = *a.routes[index]
	}
	return route, a.findNextHop(route)
}

// findNextHop resolves the next hop at each use, because a route follows a name or an address to another instance.
func (a *API) findNextHop(route compute.Route) (serverID string) {
	s, _ := sim.FindFirst(a.Cloud.ConsistentView().ListExistingServers(), func(s sim.Server) bool {
		return buildInstanceLink(s) == route.NextHopInstance || a.getSettings(s.ID).NetworkInterfaces[0].NetworkIP == route.NextHopIp
	})
	return s.ID
}

func (a *API) findRouteIndex(nameOrNumber string) int {
	return slices.IndexFunc(a.routes, func(route *compute.Route) bool {
		return route.Name == nameOrNumber || route.Id == parseNumericID(nameOrNumber)
	})
}

func (a *API) routeRoutes() {
	const routePath = "/global/routes/{route}"
	a.registerRoute("GET", "/global/routes", sim.OpRead, func(r *router.Request) (*router.Response, error) {
		found, next := selectPage(r, a.routes, func(route *compute.Route, _ string) string { return route.Name })
		return router.NewOKResponse(&compute.RouteList{Kind: "compute#routeList", Items: found, NextPageToken: next}), nil
	})
	a.registerRoute("GET", routePath, sim.OpRead, func(r *router.Request) (*router.Response, error) {
		if index := a.findRouteIndex(r.PathValue("route")); index >= 0 {
			return router.NewOKResponse(a.routes[index]), nil
		}
		return nil, newNotFoundError(r)
	})
	a.registerRoute("DELETE", routePath, sim.OpAddress, func(r *router.Request) (*router.Response, error) {
		index := a.findRouteIndex(r.PathValue("route"))
		if index < 0 {
			return nil, newNotFoundError(r)
		}
		a.routes = slices.Delete(a.routes, index, index+1)
		return a.beginOperation(r, "delete", "", nil, reportDone)
	})
	a.registerRoute("POST", "/global/routes", sim.OpAddress, func(r *router.Request) (*router.Response, error) {
		// The default applies if the request omits the priority, as the SDK does with 0 unless it is forced.
		const defaultPriority = 1000
		route := router.DecodeJSON[compute.Route](r)
		if router.DecodeJSON[struct{ Priority *int64 }](r).Priority == nil {
			route.Priority = defaultPriority
		}
		switch err := a.requirePermissions("compute.networks.updatePolicy"); {
		case err != nil:
			return nil, err
		case a.findRouteIndex(route.Name) >= 0:
			return nil, newAlreadyExistsError(route.Name)
		case route.NextHopInstance != "" && a.findNextHop(route) == "":
			return nil, newError(http.StatusBadRequest, "invalid", "The referenced instance cannot be found.")
		}
		a.storeRoute(route)
		return a.beginOperation(r, "insert", "", nil, reportDone)
	})
}
