// Package aws is the driver for Amazon EC2, EBS and target groups.
package aws

import (
	"context"
	"slices"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/servicequotas"

	"github.com/berth/berth/internal/batch"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
)

// maxAttachments is the highest volume limit of any instance type. EC2 can attach or detach that many concurrently.
const maxAttachments = 128

// Config names an account and region. An empty field defaults to the SDK's environment variables and configuration files.
type Config struct {
	// Region is the region, such as eu-west-1.
	Region string `yaml:"region"`
	// Profile is a profile of the shared configuration files.
	Profile string `yaml:"profile"`
	// Endpoint is a URL that replaces the addresses of the AWS APIs.
	Endpoint string `yaml:"endpoint"`
	// NoTargetGroups stops berth from reading or changing the server's memberships of load balancers' target groups.
	NoTargetGroups bool `yaml:"no_target_groups"`
	// Client is set by the worker, from the cloud's rate_share.
	Client apiclient.Options `yaml:"-"`
	// Credentials, if set, are used instead of the environment and the configuration files.
	Credentials *Credentials `yaml:"-"`
}

// Credentials are a fixed access key.
type Credentials struct{ AccessKeyID, SecretAccessKey string }

// Driver implements cloud.Driver for one account in one region.
type Driver struct {
	ec2      *ec2.Client
	elb      *elb.Client
	kms      *kms.Client
	quotas   *servicequotas.Client
	settings sdk.Config
	account  string

	instances     *batch.Reader[types.Instance]
	volumes       *batch.Reader[types.Volume]
	snapshots     *batch.Reader[types.Snapshot]
	modifications *batch.Reader[modificationHistory]

	share          cloud.RateShare
	noTargetGroups bool
	targetCache    targetCache
	// instanceTypes is keyed by the type's name. marketplace says by volume ID whether the volume has a Marketplace product code.
	instanceTypes *apiclient.Cache[string, instanceType]
	marketplace   *apiclient.Cache[string, bool]
	// passTimes belongs to checkSubject.
	passTimes *apiclient.Cache[string, time.Time]
}

var _ interface {
	cloud.Driver
	cloud.GuestLocator
	cloud.Launcher
	cloud.StagedLauncher
	cloud.Resizer
	cloud.PreflightChecker
	cloud.ServerDeleter
	cloud.VolumeDeleter
	cloud.Snapshotter
	cloud.SnapshotSetCreator
	cloud.SnapshotSetTagger
	cloud.VolumeModifier
	cloud.VolumeCopier
	cloud.InventoryReader
	cloud.Protector
	cloud.AddressMover
	cloud.RootPreviewer
	cloud.Reimager
	cloud.DeleteFlagSetter
	cloud.ForcedDetacher
	cloud.InterfaceMover
	cloud.LoadBalancer
	cloud.FailoverDriver
	cloud.TargetChecker
} = (*Driver)(nil)

// New finds the region and credentials, and reads the ID of the account.
func New(ctx context.Context, c Config) (*Driver, error) {
	c.Client = c.Client.WithDefaults()
	settings, err := c.loadSettings(ctx)
	if err != nil {
		return nil, err
	}
	account, err := readAccount(ctx, settings)
	if err != nil {
		return nil, err
	}
	source, err := newCredentialSource(ctx, c, settings, account)
	if err != nil {
		return nil, err
	}
	settings.Credentials, settings.APIOptions = source, append(settings.APIOptions, source.addMiddleware)
	checked := settings.Copy()
	checked.APIOptions = append(slices.Clone(settings.APIOptions), addResponseCheck)
	d := &Driver{
		ec2: ec2.NewFromConfig(checked), elb: elb.NewFromConfig(checked), kms: kms.NewFromConfig(settings), quotas: servicequotas.NewFromConfig(settings),
		settings: settings, account: account,
		share: c.Client.RateLimiter.Share(), noTargetGroups: c.NoTargetGroups,
		instanceTypes: apiclient.NewCache[string, instanceType](), marketplace: apiclient.NewCache[string, bool](), passTimes: apiclient.NewCache[string, time.Time](),
	}
	d.instances = newBatchReader(d.share, d.describeAllInstances, "instance-id", func(i types.Instance) *string { return i.InstanceId })
	d.volumes = newBatchReader(d.share, d.describeVolumes, "volume-id", func(v types.Volume) *string { return v.VolumeId })
	d.snapshots = newBatchReader(d.share, d.describeSnapshots, "snapshot-id", func(s types.Snapshot) *string { return s.SnapshotId })
	d.modifications = newBatchReader(d.share, d.describeModifications, "volume-id", func(h modificationHistory) *string { return &h.volumeID })
	return d, nil
}

// Settings returns the settings for a client of another AWS service. It gets the same account and rate limiter, and no retries.
func (d *Driver) Settings() sdk.Config { return d.settings }

// Properties implements cloud.Driver.
func (d *Driver) Properties() cloud.Properties {
	return cloud.Properties{
		Provider: "aws", Account: d.account, MaxConcurrentChanges: maxAttachments, RootSwap: cloud.SwapsLive, EventuallyConsistent: true, CutsSnapshotsAtCall: true,
		// 8 requests/s is under half of a Describe action's refill rate of 20/s, which the whole account shares.
		ReadBatchSize: maxFilterValues, PollsPerSecond: d.share.ScaleRate(8),
	}
}
