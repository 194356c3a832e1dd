package aws

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
)

// PreviewLaunch implements cloud.Launcher.
func (d *Driver) PreviewLaunch(ctx context.Context, spec cloud.LaunchSpec) (cloud.LaunchPreview, error) {
	source, err := d.getInstance(ctx, spec.SourceServerID)
	if err != nil {
		return cloud.LaunchPreview{}, err
	}
	var b *launchBuilder
	var found references
	var scope string
	typeName := cmp.Or(spec.Type, string(source.InstanceType))
	findings, err := cloud.CollectFindings(
		func() (_ []cloud.Finding, err error) {
			b, err = d.preparePreview(ctx, source, spec)
			return nil, err
		},
		func() ([]cloud.Finding, error) { return d.inspectOffering(ctx, typeName, toServer(source).Zone) },
		func() ([]cloud.Finding, error) { return d.inspectKeyPair(ctx, source) },
		func() ([]cloud.Finding, error) {
			// One read serves both purposes, because the data volumes are usually the source's own.
			dataIDs := cloud.MapSlice(spec.Volumes, func(a cloud.Attachment) string { return a.Volume })
			volumes, err := d.volumes.GetMany(ctx, slices.Concat(listVolumeIDs(source), dataIDs))
			if err != nil {
				return nil, classifyError(err)
			}
			scope = getPermissionScope(source, selectVolumes(volumes, listVolumeIDs(source)))
			return d.inspectDataVolumes(ctx, typeName, selectVolumes(volumes, dataIDs))
		},
		func() (_ []cloud.Finding, err error) {
			found, err = d.findReferences(ctx, source)
			return found.findings, err
		},
	)
	if err != nil {
		return cloud.LaunchPreview{}, err
	}
	if b.needsTemporaryAddress() {
		for index := range found.elasticIPs {
			found.elasticIPs[index].Details = json.RawMessage(temporaryAddressDetails)
		}
	}
	preview := b.preview
	preview.AddFindings(findings...)
	preview.PermissionScope, preview.Memberships = scope, found.memberships
	preview.Addresses = slices.Concat(preview.Addresses, found.elasticIPs, found.routes)
	return preview, nil
}

func selectVolumes(volumes []types.Volume, ids []string) []types.Volume {
	return cloud.FilterSlice(volumes, func(v types.Volume) bool { return slices.Contains(ids, orZero(v.VolumeId)) })
}

// inspectKeyPair reports a key pair that was deleted after the instance was launched with it.
func (d *Driver) inspectKeyPair(ctx context.Context, old types.Instance) ([]cloud.Finding, error) {
	name := orZero(old.KeyName)
	if name == "" {
		return nil, nil
	}
	out, err := d.ec2.DescribeKeyPairs(ctx, &ec2.DescribeKeyPairsInput{Filters: []types.Filter{newFilter("key-name", name)}})
	if err != nil || len(out.KeyPairs) > 0 {
		return nil, classifyError(err)
	}
	return []cloud.Finding{{Code: cloud.KeyPairMissing, Resource: orZero(old.InstanceId), Related: name, Command: "aws ec2 import-key-pair"}}, nil
}

// inspectDataVolumes reports the volumes that could not be attached to the new server, which runs by then.
func (d *Driver) inspectDataVolumes(ctx context.Context, typeName string, volumes []types.Volume) ([]cloud.Finding, error) {
	machine, err := d.getInstanceType(ctx, typeName)
	if err != nil {
		return nil, err
	}
	return d.inspectVolumes(ctx, machine, cloud.MapSlice(volumes, toVolume), cloud.ReattachNeedsStop)
}

// getPermissionScope returns a digest of the resources and settings that a policy can make a launch depend on.
// Tags count only by their keys, because values such as the name differ for each member of a rollout.
func getPermissionScope(i types.Instance, volumes []types.Volume) string {
	const length = 16
	keys := slices.Compact(slices.Sorted(slices.Values(cloud.MapSlice(volumes, func(v types.Volume) string { return orZero(v.KmsKeyId) }))))
	nic, placement := getPrimaryInterface(i), orZero(i.Placement)
	return apiclient.HashParts(length, slices.Concat(
		[]string{
			orZero(nic.SubnetId), orZero(orZero(i.IamInstanceProfile).Arn), orZero(i.KeyName),
			orZero(placement.GroupName), string(placement.Tenancy), string(orZero(i.MetadataOptions).HttpTokens),
		},
		keys, listSecurityGroups(nic), slices.Sorted(maps.Keys(selectUserTags(i.Tags))),
		cloud.MapSlice(i.Licenses, func(l types.LicenseConfiguration) string { return orZero(l.LicenseConfigurationArn) }),
	)...)
}
