//go:build e2e && record

package upgrade_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	namespacepb "go.temporal.io/api/namespace/v1"
	"go.temporal.io/api/temporalproto"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/process"
	"github.com/berth/berth/internal/sim"
)

const (
	historiesDirectory      = "../../workflows/replay/testdata/format-1"
	tagsDirectory           = "../../internal/plan/testdata/format-1"
	terraformStateDirectory = "../../terraform/provider/testdata/format-1"
)

// TestRecordScenarios stores the histories, tags and Terraform state that the released build has when it is killed.
func TestRecordScenarios(t *testing.T) {
	prepareRecording(t, historiesDirectory, tagsDirectory, terraformStateDirectory)
	h := newHarness(t, listScenarios())
	h.startReleasedBuild()
	h.setUpScenarios()
	require.False(t, t.Failed(), "a scenario did not reach its state")

	recordHistories(t, h)
	h.released.killProcesses(t)
	for _, e := range h.environments {
		if e.terraformState != nil {
			writeFixture(t, filepath.Join(terraformStateDirectory, "terraform.tfstate"), e.terraformState)
		}
		if strings.HasSuffix(e.scenario.name, "-terminated") {
			recordTags(t, e)
		}
	}
}

// TestRecordDatabase stores the database of a few scenarios, since that of all would be too large for the repository.
func TestRecordDatabase(t *testing.T) {
	prepareRecording(t, databaseDirectory)
	names := []string{
		"Attach-done", "Detach-queued-behind-paused", "Move-terminated", "Destroy-rolling-back-after-failure", "Rollout-paused-on-failure",
		"ReplaceInstance-cold-done", "ReplaceInstance-cold-rolled-back", "ReplaceInstance-warm-awaiting-approval", "ReplaceInstance-in-place-paused-after-commit",
	}
	h := newHarness(t, slices.DeleteFunc(listScenarios(), func(s scenario) bool { return !slices.Contains(names, s.name) }))
	require.Len(t, h.environments, len(names))
	// Temporal stores the database's own path, so that must not be a temporary directory's.
	h.dev.databasePath = "/srv/berth/temporal.db"
	require.NoDirExists(t, filepath.Dir(h.dev.databasePath), "record under `unshare --mount`, after `mount -t tmpfs tmpfs /srv`")
	h.startReleasedBuild()
	extendRetention(t, h.released.client.Temporal)
	h.setUpScenarios()
	require.False(t, t.Failed(), "a scenario did not reach its state")

	page, err := h.released.client.List(t.Context(), &api.ListRequest{IncludeDryRuns: true})
	require.NoError(t, err)
	for i, listed := range page.GetOperations() {
		page.Operations[i], err = readOperation(t, h.released.client, listed.GetId())
		require.NoError(t, err)
	}
	operations, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(page)
	require.NoError(t, err)
	writeJSONFixture(t, filepath.Join(databaseDirectory, operationsFile), json.RawMessage(operations))

	// berth-temporal then shuts down cleanly, which moves its write-ahead log into the database file.
	h.released.worker.Kill()
	database, err := os.ReadFile(h.dev.databasePath)
	require.NoError(t, err)
	writeFixture(t, filepath.Join(databaseDirectory, databaseFile), database)
}

// prepareRecording creates the output directories, and fails if one exists, because fixtures are never recorded again.
func prepareRecording(t *testing.T, outputDirectories ...string) {
	t.Helper()
	hostname, err := os.Hostname()
	require.NoError(t, err)
	require.Equal(t, "localhost", hostname, "Temporal stores the host name; record under `unshare --uts`, after `hostname localhost`")
	for _, directory := range outputDirectories {
		require.NoError(t, os.MkdirAll(filepath.Dir(directory), 0o755))
		require.NoError(t, os.Mkdir(directory, 0o755))
	}
}

// extendRetention keeps Temporal from deleting the closed operations when the stored database is opened more than 30 days later.
func extendRetention(t *testing.T, temporal client.Client) {
	t.Helper()
	const retention, namespaceCacheDelay = 100 * 365 * 24 * time.Hour, 15 * time.Second
	_, err := temporal.WorkflowService().UpdateNamespace(t.Context(), &workflowservice.UpdateNamespaceRequest{
		Namespace: client.DefaultNamespace, Config: &namespacepb.NamespaceConfig{WorkflowExecutionRetentionTtl: durationpb.New(retention)},
	})
	require.NoError(t, err)
	time.Sleep(namespaceCacheDelay)
}

// manifestEntry is the state of one workflow at the end of its stored history.
type manifestEntry struct {
	File            string `json:"file"`
	WorkflowID      string `json:"workflow_id"`
	WorkflowType    string `json:"workflow_type"`
	Status          string `json:"status"`
	Phase           phase  `json:"phase"`
	Paused          bool   `json:"paused"`
	CancelRequested bool   `json:"cancel_requested"`
	ContinuedAsNew  bool   `json:"continued_as_new"`
	// LastStep is the title of the last step that an open operation has begun.
	LastStep     string   `json:"last_step,omitempty"`
	LocksHeld    []string `json:"locks_held"`
	LocksAwaited []string `json:"locks_awaited"`
}

func recordHistories(t *testing.T, h *harness) {
	t.Helper()
	locks := listLocks(t, h.released)
	var manifest []manifestEntry
	for _, w := range h.listTrackedWorkflows() {
		entry, history := readWorkflow(t, h.released, w)
		for _, lock := range locks {
			if lock.Holder.WorkflowID == w.id {
				entry.LocksHeld = append(entry.LocksHeld, lock.ID)
			}
			if slices.Contains(lock.Waiters, w.id) {
				entry.LocksAwaited = append(entry.LocksAwaited, lock.ID)
			}
		}
		text, err := temporalproto.CustomJSONMarshalOptions{}.Marshal(history)
		require.NoError(t, err)
		writeFixture(t, filepath.Join(historiesDirectory, entry.File), text)
		manifest = append(manifest, entry)
		require.NoError(t, w.checkState(t.Context(), h.released.client), "state of %s after its history was read", w.id)
	}
	slices.SortFunc(manifest, func(a, b manifestEntry) int { return strings.Compare(a.File, b.File) })
	writeJSONFixture(t, filepath.Join(historiesDirectory, "manifest.json"), manifest)
}

func readWorkflow(t *testing.T, build *devProcess, w trackedWorkflow) (manifestEntry, *historypb.History) {
	t.Helper()
	description, err := describeWorkflow(t.Context(), build.client, w.id)
	require.NoError(t, err)
	info := description.GetWorkflowExecutionInfo()
	entry := manifestEntry{
		WorkflowID: w.id, WorkflowType: info.GetType().GetName(), Status: info.GetStatus().String(), Phase: w.phase, Paused: w.paused,
		CancelRequested: description.GetWorkflowExtendedInfo().GetCancelRequested(), ContinuedAsNew: info.GetExecution().GetRunId() != info.GetFirstRunId(),
		LocksHeld: []string{}, LocksAwaited: []string{},
	}
	name := w.id
	switch {
	case w.mutexName != "":
		name = w.mutexName
	case info.GetParentExecution() != nil:
		name = entry.WorkflowType + "-child-of-" + w.id
	}
	entry.File = name + ".json.gz"
	if w.mutexName == "" && w.phase != closed {
		progress, err := build.client.Operation(w.id).Progress(t.Context())
		require.NoError(t, err)
		if steps := progress.GetSteps(); len(steps) > 0 {
			entry.LastStep = steps[len(steps)-1].GetTitle()
		}
	}

	history := &historypb.History{}
	for events := build.client.Temporal.GetWorkflowHistory(t.Context(), w.id, "", false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		require.NoError(t, err)
		history.Events = append(history.Events, event)
	}
	return entry, history
}

// lockStatus is one element of the output of the released `berth locks --json`.
type lockStatus struct {
	ID     string `json:"id"`
	Holder struct {
		WorkflowID string `json:"workflow_id"`
	} `json:"holder"`
	Waiters []string `json:"next"`
}

func listLocks(t *testing.T, build *devProcess) (locks []lockStatus) {
	t.Helper()
	output, err := process.Run(process.NewCommand(t.Context(), []string{"TEMPORAL_ADDRESS=" + build.address}, filepath.Join(build.directory, "berth"), "locks", "--json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal([]byte(output), &locks))
	slices.SortFunc(locks, func(a, b lockStatus) int { return strings.Compare(a.ID, b.ID) })
	return locks
}

// serverTags are berth's own tags on one server.
type serverTags struct {
	ID   string            `json:"id"`
	Tags map[string]string `json:"tags"`
}

// recordTags stores the tags that a terminated replace or move has left, oldest server first.
func recordTags(t *testing.T, e *environment) {
	t.Helper()
	var servers []serverTags
	for _, server := range e.ConsistentView().ListServers() {
		tags := maps.Clone(server.Tags)
		maps.DeleteFunc(tags, func(key, _ string) bool { return !strings.HasPrefix(key, "berth-") })
		if len(tags) > 0 && server.State != sim.Deleted {
			servers = append(servers, serverTags{server.ID, tags})
		}
	}
	// The replace of a terminated rollout is still open, and has the same tags as a cold one.
	if len(servers) > 0 && !strings.HasPrefix(e.scenario.name, api.RolloutWorkflow) {
		writeJSONFixture(t, filepath.Join(tagsDirectory, e.scenario.name+".json"), servers)
	}
}

func writeJSONFixture[T any](t *testing.T, path string, value T) {
	t.Helper()
	text, err := json.MarshalIndent(value, "", "  ")
	require.NoError(t, err)
	writeFixture(t, path, append(text, '\n'))
}

// writeFixture writes a new file, compressed if its name ends in .gz.
func writeFixture(t *testing.T, path string, content []byte) {
	t.Helper()
	require.NoFileExists(t, path)
	for _, directory := range []string{os.TempDir(), getReleasedDirectory(t), filepath.Dir(getCurrentDirectory(t))} {
		require.False(t, bytes.Contains(content, []byte(directory+"/")), "%s contains the local path %s", path, directory)
	}
	if filepath.Ext(path) == ".gz" {
		var compressed bytes.Buffer
		writer, err := gzip.NewWriterLevel(&compressed, gzip.BestCompression)
		require.NoError(t, err)
		_, err = writer.Write(content)
		require.NoError(t, err)
		require.NoError(t, writer.Close())
		content = compressed.Bytes()
	}
	require.NoError(t, os.WriteFile(path, content, 0o644))
}
