package gce

import (
	"context"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
)

// aliasDetails are the cloud.Address.Details of an alias range.
type aliasDetails struct {
	// RangeName is the subnet's secondary range that contains the alias range. It is empty for the primary range.
	RangeName string `json:"range,omitempty"`
}

func listAliasRanges(i *compute.Instance) (addresses []cloud.Address) {
	for _, nic := range i.NetworkInterfaces {
		for _, alias := range nic.AliasIpRanges {
			addresses = append(addresses, cloud.Address{
				ID: nic.Name + "/" + alias.IpCidrRange, IP: alias.IpCidrRange, Network: nic.Name,
				Kind: cloud.SecondaryAddress, Details: encodeDetails(aliasDetails{RangeName: alias.SubnetworkRangeName}),
			})
		}
	}
	return addresses
}

// moveAliasRange removes the range from one server and then adds it to the other. Compute Engine rejects the second request if a third server has the range.
func (d *Driver) moveAliasRange(ctx context.Context, address cloud.Address, from string, target *compute.Instance) error {
	isMoved := func(alias *compute.AliasIpRange) bool { return alias.IpCidrRange == address.IP }
	targetNIC := findInterface(target, address.Network)
	details, err := decodeDetails[aliasDetails](address)
	if err != nil || slices.ContainsFunc(targetNIC.AliasIpRanges, isMoved) {
		return err
	}
	source, err := d.getPreviousOwner(ctx, from)
	if err != nil {
		return err
	}
	if nic := findInterface(source, address.Network); slices.ContainsFunc(nic.AliasIpRanges, isMoved) {
		if err := d.setAliasRanges(ctx, source, nic, slices.DeleteFunc(nic.AliasIpRanges, isMoved)); err != nil {
			return err
		}
	}
	added := &compute.AliasIpRange{IpCidrRange: address.IP, SubnetworkRangeName: details.RangeName}
	return d.setAliasRanges(ctx, target, targetNIC, append(targetNIC.AliasIpRanges, added))
}

// setAliasRanges sends the fingerprint that was read with nic, so that a concurrent change or a delayed duplicate fails.
func (d *Driver) setAliasRanges(ctx context.Context, i *compute.Instance, nic *compute.NetworkInterface, ranges []*compute.AliasIpRange) error {
	zone, instance := splitID(formatServerID(i))
	patch := &compute.NetworkInterface{Fingerprint: nic.Fingerprint, AliasIpRanges: ranges, ForceSendFields: []string{"AliasIpRanges"}}
	return d.awaitCompletion(ctx)(d.api.Instances.UpdateNetworkInterface(d.project, zone, instance, nic.Name, patch).Context(ctx).Do())
}
