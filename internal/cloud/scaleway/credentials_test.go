package scaleway_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud/scaleway"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/scalewaysim"
)

func TestARenewedKeyIsUsedOnlyForTheSameOrganization(t *testing.T) {
	const firstKey, otherKey = "5ec2e700-0000-4000-8000-000000000001", "5ec2e700-0000-4000-8000-000000000002"
	var isExpired atomic.Bool
	api := scalewaysim.New(sim.Options{})
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch key := r.Header.Get("X-Auth-Token"); {
		case key == otherKey:
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"security_groups":[{"organization":"another"}]}`)
			return
		case key == firstKey && !isExpired.Load():
			r.Header.Set("X-Auth-Token", scalewaysim.SecretKey)
		}
		api.ServeHTTP(w, r)
	}))
	defer endpoint.Close()
	file := filepath.Join(t.TempDir(), "config.yaml")
	writeKey := func(secretKey string) {
		require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, "profiles: {test: {access_key: %s, secret_key: %s}}", scalewaysim.AccessKey, secretKey), 0o600))
	}
	t.Setenv("SCW_CONFIG_PATH", file)
	writeKey(firstKey)
	driver, err := scaleway.New(t.Context(), scaleway.Config{Region: scalewaysim.Region, Profile: "test", Endpoint: endpoint.URL})
	require.NoError(t, err)
	assert.Equal(t, scalewaysim.Organization+"/"+scalewaysim.Region, driver.Properties().Account)
	server := api.Cloud.AddServer(sim.Server{})

	isExpired.Store(true)
	require.Equal(t, fault.Expired, fault.CodeOf(driver.StopServer(t.Context(), server)))
	writeKey(otherKey)
	require.ErrorContains(t, driver.StopServer(t.Context(), server), "another/"+scalewaysim.Region)
	writeKey(scalewaysim.SecretKey)
	require.NoError(t, driver.StopServer(t.Context(), server))
}
