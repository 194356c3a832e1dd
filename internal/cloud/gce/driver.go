// Package gce is the driver for Google Compute Engine.
//
// A server's ID is "zone/number", because a successor takes over its name. A disk's ID is "zone/name" or "region/name".
package gce

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"time"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/fault"
)

// requestTimeout exceeds the two minutes for which ZoneOperations.Wait may block.
const requestTimeout = 150 * time.Second

// Config names a project. An empty field defaults to its environment variable.
type Config struct {
	// Project is the project's ID.
	Project string `yaml:"project"`
	// Endpoint is a URL that replaces the address of the Compute Engine API.
	Endpoint string `yaml:"endpoint"`
	// Client is set by the worker, from the cloud's rate_share.
	Client apiclient.Options `yaml:"-"`
	// Token, if set, is the access token to use instead of the default credentials.
	Token string `yaml:"-"`
	// Provider, if set, replaces "gce" in the IDs of locks and host keys. A simulator that shares a Temporal namespace
	// with real workers sets it, because an ID here is a zone and a name, which a real server may have too.
	Provider string `yaml:"-"`
}

// Driver implements cloud.Driver for one project.
type Driver struct {
	api *compute.Service
	// client sends the requests for which api has no method.
	client   *http.Client
	project  string
	provider string
	share    cloud.RateShare
	// images caches the source image of each server's boot disk, which saves a request in every poll.
	images *apiclient.Cache[bootDiskKey, string]
}

var _ interface {
	cloud.Driver
	cloud.GuestLocator
	cloud.Launcher
	cloud.ServerDeleter
	cloud.VolumeDeleter
	cloud.Snapshotter
	cloud.Protector
	cloud.AddressMover
	cloud.RootPreviewer
	cloud.RootCreator
	cloud.DeleteFlagSetter
	cloud.Renamer
	cloud.Resizer
	cloud.LoadBalancer
	cloud.PreflightChecker
	cloud.FailoverDriver
	cloud.TargetChecker
	cloud.VolumeModifier
	cloud.VolumeCopier
	cloud.InventoryReader
} = (*Driver)(nil)

// New finds the project and credentials. It sends nothing to Compute Engine.
func New(ctx context.Context, c Config) (*Driver, error) {
	c.Client = c.Client.WithDefaults()
	tokens, credentialsProject, err := c.findTokenSource(ctx)
	if err != nil {
		return nil, err
	}
	project := cmp.Or(c.Project, os.Getenv("GOOGLE_CLOUD_PROJECT"), os.Getenv("CLOUDSDK_CORE_PROJECT"), credentialsProject)
	if project == "" {
		return nil, fault.Errorf(fault.Denied, "no Google Cloud project is set; set GOOGLE_CLOUD_PROJECT for the worker, or project in berth.yaml")
	}
	client := &http.Client{Timeout: requestTimeout, Transport: newAuthTransport(c, tokens)}
	options := []option.ClientOption{option.WithHTTPClient(client)}
	if endpoint := cmp.Or(c.Endpoint, os.Getenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE")); endpoint != "" {
		options = append(options, option.WithEndpoint(endpoint))
	}
	api, err := compute.NewService(context.WithoutCancel(ctx), options...)
	if err != nil {
		return nil, fault.Errorf(fault.Invalid, "cannot create a Compute Engine client: %v", err)
	}
	return &Driver{
		api: api, client: client, project: project, provider: cmp.Or(c.Provider, "gce"),
		share: c.Client.RateLimiter.Share(), images: apiclient.NewCache[bootDiskKey, string](),
	}, nil
}

// Properties implements cloud.Driver. A server takes one change at a time, because an operation does not say which disk it is for.
func (d *Driver) Properties() cloud.Properties {
	return cloud.Properties{
		Provider: d.provider, Account: d.project, MaxConcurrentChanges: 1, ShowsChangesAsTasks: true, AttachesVolumesAtLaunch: true, RootSwap: cloud.SwapsStopped,
		// A poll is at most two requests of one quota group, and selectBucket allows each group 20 requests/s.
		ReadBatchSize: maxFilterValues, PollsPerSecond: d.share.ScaleRate(10),
	}
}
