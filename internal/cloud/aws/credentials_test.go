package aws_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud/aws"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
)

func TestARenewedCredentialsFileIsUsedOnlyForTheSameAccount(t *testing.T) {
	api, otherAccount := ec2sim.New(sim.Options{}), ec2sim.New(sim.Options{})
	otherAccount.SetAccountID("999988887777")
	var isExpired atomic.Bool
	url := startHTTPServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch signature := r.Header.Get("Authorization"); {
		case strings.Contains(signature, "=other/"):
			otherAccount.ServeHTTP(w, r)
		case strings.Contains(signature, "=first/") && isExpired.Load():
			writeAPIError(w, "AuthFailure", "AWS was not able to validate the provided access credentials")
		default:
			api.ServeHTTP(w, r)
		}
	}))
	file := filepath.Join(t.TempDir(), "credentials")
	writeKey := func(accessKeyID string) {
		require.NoError(t, os.WriteFile(file, []byte("[default]\naws_secret_access_key = dummy\naws_access_key_id = "+accessKeyID), 0o600))
	}
	useEnvironment(t, api, "", "AWS_ENDPOINT_URL="+url, "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_SHARED_CREDENTIALS_FILE="+file)
	writeKey("first")
	driver, err := aws.New(t.Context(), aws.Config{})
	require.NoError(t, err)
	server := api.Cloud.AddServer(sim.Server{})

	isExpired.Store(true)
	requireFault(t, driver.StopServer(t.Context(), server), fault.Expired, "renew")
	writeKey("other")
	requireFault(t, driver.StopServer(t.Context(), server), fault.Expired, "999988887777")
	writeKey("second")
	require.NoError(t, driver.StopServer(t.Context(), server))
}

func TestAccountIsEqualWithAndWithoutSTS(t *testing.T) {
	const expected = ec2sim.AccountID + "/" + ec2sim.Region
	api := ec2sim.New(sim.Options{})
	useEnvironment(t, api, "")
	readAccount := func() string {
		driver, err := aws.New(t.Context(), aws.Config{})
		require.NoError(t, err)
		return driver.Properties().Account
	}
	assert.Equal(t, expected, readAccount(), "from STS")

	api.Cloud.InjectFault(sim.Fault{Op: sim.OpLogin, Kind: sim.Reject, Times: sim.Always})
	assert.Empty(t, readAccount(), "with neither STS nor an instance")

	api.Cloud.AddServer(sim.Server{})
	assert.Equal(t, expected, readAccount(), "from the owner of an instance")
}
