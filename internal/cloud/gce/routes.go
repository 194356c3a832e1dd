package gce

import (
	"cmp"
	"context"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// routeDetails are the cloud.Address.Details of a route. A route is immutable, so a move deletes it and creates it again from these.
type routeDetails struct {
	Priority    int64    `json:"priority"`
	Tags        []string `json:"tags,omitempty"`
	Description string   `json:"description,omitempty"`
	// IsByName means that the next hop is an instance's name. Otherwise it is an address, whose family IsByIPv6 gives.
	IsByName bool `json:"by_name,omitempty"`
	IsByIPv6 bool `json:"by_ipv6,omitempty"`
}

// findRoutes returns the routes whose next hop is the instance. If the copy keepsName, it omits
// those that name the instance, because Google then sends their traffic to the copy.
func (d *Driver) findRoutes(ctx context.Context, i *compute.Instance, keepsName bool) (found references, err error) {
	if !i.CanIpForward {
		// Such an instance is sent no packets for other destinations.
		return found, nil
	}
	projects := cloud.MapSlice(i.NetworkInterfaces, func(nic *compute.NetworkInterface) string { return d.getProject(nic.Network) })
	found.addresses, err = cloud.FlatMapParallel(slices.Compact(slices.Sorted(slices.Values(projects))), func(project string) (addresses []cloud.Address, err error) {
		err = d.api.Routes.List(project).Pages(ctx, func(page *compute.RouteList) error {
			for _, route := range page.Items {
				if nic := findNextHop(i, route); nic != nil && (route.NextHopInstance == "" || !keepsName) {
					addresses = append(addresses, toRouteAddress(project, route, nic))
				}
			}
			return checkKind(page.Kind)
		})
		return addresses, classifyError(err)
	})
	if fault.CodeOf(err) == fault.Denied {
		return references{findings: []cloud.Finding{{Code: cloud.RoutesUnreadable, Feature: "compute.routes.list"}}}, nil
	}
	return found, err
}

func toRouteAddress(project string, route *compute.Route, nic *compute.NetworkInterface) cloud.Address {
	return cloud.Address{ID: project + "/" + route.Name, IP: route.DestRange, Network: nic.Name, Kind: cloud.Route, Details: encodeDetails(routeDetails{
		Priority: route.Priority, Tags: route.Tags, Description: route.Description,
		IsByName: route.NextHopInstance != "", IsByIPv6: strings.Contains(cmp.Or(route.NextHopIp, route.DestRange), ":"),
	})}
}

// findNextHop returns the instance's interface that the route leads to, or nil.
func findNextHop(i *compute.Instance, route *compute.Route) *compute.NetworkInterface {
	isNamed := route.NextHopInstance != "" && toResourcePath(route.NextHopInstance) == toResourcePath(i.SelfLink)
	hop, _ := netip.ParseAddr(route.NextHopIp) // The zero address is in no range.
	for _, nic := range i.NetworkInterfaces {
		// Each address of an interface's /96 range is a valid next hop.
		ipv6Range, _ := netip.ParsePrefix(getIPv6Address(nic) + "/96")
		isAddressed := route.NextHopIp != "" && route.NextHopIp == nic.NetworkIP || ipv6Range.Contains(hop)
		if toResourcePath(nic.Network) == toResourcePath(route.Network) && (isNamed || isAddressed) {
			return nic
		}
	}
	return nil
}

func getIPv6Address(nic *compute.NetworkInterface) string {
	if len(nic.Ipv6AccessConfigs) > 0 {
		return nic.Ipv6AccessConfigs[0].ExternalIpv6
	}
	return nic.Ipv6Address
}

func (d *Driver) moveRoute(ctx context.Context, address cloud.Address, from string, target *compute.Instance) error {
	details, err := decodeDetails[routeDetails](address)
	if err != nil {
		return err
	}
	project, name := splitID(address.ID)
	current, err := d.api.Routes.Get(project, name).Context(ctx).Do()
	switch err = classifyError(err); {
	case fault.CodeOf(err) == fault.NotFound:
		// An earlier attempt has deleted it.
	case err != nil:
		return err
	case findNextHop(target, current) != nil, namesRenamedInstance(current, target):
		return nil
	default:
		if err := d.deleteRoute(ctx, project, current, from); err != nil {
			return err
		}
	}
	nic := findInterface(target, address.Network)
	route := &compute.Route{
		Name: name, Network: nic.Network, DestRange: address.IP, Priority: details.Priority, Tags: details.Tags, Description: details.Description,
		ForceSendFields: []string{"Priority"},
	}
	switch {
	// In a rollback the target may have a temporary name, which it is about to lose.
	case details.IsByName && !temporarySuffix.MatchString(target.Name):
		route.NextHopInstance = target.SelfLink
	case details.IsByIPv6:
		route.NextHopIp = getIPv6Address(nic)
	default:
		route.NextHopIp = nic.NetworkIP
	}
	insert := d.api.Routes.Insert(project, route).RequestId(deriveRequestID(ctx, "route", address.ID, formatServerID(target)))
	return d.awaitCompletion(ctx)(insert.Context(ctx).Do())
}

// namesRenamedInstance reports whether the route has the name that a warm launch gave the instance, which has a temporary name now.
func namesRenamedInstance(route *compute.Route, i *compute.Instance) bool {
	token := getMetadata(i)[cloud.LaunchTag]
	return token != "" && path.Base(route.NextHopInstance) == formatWarmName(getMetadata(i)[cloud.NameTag], token)
}

// deleteRoute deletes a route that leads to the server from. It deletes by number, so that a delayed request cannot delete the route's successor.
func (d *Driver) deleteRoute(ctx context.Context, project string, route *compute.Route, from string) error {
	source, err := d.getPreviousOwner(ctx, from)
	if err != nil {
		return err
	}
	if findNextHop(source, route) == nil && !namesRenamedInstance(route, source) {
		return fault.Errorf(fault.Conflict, "the route %s to %s no longer leads to %s; delete it if it should move", route.Name, route.DestRange, from)
	}
	return d.awaitCompletion(ctx)(d.api.Routes.Delete(project, strconv.FormatUint(route.Id, 10)).Context(ctx).Do())
}
