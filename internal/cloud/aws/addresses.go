package aws

import (
	"cmp"
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// temporaryAddressDetails are the Details of an Elastic IP that takes the place of a temporary auto-assigned address.
const temporaryAddressDetails = `"temporary"`

// MoveAddress implements cloud.AddressMover. Each kind of move reads first, because EC2 would take the address from any
// instance. It then sends its request even if the read shows the address on to, because that read may predate an earlier move.
func (d *Driver) MoveAddress(ctx context.Context, address cloud.Address, from, to string) error {
	target, err := d.getInstance(ctx, to)
	if err != nil {
		return err
	}
	switch address.Kind {
	case cloud.PublicAddress:
		return d.moveElasticIP(ctx, address, from, target)
	case cloud.SecondaryAddress:
		return d.moveSecondaryAddress(ctx, address, from, target)
	case cloud.Route:
		return d.moveRoute(ctx, address, from, target)
	}
	return fault.Errorf(fault.Invalid, "EC2 cannot move %s, whose kind is %q", address.Title(), address.Kind)
}

// checkHolder fails if the address is on anything but the two servers of its move. An empty holder means that it is free.
func checkHolder(address cloud.Address, holder, from, to string) error {
	if holder == "" || holder == from || holder == to {
		return nil
	}
	return fault.Errorf(fault.Conflict, "%s is now on %s, not %s; remove it from there if it should go to %s", address.Title(), holder, from, to)
}

// ignoreIfMoved returns nil for a permanent rejection of a move that a read has shown as complete.
func ignoreIfMoved(isMoved bool, err error) error {
	if isMoved && !fault.CodeOf(err).IsRetryable() {
		return nil
	}
	return err
}

func (d *Driver) moveElasticIP(ctx context.Context, address cloud.Address, from string, target types.Instance) error {
	found, err := d.describeAddresses(ctx, newFilter("allocation-id", address.ID))
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return fault.Errorf(fault.NotFound, "the Elastic IP %s (%s) has been released", address.IP, address.ID)
	}
	to, holder := orZero(target.InstanceId), cmp.Or(orZero(found[0].InstanceId), orZero(found[0].NetworkInterfaceId))
	if err := checkHolder(address, holder, from, to); err != nil {
		return err
	}
	// The setting is turned off first, so that no retry can find the move complete and the setting still on.
	if holder != to && string(address.Details) == temporaryAddressDetails && findAutoAssignedIP(target) != "" {
		if _, err := d.ec2.ModifyNetworkInterfaceAttribute(ctx, newAutoAssignOffInput(target)); err != nil {
			return classifyError(err)
		}
	}
	request := newAssociateInput(address, target)
	request.AllowReassociation = new(holder != "")
	_, err = d.ec2.AssociateAddress(ctx, request)
	return ignoreIfMoved(holder == to, d.classifyForServer(ctx, to, err))
}

func newAutoAssignOffInput(i types.Instance) *ec2.ModifyNetworkInterfaceAttributeInput {
	return &ec2.ModifyNetworkInterfaceAttributeInput{NetworkInterfaceId: getPrimaryInterface(i).NetworkInterfaceId, AssociatePublicIpAddress: new(false)}
}

func newAssociateInput(address cloud.Address, target types.Instance) *ec2.AssociateAddressInput {
	if len(target.NetworkInterfaces) > 1 {
		return &ec2.AssociateAddressInput{AllocationId: &address.ID, NetworkInterfaceId: getPrimaryInterface(target).NetworkInterfaceId}
	}
	return &ec2.AssociateAddressInput{AllocationId: &address.ID, InstanceId: target.InstanceId}
}

// listElasticIPs returns the Elastic IPs of the instance's primary private address. EC2
// moves the others itself, with their secondary interface or their secondary address.
func (d *Driver) listElasticIPs(ctx context.Context, i types.Instance) (addresses []cloud.Address, err error) {
	found, err := d.describeAddresses(ctx, newFilter("instance-id", orZero(i.InstanceId)))
	primaryID, primaryIP := orZero(getPrimaryInterface(i).NetworkInterfaceId), orZero(i.PrivateIpAddress)
	for _, a := range found {
		if cmp.Or(orZero(a.NetworkInterfaceId), primaryID) != primaryID || cmp.Or(orZero(a.PrivateIpAddress), primaryIP) != primaryIP {
			continue
		}
		addresses = append(addresses, cloud.Address{ID: orZero(a.AllocationId), IP: orZero(a.PublicIp)})
	}
	return addresses, err
}

// findElasticIP returns the Elastic IP of the instance's primary private address, or "".
func findElasticIP(i types.Instance) string {
	if association := orZero(getPrimaryInterface(i).Association); orZero(association.IpOwnerId) != autoAssignedOwner {
		return orZero(association.PublicIp)
	}
	return ""
}

// listServerAddresses returns the value of cloud.Server.Addresses.
func listServerAddresses(i types.Instance) (addresses []string) {
	var private, public []string
	for _, nic := range i.NetworkInterfaces {
		for _, a := range nic.PrivateIpAddresses {
			private, public = append(private, orZero(a.PrivateIpAddress)), append(public, orZero(orZero(a.Association).PublicIp))
		}
		private = append(private, listIPv6Addresses(nic)...)
	}
	// EC2 lists interfaces in no particular order.
	slices.Sort(private)
	slices.Sort(public)
	primary := cmp.Or(orZero(i.PrivateIpAddress), findMainIPv6Address(i))
	for _, address := range slices.Concat([]string{primary}, private, []string{orZero(i.PublicIpAddress)}, public) {
		if address != "" && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
