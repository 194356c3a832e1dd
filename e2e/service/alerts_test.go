//go:build e2e

package service_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/process"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

const (
	workerHTTPAddress = "127.0.0.1:9300"
	prometheusAddress = "127.0.0.1:9090"
	// diskHint is in both messages for a database that accepts no writes: the one that states the cause, and "check whether
	// its disk is full". The second appears when Temporal has lost its shard, and no longer passes the database's error on.
	diskHint = "its disk is full"
)

// startPrometheus scrapes the worker, with the shipped rules. Only their `for` durations are shortened.
func startPrometheus(t *testing.T) {
	t.Helper()
	directory := t.TempDir()
	rules, err := os.ReadFile(filepath.Join(repositoryRoot, "deploy/prometheus/alerts.yaml"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(directory, "alerts.yaml"), regexp.MustCompile(`(?m)for: \w+$`).ReplaceAll(rules, []byte("for: 1s")), 0o600))
	config := filepath.Join(directory, "prometheus.yaml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [alerts.yaml]
scrape_configs: [{job_name: berth, static_configs: [{targets: [%q]}]}]
`, workerHTTPAddress), 0o600))
	berthtest.StartProcess(t, nil, "prometheus", "--config.file", config, "--storage.tsdb.path", directory, "--web.listen-address", prometheusAddress)
}

// getURL returns the status code 0 if there is no response.
func getURL(t *testing.T, url string) (statusCode int, body []byte) {
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, nil
	}
	defer response.Body.Close()
	body, _ = io.ReadAll(response.Body)
	return response.StatusCode, body
}

// waitForAlerts waits until exactly the expected alerts fire.
func waitForAlerts(t *testing.T, expected ...string) {
	t.Helper()
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		var response struct {
			Data struct {
				Alerts []struct {
					State  string            `json:"state"`
					Labels map[string]string `json:"labels"`
				} `json:"alerts"`
			} `json:"data"`
		}
		_, body := getURL(t, "http://"+prometheusAddress+"/api/v1/alerts")
		require.NoError(collect, json.Unmarshal(body, &response))
		var firing []string
		for _, alert := range response.Data.Alerts {
			if alert.State == "firing" {
				firing = append(firing, strings.TrimSpace(alert.Labels["alertname"]+" "+alert.Labels["cloud"]))
			}
		}
		assert.ElementsMatch(collect, expected, firing)
	}, time.Minute, 200*time.Millisecond)
}

// mountSmallDisk mounts a tmpfs in the mount namespace that isolated.sh creates.
func mountSmallDisk(t *testing.T) string {
	t.Helper()
	directory := t.TempDir()
	runScript(t, `mount -t tmpfs -o size=32m berth-test "$DISK"`, "DISK="+directory)
	t.Cleanup(func() {
		assert.NoError(t, process.NewCommand(context.Background(), nil, "umount", "--lazy", directory).Run())
	})
	return directory
}

func TestAPauseATerminationAndAFullDiskEachFireAnAlert(t *testing.T) {
	r, disk := berthtest.New(t, "aws", func(s *berthtest.Settings) { s.NoWorker = true }), mountSmallDisk(t)
	startPrometheus(t)
	// With a handler here, the child does not inherit an ignored SIGHUP if the tests run under nohup.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	defer signal.Reset(syscall.SIGHUP)
	dev := berthtest.StartProcess(t, r.Env, "berth", "dev", "--db", filepath.Join(disk, "temporal.db"), "--http", workerHTTPAddress)
	t.Cleanup(func() { assert.NoError(t, dev.Stop(syscall.SIGHUP), "SIGHUP must stop `berth dev` cleanly") })
	waitUntilScriptSucceeds(t, "berth doctor")
	temporal, err := client.DialContext(t.Context(), client.Options{HostPort: "127.0.0.1:7233", Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	defer temporal.Close()
	r.Client = starter.New(temporal)
	newReplaceRequest := func(name string) *api.ReplaceInstanceRequest {
		server := r.AddRunningServer(name)
		r.AddMountedVolumes(server, 1)
		request := r.ReplaceRequest(server)
		request.OnFailure = api.OnFailurePause
		return request
	}
	r.InjectFault(sim.Fault{Op: sim.OpDetach, Kind: sim.Reject, Times: 2})
	paused, terminated := r.StartOperation(newReplaceRequest("paused")), r.StartOperation(newReplaceRequest("terminated"))
	r.AwaitPause(paused)
	r.AwaitPause(terminated)
	r.TerminateWorkflow(terminated.ID)
	waitUntilScriptSucceeds(t, "! berth list --only-open | grep "+terminated.ID)

	filler := filepath.Join(disk, "filler")
	var watch *process.Process
	replace := r.StartAndIntercept(newReplaceRequest("db"), sim.OpLaunch, func(operation *starter.Operation) {
		watch = berthtest.StartProcess(t, nil, "berth", "watch", operation.ID)
		require.ErrorIs(t, os.WriteFile(filler, make([]byte, 32<<20), 0o600), syscall.ENOSPC)
		// SQLite first reuses the space that its files already have.
		for err := error(nil); err == nil; {
			_, err = temporal.WorkflowService().SignalWithStartWorkflowExecution(t.Context(), &workflowservice.SignalWithStartWorkflowExecutionRequest{
				Namespace: client.DefaultNamespace, WorkflowId: "filler", SignalName: "fill",
				WorkflowType: &commonpb.WorkflowType{Name: "filler"}, TaskQueue: &taskqueuepb.TaskQueue{Name: "filler"},
			})
		}
	})

	waitForAlerts(t, "BerthOperationPaused aws", "BerthOperationTerminated aws", "BerthNotReady")
	statusCode, body := getURL(t, "http://"+workerHTTPAddress+"/readyz")
	assert.Equal(t, http.StatusServiceUnavailable, statusCode)
	assert.Contains(t, string(body), diskHint)
	doctor, err := tryScript(t, "berth doctor")
	require.Error(t, err)
	assert.Contains(t, doctor, diskHint)
	require.Eventually(t, func() bool { return strings.Contains(watch.Output(), diskHint) }, time.Minute, 200*time.Millisecond)
	assert.NotContains(t, watch.Output(), "berth worker")

	require.NoError(t, os.Remove(filler))
	waitForAlerts(t, "BerthOperationPaused aws", "BerthOperationTerminated aws")
	runScript(t, "berth doctor")
	r.RequireResult(replace)
	require.NoError(t, watch.Wait())
}
