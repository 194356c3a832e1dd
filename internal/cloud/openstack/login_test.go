package openstack_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/openstack"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/openstacksim"
)

// setEnv sets these OS_* variables and clears all others. A later value overrides an earlier one.
func setEnv(t *testing.T, base []string, more ...string) {
	for _, pair := range os.Environ() {
		if key, _, _ := strings.Cut(pair, "="); strings.HasPrefix(key, "OS_") {
			t.Setenv(key, "")
		}
	}
	for _, pair := range append(base, more...) {
		key, value, _ := strings.Cut(pair, "=")
		t.Setenv(key, value)
	}
}

func writeFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestLoginFromAnOpenrcFile(t *testing.T) {
	_, url := startSimulator(t)
	for name, variables := range map[string][]string{
		"as it is":                nil,
		"domains by name and ID":  {"OS_USER_DOMAIN_ID=default", "OS_PROJECT_DOMAIN_ID=default"},
		"no domains":              {"OS_USER_DOMAIN_NAME=", "OS_PROJECT_DOMAIN_NAME="},
		"a stray general domain":  {"OS_DOMAIN_ID=other"},
		"a tenant":                {"OS_PROJECT_NAME=", "OS_TENANT_NAME=" + openstacksim.Project},
		"a URL without a version": {"OS_AUTH_URL=" + strings.TrimSuffix(openstacksim.BuildAuthURL(url), "/v3")},
		"an application credential": {
			"OS_USERNAME=", "OS_PASSWORD=stale", "OS_APPLICATION_CREDENTIAL_ID=" + openstacksim.ApplicationID,
			"OS_APPLICATION_CREDENTIAL_SECRET=" + openstacksim.ApplicationSecret,
		},
	} {
		t.Run(name, func(t *testing.T) {
			setEnv(t, openstacksim.BuildEnv(url), variables...)
			_, err := openstack.New(t.Context(), openstack.Config{})
			require.NoError(t, err)
		})
	}
}

func TestBadSettingsAreDeniedWithTheirCause(t *testing.T) {
	_, url := startSimulator(t)
	for variable, cause := range map[string]string{
		"OS_AUTH_URL=":                      "OS_AUTH_URL",
		"OS_AUTH_URL=keystone":              "auth URL",
		"OS_AUTH_URL=" + url + "/wrong":     "auth URL",
		"OS_USERNAME=":                      "OS_USERNAME",
		"OS_PASSWORD=":                      "OS_PASSWORD",
		"OS_PROJECT_NAME=":                  "OS_PROJECT_NAME",
		"OS_APPLICATION_CREDENTIAL_ID=some": "OS_APPLICATION_CREDENTIAL_SECRET",
		"OS_PASSWORD=" + secret:             "check the user, password",
		"OS_PROJECT_DOMAIN_NAME=other":      "domains",
		"OS_REGION_NAME=elsewhere":          "elsewhere",
		"OS_INTERFACE=internal":             "internal",
		"OS_CACERT=absent.pem":              "absent.pem",
	} {
		t.Run(cause, func(t *testing.T) {
			setEnv(t, openstacksim.BuildEnv(url), variable)
			_, err := openstack.New(t.Context(), openstack.Config{})
			requireFault(t, err, fault.Denied, cause)
		})
	}
}

func TestLoginFromCloudsYAML(t *testing.T) {
	_, url := startSimulator(t)
	setEnv(t, nil, "OS_PASSWORD="+openstacksim.Password, "OS_CLOUD=lab", "OS_CLIENT_CONFIG_FILE="+writeFile(t, fmt.Sprintf(
		"clouds:\n  empty: {}\n  lab:\n    region_name: elsewhere\n    auth: {auth_url: %q, username: %s, project_name: %s, user_domain_name: %s}",
		openstacksim.BuildAuthURL(url), openstacksim.Username, openstacksim.Project, openstacksim.Domain)))

	_, err := openstack.New(t.Context(), openstack.Config{Region: openstacksim.Region})
	require.NoError(t, err)
	_, err = openstack.New(t.Context(), openstack.Config{})
	requireFault(t, err, fault.Denied, "elsewhere")
	_, err = openstack.New(t.Context(), openstack.Config{Cloud: "absent"})
	requireFault(t, err, fault.Denied, "not found")
	_, err = openstack.New(t.Context(), openstack.Config{Cloud: "empty"})
	requireFault(t, err, fault.Denied, "no auth section")

	t.Setenv("OS_CLIENT_CONFIG_FILE", writeFile(t, "clouds: {lab: {auth: "+secret+"}}"))
	_, err = openstack.New(t.Context(), openstack.Config{})
	requireFault(t, err, fault.Denied, "line 1")
	assert.NotContains(t, err.Error(), secret[:6])
}

func TestCloudsYAMLMayHaveAVendorProfileAndAListOfRegions(t *testing.T) {
	_, url := startSimulator(t)
	auth := fmt.Sprintf("{auth_url: %q, username: %s, password: %s, project_name: %s}",
		openstacksim.BuildAuthURL(url), openstacksim.Username, openstacksim.Password, openstacksim.Project)
	setEnv(t, nil, "XDG_CONFIG_HOME="+t.TempDir(), "OS_CLIENT_CONFIG_FILE="+writeFile(t, fmt.Sprintf(`clouds:
  complete: {profile: vendor, auth: %s}
  incomplete: {profile: vendor, auth: {username: berth}}
  names: {regions: [elsewhere, RegionOne], auth: %[1]s}
  objects: {regions: [{name: elsewhere, values: {interface: public}}], auth: %[1]s}
  chosen: {region_name: RegionOne, regions: [elsewhere], auth: %[1]s}`, auth)))

	for _, config := range []openstack.Config{{Cloud: "complete"}, {Cloud: "chosen"}, {Cloud: "names", Region: openstacksim.Region}} {
		_, err := openstack.New(t.Context(), config)
		require.NoError(t, err, config.Cloud)
	}
	for name, expected := range map[string]string{"incomplete": "auth URL", "names": `region "elsewhere"`, "objects": `region "elsewhere"`} {
		_, err := openstack.New(t.Context(), openstack.Config{Cloud: name})
		requireFault(t, err, fault.Denied, expected)
	}
}

func TestExplicitCredentialsOverrideTheEnvironment(t *testing.T) {
	_, url := startSimulator(t)
	setEnv(t, nil, "OS_CLOUD=absent", "OS_REGION_NAME=elsewhere", "OS_INTERFACE=admin", "OS_CACERT=absent.pem")
	_, err := openstack.New(t.Context(), openstack.Config{Credentials: newCredentials(url)})
	require.NoError(t, err)
}

func TestAPrivateAuthorityIsTrustedOnlyWhenNamed(t *testing.T) {
	server := httptest.NewTLSServer(openstacksim.New(sim.Options{}))
	defer server.Close()
	setEnv(t, openstacksim.BuildEnv(server.URL))
	_, err := openstack.New(t.Context(), openstack.Config{})
	requireFault(t, err, fault.Denied, "OS_CACERT")

	t.Setenv("OS_CACERT", writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))))
	driver, err := openstack.New(t.Context(), openstack.Config{})
	require.NoError(t, err)
	_, err = driver.GetServers(t.Context(), []string{absentID})
	require.NoError(t, err)
}

func TestKeystoneBeingDownIsNotDenied(t *testing.T) {
	api, url := startSimulator(t)
	for _, code := range []sim.FaultKind{sim.Outage, sim.LoseResponse} {
		api.Cloud.InjectFault(sim.Fault{Op: sim.OpLogin, Kind: code, Times: 1})
		_, err := openstack.New(t.Context(), openstack.Config{Credentials: newCredentials(url)})
		requireFault(t, err, fault.Unavailable, "Keystone")
	}
}

func TestAnExpiredTokenIsRenewed(t *testing.T) {
	f := newFixture(t, sim.Options{})
	id := f.Cloud.AddServer(sim.Server{})
	f.ExpireTokens()
	require.NoError(t, f.driver.StopServer(t.Context(), id))
	assert.Equal(t, 1, f.Cloud.CountChanges(sim.OpStop))

	f.ExpireTokens()
	f.Cloud.InjectFault(sim.Fault{Op: sim.OpLogin, Kind: sim.Deny, Times: 1})
	requireFault(t, f.driver.StartServer(t.Context(), id), fault.Expired, "password")
	assert.Equal(t, cloud.Stopped, f.getServer(id).State)
}

func TestANewLoginReadsTheSettingsAgain(t *testing.T) {
	api, url := startSimulator(t)
	setEnv(t, openstacksim.BuildEnv(url))
	driver, err := openstack.New(t.Context(), openstack.Config{})
	require.NoError(t, err)
	id := api.Cloud.AddServer(sim.Server{})

	api.ExpireTokens()
	t.Setenv("OS_PASSWORD", secret)
	requireFault(t, driver.StopServer(t.Context(), id), fault.Expired, "password")
	t.Setenv("OS_PASSWORD", openstacksim.Password)
	require.NoError(t, driver.StopServer(t.Context(), id))
}

func TestAccountIsEqualWithAndWithoutAConfiguredRegion(t *testing.T) {
	_, url := startSimulator(t)
	for _, region := range []string{"", openstacksim.Region} {
		driver, err := openstack.New(t.Context(), openstack.Config{Region: region, Credentials: newCredentials(url)})
		require.NoError(t, err)
		assert.Regexp(t, "^[^/]+/"+openstacksim.Region+"$", driver.Properties().Account)
	}
}

func TestUnsupportedNovaVersionIsReported(t *testing.T) {
	f := newFixture(t, sim.Options{})
	f.EditDeployment(func(s *openstacksim.Deployment) { s.NovaMinor = 79 })
	_, err := f.driver.GetServers(t.Context(), []string{absentID})
	requireFault(t, err, fault.Invalid, "Ussuri")
}

func TestALegacyComputeEndpointIsRefused(t *testing.T) {
	api := openstacksim.New(sim.Options{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		recorder := httptest.NewRecorder()
		api.ServeHTTP(recorder, r)
		w.WriteHeader(recorder.Code)
		_, _ = fmt.Fprint(w, strings.ReplaceAll(recorder.Body.String(), "/v2.1", "/v2/project"))
	}))
	defer server.Close()
	_, err := openstack.New(t.Context(), openstack.Config{Credentials: newCredentials(server.URL)})
	requireFault(t, err, fault.Invalid, "v2.1")
}

func TestProxyNotFoundDoesNotMeanDeleted(t *testing.T) {
	api := openstacksim.New(sim.Options{})
	routes := http.NewServeMux()
	routes.Handle("POST /", api)
	routes.Handle("GET /", http.NotFoundHandler())
	server := httptest.NewServer(routes)
	defer server.Close()
	driver, err := openstack.New(t.Context(), openstack.Config{Credentials: newCredentials(server.URL)})
	require.NoError(t, err)

	_, err = driver.GetServers(t.Context(), []string{api.Cloud.AddServer(sim.Server{})})
	requireFault(t, err, fault.Unavailable, "404")
}
