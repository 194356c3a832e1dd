package aws

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
)

const otherVPCReason = "it is in another VPC"

// FenceServer implements cloud.FailoverDriver. EC2 accepts the request for an instance that is already stopping.
func (d *Driver) FenceServer(ctx context.Context, serverID string) error {
	_, err := d.ec2.StopInstances(ctx, newFenceInput(serverID))
	return d.classifyForServer(ctx, serverID, err)
}

// newFenceInput sets both flags, because with Force alone EC2 first waits for the guest to shut down.
func newFenceInput(serverID string) *ec2.StopInstancesInput {
	return &ec2.StopInstancesInput{InstanceIds: []string{serverID}, Force: new(true), SkipOsShutdown: new(true)}
}

// takeover holds the reads that decide what a standby can take over, and the preview that is built from them.
type takeover struct {
	source, standby types.Instance
	// machine is the standby's type.
	machine              instanceType
	references           references
	lacksInternetGateway bool

	preview cloud.LaunchPreview
}

// PreviewTakeover implements cloud.FailoverDriver.
func (d *Driver) PreviewTakeover(ctx context.Context, sourceID, standbyID string) (cloud.LaunchPreview, error) {
	t, err := d.readTakeover(ctx, sourceID, standbyID)
	if err != nil {
		return cloud.LaunchPreview{}, err
	}
	t.preview.FreeTagCount = maxTags - max(len(selectUserTags(t.source.Tags)), len(selectUserTags(t.standby.Tags)))
	t.addInterfaces()
	t.addSecondaryAddresses()
	t.addElasticIPs()
	t.addRoutes()
	t.addMemberships()
	t.addDifferences()
	return t.preview, nil
}

func (d *Driver) readTakeover(ctx context.Context, sourceID, standbyID string) (t takeover, err error) {
	err = cloud.RunParallel(
		func() (err error) { t.source, err = d.getInstance(ctx, sourceID); return err },
		func() (err error) { t.standby, err = d.getInstance(ctx, standbyID); return err },
	)
	if err != nil {
		return t, err
	}
	err = cloud.RunParallel(
		func() (err error) {
			t.machine, err = d.getInstanceType(ctx, string(t.standby.InstanceType))
			return err
		},
		func() (err error) { t.references, err = d.findReferences(ctx, t.source); return err },
		func() (err error) {
			if !t.isInSameVPC() {
				t.lacksInternetGateway, err = d.lacksInternetGateway(ctx, orZero(t.standby.VpcId))
			}
			return err
		},
	)
	return t, err
}

func (d *Driver) lacksInternetGateway(ctx context.Context, vpcID string) (bool, error) {
	out, err := d.ec2.DescribeInternetGateways(ctx, &ec2.DescribeInternetGatewaysInput{Filters: []types.Filter{newFilter("attachment.vpc-id", vpcID)}})
	return len(orZero(out).InternetGateways) == 0, classifyError(err)
}

func (t *takeover) isInSameVPC() bool { return orZero(t.source.VpcId) == orZero(t.standby.VpcId) }

func (t *takeover) isInSameSubnet() bool {
	return orZero(getPrimaryInterface(t.source).SubnetId) == orZero(getPrimaryInterface(t.standby).SubnetId)
}

// addFinding adds a finding about the source server. Its Related defaults to the standby.
func (t *takeover) addFinding(finding cloud.Finding) {
	finding.Resource, finding.Related = orZero(t.source.InstanceId), cmp.Or(finding.Related, orZero(t.standby.InstanceId))
	t.preview.AddFindings(finding)
}

// addInterfaces compares only the zones, because EC2 attaches an interface to an instance in any subnet or VPC of its zone.
func (t *takeover) addInterfaces() {
	movable, unmovableIDs := listSecondaryInterfaces(t.source)
	for _, id := range unmovableIDs {
		t.addFinding(cloud.Finding{Code: cloud.StandbyLacksInterface, Feature: id, Reason: "it is " + unmovableInterfaceKinds})
	}
	for _, nic := range t.source.SecondaryInterfaces {
		t.addFinding(cloud.Finding{Code: cloud.StandbyLacksInterface, Feature: orZero(nic.SecondaryInterfaceId), Reason: "it is on a secondary network"})
	}
	interfaceCount := len(t.standby.NetworkInterfaces)
	for _, nic := range movable {
		finding := cloud.Finding{Code: cloud.StandbyLacksInterface, Feature: nic.ID}
		switch maximum := t.machine.maxInterfaces(); {
		case toServer(t.source).Zone != toServer(t.standby).Zone:
			finding.Reason = "it is in another zone"
		case maximum > 0 && interfaceCount >= maximum:
			finding.Reason = fmt.Sprintf("type %s allows only %d interfaces", t.machine.InstanceType, maximum)
		default:
			finding.Code, finding.Feature = cloud.StandbyMustConfigure, "the interface "+nic.ID
			t.preview.Interfaces, interfaceCount = append(t.preview.Interfaces, nic), interfaceCount+1
		}
		t.addFinding(finding)
	}
	// PreviewAttach counts only the interfaces that the standby has now.
	if slotCount := t.machine.countInterfaceSlots(interfaceCount); len(t.preview.Interfaces) > 0 && slotCount > 0 && t.machine.maxVolumes() > 0 {
		t.preview.AddLimits(cloud.Limit{
			Code: cloud.VolumeSlotLimit, Resource: orZero(t.standby.InstanceId), ServerType: string(t.machine.InstanceType), Maximum: t.machine.maxVolumes(),
			Used: len(toServer(t.standby).Attachments) + slotCount, Required: len(toServer(t.source).DataAttachments()),
			Reason: fmt.Sprintf("it would have %d network interfaces", interfaceCount),
		})
	}
}

func (t *takeover) addSecondaryAddresses() {
	var moved []string
	// Each map is keyed by whether the addresses are IPv6. A prefix counts as one address.
	nic, network := getPrimaryInterface(t.standby), orZero(t.machine.NetworkInfo)
	counts := map[bool]int{false: len(nic.PrivateIpAddresses) + len(nic.Ipv4Prefixes), true: len(nic.Ipv6Addresses) + len(nic.Ipv6Prefixes)}
	maximums := map[bool]*int32{false: network.Ipv4AddressesPerInterface, true: network.Ipv6AddressesPerInterface}
	for _, text := range listMovableAddresses(t.source) {
		var reason string
		switch a := parseAssignment(text); {
		case !t.isInSameSubnet():
			reason = "it is in another subnet"
		case a.prefixes != nil && t.machine.Hypervisor == types.InstanceTypeHypervisorXen:
			reason = "a prefix needs a Nitro instance type"
		case maximums[a.isIPv6] != nil && counts[a.isIPv6] >= int(*maximums[a.isIPv6]):
			reason = fmt.Sprintf("type %s allows an interface only %d addresses of that family", t.machine.InstanceType, *maximums[a.isIPv6])
		default:
			moved = append(moved, text)
			counts[a.isIPv6]++
			continue
		}
		t.addFinding(cloud.Finding{Code: cloud.StandbyLacksSecondaryAddress, Address: text, Reason: reason})
		for _, private := range getPrimaryInterface(t.source).PrivateIpAddresses {
			if ip := orZero(orZero(private.Association).PublicIp); ip != "" && orZero(private.PrivateIpAddress) == text {
				t.addFinding(cloud.Finding{Code: cloud.StandbyLacksPublicAddress, Address: ip, Reason: "it does not get " + text})
			}
		}
	}
	if len(moved) > 0 {
		t.preview.Addresses = append(t.preview.Addresses, cloud.MapSlice(moved, toSecondaryAddress)...)
		t.addFinding(cloud.Finding{Code: cloud.StandbyMustConfigure, Feature: strings.Join(moved, ", ")})
	}
}

func (t *takeover) addElasticIPs() {
	nic := getPrimaryInterface(t.standby)
	for _, address := range t.references.elasticIPs {
		finding := cloud.Finding{Code: cloud.StandbyLacksPublicAddress, Address: address.IP}
		if t.lacksInternetGateway {
			finding.Reason = "its VPC has no internet gateway"
		} else if orZero(t.standby.PrivateIpAddress) == "" {
			finding.Reason = "it has no IPv4 address"
		}
		if finding.Reason != "" {
			t.addFinding(finding)
			continue
		}
		t.preview.Addresses = append(t.preview.Addresses, address)
		// An association removes the public address that the private address has.
		switch ownIP := orZero(orZero(nic.Association).PublicIp); {
		case ownIP == address.IP:
		case findElasticIP(t.standby) != "":
			t.addFinding(cloud.Finding{Code: cloud.StandbyReleasesAddress, Address: ownIP, Feature: address.IP})
		case ownIP != "":
			t.addFinding(cloud.Finding{Code: cloud.StandbyReplacesDynamicAddress, Address: ownIP})
		case !t.isInSameSubnet():
			t.addFinding(cloud.Finding{Code: cloud.StandbyMayBeUnreachable, Address: address.IP, Feature: orZero(nic.SubnetId)})
		}
	}
}

func (t *takeover) addRoutes() {
	startsForwarding := forwardsTraffic(t.source) && !forwardsTraffic(t.standby)
	if startsForwarding && t.isInSameVPC() && len(t.references.routes) > 0 {
		t.addFinding(cloud.Finding{Code: cloud.StandbyStartsForwarding, Feature: "the source/destination check"})
	}
	for _, route := range t.references.routes {
		if !t.isInSameVPC() {
			t.addFinding(cloud.Finding{Code: cloud.StandbyLacksRoute, Feature: "to " + route.IP, Reason: otherVPCReason})
			continue
		}
		if startsForwarding {
			route.Details = json.RawMessage(forwardingRouteDetails)
		}
		t.preview.Addresses = append(t.preview.Addresses, route)
	}
}

func (t *takeover) addMemberships() {
	for _, membership := range t.references.memberships {
		finding := cloud.Finding{Code: cloud.StandbyLacksMembership, Feature: membership.Title()}
		switch {
		case !t.isInSameVPC():
			finding.Reason = otherVPCReason
		case orZero(t.standby.PrivateIpAddress) == "" && orZero(t.source.PrivateIpAddress) != "":
			finding.Reason = "it has no IPv4 address"
		default:
			t.preview.Memberships = append(t.preview.Memberships, membership)
			continue
		}
		t.addFinding(finding)
	}
	for _, finding := range t.references.findings {
		if finding.Code == cloud.ForeignTargetLost {
			finding = cloud.Finding{
				Code: cloud.StandbyLacksMembership, Feature: finding.Related, Reason: "that group is in another VPC, and its target " + finding.Address + " may be another machine",
			}
		}
		t.addFinding(finding)
	}
}

// addDifferences reports what stays with the source server.
func (t *takeover) addDifferences() {
	for _, ip := range []string{orZero(t.source.PrivateIpAddress), findMainIPv6Address(t.source)} {
		if ip != "" {
			t.addFinding(cloud.Finding{Code: cloud.StandbyHasOwnAddress, Address: ip})
		}
	}
	ownGroups := listSecurityGroups(getPrimaryInterface(t.standby))
	missing := cloud.FilterSlice(listSecurityGroups(getPrimaryInterface(t.source)), func(id string) bool { return !slices.Contains(ownGroups, id) })
	if len(missing) > 0 {
		t.addFinding(cloud.Finding{Code: cloud.StandbyLacksSecurityGroups, Feature: strings.Join(missing, ", ")})
	}
	if stack := getTagValue(t.source.Tags, stackNameTag); stack != "" && stack != getTagValue(t.standby.Tags, stackNameTag) {
		t.addFinding(cloud.Finding{Code: cloud.StandbyOutsideStack, Feature: "CloudFormation", Related: stack})
	}
	t.addFinding(cloud.Finding{Code: cloud.StandbyReferencesUnchecked, Feature: "alarms, backup plans or Classic Load Balancers"})
}
