package aws

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// routeIDSeparator joins the table's ID and the destination in the ID of a route's cloud.Address.
const routeIDSeparator = " "

// forwardingRouteDetails are the Details of a route whose move turns off the source/destination check of a standby.
const forwardingRouteDetails = `"forwarding"`

func (d *Driver) describeRouteTables(ctx context.Context, filter types.Filter) ([]types.RouteTable, error) {
	pages := ec2.NewDescribeRouteTablesPaginator(d.ec2, &ec2.DescribeRouteTablesInput{Filters: []types.Filter{filter}})
	return readAllPages(ctx, pages, func(page *ec2.DescribeRouteTablesOutput) []types.RouteTable { return page.RouteTables })
}

func getDestination(route types.Route) string {
	return cmp.Or(orZero(route.DestinationCidrBlock), orZero(route.DestinationIpv6CidrBlock), orZero(route.DestinationPrefixListId))
}

// listRoutes returns the routes that lead to the instance's primary interface. Those to a secondary interface follow that interface.
// It reads all the tables of the VPC, because no filter selects an interface, and a route to a stopped instance may not name the instance.
func (d *Driver) listRoutes(ctx context.Context, i types.Instance) (routes []cloud.Address, findings []cloud.Finding, err error) {
	nic := getPrimaryInterface(i)
	if nic.NetworkInterfaceId == nil {
		return nil, nil, nil
	}
	tables, err := d.describeRouteTables(ctx, newFilter("vpc-id", orZero(i.VpcId)))
	if fault.CodeOf(err) == fault.Denied {
		finding := cloud.Finding{Code: cloud.RoutesUnchecked, Resource: orZero(i.InstanceId), Feature: "ec2:DescribeRouteTables"}
		if forwardsTraffic(i) {
			finding.Code = cloud.RoutesUnreadable
		}
		return nil, []cloud.Finding{finding}, nil
	}
	for _, table := range tables {
		for _, route := range table.Routes {
			// A Route Server withdraws and advertises its own routes, and ReplaceRoute cannot change them.
			if orZero(route.NetworkInterfaceId) == *nic.NetworkInterfaceId && route.Origin != types.RouteOriginAdvertisement {
				destination := getDestination(route)
				routes = append(routes, cloud.Address{ID: orZero(table.RouteTableId) + routeIDSeparator + destination, IP: destination, Kind: cloud.Route})
			}
		}
	}
	slices.SortFunc(routes, func(a, b cloud.Address) int { return cmp.Compare(a.ID, b.ID) })
	return routes, nil, err
}

// forwardsTraffic reports whether the source/destination check is off on the instance's primary interface.
func forwardsTraffic(i types.Instance) bool {
	isChecked := getPrimaryInterface(i).SourceDestCheck
	return isChecked != nil && !*isChecked
}

func (d *Driver) moveRoute(ctx context.Context, address cloud.Address, from string, target types.Instance) error {
	request, to := newReplaceRouteInput(address, target), orZero(target.InstanceId)
	tables, err := d.describeRouteTables(ctx, newFilter("route-table-id", *request.RouteTableId))
	if err != nil {
		return err
	}
	for _, table := range tables {
		if index := slices.IndexFunc(table.Routes, func(route types.Route) bool { return getDestination(route) == address.IP }); index >= 0 {
			holder := getRouteHolder(table.Routes[index])
			if err := checkHolder(address, holder, from, to); err != nil {
				return err
			}
			// The check is turned off first, because the standby would drop the route's traffic until then.
			if string(address.Details) == forwardingRouteDetails && !forwardsTraffic(target) {
				if _, err := d.ec2.ModifyNetworkInterfaceAttribute(ctx, newForwardingInput(target)); err != nil {
					return classifyError(err)
				}
			}
			_, err = d.ec2.ReplaceRoute(ctx, request)
			return ignoreIfMoved(holder == to, classifyError(err))
		}
	}
	return fault.Errorf(fault.NotFound, "%s has been deleted from the route table %s", address.Title(), *request.RouteTableId)
}

// getRouteHolder returns the route's target, or "" for an interface that has no instance and drops the traffic.
func getRouteHolder(route types.Route) string {
	if route.State == types.RouteStateBlackhole && route.NetworkInterfaceId != nil {
		return orZero(route.InstanceId)
	}
	return cmp.Or(orZero(route.InstanceId), orZero(route.NetworkInterfaceId), orZero(route.GatewayId), orZero(route.NatGatewayId), "another target")
}

func newReplaceRouteInput(address cloud.Address, target types.Instance) *ec2.ReplaceRouteInput {
	tableID, _, _ := strings.Cut(address.ID, routeIDSeparator)
	request := &ec2.ReplaceRouteInput{RouteTableId: &tableID, NetworkInterfaceId: getPrimaryInterface(target).NetworkInterfaceId}
	switch {
	case strings.HasPrefix(address.IP, "pl-"):
		request.DestinationPrefixListId = &address.IP
	case strings.Contains(address.IP, ":"):
		request.DestinationIpv6CidrBlock = &address.IP
	default:
		request.DestinationCidrBlock = &address.IP
	}
	return request
}
