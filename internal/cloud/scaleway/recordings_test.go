package scaleway_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/scaleway"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/scalewaysim"
)

// exchange is one recorded request to the real API, and its response.
type exchange struct {
	Method, Path string
	Status       int
	Response     json.RawMessage
}

// loadRecordings reads scaleway.jsonl in the directory that BERTH_RECORDINGS names. The recordings are not ours to distribute.
func loadRecordings(t *testing.T) (all []exchange) {
	t.Helper()
	directory := os.Getenv("BERTH_RECORDINGS")
	if directory == "" {
		t.Skip("BERTH_RECORDINGS is not set")
	}
	text, err := os.ReadFile(filepath.Join(directory, "scaleway.jsonl"))
	require.NoError(t, err)
	for line := range bytes.Lines(text) {
		var e exchange
		require.NoError(t, json.Unmarshal(line, &e))
		all = append(all, e)
	}
	return all
}

var uuid = regexp.MustCompile(`[0-9a-f]{8}-[-0-9a-f]{27}`)

// formatSummary returns the route and the fields of the response that the driver depends on.
func (e exchange) formatSummary() string {
	var body struct {
		Type, Resource, Status string
		Details                []struct {
			Argument string `json:"argument_name"`
		}
		References []struct {
			Status, Type string
			Resource     string `json:"product_resource_type"`
		}
		Server struct {
			State   string
			Allowed []string `json:"allowed_actions"`
		}
		Volume, Snapshot struct{ State string }
	}
	_ = json.Unmarshal(e.Response, &body) // Some responses have no body.
	route := uuid.ReplaceAllString(strings.NewReplacer("v1alpha1", "v1", "fr-par-2", "fr-par-1").Replace(e.Path), "ID")
	if e.Method != http.MethodGet {
		body.Server.State, body.Server.Allowed, body.Snapshot.State = "", nil, ""
	}
	return fmt.Sprintf("%s %s %d %v", e.Method, route, e.Status, body)
}

func TestTheSimulatorMatchesTheRecordedResponses(t *testing.T) {
	t.Parallel()
	var recorded []string
	for _, e := range loadRecordings(t) {
		recorded = append(recorded, e.formatSummary())
	}
	slow := sim.NewFixedLatency(time.Hour)
	api := scalewaysim.New(sim.Options{Attach: slow, Detach: slow, Start: slow, Stop: slow, Snapshot: slow})
	send := func(method, target, id, body string) {
		t.Helper()
		target = strings.Replace(target, "/", "/v1/zones/fr-par-1/", 1)
		request, response := httptest.NewRequest(method, "/"+fmt.Sprintf(target, path.Base(id)), strings.NewReader(body)), httptest.NewRecorder()
		request.Header.Set("X-Auth-Token", scalewaysim.SecretKey)
		api.ServeHTTP(response, request)
		summary := exchange{method, request.URL.Path, response.Code, response.Body.Bytes()}.formatSummary()
		assert.True(t, slices.Contains(recorded, summary), "never recorded: %s", summary)
	}
	c := api.Cloud
	for _, state := range []sim.ServerState{sim.Running, sim.Stopped, sim.Starting, sim.Stopping, sim.Suspended, sim.Deleting, sim.Deleted} {
		send("GET", "instance/servers/%s", c.AddServer(sim.Server{State: state}), "")
	}
	server, stopped := c.AddServer(sim.Server{}), c.AddServer(sim.Server{State: sim.Stopped})
	detached, attached, local := c.AddVolume(sim.Volume{}), c.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: server}}}), c.AddVolume(sim.Volume{Local: true})
	formatBody := func(id, kind string) string {
		return fmt.Sprintf(`{"volume_id":%q,"volume_type":%q}`, path.Base(id), kind)
	}
	for _, id := range []string{detached, attached, local} {
		send("GET", "block/volumes/%s", id, "")
		send("GET", "instance/volumes/%s", id, "")
	}
	send("POST", "instance/servers/%s/detach-volume", server, formatBody(detached, ""))
	send("POST", "instance/servers/%s/attach-volume", server, formatBody(detached, "sbs_volume"))
	send("GET", "block/volumes/%s", detached, "")
	send("POST", "instance/servers/%s/detach-volume", server, formatBody(attached, ""))
	send("GET", "block/volumes/%s", attached, "")
	send("POST", "block/snapshots%.0s", "", formatBody(attached, ""))
	send("POST", "instance/snapshots%.0s", "", formatBody(local, ""))
	send("GET", "block/snapshots/%s", c.ConsistentView().ListSnapshots()[0].ID, "")
	send("PATCH", "instance/servers/%s", server, `{"tags":["a"]}`)
	send("PATCH", "instance/servers/%s/user_data/cloud-init", server, "#cloud-config")
	send("POST", "instance/servers/%s/action", server, `{"action":"poweroff"}`)
	send("DELETE", "instance/volumes/%s", local, "")
	send("PATCH", "block/volumes/%s", c.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: stopped}}}), `{"perf_iops":15000}`)
	send("DELETE", "instance/servers/%s", stopped, "")
	address, _ := c.FindAddress(api.AddAddress(c.AddServer(sim.Server{})))
	send("GET", "instance/ips/%s", address.ID, "")
	send("PATCH", "instance/ips/%s", address.ID, fmt.Sprintf(`{"server":%q}`, path.Base(server)))
}

// newReplayDriver returns a driver whose every list holds one recorded resource.
func newReplayDriver(t *testing.T, list string, resource []byte) *scaleway.Driver {
	t.Helper()
	return newStubbedDriver(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{%q:[%s],"total_count":1}`, list, resource)
	})
}

func TestTheDriverParsesTheRecordedResponses(t *testing.T) {
	t.Parallel()
	servers, volumes := map[string]cloud.ServerState{}, map[string]cloud.VolumeState{}
	for _, e := range loadRecordings(t) {
		parts := strings.Split(e.Path, "/")
		if e.Method != http.MethodGet || e.Status != http.StatusOK || len(parts) != 7 {
			continue
		}
		switch id := []string{parts[4] + "/" + parts[6]}; parts[1] + " " + parts[5] {
		case "instance servers":
			var response struct{ Server json.RawMessage }
			require.NoError(t, json.Unmarshal(e.Response, &response))
			found, err := newReplayDriver(t, "servers", response.Server).GetServers(t.Context(), id)
			require.NoError(t, err)
			servers[found[0].Detail] = found[0].State
			var recorded struct {
				PublicIPs []struct{ Address string } `json:"public_ips"`
			}
			require.NoError(t, json.Unmarshal(response.Server, &recorded))
			assert.Equal(t, cloud.MapSlice(recorded.PublicIPs, func(ip struct{ Address string }) string { return ip.Address }), found[0].Addresses)
		case "block volumes":
			found, err := newReplayDriver(t, "volumes", e.Response).GetVolumes(t.Context(), id)
			require.NoError(t, err)
			volumes[fmt.Sprint(found[0].Detail, cloud.MapSlice(found[0].Attachments, func(a cloud.Attachment) string { return string(a.State) }))] = found[0].State
		}
	}

	assert.Subset(t, servers, map[string]cloud.ServerState{
		"running (booting kernel)": cloud.Running, "stopped": cloud.Stopped, "stopped in place": cloud.Suspended, "starting (allocating node)": cloud.Starting,
		"stopping (booted)": cloud.Stopping, "stopping (rebooting)": cloud.Working, "stopping (terminating)": cloud.Deleting,
	})
	assert.Equal(t, map[string]cloud.VolumeState{
		"available[]": cloud.VolumeReady, "in_use[attached]": cloud.VolumeReady, "in_use[]": cloud.VolumeWorking, "creating[]": cloud.VolumeWorking,
		"in_use[attaching]": cloud.VolumeWorking, "in_use[detaching]": cloud.VolumeWorking, "updating[]": cloud.VolumeWorking, "updating[attached]": cloud.VolumeWorking,
	}, volumes)
}

func TestRecordedPrivateNICsAreLookedUpInOrder(t *testing.T) {
	t.Parallel()
	recording, found := sim.FindFirst(loadRecordings(t), func(e exchange) bool { return strings.HasSuffix(e.Path, "/private_nics") })
	require.True(t, found)
	var recorded struct {
		NICs []struct{ ID string } `json:"private_nics"`
	}
	require.NoError(t, json.Unmarshal(recording.Response, &recorded))
	driver := newStubbedDriver(t, func(w http.ResponseWriter, r *http.Request) {
		if nicID := r.FormValue("resource_id"); nicID != "" {
			index := slices.IndexFunc(recorded.NICs, func(nic struct{ ID string }) bool { return nic.ID == nicID })
			fmt.Fprintf(w, `{"ips":[{"address":"fd00::%d/64"},{"address":"172.16.%[1]d.2/22"}],"total_count":2}`, index+1)
			return
		}
		// A server has its NICs under the same key as the list of them.
		fmt.Fprintf(w, `{"server":%s}`, recording.Response)
	})

	addresses, err := driver.ListAddresses(t.Context(), someID)

	require.NoError(t, err)
	assert.Equal(t, []string{"172.16.1.2", "fd00::1", "172.16.2.2", "fd00::2"}, addresses)
}
