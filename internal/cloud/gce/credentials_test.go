package gce_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud/gce"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/gcesim"
)

func TestARenewedCredentialsFileIsUsed(t *testing.T) {
	var isRevoked atomic.Bool
	api, routes := gcesim.New(sim.Options{}), http.NewServeMux()
	routes.Handle("/", api)
	routes.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if isRevoked.Load() && r.FormValue("refresh_token") == "first" {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, `{"error":"invalid_grant"}`)
			return
		}
		// A token that lasts one second is renewed for each request.
		fmt.Fprintf(w, `{"access_token":%q,"expires_in":1}`, gcesim.Token)
	})
	endpoint := httptest.NewServer(routes)
	defer endpoint.Close()
	file := filepath.Join(t.TempDir(), "credentials.json")
	writeRefreshToken := func(token string) {
		content := fmt.Appendf(nil, `{"type":"authorized_user","client_id":"dummy","refresh_token":%q,"token_uri":%q}`, token, endpoint.URL+"/token")
		require.NoError(t, os.WriteFile(file, content, 0o600))
	}
	t.Setenv("GOOGLE_OAUTH_ACCESS_TOKEN", "")
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", file)
	writeRefreshToken("first")
	driver, err := gce.New(t.Context(), gce.Config{Project: gcesim.Project, Endpoint: gcesim.BuildEndpoint(endpoint.URL)})
	require.NoError(t, err)
	listServers := func() error {
		_, err := driver.ListServers(t.Context())
		return err
	}
	require.NoError(t, listServers())

	isRevoked.Store(true)
	require.Equal(t, fault.Expired, fault.CodeOf(listServers()))
	writeRefreshToken("second")
	require.NoError(t, listServers())
}
