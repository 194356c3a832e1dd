package worker

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/cloud/aws"
	"github.com/berth/berth/internal/cloud/gce"
	"github.com/berth/berth/internal/cloud/openstack"
	"github.com/berth/berth/internal/cloud/scaleway"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/guest/hostkeys"
	"github.com/berth/berth/internal/guest/ssh"
	"github.com/berth/berth/internal/guest/ssm"
)

// clouds opens each driver on first use, so that a worker needs credentials
// only for the clouds that it is asked about.
type clouds map[string]*lazyDriver

type lazyDriver struct {
	config Cloud
	// rateLimiter outlives each driver, so that it also bounds repeated attempts to open one.
	rateLimiter *apiclient.RateLimiter
	// keyStore has no Provider yet, because only the opened driver knows it. Without a Temporal client, host keys are not persisted.
	keyStore hostkeys.Store
	mu       sync.Mutex
	opened   openedCloud
}

type openedCloud struct {
	driver  cloud.Driver
	channel guest.Channel
}

func newClouds(configs map[string]Cloud, keyStore hostkeys.Store) clouds {
	all := clouds{}
	for name, config := range configs {
		keyStore.Cloud = name
		all[normalizeName(name)] = &lazyDriver{config: config, rateLimiter: apiclient.NewRateLimiter(config.RateShare), keyStore: keyStore}
	}
	return all
}

// GetDriver implements activities.Clouds.
func (c clouds) GetDriver(ctx context.Context, name string) (cloud.Driver, error) {
	opened, err := c.openCloud(ctx, name)
	if err != nil {
		return nil, err
	}
	return opened.driver, nil
}

// GetChannel implements activities.Clouds.
func (c clouds) GetChannel(ctx context.Context, name string) (guest.Channel, error) {
	opened, err := c.openCloud(ctx, name)
	if err != nil {
		return nil, err
	}
	return opened.channel, nil
}

// openCloud returns the cloud's driver, which it opens on first use. It opens the driver again after a failure,
// and while the driver cannot identify its account, as in a region without servers.
func (c clouds) openCloud(ctx context.Context, name string) (openedCloud, error) {
	lazy, ok := c[normalizeName(name)]
	if !ok {
		return openedCloud{}, fault.Errorf(fault.Unconfigured, "the worker has no cloud %q; choose one of %s, or add it to the worker's berth.yaml",
			name, strings.Join(slices.Sorted(maps.Keys(c)), ", "))
	}
	lazy.mu.Lock()
	defer lazy.mu.Unlock()
	if lazy.opened.driver == nil || lazy.opened.driver.Properties().Account == "" {
		driver, err := lazy.config.openDriver(ctx, lazy.rateLimiter)
		if err != nil {
			return openedCloud{}, err
		}
		lazy.opened = openedCloud{driver, lazy.config.newChannel(driver, lazy.keyStore)}
	}
	return lazy.opened, nil
}

// Open returns a new driver for the cloud, with rate limits of its own.
func (c Cloud) Open(ctx context.Context) (cloud.Driver, error) {
	return c.openDriver(ctx, apiclient.NewRateLimiter(c.RateShare))
}

func (c Cloud) openDriver(ctx context.Context, limiter *apiclient.RateLimiter) (cloud.Driver, error) {
	switch {
	case c.AWS != nil:
		config := *c.AWS
		config.Client.RateLimiter = limiter
		return aws.New(ctx, config)
	case c.GCE != nil:
		config := *c.GCE
		config.Client.RateLimiter = limiter
		return gce.New(ctx, config)
	case c.Scaleway != nil:
		config := *c.Scaleway
		config.Client.RateLimiter = limiter
		return scaleway.New(ctx, config)
	}
	config := *c.OpenStack
	config.Client.RateLimiter = limiter
	return openstack.New(ctx, config)
}

func (c Cloud) newChannel(driver cloud.Driver, keyStore hostkeys.Store) guest.Channel {
	locator, canLocate := driver.(cloud.GuestLocator)
	switch ec2, isAWS := driver.(*aws.Driver); {
	case c.channelName() == GuestSSH && canLocate:
		channel := ssh.New(*c.SSH, locator)
		if keyStore.Temporal != nil {
			keyStore.Provider = driver.Properties().Provider
			channel.KeyStore = keyStore
		}
		return channel
	case c.channelName() == GuestSSM && isAWS:
		return ssm.New(ec2.Settings(), c.RateShare)
	}
	return guest.None{}
}
