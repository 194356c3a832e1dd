package aws

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
)

// getPublicIPSetting returns whether the primary interface is assigned a public address, or nil for the subnet's default.
// It reads the interface's attribute, because an instance shows no such address while it is stopped or has an Elastic IP.
func (d *Driver) getPublicIPSetting(ctx context.Context, i types.Instance) (*bool, error) {
	if len(i.NetworkInterfaces) == 0 {
		return nil, nil
	}
	out, err := d.ec2.DescribeNetworkInterfaceAttribute(ctx, &ec2.DescribeNetworkInterfaceAttributeInput{
		NetworkInterfaceId: getPrimaryInterface(i).NetworkInterfaceId,
		Attribute:          types.NetworkInterfaceAttributeAssociatePublicIpAddress,
	})
	if err != nil && !hasCode(err, "InvalidParameterValue") { // An older implementation of EC2 lacks this attribute.
		return nil, classifyError(err)
	}
	return cmp.Or(orZero(out).AssociatePublicIpAddress, nilIfZero(findAutoAssignedIP(i) != "")), nil
}

// getInterfaceTags returns the user's tags on the primary interface, which DescribeInstances omits.
func (d *Driver) getInterfaceTags(ctx context.Context, i types.Instance) (map[string]string, error) {
	id := getPrimaryInterface(i).NetworkInterfaceId
	if id == nil {
		return nil, nil
	}
	found, err := d.describeInterfaces(ctx, newFilter("network-interface-id", *id))
	if len(found) == 0 {
		return nil, err
	}
	return selectUserTags(found[0].TagSet), nil
}

// needsTemporaryAddress reports whether the source may reach SSM only through its Elastic IP, which
// moves after the new server has mounted its volumes and passed its health checks over SSM.
func (b *launchBuilder) needsTemporaryAddress() bool {
	return findElasticIP(b.old) != "" && !orZero(b.assignsPublicIP)
}

func listSecurityGroups(nic types.InstanceNetworkInterface) []string {
	return slices.Sorted(slices.Values(cloud.MapSlice(nic.Groups, func(g types.GroupIdentifier) string { return orZero(g.GroupId) })))
}

// copyNetwork gives the new server a primary interface with the old one's settings. Secondary interfaces and addresses are moved instead.
func (b *launchBuilder) copyNetwork() {
	b.addSecondaryInterfaces()
	old := getPrimaryInterface(b.old)
	nic := types.InstanceNetworkInterfaceSpecification{
		DeviceIndex: new(int32(0)), DeleteOnTermination: new(true), SubnetId: old.SubnetId, Groups: listSecurityGroups(old),
		Description: nilIfZero(orZero(old.Description)), AssociatePublicIpAddress: cmp.Or(nilIfZero(b.needsTemporaryAddress()), b.assignsPublicIP),
		Ipv6AddressCount: nilIfZero(int32(min(1, len(old.Ipv6Addresses)))),
		PrimaryIpv6: nilIfZero(slices.ContainsFunc(old.Ipv6Addresses,
			func(a types.InstanceIpv6Address) bool { return orZero(a.IsPrimaryIpv6) })),
	}
	b.request.TagSpecifications = append(b.request.TagSpecifications, newTagSpecification(types.ResourceTypeNetworkInterface, b.interfaceTags)...)
	if tracking := old.ConnectionTrackingConfiguration; tracking != nil {
		nic.ConnectionTrackingSpecification = new(types.ConnectionTrackingSpecificationRequest(*tracking))
	}
	b.copyAcceleration(old, &nic)
	b.request.NetworkInterfaces = []types.InstanceNetworkInterfaceSpecification{nic}
	if dns := b.old.PrivateDnsNameOptions; dns != nil {
		b.request.PrivateDnsNameOptions = new(types.PrivateDnsNameOptionsRequest(*dns))
	}
	b.addAddresses()
}

func (b *launchBuilder) copyAcceleration(old types.InstanceNetworkInterface, nic *types.InstanceNetworkInterfaceSpecification) {
	supported := orZero(b.machine.NetworkInfo)
	if b.shouldCopySetting(cloud.FeatureLost, "the Elastic Fabric Adapter", isEFA(old), orZero(supported.EfaSupported)) {
		nic.InterfaceType = old.InterfaceType
	}
	// EC2 reports the default count too, and a type without flexible queues rejects any count.
	queueCount, oldCards := orZero(orZero(old.Attachment).EnaQueueCount), orZero(b.oldMachine.NetworkInfo).NetworkCards
	isCustom := queueCount > 0 && len(oldCards) > 0 && oldCards[0].DefaultEnaQueueCountPerInterface != nil && *oldCards[0].DefaultEnaQueueCountPerInterface != queueCount
	if b.shouldCopySetting(cloud.SettingLost, "the ENA queue count", isCustom, false) {
		nic.EnaQueueCount = &queueCount
	}
	express := orZero(orZero(old.Attachment).EnaSrdSpecification)
	if b.shouldCopySetting(cloud.SettingLost, "ENA Express", usesENAExpress(old), orZero(supported.EnaSrdSupported)) {
		nic.EnaSrdSpecification = &types.EnaSrdSpecificationRequest{
			EnaSrdEnabled: new(true),
			EnaSrdUdpSpecification: &types.EnaSrdUdpSpecificationRequest{
				EnaSrdUdpEnabled: new(orZero(orZero(express.EnaSrdUdpSpecification).EnaSrdUdpEnabled)),
			},
		}
	}
}

// addAddresses lists the secondary addresses that will move, and reports the addresses that cannot.
func (b *launchBuilder) addAddresses() {
	secondary := listMovableAddresses(b.old)
	b.preview.Addresses = cloud.MapSlice(secondary, toSecondaryAddress)
	findings := []cloud.Finding{
		{Code: cloud.PrivateAddressChanges, Feature: "private address", Address: orZero(b.old.PrivateIpAddress)},
		{Code: cloud.PrivateAddressChanges, Feature: "IPv6 address", Address: findMainIPv6Address(b.old)},
		{Code: cloud.PublicAddressChanges, Address: findAutoAssignedIP(b.old)},
		{Code: cloud.AddressesNeedConfiguration, Address: strings.Join(secondary, ", ")},
	}
	if b.needsTemporaryAddress() {
		findings = append(findings, cloud.Finding{Code: cloud.TemporaryPublicAddress, Address: findElasticIP(b.old)})
	}
	for _, finding := range findings {
		if finding.Address != "" {
			b.addServerFinding(finding)
		}
	}
}

// amazonLinuxPattern matches the names of the Amazon Linux images that have ec2-net-utils or its successor.
var amazonLinuxPattern = regexp.MustCompile(`^(amzn2-ami-(hvm|kernel)|al20\d\d-ami-20)`)

// configuresAttachedInterfaces reports whether the image is known to configure an interface that is attached while it runs.
func configuresAttachedInterfaces(image types.Image) bool {
	return strings.EqualFold(string(image.Platform), "windows") || orZero(image.ImageOwnerAlias) == "amazon" && amazonLinuxPattern.MatchString(orZero(image.Name))
}

// addSecondaryInterfaces lists the interfaces that will move, and reports those that cannot be detached from or attached to a running instance.
func (b *launchBuilder) addSecondaryInterfaces() {
	if !slices.ContainsFunc(b.old.NetworkInterfaces, isPrimary) || len(b.old.SecondaryInterfaces) > 0 {
		b.addServerFinding(cloud.Finding{Code: cloud.InterfaceUncopyable, Reason: "it has no primary interface, or has one on a secondary network"})
	}
	movable, unmovableIDs := listSecondaryInterfaces(b.old)
	for _, id := range unmovableIDs {
		b.addServerFinding(cloud.Finding{Code: cloud.InterfaceUncopyable, Reason: id + " is " + unmovableInterfaceKinds})
	}
	b.preview.Interfaces = movable
	if len(movable) > 0 && !configuresAttachedInterfaces(b.image) {
		ids := cloud.MapSlice(movable, func(nic cloud.Interface) string { return nic.ID })
		b.addServerFinding(cloud.Finding{Code: cloud.InterfaceMayBeUnconfigured, Related: strings.Join(ids, ", ")})
	}
	b.preview.AddLimits(b.machine.listNetworkLimits(b.old, 1+len(movable))...)
}
