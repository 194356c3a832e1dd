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

func listIPv6Addresses(nic types.InstanceNetworkInterface) []string {
	return cloud.MapSlice(nic.Ipv6Addresses, func(a types.InstanceIpv6Address) string { return orZero(a.Ipv6Address) })
}

// findMainIPv6Address returns the primary interface's primary IPv6 address or, if it has none, its first one.
func findMainIPv6Address(i types.Instance) string {
	nic := getPrimaryInterface(i)
	primary := cloud.FilterSlice(nic.Ipv6Addresses, func(a types.InstanceIpv6Address) bool { return orZero(a.IsPrimaryIpv6) })
	if len(primary) > 0 {
		return orZero(primary[0].Ipv6Address)
	}
	return cmp.Or(orZero(i.Ipv6Address), cmp.Or(listIPv6Addresses(nic)...))
}

// listMovableAddresses returns the addresses and prefixes of the primary interface, except its primary IPv4 address and its main
// IPv6 address. EC2 cannot unassign a primary IPv6 address, and an image that boots without any IPv6 address may leave IPv6 off.
func listMovableAddresses(i types.Instance) []string {
	nic := getPrimaryInterface(i)
	all := slices.Concat(
		cloud.MapSlice(nic.PrivateIpAddresses, func(a types.InstancePrivateIpAddress) string { return orZero(a.PrivateIpAddress) }),
		listIPv6Addresses(nic),
		cloud.MapSlice(nic.Ipv4Prefixes, func(p types.InstanceIpv4Prefix) string { return orZero(p.Ipv4Prefix) }),
		cloud.MapSlice(nic.Ipv6Prefixes, func(p types.InstanceIpv6Prefix) string { return orZero(p.Ipv6Prefix) }),
	)
	slices.Sort(all)
	return cloud.FilterSlice(all, func(address string) bool {
		return address != orZero(i.PrivateIpAddress) && address != findMainIPv6Address(i)
	})
}

func toSecondaryAddress(text string) cloud.Address {
	return cloud.Address{ID: text, IP: text, Kind: cloud.SecondaryAddress}
}

// assignment is an address or a prefix, in the lists that EC2's requests take. One of the two has it.
type assignment struct {
	isIPv6              bool
	addresses, prefixes []string
}

func parseAssignment(text string) assignment {
	if strings.Contains(text, "/") {
		return assignment{isIPv6: strings.Contains(text, ":"), prefixes: []string{text}}
	}
	return assignment{isIPv6: strings.Contains(text, ":"), addresses: []string{text}}
}

// isReassignable reports whether one request takes the address from its interface, with its Elastic IP. Any other must be unassigned first.
func (a assignment) isReassignable() bool { return !a.isIPv6 && a.prefixes == nil }

func (d *Driver) moveSecondaryAddress(ctx context.Context, address cloud.Address, from string, target types.Instance) error {
	nic, moved, to := getPrimaryInterface(target), parseAssignment(address.IP), orZero(target.InstanceId)
	holder, err := d.findAddressHolder(ctx, orZero(nic.SubnetId), address.IP)
	if err = cmp.Or(err, checkHolder(address, holder, from, to)); err != nil {
		return err
	}
	isMoved := holder == to
	if !moved.isReassignable() {
		wasAssigned, err := d.unassignAddress(ctx, moved, from)
		if err := ignoreIfMoved(isMoved, err); err != nil {
			return err
		}
		// If the other server still had the address, the read that showed it moved was stale.
		isMoved = isMoved && !wasAssigned
	}
	err = ignoreIfMoved(isMoved, d.assignAddress(ctx, moved, nic.NetworkInterfaceId))
	if fault.CodeOf(err) == fault.Invalid && !moved.isReassignable() {
		return fault.Errorf(fault.Busy, "%s may not be free yet: %v", address.IP, err)
	}
	return err
}

// findAddressHolder returns the ID of the instance, or else of the interface, that has the address or prefix in the subnet, or "".
func (d *Driver) findAddressHolder(ctx context.Context, subnetID, text string) (string, error) {
	// EC2 has no filter for a prefix.
	filters := []types.Filter{newFilter("subnet-id", subnetID)}
	if a := parseAssignment(text); a.isReassignable() {
		filters = append(filters, newFilter("addresses.private-ip-address", text))
	} else if a.prefixes == nil {
		filters = append(filters, newFilter("ipv6-addresses.ipv6-address", text))
	}
	interfaces, err := d.describeInterfaces(ctx, filters...)
	for _, nic := range interfaces {
		if len(filters) > 1 ||
			slices.ContainsFunc(nic.Ipv4Prefixes, func(p types.Ipv4PrefixSpecification) bool { return orZero(p.Ipv4Prefix) == text }) ||
			slices.ContainsFunc(nic.Ipv6Prefixes, func(p types.Ipv6PrefixSpecification) bool { return orZero(p.Ipv6Prefix) == text }) {
			return cmp.Or(orZero(orZero(nic.Attachment).InstanceId), orZero(nic.NetworkInterfaceId)), nil
		}
	}
	return "", err
}

func (d *Driver) assignAddress(ctx context.Context, a assignment, interfaceID *string) (err error) {
	if a.isIPv6 {
		_, err = d.ec2.AssignIpv6Addresses(ctx, &ec2.AssignIpv6AddressesInput{NetworkInterfaceId: interfaceID, Ipv6Addresses: a.addresses, Ipv6Prefixes: a.prefixes})
	} else {
		_, err = d.ec2.AssignPrivateIpAddresses(ctx, &ec2.AssignPrivateIpAddressesInput{
			NetworkInterfaceId: interfaceID, PrivateIpAddresses: a.addresses, Ipv4Prefixes: a.prefixes, AllowReassignment: nilIfZero(a.isReassignable()),
		})
	}
	return classifyError(err)
}

// unassignAddress succeeds if the server is deleted, or does not have the address.
func (d *Driver) unassignAddress(ctx context.Context, a assignment, serverID string) (wasAssigned bool, err error) {
	i, err := d.getInstance(ctx, serverID)
	interfaceID := getPrimaryInterface(i).NetworkInterfaceId
	switch {
	case interfaceID == nil:
	case a.isIPv6:
		_, err = d.ec2.UnassignIpv6Addresses(ctx, &ec2.UnassignIpv6AddressesInput{NetworkInterfaceId: interfaceID, Ipv6Addresses: a.addresses, Ipv6Prefixes: a.prefixes})
	default:
		_, err = d.ec2.UnassignPrivateIpAddresses(ctx, &ec2.UnassignPrivateIpAddressesInput{NetworkInterfaceId: interfaceID, Ipv4Prefixes: a.prefixes})
	}
	if err = classifyError(err); fault.CodeOf(err) == fault.NotFound || fault.CodeOf(err) == fault.Invalid {
		return false, nil
	}
	return interfaceID != nil && err == nil, err
}
