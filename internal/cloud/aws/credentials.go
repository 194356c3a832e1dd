package aws

import (
	"context"
	"errors"
	"net"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/ssocreds"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"

	"net/http"

	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/fault"
)

// credentialsTimeout bounds the SDK's search for credentials. Its last source is the
// instance metadata service, which never responds outside EC2.
const credentialsTimeout = 8 * time.Second

// loadSettings returns the SDK's settings, with rate limits and without retries. It
// retrieves the credentials once, to check that there are any.
func (c Config) loadSettings(ctx context.Context) (settings sdk.Config, err error) {
	if key := c.Credentials; key != nil {
		settings.Region = c.Region
		settings.Credentials = credentials.NewStaticCredentialsProvider(key.AccessKeyID, key.SecretAccessKey, "")
	} else {
		settings, err = config.LoadDefaultConfig(ctx, config.WithRegion(c.Region), config.WithSharedConfigProfile(c.Profile))
		if err != nil {
			return settings, fault.Errorf(fault.Denied,
				"cannot load the AWS settings: %v; check the profile in berth.yaml or AWS_PROFILE, and ~/.aws/config", err)
		}
	}
	if settings.Region == "" {
		return settings, fault.Errorf(fault.Denied,
			"no AWS region is set; set AWS_REGION for the worker, or region in berth.yaml")
	}
	settings.Retryer, settings.RetryMaxAttempts = func() sdk.Retryer { return sdk.NopRetryer{} }, 0
	settings.Logger = logging.Nop{}
	settings.APIOptions = append(settings.APIOptions, newRateLimitMiddleware(c.Client.RateLimiter))
	if c.Client.Transport != nil {
		settings.HTTPClient = &http.Client{Transport: c.Client.Transport}
	} else if settings.HTTPClient == nil {
		settings.HTTPClient = awshttp.NewBuildableClient()
	}
	settings.HTTPClient = plainBodyClient{settings.HTTPClient}
	if c.Endpoint != "" {
		// ConfigSources is cleared so that the SDK cannot prefer an endpoint from the environment.
		settings.BaseEndpoint, settings.ConfigSources = &c.Endpoint, nil
	}
	ctx, cancel := context.WithTimeout(ctx, credentialsTimeout)
	defer cancel()
	_, err = settings.Credentials.Retrieve(ctx)
	if _, isSessionExpired := errors.AsType[*ssocreds.InvalidTokenError](err); isSessionExpired || hasExpiredCredentials(err) {
		return settings, newCredentialsError(fault.Expired, err)
	}
	return settings, newCredentialsError(fault.Denied, err)
}

// credentialSource provides the credentials of every request. After AWS has rejected them it loads
// the SDK's settings again, because the SDK keeps a key from ~/.aws/credentials for as long as it runs.
type credentialSource struct {
	cache *apiclient.CredentialCache[credentialProvider]
}

// credentialProvider is one of the SDK's providers, and the access key that it returned when it was loaded.
type credentialProvider struct {
	sdk.CredentialsProvider
	accessKeyID string
}

func newCredentialSource(ctx context.Context, c Config, settings sdk.Config, account string) (credentialSource, error) {
	initial, err := newCredentialProvider(ctx, settings)
	reload := func(ctx context.Context, previous credentialProvider) (credentialProvider, error) {
		reloaded, err := c.loadSettings(ctx)
		if err != nil {
			return previous, err
		}
		// The driver's clients keep the region that they were created with.
		reloaded.Region = settings.Region
		provider, err := newCredentialProvider(ctx, reloaded)
		if err != nil || provider.accessKeyID == previous.accessKeyID {
			return provider, err
		}
		renewedAccount, err := readAccount(ctx, reloaded)
		if err != nil {
			return previous, err
		}
		return provider, apiclient.CheckSameAccount(account, renewedAccount)
	}
	return credentialSource{apiclient.NewCredentialCache(initial, reload)}, err
}

func newCredentialProvider(ctx context.Context, settings sdk.Config) (credentialProvider, error) {
	key, err := settings.Credentials.Retrieve(ctx)
	return credentialProvider{settings.Credentials, key.AccessKeyID}, newCredentialsError(fault.Expired, err)
}

// Retrieve implements sdk.CredentialsProvider.
func (s credentialSource) Retrieve(ctx context.Context) (sdk.Credentials, error) {
	provider, err := s.cache.Get(ctx)
	if err != nil {
		return sdk.Credentials{}, err
	}
	key, err := provider.Retrieve(ctx)
	if _, isNetworkError := errors.AsType[net.Error](err); isNetworkError || ctx.Err() != nil {
		return key, newCredentialsError(fault.Unavailable, err)
	}
	if err != nil {
		s.cache.Invalidate()
	}
	return key, newCredentialsError(fault.Expired, err)
}

// addMiddleware adds the middleware that invalidates the cached credentials when any AWS service rejects them.
func (s credentialSource) addMiddleware(stack *middleware.Stack) error {
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("berth.InvalidateCredentials", func(
		ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler,
	) (middleware.InitializeOutput, middleware.Metadata, error) {
		out, metadata, err := next.HandleInitialize(ctx, in)
		if hasExpiredCredentials(err) {
			s.cache.Invalidate()
		}
		return out, metadata, err
	}), middleware.After)
}

func hasExpiredCredentials(err error) bool {
	rejection, ok := errors.AsType[smithy.APIError](err)
	return ok && isExpiryCode(rejection.ErrorCode(), rejection.ErrorMessage())
}

// newCredentialsError returns nil if cause is nil.
func newCredentialsError(code fault.Code, cause error) error {
	if cause == nil {
		return nil
	}
	reason := cause.Error()
	if _, ok := errors.AsType[*processcreds.ProviderError](cause); ok {
		reason = "credential_process failed" // The SDK's error quotes the process's output.
	}
	return fault.Errorf(code, "no usable AWS credentials (%s); give the worker AWS_ACCESS_KEY_ID and "+
		"AWS_SECRET_ACCESS_KEY, a profile or an instance role, or renew its session with `aws sso login`", reason)
}
