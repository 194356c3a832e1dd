package aws

import (
	"cmp"
	"context"
	"encoding/base64"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
)

// maxUserData is EC2's limit in bytes, before base64 encoding.
const maxUserData = 16 << 10

// launchBuilder holds the RunInstances request for a copy of an instance, and the reads that it is built from.
// The request is the same whether the source runs or is stopped, because EC2 rejects a client token that is repeated with other parameters.
type launchBuilder struct {
	spec cloud.LaunchSpec
	old  types.Instance
	// oldRoot is nil for an instance without an EBS root.
	oldRoot             *types.Volume
	oldMachine, machine instanceType
	image               types.Image
	assignsPublicIP     *bool
	interfaceTags       map[string]string

	request ec2.RunInstancesInput
	preview cloud.LaunchPreview
}

// prepareLaunch builds the request and its preview.
func (d *Driver) prepareLaunch(ctx context.Context, source types.Instance, spec cloud.LaunchSpec) (*launchBuilder, error) {
	b := &launchBuilder{spec: spec, old: source}
	if err := cloud.RunParallel(func() error { return d.readSource(ctx, b) }, func() error { return d.readCopiedSettings(ctx, b) }); err != nil {
		return nil, err
	}
	return b, b.buildRequest()
}

// preparePreview is prepareLaunch without the settings that no preview depends on, so its request must not be sent.
func (d *Driver) preparePreview(ctx context.Context, source types.Instance, spec cloud.LaunchSpec) (*launchBuilder, error) {
	b := &launchBuilder{spec: spec, old: source}
	if err := d.readSource(ctx, b); err != nil {
		return nil, err
	}
	return b, b.buildRequest()
}

func (b *launchBuilder) buildRequest() error {
	spec := b.spec
	tags, err := buildLaunchTags(b.old, spec)
	if err != nil {
		return err
	}
	b.preview = cloud.LaunchPreview{Image: orZero(b.image.ImageId), FreeTagCount: maxTags - len(selectUserTags(b.old.Tags))}
	b.preview.Differs = b.preview.Image != toServer(b.old).Image || !b.keepsInstanceType()
	b.preview.AddFindings(inspectImage(b.image)...)
	b.machine.addImageCompatibility(&b.preview, b.image, b.oldMachine.isENAReported(b.old))
	b.preview.AddLimits(
		cloud.Limit{Code: cloud.UserDataLimit, Required: len(spec.UserData), Maximum: maxUserData},
		newTagLimit(spec.SourceServerID, len(tags)-len(spec.Tags), len(spec.Tags)),
	)

	r := &b.request
	r.MinCount, r.MaxCount, r.ClientToken = new(int32(1)), new(int32(1)), nilIfZero(spec.Token)
	r.ImageId, r.InstanceType = b.image.ImageId, b.machine.InstanceType
	r.TagSpecifications = newTagSpecification(types.ResourceTypeInstance, tags)
	b.copyIdentity()
	b.copyPlacement()
	b.copyHardware()
	b.copyNetwork()
	b.mapBlockDevices()
	b.preview.HasUserData = r.UserData != nil
	return nil
}

func newTagLimit(serverID string, userTagCount, ownTagCount int) cloud.Limit {
	return cloud.Limit{Code: cloud.TagLimit, Resource: serverID, Feature: "tags", Used: userTagCount, Required: ownTagCount, Maximum: maxTags}
}

func (d *Driver) readSource(ctx context.Context, b *launchBuilder) error {
	return cloud.RunParallel(
		func() (err error) {
			b.image, err = d.findImage(ctx, cmp.Or(b.spec.Image, toServer(b.old).Image))
			return err
		},
		func() error { return d.readInstanceTypes(ctx, b) },
		func() (err error) { b.oldRoot, err = d.getRootVolume(ctx, b.old); return err },
		func() (err error) { b.assignsPublicIP, err = d.getPublicIPSetting(ctx, b.old); return err },
		func() (err error) { b.request.UserData, err = d.getUserData(ctx, b.spec); return err },
	)
}

func (d *Driver) readCopiedSettings(ctx context.Context, b *launchBuilder) error {
	return cloud.RunParallel(
		func() (err error) { b.interfaceTags, err = d.getInterfaceTags(ctx, b.old); return err },
		func() error {
			out, err := d.getInstanceAttribute(ctx, b.spec.SourceServerID, types.InstanceAttributeNameInstanceInitiatedShutdownBehavior)
			b.request.InstanceInitiatedShutdownBehavior = types.ShutdownBehavior(orZero(orZero(out.InstanceInitiatedShutdownBehavior).Value))
			return err
		},
	)
}

func (d *Driver) readInstanceTypes(ctx context.Context, b *launchBuilder) (err error) {
	if b.oldMachine, err = d.getInstanceType(ctx, string(b.old.InstanceType)); err != nil {
		return err
	}
	if b.machine, err = d.getInstanceType(ctx, cmp.Or(b.spec.Type, string(b.old.InstanceType))); err != nil {
		return err
	}
	if !orZero(b.oldMachine.BurstablePerformanceSupported) || !orZero(b.machine.BurstablePerformanceSupported) {
		return nil
	}
	out, err := d.ec2.DescribeInstanceCreditSpecifications(ctx,
		&ec2.DescribeInstanceCreditSpecificationsInput{InstanceIds: []string{b.spec.SourceServerID}})
	for _, credits := range orZero(out).InstanceCreditSpecifications {
		b.request.CreditSpecification = &types.CreditSpecificationRequest{CpuCredits: credits.CpuCredits}
	}
	return classifyError(err)
}

// getUserData returns the new server's user data in base64, which is how EC2 both returns and accepts it.
func (d *Driver) getUserData(ctx context.Context, spec cloud.LaunchSpec) (*string, error) {
	if spec.UserData != nil {
		return nilIfZero(base64.StdEncoding.EncodeToString(spec.UserData)), nil
	}
	out, err := d.getInstanceAttribute(ctx, spec.SourceServerID, types.InstanceAttributeNameUserData)
	return nilIfZero(orZero(orZero(out.UserData).Value)), err
}

func (b *launchBuilder) keepsInstanceType() bool { return b.machine.InstanceType == b.old.InstanceType }

// addServerFinding adds a finding about the source server.
func (b *launchBuilder) addServerFinding(finding cloud.Finding) {
	finding.Resource = b.spec.SourceServerID
	b.preview.AddFindings(finding)
}
