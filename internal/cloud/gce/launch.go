package gce

import (
	"cmp"
	"context"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

const (
	userDataKey      = "user-data"
	deploymentLabel  = "goog-dm"
	maxMetadataBytes = 512 << 10
	maxLabels        = 64
)

var metadataKey = regexp.MustCompile(`^[-\w]{1,127}$`)

// launchRequest holds the instance to insert, the source that it is copied from, and its preview.
type launchRequest struct {
	source, instance *compute.Instance
	machine          *compute.MachineType
	// oldBootDisk and image are nil for a replace in place that keeps the boot disk.
	oldBootDisk *compute.Disk
	image       *compute.Image
	preview     cloud.LaunchPreview
}

// addFinding adds a finding about the source server.
func (b *launchRequest) addFinding(finding cloud.Finding) {
	finding.Resource = formatServerID(b.source)
	b.preview.AddFindings(finding)
}

// PreviewLaunch implements cloud.Launcher.
func (d *Driver) PreviewLaunch(ctx context.Context, spec cloud.LaunchSpec) (cloud.LaunchPreview, error) {
	source, err := d.getInstance(ctx, spec.SourceServerID)
	if err != nil {
		return cloud.LaunchPreview{}, err
	}
	var b launchRequest
	var found references
	err = cloud.RunParallel(
		func() (err error) {
			b, err = d.buildLaunchRequest(ctx, source, spec)
			return err
		},
		func() (err error) {
			found, err = d.findReferences(ctx, source, !spec.Warm && getLaunchName(source, spec) == source.Name)
			return err
		})
	if err != nil {
		return b.preview, err
	}
	for _, finding := range found.findings {
		b.addFinding(finding)
	}
	b.preview.Addresses, b.preview.Memberships = found.addresses, found.memberships
	b.preview.PermissionScope = b.getPermissionScope()
	return b.preview, nil
}

// LaunchServer implements cloud.Launcher.
func (d *Driver) LaunchServer(ctx context.Context, spec cloud.LaunchSpec) (string, error) {
	source, err := d.getInstance(ctx, spec.SourceServerID)
	if err != nil {
		return "", err
	}
	b, err := d.buildLaunchRequest(ctx, source, spec)
	if err != nil {
		return "", err
	}
	if err := spec.Validator.Validate(b.preview); err != nil {
		return "", err
	}
	zone := path.Base(b.source.Zone)
	op, err := d.api.Instances.Insert(d.project, zone, b.instance).RequestId(deriveRequestID(ctx, "launch", spec.Token)).Context(ctx).Do()
	if err := checkAccepted(op, err); err != nil {
		return "", err
	}
	return zone + "/" + strconv.FormatUint(op.TargetId, 10), nil
}

// getLaunchName returns the name that the copy is known by. A warm launch derives another from it.
func getLaunchName(source *compute.Instance, spec cloud.LaunchSpec) string {
	return cmp.Or(spec.Name, toServer(source, nil).OriginalName())
}

func (d *Driver) buildLaunchRequest(ctx context.Context, source *compute.Instance, spec cloud.LaunchSpec) (launchRequest, error) {
	old, b := toServer(source, nil), launchRequest{source: source, instance: copyInstance(source)}
	b.preview.Type = cmp.Or(spec.Type, old.Type)
	if b.instance.Name = getLaunchName(source, spec); spec.Warm {
		// Names are unique, and the source server cannot be renamed while it runs.
		b.preview.AddFindings(cloud.Finding{Code: cloud.NameChanges, Resource: old.ID, Related: b.instance.Name, Feature: truncateName(b.instance.Name) + "-new-"})
		spec.Tags = cloud.WithTag(maps.Clone(spec.Tags), cloud.NameTag, b.instance.Name)
		b.instance.Name = formatWarmName(b.instance.Name, spec.Token)
	}
	root, _ := old.Root()
	var disks []*compute.Disk
	err := cloud.RunParallel(
		func() (err error) {
			b.machine, disks, err = d.getMachineTypeAndDisks(ctx, old.Zone, b.preview.Type, spec.Volumes)
			return err
		},
		func() (err error) {
			b.oldBootDisk, b.image, err = d.getBootDiskAndImage(ctx, old.ID, root.Volume, spec.Image)
			return err
		})
	if err != nil {
		return b, err
	}
	for _, disk := range disks {
		b.preview.AddFindings(inspectDiskKey(disk)...)
	}
	b.preview.AddLimits(listSlotLimits(b.machine, "", 1, len(spec.Volumes))...)
	b.preview.AddFindings(inspectMachineType(source, b.machine, append(disks, b.oldBootDisk))...)
	if b.instance.MachineType = b.machine.SelfLink; b.machine.Name != old.Type {
		b.preview.Differs = true
		b.preview.AddLimits(newInterfaceLimit(source, b.machine))
		b.removeTypeSpecificSettings()
	}
	d.addBootDisk(&b, spec.Token, root.Device)
	b.removeUnsupportedShielding()
	for _, local := range getLocalDisks(b.source) {
		b.instance.Disks = append(b.instance.Disks, &compute.AttachedDisk{
			Type: scratch, AutoDelete: true, Interface: local.Interface, DeviceName: local.DeviceName,
			InitializeParams: &compute.AttachedDiskInitializeParams{DiskType: "zones/" + old.Zone + "/diskTypes/local-ssd"},
		})
	}
	for _, a := range spec.Volumes {
		b.instance.Disks = append(b.instance.Disks, d.buildAttachedDisk(a.Volume, a.Device, a.ReadOnly))
	}
	b.preview.AddFindings(inspectBootDiskLocation(old.ID, root.Volume)...)
	b.addNetworkInterfaces()
	if err := b.addMetadata(spec, true); err != nil {
		return b, err
	}
	b.inspectGuestAttributes()
	metadata := getMetadata(b.instance)
	b.preview.HasUserData = cmp.Or(metadata[userDataKey], metadata["startup-script"], metadata["startup-script-url"]) != ""
	if deployment := source.Labels[deploymentLabel]; deployment != "" {
		b.addFinding(cloud.Finding{Code: cloud.StackMembershipLost, Feature: "Deployment Manager", Related: deployment})
	}
	if metadata[declarationKey] != "" {
		b.preview.AddFindings(cloud.Finding{Code: cloud.ContainerDeclarationDeprecated, Resource: old.ID})
	}
	return b, nil
}

// removeTypeSpecificSettings removes and reports the settings that only the old machine type, or its series, accepts.
func (b *launchRequest) removeTypeSpecificSettings() {
	i, oldType := b.instance, path.Base(b.source.MachineType)
	if usesSpecificReservation(i) {
		b.addFinding(cloud.Finding{Code: cloud.CapacityReservationLost, Related: strings.Join(i.ReservationAffinity.Values, ", "), ServerType: oldType})
		i.ReservationAffinity = nil
	}
	if len(b.machine.Accelerators) > 0 {
		// Such a type determines its own GPUs.
		i.GuestAccelerators = nil
	}
	if getSeries(oldType) == getSeries(b.machine.Name) {
		return
	}
	if hasMinimumPlatform(i) {
		b.addFinding(cloud.Finding{Code: cloud.SettingLost, ServerType: b.machine.Name, Feature: "the minimum CPU platform " + i.MinCpuPlatform})
	}
	if len(i.GuestAccelerators) > 0 {
		b.addFinding(cloud.Finding{Code: cloud.SettingUncopyable, Feature: "the GPUs", Reason: b.machine.Name + " is of another machine series"})
	}
	i.MinCpuPlatform, i.GuestAccelerators = "", nil
}

func (b *launchRequest) removeUnsupportedShielding() {
	if supportsShielding(b.image) {
		return
	}
	if isShielded(b.source) {
		b.addFinding(cloud.Finding{Code: cloud.SettingUncopyable, Feature: "the Shielded VM settings", Reason: "the image lacks the feature UEFI_COMPATIBLE"})
	}
	b.instance.ShieldedInstanceConfig, b.instance.ShieldedInstanceIntegrityPolicy = nil, nil
}

// copyInstance returns a shallow copy without the output-only fields, the disks and the network interfaces.
func copyInstance(old *compute.Instance) *compute.Instance {
	i := *old
	i.Id, i.Kind, i.SelfLink, i.Zone, i.Fingerprint, i.LabelFingerprint, i.CpuPlatform = 0, "", "", "", "", "", ""
	i.CreationTimestamp, i.LastStartTimestamp, i.LastStopTimestamp, i.LastSuspendedTimestamp = "", "", "", ""
	i.Status, i.StatusMessage, i.ResourceStatus, i.StartRestricted, i.SatisfiesPzi, i.SatisfiesPzs = "", "", nil, false, false, false
	i.SourceMachineImage, i.SourceMachineImageEncryptionKey, i.DeletionProtection, i.Disks, i.NetworkInterfaces = "", nil, false, nil, nil
	if i.Tags != nil {
		i.Tags = &compute.Tags{Items: i.Tags.Items}
	}
	// The client omits a false value unless it is forced, and these settings default to true.
	if s := i.ShieldedInstanceConfig; s != nil {
		s.ForceSendFields = []string{"EnableSecureBoot", "EnableVtpm", "EnableIntegrityMonitoring"}
	}
	if p := i.ShieldedInstanceIntegrityPolicy; p != nil {
		p.ForceSendFields = []string{"UpdateAutoLearnPolicy"}
	}
	return &i
}

// addNetworkInterfaces copies the interfaces without their addresses. Static external addresses and alias ranges move later.
// The internal address cannot move: a VM gives it up only when it is deleted or joins another subnet.
func (b *launchRequest) addNetworkInterfaces() {
	toEphemeral := func(c *compute.AccessConfig) *compute.AccessConfig {
		if c.SecurityPolicy != "" {
			b.addFinding(cloud.Finding{Code: cloud.SettingUncopyable, Feature: "the security policy " + path.Base(c.SecurityPolicy), Reason: "berth does not set one"})
		}
		return &compute.AccessConfig{Name: c.Name, Type: c.Type, NetworkTier: c.NetworkTier}
	}
	for _, old := range b.source.NetworkInterfaces {
		if len(old.AliasIpv6Ranges) > 0 || old.ParentNicName != "" {
			b.addFinding(cloud.Finding{Code: cloud.InterfaceUncopyable, Reason: old.Name + " has IPv6 alias ranges or a VLAN"})
		}
		b.instance.NetworkInterfaces = append(b.instance.NetworkInterfaces, &compute.NetworkInterface{
			Network: old.Network, Subnetwork: old.Subnetwork, NetworkAttachment: old.NetworkAttachment, EnableVpcScopedDns: old.EnableVpcScopedDns,
			NicType: old.NicType, QueueCount: old.QueueCount, StackType: old.StackType, IgmpQuery: old.IgmpQuery,
			AccessConfigs: cloud.MapSlice(old.AccessConfigs, toEphemeral), Ipv6AccessConfigs: cloud.MapSlice(old.Ipv6AccessConfigs, toEphemeral),
		})
		for _, ip := range getInternalIPs(old) {
			b.addFinding(cloud.Finding{Code: cloud.PrivateAddressChanges, Feature: "internal address", Address: ip})
		}
	}
}

// addMetadata sets the metadata and the labels, and reports the disks that a container declaration in the metadata could not use.
func (b *launchRequest) addMetadata(spec cloud.LaunchSpec, isLaunch bool) error {
	metadata, labels := getMetadata(b.source), map[string]string{}
	maps.Copy(labels, b.source.Labels)
	maps.DeleteFunc(metadata, isOwnTag)
	maps.DeleteFunc(labels, isOwnTag)
	b.preview.FreeTagCount = countFreeTags(b.source)
	for _, key := range slices.Sorted(maps.Keys(spec.Metadata)) {
		if !metadataKey.MatchString(key) || cloud.IsOwnTag(key) {
			return fault.Errorf(fault.Invalid, "%q cannot be a metadata key; use letters, digits, - and _, and do not start with %s", key, cloud.TagPrefix)
		}
	}
	maps.Copy(metadata, spec.Metadata)
	if isLaunch {
		b.enableGuestAttributes(metadata)
	}
	if len(spec.UserData) > 0 {
		metadata[userDataKey] = string(spec.UserData)
	} else if spec.UserData != nil {
		delete(metadata, userDataKey)
	}
	b.preview.AddLimits(
		cloud.Limit{
			Code: cloud.TagLimit, Resource: spec.SourceServerID, Feature: "bytes of metadata",
			Used: getMetadataSize(metadata), Required: getMetadataSize(spec.Tags), Maximum: maxMetadataBytes,
		},
		cloud.Limit{Code: cloud.TagLimit, Resource: spec.SourceServerID, Feature: "labels", Used: len(labels), Required: len(spec.Tags), Maximum: maxLabels},
	)
	for key, value := range spec.Tags {
		metadata[key], labels[key] = value, formatLabelValue(value)
	}
	b.instance.Metadata, b.instance.Labels = toMetadata(metadata), labels
	declared, err := parseDeclaration(metadata[declarationKey])
	if len(declared) > 0 && spec.Warm {
		b.preview.AddFindings(cloud.Finding{Code: cloud.ContainerNeedsVolumesAtBoot, Resource: spec.SourceServerID})
	}
	b.preview.AddFindings(declared.inspectVolumes(spec.SourceServerID, spec.Volumes)...)
	return err
}

func isOwnTag(key, _ string) bool { return cloud.IsOwnTag(key) }

// countFreeTags returns how many of berth's tags fit beside the user's metadata.
func countFreeTags(i *compute.Instance) int {
	metadata := getMetadata(i)
	maps.DeleteFunc(metadata, isOwnTag)
	return (maxMetadataBytes - getMetadataSize(metadata)) / (2 * cloud.MaxTagLength)
}

func getMetadataSize(metadata map[string]string) (bytes int) {
	for key, value := range metadata {
		bytes += len(key) + len(value)
	}
	return bytes
}
