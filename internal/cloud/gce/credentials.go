package gce

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/fault"
)

// findTokenSource returns the configured token or the application default credentials, and the project that those name, if any.
func (c Config) findTokenSource(ctx context.Context) (tokens oauth2.TokenSource, project string, err error) {
	if token := cmp.Or(c.Token, os.Getenv("GOOGLE_OAUTH_ACCESS_TOKEN")); token != "" {
		return oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token}), "", nil
	}
	// The token source keeps the context, and outlives this call. The preflight checks need the second scope, for other APIs.
	credentials, err := google.FindDefaultCredentials(context.WithoutCancel(ctx), compute.ComputeScope, compute.CloudPlatformScope)
	if err != nil {
		return nil, "", fault.Errorf(fault.Denied,
			"no usable Google credentials (%v); set GOOGLE_APPLICATION_CREDENTIALS for the worker, or run `gcloud auth application-default login`", err)
	}
	return credentials.TokenSource, credentials.ProjectID, nil
}

// authTransport adds a token to each request. After Google has rejected the token or refused to issue
// one, it reads the credentials again. Each URL names the project, so they cannot change the account.
type authTransport struct {
	tokens *apiclient.CredentialCache[oauth2.TokenSource]
	base   http.RoundTripper
}

func newAuthTransport(c Config, tokens oauth2.TokenSource) authTransport {
	reload := func(ctx context.Context, _ oauth2.TokenSource) (oauth2.TokenSource, error) {
		reloaded, _, err := c.findTokenSource(ctx)
		return reloaded, err
	}
	return authTransport{apiclient.NewCredentialCache(tokens, reload), c.Client.NewTransport(http.DefaultTransport, selectBucket)}
}

func (t authTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	tokens, err := t.tokens.Get(request.Context())
	if err != nil {
		return nil, err
	}
	response, err := (&oauth2.Transport{Source: tokens, Base: t.base}).RoundTrip(request)
	if _, isTokenError := errors.AsType[*oauth2.RetrieveError](err); isTokenError || err == nil && response.StatusCode == http.StatusUnauthorized {
		t.tokens.Invalidate()
	}
	return response, err
}
