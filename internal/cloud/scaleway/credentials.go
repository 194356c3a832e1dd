package scaleway

import (
	"context"
	"net/http"

	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	"github.com/scaleway/scaleway-sdk-go/scw"

	"github.com/berth/berth/internal/cloud/apiclient"
)

// readAccount returns "ORGANIZATION_ID/REGION". The profile's default project and organization are optional, and
// do not limit what a key sees, so the ID comes from a security group: every server has one, and it outlives
// the server. It returns "" if the key sees no security group, and therefore no server, in the region.
func (c Config) readAccount(ctx context.Context, profile *scw.Profile, region scw.Region) (string, error) {
	client, err := c.newClient(profile, c.newTransport())
	if err != nil {
		return "", err
	}
	for _, zone := range region.GetZones() {
		request := &instance.ListSecurityGroupsRequest{Zone: zone, PerPage: new(uint32(1))}
		list, err := instance.NewAPI(client).ListSecurityGroups(request, scw.WithContext(ctx))
		if err != nil {
			return "", classifyError(err)
		}
		if len(list.SecurityGroups) > 0 {
			return list.SecurityGroups[0].Organization + "/" + string(region), nil
		}
	}
	return "", nil
}

// newKeyCache returns a cache of the API key, which accepts a new key only for the same account.
func (c Config) newKeyCache(profile *scw.Profile, region scw.Region, account string) *apiclient.CredentialCache[Credentials] {
	return apiclient.NewCredentialCache(getCredentials(profile), func(ctx context.Context, previousKey Credentials) (Credentials, error) {
		reloaded, err := c.loadProfile()
		if err != nil || getCredentials(reloaded) == previousKey {
			return previousKey, err
		}
		renewedAccount, err := c.readAccount(ctx, reloaded, region)
		if err != nil {
			return previousKey, err
		}
		return getCredentials(reloaded), apiclient.CheckSameAccount(account, renewedAccount)
	})
}

func getCredentials(profile *scw.Profile) Credentials {
	return Credentials{AccessKey: *profile.AccessKey, SecretKey: *profile.SecretKey}
}

// authTransport sends the current secret key with each request, because the SDK's client keeps its first one.
type authTransport struct {
	keys *apiclient.CredentialCache[Credentials]
	base http.RoundTripper
}

func (t authTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	key, err := t.keys.Get(request.Context())
	if err != nil {
		return nil, err
	}
	// A request that follows a redirect keeps the headers that net/http has chosen for it.
	if request.Response == nil {
		request = request.Clone(request.Context())
		request.Header.Set("X-Auth-Token", key.SecretKey)
	}
	response, err := t.base.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		t.keys.Invalidate()
	}
	return response, err
}
