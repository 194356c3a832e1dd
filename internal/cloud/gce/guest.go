package gce

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// guestAttributesKey is the metadata key that lets a guest publish its host keys.
const guestAttributesKey = "enable-guest-attributes"

// enableGuestAttributes turns guest attributes on, unless the metadata already has a value for them. Google's guest agent publishes host keys
// nowhere else, and only at the first boot.
func (b *launchRequest) enableGuestAttributes(metadata map[string]string) {
	if _, isSet := metadata[guestAttributesKey]; !isSet {
		metadata[guestAttributesKey] = "TRUE"
		b.addFinding(cloud.Finding{Code: cloud.HostKeyMetadataAdded, Feature: guestAttributesKey + "=TRUE"})
	}
}

// inspectGuestAttributes reports that the first boot of a new boot disk may publish no host key.
func (b *launchRequest) inspectGuestAttributes() {
	if !slices.Contains([]string{"true", "y", "yes", "1"}, strings.ToLower(getMetadata(b.instance)[guestAttributesKey])) {
		b.addFinding(cloud.Finding{Code: cloud.HostKeyMetadataMissing, Feature: guestAttributesKey + "=TRUE"})
	}
}

// GetAccess implements cloud.GuestLocator.
func (d *Driver) GetAccess(ctx context.Context, serverID string) (access cloud.Access, err error) {
	i, err := d.getInstance(ctx, serverID)
	if err != nil {
		return access, err
	}
	if len(i.NetworkInterfaces) > 0 {
		nic := i.NetworkInterfaces[0]
		if len(nic.Ipv6AccessConfigs) > 0 {
			access.PublicAddress = nic.Ipv6AccessConfigs[0].ExternalIpv6
		}
		access.PrivateAddress = cmp.Or(nic.NetworkIP, nic.Ipv6Address, access.PublicAddress)
	}
	if external := getExternalAddresses(i); len(external) > 0 {
		access.PublicAddress = external[0].IP
	}
	if getMetadata(i)[declarationKey] != "" {
		// The container agent fails on a disk that is already mounted.
		access.UnsupportedReason = "it is a container VM, whose agent does the mounting"
	}
	for _, disk := range i.Disks {
		if disk.Boot && hasFeature(disk.GuestOsFeatures, "WINDOWS") {
			access.UnsupportedReason = cloud.RunsWindows
		}
	}
	return access, nil
}

// GetHostKeys implements cloud.GuestLocator. It reads the guest attributes and, because
// those are disabled by default, falls back to the serial console.
func (d *Driver) GetHostKeys(ctx context.Context, serverID string) ([]string, error) {
	zone, instance := splitID(serverID)
	attributes, err := d.api.Instances.GetGuestAttributes(d.project, zone, instance).QueryPath("hostkeys/").Context(ctx).Do()
	if err == nil && attributes.QueryValue != nil && len(attributes.QueryValue.Items) > 0 {
		return cloud.MapSlice(attributes.QueryValue.Items, func(key *compute.GuestAttributesEntry) string { return key.Key + " " + key.Value }), nil
	}
	if err = classifyError(err); fault.CodeOf(err).IsRetryable() {
		return nil, err
	}
	console, err := d.api.Instances.GetSerialPortOutput(d.project, zone, instance).Context(ctx).Do()
	if err != nil {
		return nil, classifyError(err)
	}
	return cloud.ParseConsoleHostKeys(console.Contents), nil
}

// GetSerials implements cloud.GuestLocator.
func (*Driver) GetSerials(a cloud.Attachment) []string { return []string{a.Device} }
