package aws_test

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/aws"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
)

// rewriteResponses replaces a pattern in every response, for a state that the simulator does not model.
func rewriteResponses(handler http.Handler, pattern, replacement string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		recorder := httptest.NewRecorder()
		handler.ServeHTTP(recorder, r)
		w.WriteHeader(recorder.Code)
		_, _ = w.Write(regexp.MustCompile(pattern).ReplaceAll(recorder.Body.Bytes(), []byte(replacement)))
	})
}

func TestAnIPv6OnlyInstanceIsReachedAtItsIPv6Address(t *testing.T) {
	api := ec2sim.New(sim.Options{})
	server := api.Cloud.AddServer(sim.Server{})
	driver := newDriver(t, rewriteResponses(api, `<privateIpAddress>[^<]*</privateIpAddress>`, "<ipv6Address>2001:db8::1</ipv6Address>"))

	access, err := driver.GetAccess(t.Context(), server)

	require.NoError(t, err)
	assert.Equal(t, "2001:db8::1", access.PrivateAddress)
}

func TestOnlyAVolumeWithNoSourceWasCreatedEmpty(t *testing.T) {
	for source, expected := range map[string]bool{"": true, "<snapshotId>snap-1</snapshotId>": false, "<sourceVolumeId>vol-1</sourceVolumeId>": false} {
		api := ec2sim.New(sim.Options{})
		volume := api.Cloud.AddVolume(sim.Volume{})

		found, err := newDriver(t, rewriteResponses(api, `<snapshotId></snapshotId>`, source)).GetVolumes(t.Context(), []string{volume})

		require.NoError(t, err)
		assert.Equal(t, expected, found[0].CreatedEmpty, source)
	}
}

func TestOnlyAWholeDiskHasAXenName(t *testing.T) {
	for device, expected := range map[string][]string{"/dev/sdf": {"xen:f"}, "xvdba": {"xen:ba"}, "/dev/sdf1": {}, "": {}} {
		assert.Equal(t, expected, new(aws.Driver).GetSerials(cloud.Attachment{Volume: "vol-1", Device: device})[2:], device)
	}
}
