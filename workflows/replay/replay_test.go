// Package replay_test keeps a change to workflow code from breaking the operations that are open during an upgrade.
package replay_test

import (
	"compress/gzip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"go.uber.org/zap"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/logs"
	"github.com/berth/berth/workflows"
)

const (
	suffix = ".json.gz"
	// latestDirectory holds the histories that `make histories` records from the current code.
	latestDirectory = "testdata/latest"
)

func listLatestHistories(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(latestDirectory, pattern+suffix))
	require.NoError(t, err)
	require.NotEmpty(t, paths, "no history matches %s; run `make histories`", pattern)
	return paths
}

func loadHistory(t *testing.T, path string) *historypb.History {
	t.Helper()
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	text, err := gzip.NewReader(file)
	require.NoError(t, err)
	history, err := client.HistoryFromJSON(text, client.HistoryJSONOptions{})
	require.NoError(t, err)
	return history
}

// replayHistory needs the timing that the history was recorded with, because workflow code compares timeouts with the clock.
func replayHistory(history *historypb.History, timing activities.Timing) error {
	replayer := worker.NewWorkflowReplayer()
	workflows.Workflows{Timing: timing}.Register(replayer)
	start := history.GetEvents()[0].GetWorkflowExecutionStartedEventAttributes()
	return replayer.ReplayWorkflowHistoryWithOptions(logs.ForTemporal(zap.NewNop()), history, worker.ReplayWorkflowHistoryOptions{
		OriginalExecution: workflow.Execution{ID: start.GetWorkflowId(), RunID: start.GetOriginalExecutionRunId()},
	})
}

func TestStoredHistoriesReplay(t *testing.T) {
	for _, path := range listLatestHistories(t, "*") {
		assert.NoError(t, replayHistory(loadHistory(t, path), berthtest.QuickTiming()), path)
	}
}

func TestAHistoryWithOtherStepsDoesNotReplay(t *testing.T) {
	history := loadHistory(t, listLatestHistories(t, "Attach-*")[0])
	i := slices.IndexFunc(history.GetEvents(), func(e *historypb.HistoryEvent) bool {
		return e.GetActivityTaskScheduledEventAttributes().GetActivityType().GetName() == "AttachVolume"
	})
	history.GetEvents()[i].GetActivityTaskScheduledEventAttributes().ActivityType.Name = "DetachVolume"

	assert.ErrorContains(t, replayHistory(history, berthtest.QuickTiming()), "nondeterministic")
}

// typeNames is a registry that only lists.
type typeNames struct {
	worker.WorkflowRegistry
	names []string
}

func (r *typeNames) RegisterWorkflowWithOptions(_ any, options workflow.RegisterOptions) {
	r.names = append(r.names, options.Name)
}

func TestEveryWorkflowTypeHasAHistory(t *testing.T) {
	var registry typeNames
	workflows.Workflows{}.Register(&registry)
	for _, name := range registry.names {
		first := loadHistory(t, listLatestHistories(t, name+"-*")[0]).GetEvents()[0]
		assert.Equal(t, name, first.GetWorkflowExecutionStartedEventAttributes().GetWorkflowType().GetName())
	}
}
