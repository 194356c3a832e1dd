package gce

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sim/gcesim"
)

// recording is one response of the real API.
type recording struct {
	Path     string
	Status   int
	Response json.RawMessage
}

// forEachRecording calls check for each recorded response of this kind, with a driver that gets it for every request.
// The kind of an error response is empty.
func forEachRecording[T any](t *testing.T, kind string, check func(driver *Driver, response *T)) {
	t.Helper()
	directory := os.Getenv("BERTH_RECORDINGS")
	if directory == "" {
		t.Skip("BERTH_RECORDINGS is not set")
	}
	text, err := os.ReadFile(filepath.Join(directory, "gce.jsonl"))
	require.NoError(t, err)
	checkedCount := 0
	for line := range bytes.Lines(text) {
		var r recording
		var header struct{ Kind string }
		require.NoError(t, json.Unmarshal(line, &r))
		require.NoError(t, json.Unmarshal(r.Response, &header))
		if header.Kind != kind || !strings.HasPrefix(r.Path, "/compute/v1/") {
			continue
		}
		server := httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(r.Status)
			_, _ = w.Write(r.Response)
		}))
		client := apiclient.Options{Transport: server.Client().Transport}
		driver, err := New(t.Context(), Config{Project: "example-project", Endpoint: "http://recording.invalid/compute/v1/", Token: "dummy", Client: client})
		require.NoError(t, err)
		response := new(T)
		require.NoError(t, json.Unmarshal(r.Response, response))
		check(driver, response)
		checkedCount++
	}
	require.Positive(t, checkedCount)
}

func TestRecordedInstancesAreParsed(t *testing.T) {
	t.Parallel()
	states := map[string]cloud.ServerState{
		"RUNNING": cloud.Running, "TERMINATED": cloud.Stopped, "SUSPENDED": cloud.Suspended, "STOPPING": cloud.Stopping, "PROVISIONING": cloud.Starting, "STAGING": cloud.Starting,
	}
	checkInstance := func(driver *Driver, i *compute.Instance) {
		server := toServer(i, nil)
		assert.Regexp(t, `^[a-z]+-[a-z]+\d-[a-z]/\d+$`, server.ID)
		assert.Equal(t, states[i.Status], server.State, i.Status)
		assert.Contains(t, slices.Collect(maps.Values(gcesim.Statuses)), i.Status)
		assert.Equal(t, i.NetworkInterfaces[0].NetworkIP, server.Addresses[0])
		assert.NotContains(t, server.Addresses, "")
		root, hasRoot := server.Root()
		// One recording is of an instance whose disks have all been detached.
		if assert.Equal(t, len(i.Disks) > 0, hasRoot, server.ID) && hasRoot {
			assert.Equal(t, toResourcePath(i.Disks[0].Source), driver.formatDiskLink(root.Volume))
		}

		copied, err := json.Marshal(copyInstance(i))
		require.NoError(t, err)
		assert.NotRegexp(t, `"(id|selfLink|status|zone|cpuPlatform|labelFingerprint|\w+Timestamp)":`, string(copied))
	}
	forEachRecording(t, "compute#instance", checkInstance)
	forEachRecording(t, "compute#instanceList", func(driver *Driver, _ *compute.InstanceList) {
		instances, err := driver.listInstances(t.Context(), "zone", "")
		require.NoError(t, err)
		for _, i := range instances {
			checkInstance(driver, i)
		}
	})
	forEachRecording(t, "compute#instanceAggregatedList", func(driver *Driver, _ *compute.InstanceAggregatedList) {
		require.NoError(t, driver.forEachInstance(t.Context(), "", func(i *compute.Instance) { checkInstance(driver, i) }))
	})
}

func TestRecordedDisksSnapshotsAndImagesAreParsed(t *testing.T) {
	t.Parallel()
	forEachRecording(t, "compute#diskAggregatedList", func(driver *Driver, list *compute.DiskAggregatedList) {
		for _, scope := range list.Items {
			for _, disk := range scope.Disks {
				volume := toVolume(disk, nil)
				assert.Equal(t, toResourcePath(disk.SelfLink), driver.formatDiskLink(volume.ID))
				assert.Equal(t, cloud.VolumeReady, volume.State)
				assert.Regexp(t, `^(pd|hyperdisk)-[a-z]+$`, volume.Type)
				assert.Len(t, volume.Attachments, len(disk.Users))
			}
		}
	})
	forEachRecording(t, "compute#snapshot", func(driver *Driver, recorded *compute.Snapshot) {
		found, err := driver.GetSnapshots(t.Context(), []string{recorded.Name})
		require.NoError(t, err)
		assert.Equal(t, cloud.SnapshotComplete, found[0].State)
		assert.Equal(t, toResourcePath(recorded.SourceDisk), driver.formatDiskLink(found[0].Volume))
	})
	forEachRecording(t, "compute#image", func(driver *Driver, recorded *compute.Image) {
		image, err := driver.findImage(t.Context(), recorded.SelfLink)
		require.NoError(t, err)
		assert.Equal(t, recorded.Name, driver.formatImageName(image.SelfLink))
		assert.True(t, supportsShielding(image))
	})
}

func TestRecordedOperationsAndErrorsAreClassified(t *testing.T) {
	t.Parallel()
	statuses := map[string][]string{}
	forEachRecording(t, "compute#operation", func(driver *Driver, op *compute.Operation) {
		require.NoError(t, driver.StartServer(t.Context(), "zone-a/1"))
		assert.Equal(t, "example-project", driver.getProject(op.SelfLink))
		statuses[op.OperationType] = append(statuses[op.OperationType], op.Status)
	})
	for operationType, recorded := range statuses {
		assert.Contains(t, recorded, gcesim.GetInitialStatus(operationType), operationType)
	}
	forEachRecording(t, "", func(driver *Driver, _ *struct{}) {
		_, err := driver.GetTags(t.Context(), "zone-a/1")
		assert.Equal(t, fault.NotFound, fault.CodeOf(err))
	})
}
