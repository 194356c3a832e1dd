package gce

import (
	"context"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
)

// PreviewRoot implements cloud.RootPreviewer.
func (d *Driver) PreviewRoot(ctx context.Context, spec cloud.RootSpec, metadata map[string]string) (cloud.LaunchPreview, error) {
	b, err := d.buildRootRequest(ctx, spec)
	if err != nil {
		return b.preview, err
	}
	if err := b.addMetadata(cloud.LaunchSpec{SourceServerID: spec.Server, Metadata: metadata, Volumes: toServer(b.source, nil).DataAttachments()}, false); err != nil {
		return b.preview, err
	}
	if b.preview.Differs {
		b.inspectRootSwap(spec)
		b.inspectGuestAttributes()
	}
	b.preview.PermissionScope = b.getPermissionScope()
	return b.preview, nil
}

// inspectRootSwap reports why the server cannot get the new boot disk.
func (b *launchRequest) inspectRootSwap(spec cloud.RootSpec) {
	b.preview.AddFindings(inspectBootDiskLocation(spec.Server, spec.Old.Volume)...)
	if isShielded(b.source) && !supportsShielding(b.image) {
		b.addFinding(cloud.Finding{Code: cloud.RootSwapUnsupported, Reason: "it is a Shielded VM, and the image lacks the feature UEFI_COMPATIBLE"})
	}
}

// buildRootRequest reads the server and, if spec has an image, builds the boot disk that a launch from that image would create.
func (d *Driver) buildRootRequest(ctx context.Context, spec cloud.RootSpec) (b launchRequest, err error) {
	if b.source, err = d.getInstance(ctx, spec.Server); err != nil {
		return b, err
	}
	server := toServer(b.source, nil)
	if b.instance = copyInstance(b.source); spec.Image == "" {
		return b, nil
	}
	err = cloud.RunParallel(
		func() (err error) {
			b.machine, err = d.getMachineType(ctx, server.Zone, server.Type)
			return err
		},
		func() (err error) {
			b.oldBootDisk, b.image, err = d.getBootDiskAndImage(ctx, spec.Server, spec.Old.Volume, spec.Image)
			return err
		})
	if err == nil {
		d.addBootDisk(&b, spec.Token, spec.Old.Device)
	}
	return b, err
}

// CreateRoot implements cloud.RootCreator.
func (d *Driver) CreateRoot(ctx context.Context, spec cloud.RootSpec) (string, error) {
	b, err := d.buildRootRequest(ctx, spec)
	if err != nil {
		return "", err
	}
	b.inspectRootSwap(spec)
	if err := spec.Validator.Validate(b.preview); err != nil {
		return "", err
	}
	boot := b.instance.Disks[0]
	template := boot.InitializeParams
	disk := &compute.Disk{
		Name: template.DiskName, SourceImage: template.SourceImage, Type: template.DiskType, SizeGb: template.DiskSizeGb, Labels: template.Labels,
		ResourcePolicies: template.ResourcePolicies, ProvisionedIops: template.ProvisionedIops, ProvisionedThroughput: template.ProvisionedThroughput,
		StoragePool: template.StoragePool, DiskEncryptionKey: boot.DiskEncryptionKey,
		EnableConfidentialCompute: template.EnableConfidentialCompute, Description: template.Description,
	}
	zone, _ := splitID(spec.Old.Volume)
	insert := d.api.Disks.Insert(d.project, zone, disk).RequestId(deriveRequestID(ctx, "root", spec.Token)).Context(ctx)
	return zone + "/" + disk.Name, d.awaitEarlyFailure(ctx, untilDone)(insert.Do())
}

// FindRoots implements cloud.RootCreator.
func (d *Driver) FindRoots(ctx context.Context, spec cloud.RootSpec) ([]cloud.Volume, error) {
	i, err := d.getInstance(ctx, spec.Server)
	if err != nil {
		return nil, err
	}
	location, _ := splitID(spec.Old.Volume)
	return d.GetVolumes(ctx, []string{location + "/" + formatBootDiskName(i.Name, spec.Token)})
}
