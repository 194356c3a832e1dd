package starter

import (
	"cmp"
	"context"
	"crypto/tls"
	"sync"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
)

// credentialsReloadInterval is how long credentials are reused before their files are read again.
const credentialsReloadInterval = 5 * time.Second

// loadClientOptions returns the options that Temporal's environment variables and temporal.toml give. A client with these
// options reads its API key and its certificate again while it runs, so that they can be rotated without a restart.
func loadClientOptions() (client.Options, error) {
	options, initial, err := loadSettings()
	if err != nil {
		return client.Options{}, err
	}
	cache := &credentialsCache{credentials: initial, readAt: time.Now()}
	if initial.apiKey != "" {
		options.Credentials = client.NewAPIKeyDynamicCredentials(func(context.Context) (string, error) { return cache.getCredentials().apiKey, nil })
	}
	if initial.certificate != nil {
		config := options.ConnectionOptions.TLS
		config.Certificates = nil
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return cache.getCredentials().certificate, nil
		}
	}
	return options, nil
}

type credentials struct {
	apiKey      string
	certificate *tls.Certificate
}

func loadSettings() (client.Options, credentials, error) {
	profile, err := envconfig.LoadClientConfigProfile(envconfig.LoadClientConfigProfileOptions{})
	if err != nil {
		return client.Options{}, credentials{}, err
	}
	options, err := profile.ToClientOptions(envconfig.ToClientOptionsRequest{})
	loaded := credentials{apiKey: profile.APIKey}
	if config := options.ConnectionOptions.TLS; config != nil && len(config.Certificates) > 0 {
		loaded.certificate = &config.Certificates[0]
	}
	return options, loaded, err
}

type credentialsCache struct {
	mutex       sync.Mutex
	credentials credentials
	readAt      time.Time
}

// getCredentials keeps the previous credentials while a file is missing or invalid, as it may be in the middle of a rotation.
func (c *credentialsCache) getCredentials() credentials {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if time.Since(c.readAt) > credentialsReloadInterval {
		c.readAt = time.Now()
		if _, loaded, err := loadSettings(); err == nil {
			c.credentials = credentials{cmp.Or(loaded.apiKey, c.credentials.apiKey), cmp.Or(loaded.certificate, c.credentials.certificate)}
		}
	}
	return c.credentials
}
