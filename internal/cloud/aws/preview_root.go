package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// PreviewRoot implements cloud.RootPreviewer.
func (d *Driver) PreviewRoot(ctx context.Context, spec cloud.RootSpec, metadata map[string]string) (preview cloud.LaunchPreview, err error) {
	i, err := d.getInstance(ctx, spec.Server)
	if err != nil {
		return preview, err
	}
	tags, err := buildLaunchTags(i, cloud.LaunchSpec{SourceServerID: spec.Server, Metadata: metadata})
	if err != nil {
		return preview, err
	}
	preview.FreeTagCount = maxTags - len(tags)
	preview.AddLimits(newTagLimit(spec.Server, len(tags), 0))
	err = cloud.RunParallel(
		func() (err error) {
			preview.Memberships, preview.Findings, err = d.listMemberships(ctx, i, cloud.ForeignTargetUndrained)
			return err
		},
		func() error {
			volumes, err := d.volumes.GetMany(ctx, listVolumeIDs(i))
			preview.PermissionScope = getPermissionScope(i, volumes)
			return classifyError(err)
		},
	)
	if err != nil || spec.Image == "" {
		return preview, err
	}
	image, err := d.findImage(ctx, spec.Image)
	if err != nil {
		return preview, err
	}
	preview.Image = orZero(image.ImageId)
	preview.AddFindings(inspectImage(image)...)
	if preview.Differs = preview.Image != spec.Old.Image; !preview.Differs {
		return preview, nil
	}
	swap, err := d.readRootSwap(ctx, i, image)
	preview.AddFindings(swap.listFindings()...)
	swap.machine.addImageCompatibility(&preview, image, swap.machine.isENAReported(i))
	return preview, err
}

// rootSwap holds the reads that decide whether an instance can get a root volume from an image, and whether that can be rolled back.
type rootSwap struct {
	instance types.Instance
	image    types.Image
	machine  instanceType
	oldRoot  *types.Volume
	// encryptsByDefault is read only where the old root is unencrypted.
	encryptsByDefault bool
	losesSriov        bool
}

func (d *Driver) readRootSwap(ctx context.Context, i types.Instance, image types.Image) (rootSwap, error) {
	s := rootSwap{instance: i, image: image}
	err := cloud.RunParallel(
		func() (err error) { s.machine, err = d.getInstanceType(ctx, string(i.InstanceType)); return err },
		func() (err error) {
			if s.oldRoot, err = d.getRootVolume(ctx, i); err == nil && s.isOldRootUnencrypted() {
				s.encryptsByDefault, err = d.getEncryptionByDefault(ctx)
			}
			return err
		},
		func() (err error) { s.losesSriov, err = d.isSriovLost(ctx, i, image); return err },
	)
	return s, err
}

func (d *Driver) getEncryptionByDefault(ctx context.Context) (bool, error) {
	out, err := d.ec2.GetEbsEncryptionByDefault(ctx, &ec2.GetEbsEncryptionByDefaultInput{})
	if hasCode(err, "InvalidAction") { // Not every implementation of EC2 has the setting.
		return false, nil
	}
	return orZero(orZero(out).EbsEncryptionByDefault), classifyError(err)
}

// isSriovLost reports whether the instance has sriov-net support and the image lacks it. It reads the attribute, which DescribeInstances may omit.
func (d *Driver) isSriovLost(ctx context.Context, i types.Instance, image types.Image) (bool, error) {
	if orZero(image.SriovNetSupport) != "" {
		return false, nil
	}
	out, err := d.getInstanceAttribute(ctx, orZero(i.InstanceId), types.InstanceAttributeNameSriovNetSupport)
	if fault.CodeOf(err) == fault.Invalid { // Not every implementation of EC2 has the attribute.
		err = nil
	}
	return cmp.Or(orZero(i.SriovNetSupport), orZero(orZero(out.SriovNetSupport).Value)) != "", err
}

// listFindings reports what EC2 would reject, what a rollback could not undo, and what the swap loses.
func (s *rootSwap) listFindings() (findings []cloud.Finding) {
	id := orZero(s.instance.InstanceId)
	if reason := cmp.Or(s.findInstanceRestriction(), s.findBillingMismatch(), s.findFeatureMismatch()); reason != "" {
		findings = append(findings, cloud.Finding{Code: cloud.RootSwapUnsupported, Resource: id, Reason: reason})
	}
	if reason := cmp.Or(s.findEncryptionChange(), s.findBootModeChange()); reason != "" {
		findings = append(findings, cloud.Finding{Code: cloud.RootSwapIrreversible, Resource: id, Reason: reason})
	}
	// This is no RootSwapUnsupported, because EC2 may not enforce the rule everywhere, and rejects the task before it changes the root volume.
	if size, oldSize := orZero(s.imageRoot().VolumeSize), orZero(orZero(s.oldRoot).Size); size > 0 && size < oldSize {
		findings = append(findings, cloud.Finding{Code: cloud.RootVolumeShrinks, Resource: orZero(s.image.ImageId), Used: int(oldSize), Required: int(size)})
	}
	if orZero(s.instance.TpmSupport) != "" {
		findings = append(findings, cloud.Finding{Code: cloud.TPMReset, Resource: id, Feature: "NitroTPM"})
	}
	return findings
}

func (s *rootSwap) findInstanceRestriction() string {
	switch i := s.instance; {
	case i.RootDeviceType == types.DeviceTypeInstanceStore:
		return "it boots from instance store"
	case toServer(i).State == cloud.Stopped:
		return "it is stopped"
	case orZero(s.machine.BareMetal) && !strings.HasPrefix(string(i.InstanceType), "mac"):
		return "it is bare metal"
	}
	return ""
}

func (s *rootSwap) findBillingMismatch() string {
	codes := func(of []types.ProductCode) []string {
		return slices.Sorted(slices.Values(cloud.MapSlice(of, func(c types.ProductCode) string { return orZero(c.ProductCodeId) })))
	}
	switch i, image := s.instance, s.image; {
	case slices.ContainsFunc(image.ProductCodes, isMarketplace):
		return "the image is from AWS Marketplace"
	case orZero(i.UsageOperation) != orZero(image.UsageOperation), !slices.Equal(codes(i.ProductCodes), codes(image.ProductCodes)):
		return "the image has different billing information or product codes"
	}
	return ""
}

func (s *rootSwap) findFeatureMismatch() string {
	switch i, image := s.instance, s.image; {
	case orZero(i.EnaSupport) && !orZero(image.EnaSupport):
		return "it has ENA support, which the image lacks"
	case s.losesSriov:
		return "it has sriov-net support, which the image lacks"
	case orZero(i.TpmSupport) != "" && image.TpmSupport == "":
		return "it has NitroTPM support, which the image lacks"
	}
	return ""
}

// findBootModeChange describes a change of boot mode. The instance would keep the new mode after a rollback has restored its old root volume.
func (s *rootSwap) findBootModeChange() string {
	now, next := string(s.instance.CurrentInstanceBootMode), string(s.nextBootMode())
	if now == "" || next == "" || now == next {
		return ""
	}
	return fmt.Sprintf("the image would switch it from %s to %s, by which the old root may not boot", now, next)
}

// nextBootMode returns the instance's boot mode after the swap, or "" if the image does not set one.
func (s *rootSwap) nextBootMode() types.BootModeValues {
	switch {
	case s.image.BootMode != types.BootModeValuesUefiPreferred:
		return s.image.BootMode
	case slices.Contains(s.machine.SupportedBootModes, types.BootModeTypeUefi):
		return types.BootModeValuesUefi
	}
	return ""
}

func (s *rootSwap) findEncryptionChange() string {
	const consequence = ", and EC2 does not put the unencrypted old root back in place of an encrypted one"
	switch {
	case !s.isOldRootUnencrypted():
		return ""
	case orZero(s.imageRoot().Encrypted):
		return "the image is encrypted" + consequence
	case s.encryptsByDefault:
		return "EBS encryption by default is on" + consequence
	}
	return ""
}

// isOldRootUnencrypted is false if EC2 has omitted the attribute.
func (s *rootSwap) isOldRootUnencrypted() bool {
	encrypted := orZero(s.oldRoot).Encrypted
	return encrypted != nil && !*encrypted
}

func (s *rootSwap) imageRoot() types.EbsBlockDevice {
	for _, m := range s.image.BlockDeviceMappings {
		if parseSlot(orZero(m.DeviceName)) == parseSlot(orZero(s.image.RootDeviceName)) {
			return orZero(m.Ebs)
		}
	}
	return types.EbsBlockDevice{}
}
