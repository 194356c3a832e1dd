package openstack

import (
	"cmp"
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
)

// takeoverBuilder holds the reads that decide what a standby gets from the source server.
type takeoverBuilder struct {
	sourceID, standbyID string
	// movedPorts are the source server's ports that move to the standby, by interface index. retainedPorts are its other ones.
	movedPorts                  map[int]neutronPort
	retainedPorts, standbyPorts []neutronPort
	// networks are those of the source server, by ID.
	networks map[string]neutronNetwork
	// links are those of both servers, by port ID.
	links map[string]portLinks
	// routerPorts are the interfaces of the routers that serve the links of retainedPorts.
	routerPorts []neutronPort
}

// PreviewTakeover implements cloud.FailoverDriver. As in a warm replace, the source server keeps its first port and its fixed addresses.
func (d *Driver) PreviewTakeover(ctx context.Context, sourceID, standbyID string) (preview cloud.LaunchPreview, err error) {
	b := takeoverBuilder{sourceID: sourceID, standbyID: standbyID}
	reads := d.startSourceReads(ctx, sourceID)
	var source, standby novaServer
	var sourcePorts []neutronPort
	var limits absoluteLimits
	var stackFindings, tagFindings, routeFindings []cloud.Finding
	err = cloud.RunParallel(
		bindInput(reads.getServer, func(s serverInspection) error { source = s.nova; return nil }),
		func() (err error) { standby, err = d.getNovaServer(ctx, standbyID); return err },
		func() (err error) { sourcePorts, err = reads.listPorts(); return err },
		func() (err error) {
			b.standbyPorts, err = d.listPorts(ctx, url.Values{"device_id": {standbyID}})
			return err
		},
		func() (err error) { limits, err = d.nova.getLimits(ctx); return err },
		func() (err error) { stackFindings, err = d.inspectStacks(ctx, sourceID); return err },
		func() (err error) { tagFindings, err = d.inspectDeviceTags(ctx, reads, sourceID); return err },
	)
	if err != nil {
		return preview, err
	}
	sourcePorts, b.standbyPorts = source.sortPorts(sourcePorts), standby.sortPorts(b.standbyPorts)
	err = cloud.RunParallel(
		func() (err error) { b.networks, err = d.getNetworks(ctx, sourcePorts); return err },
		func() (err error) {
			b.links, err = d.listLinks(ctx, slices.Concat(sourcePorts, b.standbyPorts))
			return err
		},
	)
	if err != nil {
		return preview, err
	}
	b.movedPorts = map[int]neutronPort{}
	for index, port := range sourcePorts {
		if index > 0 && port.survivesDetach(source, b.networks[port.Network].Project == d.projectID) {
			b.movedPorts[index] = port
		} else {
			b.retainedPorts = append(b.retainedPorts, port)
		}
	}
	portFindings := b.inspectPorts()
	err = cloud.RunParallel(
		func() (err error) { b.routerPorts, err = d.listRouterPorts(ctx, b); return err },
		func() (err error) {
			routeFindings, err = d.inspectRoutes(ctx, b.retainedPorts, b.listRetainedAddresses())
			return err
		},
	)
	if err != nil {
		return preview, err
	}
	preview.Addresses, preview.Findings = b.assignLinks()
	preview.AddFindings(slices.Concat(portFindings, b.convertFindings(slices.Concat(stackFindings, tagFindings, routeFindings)), inspectLock(standby.ID, standby.Locked))...)
	preview.Interfaces, preview.PermissionScope = describePorts(b.movedPorts, b.links), d.hashPermissionScope()
	preview.FreeTagCount = limits.countFreeTags(source.Metadata)
	return preview, nil
}

// listRouterPorts reads nothing if the standby is on the subnet of each link, as it usually is.
func (d *Driver) listRouterPorts(ctx context.Context, b takeoverBuilder) ([]neutronPort, error) {
	var routerIDs []string
	for _, link := range b.listSourceLinks() {
		if link.routerID != "" && len(b.listTargets(link)) == 0 {
			routerIDs = append(routerIDs, link.routerID)
		}
	}
	if len(routerIDs) == 0 {
		return nil, nil
	}
	return d.listPorts(ctx, url.Values{"device_id": routerIDs})
}

func (b takeoverBuilder) listRetainedAddresses() (addresses []string) {
	for _, port := range b.retainedPorts {
		addresses = append(addresses, cloud.MapSlice(port.FixedIPs, func(ip fixedIP) string { return ip.Address.String() })...)
	}
	return addresses
}

func (b takeoverBuilder) completeFinding(finding cloud.Finding) cloud.Finding {
	finding.Resource, finding.Related = b.sourceID, b.standbyID
	return finding
}

// convertFindings turns findings about a copy of the source server into those about a standby.
func (b takeoverBuilder) convertFindings(findings []cloud.Finding) (converted []cloud.Finding) {
	for _, f := range findings {
		switch f.Code {
		case cloud.StackMembershipLost:
			f.Code = cloud.StandbyOutsideStack
		case cloud.StackMembershipUnknown:
			f.Code = cloud.StandbyStackUnknown
		case cloud.DeviceTagLost:
			f = b.completeFinding(cloud.Finding{Code: cloud.StandbyLacksSetting, Feature: "the tag " + f.Feature + " on device " + f.Related})
		case cloud.NextHopLost:
			f = b.completeFinding(cloud.Finding{Code: cloud.StandbyLacksRoute, Feature: "of " + f.Related + " to " + f.Feature, Reason: "its next hop " + f.Address + " does not move"})
		}
		converted = append(converted, f)
	}
	return converted
}

// inspectPorts compares each port that the source server keeps with the standby's ports on the same network.
func (b takeoverBuilder) inspectPorts() (findings []cloud.Finding) {
	add := func(code cloud.FindingCode, prefix string, names []string) {
		if finding := b.completeFinding(cloud.Finding{Code: code, Feature: prefix + strings.Join(names, ", ")}); len(names) > 0 && !slices.Contains(findings, finding) {
			findings = append(findings, finding)
		}
	}
	for _, port := range b.retainedPorts {
		counterparts := cloud.FilterSlice(b.standbyPorts, func(p neutronPort) bool { return p.Network == port.Network })
		if len(counterparts) == 0 {
			add(cloud.StandbyLacksNetwork, "", []string{cmp.Or(b.networks[port.Network].Name, port.Network)})
			continue
		}
		// A port without port security has no groups, and may use any address.
		listMissing := func(getValues func(neutronPort) []string) []string {
			return cloud.FilterSlice(getValues(port), func(value string) bool {
				return !slices.ContainsFunc(counterparts, func(p neutronPort) bool { return !p.isSecured() || slices.Contains(getValues(p), value) })
			})
		}
		add(cloud.StandbyLacksSecurityGroups, "", listMissing(func(p neutronPort) []string { return p.SecurityGroups }))
		add(cloud.StandbyLacksSetting, "the allowed address pairs ", listMissing(neutronPort.listPairedAddresses))
		if port.Trunk != nil && !slices.ContainsFunc(counterparts, func(p neutronPort) bool { return p.Trunk != nil }) {
			add(cloud.StandbyLacksSetting, "the trunk on port ", []string{port.ID})
		}
	}
	add(cloud.StandbyMustConfigure, "the port ", cloud.MapSlice(describePorts(b.movedPorts, nil), func(nic cloud.Interface) string { return nic.ID }))
	for _, address := range b.listRetainedAddresses() {
		findings = append(findings, b.completeFinding(cloud.Finding{Code: cloud.StandbyHasOwnAddress, Address: address}))
	}
	return findings
}

func (p neutronPort) listPairedAddresses() []string {
	return cloud.MapSlice(p.AddressPairs, func(encoded json.RawMessage) string {
		var pair struct {
			Address string `json:"ip_address"`
		}
		_ = json.Unmarshal(encoded, &pair) // Neutron's schema requires the address.
		return pair.Address
	})
}
