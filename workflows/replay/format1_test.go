package replay_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/temporal"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/local"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/workflows/upgrade"
)

const (
	// format1Directory holds the histories that the first release had, at production timeouts, when it was killed.
	format1Directory = "testdata/format-1"
	// completeDirectory holds histories of that release from start to end, at the timeouts of tests.
	completeDirectory = "testdata/format-1-complete"
)

// manifestEntry is the true state of a workflow at the end of its history. docs/upgrades.md describes the fields.
type manifestEntry struct {
	File         string   `json:"file"`
	WorkflowID   string   `json:"workflow_id"`
	WorkflowType string   `json:"workflow_type"`
	Phase        string   `json:"phase"`
	Paused       bool     `json:"paused"`
	LocksHeld    []string `json:"locks_held"`
}

// newCheckpointReader returns upgrade.NewCheckpoint with the drivers of simulated clouds, which it only asks for their traits.
func newCheckpointReader(t *testing.T) func([]*historypb.HistoryEvent) (*upgrade.Checkpoint, error) {
	t.Helper()
	clouds, err := local.StartClouds(0, sim.Options{})
	require.NoError(t, err)
	t.Cleanup(clouds.Close)
	drivers := map[string]cloud.Driver{}
	for _, simulated := range clouds.All {
		drivers[simulated.Name], err = simulated.OpenDriver(t.Context())
		require.NoError(t, err)
	}
	return func(events []*historypb.HistoryEvent) (*upgrade.Checkpoint, error) {
		return upgrade.NewCheckpoint(events, func(string) (cloud.Driver, error) { return drivers[findProvider(events)], nil })
	}
}

var providerPattern = regexp.MustCompile(`"provider":"(\w+)"`)

// findProvider returns the provider in the first observation, since the fixtures' clouds have names of their own.
func findProvider(events []*historypb.HistoryEvent) string {
	for _, event := range events {
		for _, payload := range event.GetMarkerRecordedEventAttributes().GetDetails()["result"].GetPayloads() {
			if match := providerPattern.FindSubmatch(payload.GetData()); match != nil {
				return string(match[1])
			}
		}
	}
	return ""
}

func TestEachFormat1HistoryReplaysOrGivesItsCheckpoint(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(format1Directory, "manifest.json"))
	require.NoError(t, err)
	var manifest []manifestEntry
	require.NoError(t, json.Unmarshal(text, &manifest))
	paths, err := filepath.Glob(filepath.Join(format1Directory, "*"+suffix))
	require.NoError(t, err)
	require.Len(t, manifest, len(paths), "each history has an entry in the manifest")
	readCheckpoint := newCheckpointReader(t)

	for _, entry := range manifest {
		t.Run(entry.File, func(t *testing.T) {
			history := loadHistory(t, filepath.Join(format1Directory, entry.File))
			require.Equal(t, entry.WorkflowID, history.GetEvents()[0].GetWorkflowExecutionStartedEventAttributes().GetWorkflowId())
			err := replayHistory(history, activities.DefaultTiming())
			if !upgrade.IsResetType(entry.WorkflowType) {
				assert.NoError(t, err)
				return
			}
			require.Error(t, err, "today's engine must never continue such a run without a reset")
			if entry.Phase == "closed" {
				return
			}
			checkpoint, err := readCheckpoint(history.GetEvents())
			require.NoError(t, err)
			expectedPhase := upgrade.Phase(entry.Phase)
			if entry.Phase == "queued" || entry.Phase == "awaiting approval" {
				expectedPhase = upgrade.Planning
			}
			assert.Equal(t, expectedPhase, checkpoint.Phase)
			assert.Equal(t, entry.Paused, checkpoint.IsPaused)
			if checkpoint.HasBegun() {
				assert.Equal(t, entry.Paused, checkpoint.PauseCause != nil)
				assert.Equal(t, len(entry.LocksHeld) > 0, checkpoint.HoldsLocks)
			}
		})
	}
}

// An upgrade can come after any event, so each prefix of a complete history must give a checkpoint that is consistent with how the run ended.
func TestCheckpointsOnlyAdvanceThroughACompleteFormat1History(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(completeDirectory, "*"+suffix))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	readCheckpoint := newCheckpointReader(t)
	for _, path := range paths {
		history := loadHistory(t, path)
		events := history.GetEvents()
		if !upgrade.IsResetType(events[0].GetWorkflowExecutionStartedEventAttributes().GetWorkflowType().GetName()) {
			require.NoError(t, replayHistory(history, berthtest.QuickTiming()), path)
			continue
		}
		phases, index := []upgrade.Phase{upgrade.Planning}, 0
		for length := 1; length < len(events); length++ {
			checkpoint, err := readCheckpoint(events[:length])
			require.NoError(t, err, "%s, %d events", path, length)
			require.GreaterOrEqual(t, checkpoint.Index, index, "%s, %d events", path, length)
			phases, index = slices.Compact(append(phases, checkpoint.Phase)), checkpoint.Index
		}
		expected := []upgrade.Phase{upgrade.Planning, upgrade.Running, upgrade.RollingBack}
		switch end := events[len(events)-1]; {
		case end.GetEventType() == enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED:
			expected = expected[:2]
		case end.GetEventType() != enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED:
		case strings.Contains(string(end.GetWorkflowExecutionCompletedEventAttributes().GetResult().GetPayloads()[0].GetData()), `"dry_run":true`):
			expected = expected[:1]
		default:
			expected[2] = upgrade.Committed
		}
		assert.Equal(t, expected, phases, path)
	}
}

// Some failures arise in workflow code and leave no event. If the compensations were then
// taken for the steps after the commit point, the upgrade would delete the old server.
func TestARollbackIsRecognizedWithoutItsCause(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join("testdata", "format-1*", "*"+suffix))
	require.NoError(t, err)
	readCheckpoint, rollbackCount := newCheckpointReader(t), 0
	for _, path := range paths {
		events := loadHistory(t, path).GetEvents()
		if !upgrade.IsResetType(events[0].GetWorkflowExecutionStartedEventAttributes().GetWorkflowType().GetName()) {
			continue
		}
		expected, err := readCheckpoint(events)
		require.NoError(t, err)
		if expected.Phase != upgrade.RollingBack {
			continue
		}
		withoutCause := slices.DeleteFunc(events, func(e *historypb.HistoryEvent) bool {
			return e.GetActivityTaskFailedEventAttributes() != nil || e.GetWorkflowExecutionCancelRequestedEventAttributes() != nil ||
				e.GetWorkflowExecutionSignaledEventAttributes().GetSignalName() == api.AbortSignal
		})
		actual, err := readCheckpoint(withoutCause)
		require.NoError(t, err)
		assert.NotEqual(t, upgrade.Committed, actual.Phase, path)
		assert.Equal(t, expected.Index, actual.Index, path)
		if actual.Phase == upgrade.RollingBack {
			rollbackCount++
			assert.True(t, assert.ObjectsAreEqual(expected.Plan, actual.Plan), "%s has other compensations left", path)
		}
	}
	assert.Greater(t, rollbackCount, 20)
}

// A step that has lost a lock releases the others, after its parallel calls have ended. That must not count as the end of the run.
func TestAReleaseAfterALostLockDoesNotCompleteTheRun(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(completeDirectory, "Move-*"+suffix))
	require.NoError(t, err)
	events := loadHistory(t, paths[0]).GetEvents()
	findScheduled := func(activity string) int {
		return slices.IndexFunc(events, func(e *historypb.HistoryEvent) bool {
			return e.GetActivityTaskScheduledEventAttributes().GetActivityType().GetName() == activity
		})
	}
	detachIndex := findScheduled("Detach")
	lostLock := &historypb.HistoryEvent{
		EventType: enumspb.EVENT_TYPE_ACTIVITY_TASK_FAILED,
		Attributes: &historypb.HistoryEvent_ActivityTaskFailedEventAttributes{ActivityTaskFailedEventAttributes: &historypb.ActivityTaskFailedEventAttributes{
			ScheduledEventId: events[detachIndex].GetEventId(),
			Failure:          temporal.GetDefaultFailureConverter().ErrorToFailure(temporal.NewApplicationError("the lock is lost", string(fault.LockLost))),
		}},
	}
	releases := cloud.FilterSlice(events, func(e *historypb.HistoryEvent) bool {
		return e.GetSignalExternalWorkflowExecutionInitiatedEventAttributes() != nil
	})
	parallelWait := events[findScheduled("AwaitDetached")]

	checkpoint, err := newCheckpointReader(t)(slices.Concat(events[:detachIndex+1], []*historypb.HistoryEvent{lostLock, parallelWait}, releases))

	require.NoError(t, err)
	assert.Equal(t, upgrade.Running, checkpoint.Phase)
	assert.Equal(t, plan.DetachVolumes{}.Kind(), checkpoint.Plan.Steps[checkpoint.Index].Kind)
}

// TestFormat1FixturesAreUnchanged keeps a failing compatibility test from being fixed by editing its input.
func TestFormat1FixturesAreUnchanged(t *testing.T) {
	for directory, expectedChecksum := range map[string]string{
		"e2e/upgrade":        "56202aff6d00d27d3ce6de6d03ef65a97e12a09363c7dfef1f898fcd1daf67dc",
		"internal/plan":      "01c6f2ab5020e0da1b06135733a653d23bfb6dabff25c178bce95911aef1da3a",
		"terraform/provider": "fdf22ce9217876d34adcc830e28537bbe027b84a95a26ca87aa4c6c9786e10a2",
		"workflows/replay":   "ba3575a18a4746844d3a6ed6a29c70feb7c0e5d696a3edf62c1599860847cf3d",
	} {
		path := filepath.Join("..", "..", directory, format1Directory)
		assert.Equal(t, expectedChecksum, computeChecksum(t, os.DirFS(path)), "users have stored data like that in %s, so it must not change", path)
	}
}

// computeChecksum returns the same digest as `LC_ALL=C sha256sum * | sha256sum` in the directory.
func computeChecksum(t *testing.T, directory fs.FS) string {
	t.Helper()
	entries, err := fs.ReadDir(directory, ".")
	require.NoError(t, err)
	digest := sha256.New()
	for _, entry := range entries {
		content, err := fs.ReadFile(directory, entry.Name())
		require.NoError(t, err)
		fmt.Fprintf(digest, "%x  %s\n", sha256.Sum256(content), entry.Name())
	}
	return fmt.Sprintf("%x", digest.Sum(nil))
}
