package scaleway

import (
	"context"

	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	ipam "github.com/scaleway/scaleway-sdk-go/api/ipam/v1"
	vpc "github.com/scaleway/scaleway-sdk-go/api/vpc/v2"
	"github.com/scaleway/scaleway-sdk-go/scw"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// listRoutes returns the custom routes whose next hop is the NIC.
func (d *Driver) listRoutes(ctx context.Context, nic *instance.PrivateNIC) (routes []cloud.Address, err error) {
	request := &vpc.RoutesWithNexthopAPIListRoutesWithNexthopRequest{Region: d.region, NexthopResourceID: &nic.ID, PageSize: new(pageSize)}
	list, err := d.routeTable.ListRoutesWithNexthop(request, withAllPages(ctx)...)
	if err != nil {
		return nil, classifyError(err)
	}
	for _, entry := range list.Routes {
		if route := entry.Route; route != nil && !route.IsReadOnly && derefString(route.NexthopResourceID) == nic.ID {
			routes = append(routes, cloud.Address{ID: route.ID, IP: route.Destination.String(), Network: nic.PrivateNetworkID, Kind: cloud.Route})
		}
	}
	return routes, nil
}

// moveRoute is MoveAddress for a cloud.Route.
func (d *Driver) moveRoute(ctx context.Context, address cloud.Address, from, to string) error {
	target, err := d.getServer(ctx, to)
	// In the rollback of a cold replace the old server has no NIC yet. It gets the route together with its private addresses.
	if err != nil || findNIC(target, address.Network) == nil {
		return err
	}
	source, err := d.getServer(ctx, from)
	if ignoreCode(err, fault.NotFound) != nil {
		return err
	}
	var sourceNICID string
	if source != nil && findNIC(source, address.Network) != nil {
		sourceNICID = findNIC(source, address.Network).ID
	}
	// A route that someone has deleted must not block the replace or its rollback.
	return ignoreCode(d.setNextHop(ctx, address, sourceNICID, target), fault.NotFound)
}

// restoreRoute points a route whose next hop is deleted at the server. It leaves a route that someone has deleted, or pointed elsewhere.
func (d *Driver) restoreRoute(ctx context.Context, route cloud.Address, s *instance.Server) error {
	return ignoreCode(d.setNextHop(ctx, route, "", s), fault.NotFound, fault.Conflict)
}

// setNextHop points the route at the target's NIC on the route's network. It fails
// with Conflict if the next hop is an existing resource other than the NIC sourceNICID.
func (d *Driver) setNextHop(ctx context.Context, address cloud.Address, sourceNICID string, target *instance.Server) error {
	routeID := address.ID
	route, err := d.vpc.GetRoute(&vpc.GetRouteRequest{Region: d.region, RouteID: routeID}, scw.WithContext(ctx))
	if err != nil {
		return classifyError(err)
	}
	nextHop := derefString(route.NexthopResourceID)
	errRepointed := fault.Errorf(fault.Conflict, "the route %s to %s now has another next hop, %q; edit it if it should move", routeID, route.Destination.String(), nextHop)
	nic := findNIC(target, address.Network)
	switch {
	case nextHop == nic.ID:
		return nil
	case nextHop == "" && route.NexthopVpcConnectorID != nil:
		return errRepointed
	case nextHop != "" && nextHop != sourceNICID:
		// A route keeps the ID of a deleted next hop. Only an existing one has addresses.
		ips, err := d.listIPs(ctx, ipam.ListIPsRequest{ProjectID: &target.Project, ResourceID: &nextHop})
		if err != nil {
			return err
		}
		if len(ips) > 0 {
			return errRepointed
		}
	}
	request := &vpc.UpdateRouteRequest{Region: d.region, RouteID: routeID, NexthopResourceID: &nic.ID, NexthopPrivateNetworkID: &nic.PrivateNetworkID}
	_, err = d.vpc.UpdateRoute(request, scw.WithContext(ctx))
	return classifyError(err)
}
