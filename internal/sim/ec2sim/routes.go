package ec2sim

import (
	"cmp"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
)

// The VPCs. Instances are by default in defaultVPC, whose range is defaultVPCRange.
const (
	defaultVPC      = "vpc-00000000000000001"
	defaultVPCRange = "10.0.0.0/8"
	// PeerVPC has no internet gateway, and a range that no instance's address is in. OverlappingVPC has the same range as the instances' VPC.
	PeerVPC        = "vpc-00000000000000002"
	OverlappingVPC = "vpc-00000000000000003"
)

// routeTable has the VPC's local route, and one route to a primary interface.
type routeTable struct{ id, destination, server string }

// AddRoute returns the ID of a new route table whose route for destination, which is
// a CIDR block or the ID of a prefix list, leads to the server's primary interface.
func (a *API) AddRoute(destination, serverID string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	table := &routeTable{a.newID("rtb"), destination, serverID}
	a.routeTables = append(a.routeTables, table)
	return table.id
}

// GetRouteServerID returns the server that the route of AddRoute leads to.
func (a *API) GetRouteServerID(tableID string) string {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.routeTables[slices.IndexFunc(a.routeTables, func(t *routeTable) bool { return t.id == tableID })].server
}

type routeXML struct {
	IPv4       string `xml:"destinationCidrBlock,omitempty"`
	IPv6       string `xml:"destinationIpv6CidrBlock,omitempty"`
	PrefixList string `xml:"destinationPrefixListId,omitempty"`
	Gateway    string `xml:"gatewayId,omitempty"`
	Server     string `xml:"instanceId,omitempty"`
	Interface  string `xml:"networkInterfaceId,omitempty"`
	State      string `xml:"state"`
}

func newRouteXML(destination string) routeXML {
	switch {
	case strings.HasPrefix(destination, "pl-"):
		return routeXML{PrefixList: destination}
	case strings.Contains(destination, ":"):
		return routeXML{IPv6: destination}
	}
	return routeXML{IPv4: destination}
}

func (a *API) describeRouteTables(q query) (response, error) {
	type tableXML struct {
		ID     string     `xml:"routeTableId"`
		Routes []routeXML `xml:"routeSet>item"`
	}
	id := func(t *routeTable) string { return t.id }
	rows, _, err := listing[*routeTable]{
		id: id, idParameter: "RouteTableId", notFound: "InvalidRouteTableID.NotFound",
		filters: map[string]func(*routeTable) []string{
			"route-table-id": wrapScalar(id),
			"vpc-id":         wrapScalar(func(*routeTable) string { return defaultVPC }),
		},
	}.selectPage(q, a.routeTables)
	return struct {
		Tables []tableXML `xml:"routeTableSet>item"`
	}{cloud.MapSlice(rows, func(t *routeTable) tableXML {
		s, exists := q.request.GetView().GetExistingServer(t.server)
		route := newRouteXML(t.destination)
		route.Server, route.Interface = s.ID, interfacePrefix+t.server
		route.State = selectString(exists && renderState(s).Name == "running", "active", "blackhole")
		return tableXML{t.id, []routeXML{{IPv4: defaultVPCRange, Gateway: "local", State: "active"}, route}}
	})}, err
}

func (a *API) replaceRoute(q query) (response, error) {
	s, err := a.getInterfaceOwner(q.Get("NetworkInterfaceId"))
	if err != nil {
		return nil, err
	}
	if a.getVPC(s.ID) != defaultVPC {
		return nil, newError("InvalidParameterValue", "The route table and the network interface belong to different networks.")
	}
	requested := routeXML{IPv4: q.Get("DestinationCidrBlock"), IPv6: q.Get("DestinationIpv6CidrBlock"), PrefixList: q.Get("DestinationPrefixListId")}
	for _, table := range a.routeTables {
		if table.id == q.Get("RouteTableId") && newRouteXML(table.destination) == requested {
			table.server = s.ID
			return returnXML{true}, nil
		}
	}
	return nil, newError("InvalidParameterValue", "There is no route defined for that destination in the route table.")
}

func (*API) describeVPCs(q query) (response, error) {
	id := cmp.Or(q.Get("VpcId.1"), defaultVPC)
	return struct {
		ID    string `xml:"vpcSet>item>vpcId"`
		Range string `xml:"vpcSet>item>cidrBlockAssociationSet>item>cidrBlock"`
	}{id, selectString(id == PeerVPC, "172.16.0.0/16", defaultVPCRange)}, nil
}

func (*API) describeInternetGateways(q query) (response, error) {
	type gatewayXML struct {
		VPC string `xml:"attachmentSet>item>vpcId"`
	}
	getVPC := func(g gatewayXML) string { return g.VPC }
	rows, _, err := listing[gatewayXML]{id: getVPC, filters: map[string]func(gatewayXML) []string{"attachment.vpc-id": wrapScalar(getVPC)}}.
		selectPage(q, []gatewayXML{{defaultVPC}, {OverlappingVPC}})
	return struct {
		Gateways []gatewayXML `xml:"internetGatewaySet>item"`
	}{rows}, err
}

// describeNothing serves a read whose result the simulator does not model.
func (*API) describeNothing(query) (response, error) { return struct{}{}, nil }
