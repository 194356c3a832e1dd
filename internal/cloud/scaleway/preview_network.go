package scaleway

import (
	"context"
	"slices"
	"strings"

	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// networkPreview is the part of a launch's preview that is about addresses.
type networkPreview struct {
	addresses []cloud.Address
	findings  []cloud.Finding
}

// privateNetworkFacts are the results of the reads about a server's private NICs.
type privateNetworkFacts struct {
	nics   []recordedNIC
	routes []cloud.Address
	// Each of these is set if the key's policy has denied that read.
	areIPsHidden, areRoutesHidden, isPolicyHidden bool
	// missingSetName is a permission set that moving the addresses needs, and that the key's policy lacks.
	missingSetName string
}

func previewPublicAddresses(old *instance.Server) (preview networkPreview) {
	for _, ip := range cloud.FilterSlice(old.PublicIPs, func(ip *instance.ServerIP) bool { return !ip.Dynamic }) {
		preview.addresses = append(preview.addresses, cloud.Address{ID: formatID(old.Zone, ip.ID), IP: ip.Address.String()})
	}
	if len(preview.addresses) > 0 && !old.DynamicIPRequired && !slices.ContainsFunc(old.PublicIPs, isIPv4) {
		preview.findings = []cloud.Finding{{Code: cloud.TemporaryIPv4Address, Resource: formatID(old.Zone, old.ID), Address: preview.addresses[0].IP}}
	}
	return preview
}

func (d *Driver) previewPrivateNetworks(ctx context.Context, old *instance.Server, spec cloud.LaunchSpec) (preview networkPreview, err error) {
	// A resumed replace has recorded the addresses and the routes, and may have deleted the NICs.
	if len(spec.Addresses) > 0 {
		nics, err := decodeNICs(spec.Addresses...)
		return networkPreview{addresses: spec.Addresses, findings: []cloud.Finding{newReservationFinding(spec.SourceServerID, nics)}}, err
	}
	if len(old.PrivateNics) == 0 {
		return preview, nil
	}
	facts, err := d.readPrivateNetworks(ctx, old, !spec.Warm)
	if err != nil {
		return preview, err
	}
	preview.addresses = facts.routes
	if facts.areRoutesHidden {
		preview.findings = []cloud.Finding{{Code: cloud.VPCRoutesUnreadable, Resource: spec.SourceServerID, Feature: vpcProduct.getSetName(true)}}
	}
	reason := facts.getReasonNotToKeep(spec.Warm)
	if reason == "" {
		preview.addresses = append(preview.addresses, encodeNICs(facts.nics))
		preview.findings = append(preview.findings, newReservationFinding(spec.SourceServerID, facts.nics))
		return preview, nil
	}
	preview.findings = append(preview.findings, cloud.Finding{Code: cloud.PrivateAddressesNotKept, Resource: spec.SourceServerID, Reason: reason})
	if additional := listAdditionalAddresses(facts.nics); len(additional) > 0 {
		preview.findings = append(preview.findings, cloud.Finding{Code: cloud.AdditionalPrivateAddressesLost, Resource: spec.SourceServerID, Address: strings.Join(additional, ", ")})
	}
	return preview, nil
}

// readPrivateNetworks reads the key's policy only if mayMoveAddresses is set.
func (d *Driver) readPrivateNetworks(ctx context.Context, s *instance.Server, mayMoveAddresses bool) (facts privateNetworkFacts, err error) {
	facts.nics = cloud.MapSlice(s.PrivateNics, func(nic *instance.PrivateNIC) recordedNIC {
		return recordedNIC{ID: nic.ID, Network: nic.PrivateNetworkID, Tags: nic.Tags}
	})
	tolerateDenial := func(isDenied *bool, err error) error {
		*isDenied = fault.CodeOf(err) == fault.Denied
		return ignoreCode(err, fault.Denied)
	}
	var addresses [][]recordedIP
	err = cloud.RunParallel(
		func() (err error) {
			addresses, err = cloud.FlatMapParallel(s.PrivateNics, func(nic *instance.PrivateNIC) ([][]recordedIP, error) {
				ips, err := d.listNICAddresses(ctx, s, nic)
				return [][]recordedIP{ips}, err
			})
			return tolerateDenial(&facts.areIPsHidden, err)
		},
		func() (err error) {
			facts.routes, err = cloud.FlatMapParallel(s.PrivateNics, func(nic *instance.PrivateNIC) ([]cloud.Address, error) { return d.listRoutes(ctx, nic) })
			return tolerateDenial(&facts.areRoutesHidden, err)
		},
		func() error {
			if !mayMoveAddresses {
				return nil
			}
			// The preflight checks do not suffice, because they pass if a read of the policy fails.
			rules, isOwner, err := d.listOwnRules(ctx)
			for _, required := range []product{privateNetworkProduct, ipamProduct} {
				if err == nil && !isOwner && (permission{product: required, isWrite: true, project: s.Project}).isMissingFrom(rules) {
					facts.missingSetName = required.getSetName(true)
				}
			}
			return tolerateDenial(&facts.isPolicyHidden, err)
		},
	)
	for index, ips := range addresses {
		nic := &facts.nics[index]
		routes := cloud.FilterSlice(facts.routes, func(route cloud.Address) bool { return route.Network == nic.Network })
		nic.IPs, nic.Routes = ips, cloud.MapSlice(routes, func(route cloud.Address) string { return route.ID })
	}
	return facts, err
}

// getReasonNotToKeep returns why the old server must keep its NICs, or "". A key that may delete a NIC, but may not reserve
// an address or create a NIC, could not roll the replace back. Only the check of the key's policy rules that out.
func (f privateNetworkFacts) getReasonNotToKeep(isWarm bool) string {
	switch {
	case isWarm:
		return "the old server still runs when it boots"
	case f.isPolicyHidden:
		return "the worker's key lacks IAMReadOnly, without which berth cannot confirm the permissions to move them and to roll that back"
	case f.missingSetName != "":
		return "the worker's key lacks " + f.missingSetName
	case f.areIPsHidden:
		return "the worker's key lacks " + ipamProduct.getSetName(true)
	case f.areRoutesHidden:
		return "a rollback could not restore the routes to the old server"
	case slices.ContainsFunc(f.nics, func(nic recordedNIC) bool { return len(nic.IPs) == 0 }):
		return "IPAM has no address in the server's project for one of its NICs"
	}
	return ""
}

func newReservationFinding(serverID string, nics []recordedNIC) cloud.Finding {
	addresses := slices.Concat(cloud.MapSlice(nics, func(nic recordedNIC) []string { return formatAddresses(nic.IPs) })...)
	return cloud.Finding{Code: cloud.PrivateAddressesReserved, Resource: serverID, Address: strings.Join(addresses, ", ")}
}

// listAdditionalAddresses returns each address that follows another of its family on its NIC.
func listAdditionalAddresses(nics []recordedNIC) (additional []string) {
	for _, nic := range nics {
		for index := 1; index < len(nic.IPs); index++ {
			if address := nic.IPs[index].Address; (address.To4() == nil) == (nic.IPs[index-1].Address.To4() == nil) {
				additional = append(additional, address.String())
			}
		}
	}
	return additional
}
