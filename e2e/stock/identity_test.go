//go:build e2e

package stock_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func requireValue[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func TestARolloutMovesAddressesInterfacesAndTargetGroups(t *testing.T) {
	s, ctx := newDeployment(t), t.Context()
	old, volume, image := s.startWorkerAndServer()
	s.requireSuccess("Attach", `{"cloud":"aws","server":%q,"volumes":[{"id":%q}]}`, old, volume)
	requireValue(s.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{old}, Tags: []types.Tag{{Key: new("role"), Value: new("db")}}}))(t)
	address := requireValue(s.ec2.AllocateAddress(ctx, &ec2.AllocateAddressInput{Domain: types.DomainTypeVpc}))(t)
	requireValue(s.ec2.AssociateAddress(ctx, &ec2.AssociateAddressInput{AllocationId: address.AllocationId, InstanceId: &old}))(t)
	nic := requireValue(s.ec2.CreateNetworkInterface(ctx, &ec2.CreateNetworkInterfaceInput{SubnetId: s.getInstance(old).SubnetId}))(t).NetworkInterface.NetworkInterfaceId
	requireValue(s.ec2.AttachNetworkInterface(ctx, &ec2.AttachNetworkInterfaceInput{NetworkInterfaceId: nic, InstanceId: &old, DeviceIndex: new(int32(1))}))(t)
	settings := s.ec2.Options()
	balancers := elb.New(elb.Options{Region: region, BaseEndpoint: settings.BaseEndpoint, Credentials: settings.Credentials})
	group := requireValue(balancers.CreateTargetGroup(ctx, &elb.CreateTargetGroupInput{
		Name: new("db"), Port: new(int32(80)), Protocol: elbtypes.ProtocolEnumHttp, VpcId: s.getInstance(old).VpcId,
	}))(t).TargetGroups[0].TargetGroupArn
	requireValue(balancers.RegisterTargets(ctx, &elb.RegisterTargetsInput{TargetGroupArn: group, Targets: []elbtypes.TargetDescription{{Id: &old}}}))(t)

	result := s.requireSuccess("Rollout", `{"cloud":"aws","selector":{"role":"db"},"replace":{"image":%q,"keep_snapshots":"1s","allow_loss":["secondary_interfaces"]},"skip_health":true}`, *image).GetServers()[0]

	successor := result.GetServer()
	assert.Equal(t, old, result.GetPreviousServer())
	members := requireValue(balancers.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: group}))(t).TargetHealthDescriptions
	require.Len(t, members, 1)
	assert.Equal(t, successor, *members[0].Target.Id)
	addressed := requireValue(s.ec2.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{}))(t).Addresses[0].NetworkInterfaceId
	for index, id := range []*string{addressed, nic} {
		attachment := requireValue(s.ec2.DescribeNetworkInterfaces(ctx, &ec2.DescribeNetworkInterfacesInput{NetworkInterfaceIds: []string{*id}}))(t).NetworkInterfaces[0].Attachment
		assert.Equal(t, successor, *attachment.InstanceId)
		assert.EqualValues(t, index, *attachment.DeviceIndex)
	}

	require.NoError(t, os.WriteFile(filepath.Join(s.filesDirectory, "tags"), []byte("role: replica"), 0o600))
	s.requireSuccess("ReplaceInstance", `{"cloud":"aws","server":%q,"strategy":"in-place","metadata_from":"tags","skip_snapshot":true}`, successor)
	assert.Contains(t, s.getInstance(successor).Tags, types.Tag{Key: new("role"), Value: new("replica")})

	time.Sleep(time.Second)
	assert.Equal(t, 2, strings.Count(s.runBerth("snapshots", "--cloud", "aws", "--prune"), "deleted"))
	_, err := s.ec2.DescribeSnapshots(ctx, &ec2.DescribeSnapshotsInput{SnapshotIds: []string{result.GetSnapshots()[0].GetId()}})
	assert.ErrorContains(t, err, "NotFound")
}
