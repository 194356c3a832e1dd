package aws

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

type instanceType struct{ types.InstanceTypeInfo }

func (d *Driver) getInstanceType(ctx context.Context, name string) (instanceType, error) {
	if known, ok := d.instanceTypes.Get(name); ok {
		return known, nil
	}
	// The request names the type, because a filter would make EC2 page through its whole catalog.
	out, err := d.ec2.DescribeInstanceTypes(ctx,
		&ec2.DescribeInstanceTypesInput{InstanceTypes: []types.InstanceType{types.InstanceType(name)}})
	if err = classifyError(err); err != nil && fault.CodeOf(err) != fault.NotFound {
		return instanceType{}, err
	}
	for _, info := range orZero(out).InstanceTypes {
		if string(info.InstanceType) == name {
			d.instanceTypes.Add(name, instanceType{info})
			return instanceType{info}, nil
		}
	}
	return instanceType{}, fault.Errorf(fault.NotFound, "instance type %q does not exist in this region", name)
}

// countInterfaceSlots returns how many volume slots that many network interfaces use. On a type where the two
// share a limit, EC2's figure has the primary interface and the instance store subtracted already.
func (t instanceType) countInterfaceSlots(interfaceCount int) int {
	if orZero(t.EbsInfo).AttachmentLimitType != types.AttachmentLimitTypeShared {
		return 0
	}
	return max(interfaceCount-1, 0)
}

// maxInterfaces is 0 if EC2 does not state the limit.
func (t instanceType) maxInterfaces() int {
	return int(orZero(orZero(t.NetworkInfo).MaximumNetworkInterfaces))
}

// maxVolumes includes the root volume. It is 0 if EC2 does not state the limit.
func (t instanceType) maxVolumes() int { return int(orZero(orZero(t.EbsInfo).MaximumEbsAttachments)) }

func (t instanceType) requiresENA() bool {
	return orZero(t.NetworkInfo).EnaSupport == types.EnaSupportRequired
}

func (t instanceType) requiresNVMe() bool {
	return orZero(t.EbsInfo).NvmeSupport == types.EbsNvmeSupportRequired
}

// isENAReported is false for an EC2-compatible endpoint that omits EnaSupport even for an instance of this type, which requires it.
func (t instanceType) isENAReported(i types.Instance) bool {
	return i.EnaSupport != nil || !t.requiresENA()
}

func (t instanceType) listArchitectures() []string {
	return cloud.MapSlice(orZero(t.ProcessorInfo).SupportedArchitectures, func(a types.ArchitectureType) string { return string(a) })
}

// listNetworkLimits returns the limits that EC2 states for interfaceCount interfaces, and for the addresses of the instance's primary one.
func (t instanceType) listNetworkLimits(i types.Instance, interfaceCount int) []cloud.Limit {
	nic, network := getPrimaryInterface(i), orZero(t.NetworkInfo)
	limits := []cloud.Limit{
		{Code: cloud.InterfaceLimit, Required: interfaceCount, Maximum: t.maxInterfaces()},
		{Code: cloud.AddressLimit, Feature: "IPv4 addresses and prefixes", Required: len(nic.PrivateIpAddresses) + len(nic.Ipv4Prefixes), Maximum: int(orZero(network.Ipv4AddressesPerInterface))},
		{Code: cloud.AddressLimit, Feature: "IPv6 addresses and prefixes", Required: len(nic.Ipv6Addresses) + len(nic.Ipv6Prefixes), Maximum: int(orZero(network.Ipv6AddressesPerInterface))},
	}
	for index := range limits {
		limits[index].Resource, limits[index].ServerType = orZero(i.InstanceId), string(t.InstanceType)
	}
	return cloud.FilterSlice(limits, func(limit cloud.Limit) bool { return limit.Maximum > 0 })
}

// listUnsupportedVolumes reports the volumes that the type cannot have.
func (t instanceType) listUnsupportedVolumes(volumes []cloud.Volume) (findings []cloud.Finding) {
	for _, v := range volumes {
		if v.Shared && t.Hypervisor == types.InstanceTypeHypervisorXen {
			findings = append(findings, cloud.Finding{
				Code: cloud.VolumeTypeUnsupported, Resource: v.ID, ServerType: string(t.InstanceType), Reason: "a Multi-Attach volume needs a Nitro instance type",
			})
		}
	}
	return findings
}

// addImageCompatibility adds to the preview the facts that decide whether the image can boot on the type.
// EC2 omits EnaSupport for an image that lacks it, so an omission counts unless reportsENA is false.
func (t instanceType) addImageCompatibility(preview *cloud.LaunchPreview, image types.Image, reportsENA bool) {
	preview.Type, preview.ImageArchitecture = string(t.InstanceType), string(image.Architecture)
	preview.TypeArchitectures = t.listArchitectures()
	finding := cloud.Finding{Code: cloud.ImageIncompatible, Resource: orZero(image.ImageId), ServerType: preview.Type}
	switch {
	case isUnsupported(t.SupportedVirtualizationTypes, image.VirtualizationType):
		finding.Reason = "the image's virtualization type is " + string(image.VirtualizationType)
	case t.requiresENA() && reportsENA && !orZero(image.EnaSupport):
		finding.Reason = "the type needs ENA support, which the image lacks"
	default:
		return
	}
	preview.AddFindings(finding)
}

// isUnsupported reports whether supported lacks value. It is false if EC2 has omitted either.
func isUnsupported[T ~string](supported []T, value T) bool {
	return value != "" && len(supported) > 0 && !slices.Contains(supported, value)
}

func (d *Driver) inspectOffering(ctx context.Context, typeName, zone string) ([]cloud.Finding, error) {
	pages := ec2.NewDescribeInstanceTypeOfferingsPaginator(d.ec2, &ec2.DescribeInstanceTypeOfferingsInput{
		LocationType: types.LocationTypeAvailabilityZone, Filters: []types.Filter{newFilter("instance-type", typeName), newFilter("location", zone)},
	})
	offerings, err := readAllPages(ctx, pages, func(page *ec2.DescribeInstanceTypeOfferingsOutput) []types.InstanceTypeOffering {
		return page.InstanceTypeOfferings
	})
	if err == nil && len(offerings) == 0 {
		return []cloud.Finding{{Code: cloud.TypeNotOffered, ServerType: typeName, Zone: zone}}, nil
	}
	return nil, err
}

// findImage resolves an image's ID or name. A name matches only the account's own
// images, because anyone can publish an image under any name.
func (d *Driver) findImage(ctx context.Context, ref string) (types.Image, error) {
	input := ec2.DescribeImagesInput{ImageIds: []string{ref}}
	if !strings.HasPrefix(ref, "ami-") {
		input = ec2.DescribeImagesInput{Owners: []string{"self"}, Filters: []types.Filter{newFilter("name", ref)}}
	}
	out, err := d.ec2.DescribeImages(ctx, &input)
	if err = classifyError(err); err != nil && fault.CodeOf(err) != fault.NotFound {
		return types.Image{}, err
	}
	for _, image := range orZero(out).Images {
		if orZero(image.ImageId) == ref || orZero(image.Name) == ref {
			return image, nil
		}
	}
	return types.Image{}, fault.Errorf(fault.NotFound,
		"image %q is not in this region, was deregistered, is not shared with this account, or is outside its Allowed AMIs; give the ID of another", ref)
}

// inspectImage reports why the image cannot be launched on any type. It ignores ImageAllowed, because
// EC2 lists an image outside the Allowed AMIs only in audit mode, where it can be launched.
func inspectImage(image types.Image) []cloud.Finding {
	finding := cloud.Finding{Code: cloud.ImageUnavailable, Resource: orZero(image.ImageId)}
	switch {
	case image.State != types.ImageStateAvailable:
		finding.Reason = "it is " + string(image.State) + ", not available"
	case image.RootDeviceType == types.DeviceTypeInstanceStore:
		finding.Code, finding.Reason = cloud.ImageUnusable, "it is not EBS-backed, and a rollback could not stop a server that boots from instance store"
	default:
		return nil
	}
	return []cloud.Finding{finding}
}

// findMarketplaceVolume returns the ID of the first volume that has a Marketplace product code, or "".
func (d *Driver) findMarketplaceVolume(ctx context.Context, volumes []cloud.Volume) (string, error) {
	err := cloud.RunParallel(cloud.MapSlice(volumes, func(v cloud.Volume) func() error {
		return func() error { return d.cacheMarketplaceFlag(ctx, v.ID) }
	})...)
	for _, v := range volumes {
		if marketplace, _ := d.marketplace.Get(v.ID); marketplace {
			return v.ID, err
		}
	}
	return "", err
}

func (d *Driver) cacheMarketplaceFlag(ctx context.Context, volumeID string) error {
	if _, known := d.marketplace.Get(volumeID); known {
		return nil
	}
	out, err := d.ec2.DescribeVolumeAttribute(ctx,
		&ec2.DescribeVolumeAttributeInput{VolumeId: &volumeID, Attribute: types.VolumeAttributeNameProductCodes})
	switch err = classifyError(err); {
	case fault.CodeOf(err) == fault.Unavailable && ctx.Err() == nil:
		return nil // EC2 enforces the rule itself, so a read without a response need not delay an attach.
	case err != nil:
		return err
	}
	d.marketplace.Add(volumeID, slices.ContainsFunc(out.ProductCodes, isMarketplace))
	return nil
}

func isMarketplace(code types.ProductCode) bool {
	return code.ProductCodeType == types.ProductCodeValuesMarketplace
}
