package aws_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"testing/synctest"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/aws"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
)

// useEnvironment replaces the machine's AWS settings with the simulator's and a configuration file.
func useEnvironment(t *testing.T, api *ec2sim.API, config string, overrides ...string) {
	for _, pair := range os.Environ() {
		if key, _, _ := strings.Cut(pair, "="); strings.HasPrefix(key, "AWS_") {
			t.Setenv(key, "")
		}
	}
	file := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
	pairs := append(ec2sim.BuildEnv(startHTTPServer(t, api)), "AWS_CONFIG_FILE="+file, "AWS_SHARED_CREDENTIALS_FILE="+file+".absent")
	for _, pair := range append(pairs, overrides...) {
		key, value, _ := strings.Cut(pair, "=")
		t.Setenv(key, value)
	}
}

func TestEnvironmentIsUsedButCannotTurnRetriesOn(t *testing.T) {
	api := ec2sim.New(sim.Options{})
	useEnvironment(t, api, "", "AWS_MAX_ATTEMPTS=5", "AWS_RETRY_MODE=adaptive")
	driver, err := aws.New(t.Context(), aws.Config{})
	require.NoError(t, err)
	api.Cloud.InjectFault(sim.Fault{Op: sim.OpStop, Kind: sim.Outage, Times: 1})
	callCount := len(api.Cloud.ListCalls())
	requireFault(t, driver.StopServer(t.Context(), api.Cloud.AddServer(sim.Server{})), fault.Unavailable, "StopInstances")
	assert.Len(t, api.Cloud.ListCalls(), callCount+1)
}

func TestMissingSettingsAreDenied(t *testing.T) {
	noKeys := []string{"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="}
	for text, c := range map[string]struct {
		file        string
		environment []string
	}{
		"AWS_REGION":         {"", []string{"AWS_REGION="}},
		"AWS_ACCESS_KEY_ID":  {"", noKeys},
		"AWS_PROFILE":        {"", append([]string{"AWS_PROFILE=absent"}, noKeys...)},
		"credential_process": {"[default]\ncredential_process = echo " + secret, noKeys},
	} {
		t.Run(text, func(t *testing.T) {
			useEnvironment(t, ec2sim.New(sim.Options{}), c.file, c.environment...)
			_, err := aws.New(t.Context(), aws.Config{})
			requireFault(t, err, fault.Denied, text)
			assert.NotContains(t, err.Error(), secret)
		})
	}
}

func TestExplicitCredentialsOverrideTheEnvironment(t *testing.T) {
	unused := ec2sim.New(sim.Options{})
	useEnvironment(t, unused, "", "AWS_PROFILE=absent")
	w := newTestEnv(t)
	w.getServer(w.Cloud.AddServer(sim.Server{}))
	assert.Empty(t, unused.Cloud.ListCalls())
}

func TestProxyResponseIsNotAnEmptyResult(t *testing.T) {
	for _, body := range []string{"", "<html><body>Sign in</body></html>", "<DescribeInstancesResponse><reservationSet>"} {
		driver := newDriver(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }))
		_, err := driver.GetServers(t.Context(), []string{"i-1"})
		assert.Equal(t, fault.Unavailable, fault.CodeOf(err), "%q", body)
	}
}

func TestErrorCodesMapToFaultCodes(t *testing.T) {
	for code, faultCode := range map[string]fault.Code{
		"SnapshotCreationPerVolumeRateExceeded": fault.Throttled,
		"ConcurrentSnapshotLimitExceeded":       fault.Busy,
		"VcpuLimitExceeded":                     fault.Conflict,
		"InsufficientHostCapacity":              fault.NoCapacity,
		"CustomerKeyHasBeenRevoked":             fault.Denied,
		"AuthFailure":                           fault.Denied,
		"ExpiredToken":                          fault.Expired,
		"InvalidDevice.InUse":                   fault.DeviceTaken,
		"InvalidSubnetID.NotFound":              fault.NotFound,
		"SomethingNew":                          fault.Invalid,
	} {
		driver := newDriver(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { writeAPIError(w, code, "No.") }))
		requireFault(t, driver.StartServer(t.Context(), "i-1"), faultCode, code)
	}
}

func TestServerThatOnlyReadsKnowIsBusyForEveryDriver(t *testing.T) {
	api := ec2sim.New(sim.Options{})
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("Action") == "TerminateInstances" {
			writeAPIError(w, "InvalidInstanceID.NotFound", "No such instance.")
			return
		}
		api.ServeHTTP(w, r)
	})
	id, err := newDriver(t, handler).LaunchServer(t.Context(), cloud.LaunchSpec{SourceServerID: api.Cloud.AddServer(sim.Server{})})
	require.NoError(t, err)

	driver := newDriver(t, handler)
	requireFault(t, driver.DeleteServer(t.Context(), id), fault.Busy, "not yet known")
	requireFault(t, driver.DeleteServer(t.Context(), "i-absent"), fault.NotFound, "No such instance")
	api.Cloud.InjectFault(sim.Fault{Op: sim.OpRead, Kind: sim.Outage, Times: 1})
	requireFault(t, driver.DeleteServer(t.Context(), id), fault.Busy, "confirm its absence")
}

func TestOnlyAForcedDetachEndsUnderAMount(t *testing.T) {
	api := ec2sim.New(sim.Options{})
	w := testEnv{API: api, t: t, driver: newDriver(t, api)}
	serverID := api.Cloud.AddServer(sim.Server{})
	volumeID := api.Cloud.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: serverID, Device: "/dev/sdf", Mounted: true}}})
	spec := cloud.DetachSpec{Server: serverID, Volume: volumeID}

	require.NoError(t, w.driver.DetachVolume(t.Context(), spec))
	require.Len(t, w.getVolume(volumeID).Attachments, 1)

	require.NoError(t, w.driver.ForceDetachVolume(t.Context(), spec))
	assert.Empty(t, w.getVolume(volumeID).Attachments)
}

func TestBurstIsRateLimitedBeforeEC2ThrottlesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newTestEnv(t)
		server := w.Cloud.AddServer(sim.Server{})
		for range 200 {
			// The timeout is shorter than the time in which the bucket gains one token.
			ctx, cancel := context.WithTimeout(t.Context(), 250*time.Millisecond)
			err := w.driver.StartServer(ctx, server)
			cancel()
			if fault.CodeOf(err) == fault.Throttled {
				require.ErrorContains(t, err, "was not sent")
				require.NoError(t, w.driver.StartServer(t.Context(), server), "without a deadline it waits its turn")
				return
			}
		}
		t.Fatal("no start was held back")
	})
}

func TestWildcardsInNamesAreLiteral(t *testing.T) {
	w := newTestEnv(t)
	ids := map[string]string{}
	for _, name := range []string{"db*", "db?", `db\`, `db\*`, "db1", "i-named-like-an-id"} {
		ids[name] = w.Cloud.AddServer(sim.Server{Name: name})
	}
	for name, id := range ids {
		found, err := w.driver.FindServers(t.Context(), cloud.Ref{Name: name})
		require.NoError(t, err)
		require.Len(t, found, 1, name)
		assert.Equal(t, id, found[0].ID)
	}
}

func TestSnapshotStates(t *testing.T) {
	for expected, latency := range map[cloud.SnapshotState]time.Duration{cloud.SnapshotCut: time.Hour, cloud.SnapshotFailed: 0} {
		w := newTestEnvWithOptions(t, sim.Options{Snapshot: sim.NewFixedLatency(latency)})
		w.Cloud.InjectFault(sim.Fault{Op: sim.OpSnapshot, Kind: sim.Revert, Times: 1})
		id, err := w.driver.CreateSnapshot(t.Context(), cloud.SnapshotSpec{Volume: w.Cloud.AddVolume(sim.Volume{}), Token: "token"})
		require.NoError(t, err)
		found, err := w.driver.GetSnapshots(t.Context(), []string{id})
		require.NoError(t, err)
		require.Len(t, found, 1)
		assert.Equal(t, expected, found[0].State)
	}
}
