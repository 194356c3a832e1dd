package main

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"golang.org/x/sync/errgroup"
)

func TestWorkflowsSurviveKill(t *testing.T) {
	db := filepath.Join(t.TempDir(), "a dir?x=1#y", "100%41 ?#.db")
	first := startProcess(t, "--db", db, "--headless")
	c := first.dialClient(t)
	w := startWorker(t, c)
	runCountTo(t, c, "closed", 2)
	w.Stop()
	_, err := c.ExecuteWorkflow(t.Context(), newStartOptions("open"), countTo, 3)
	require.NoError(t, err)
	first.killProcess()

	for path, expected := range map[string]os.FileMode{filepath.Dir(db): 0o700, db: 0o600, db + "-wal": 0o600} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Equal(t, expected, info.Mode().Perm(), path)
	}

	c = startProcess(t, "--db", db, "--headless").dialClient(t)
	startWorker(t, c)
	requireCount(t, c.GetWorkflow(t.Context(), "closed", ""), 2)
	requireCount(t, c.GetWorkflow(t.Context(), "open", ""), 3)
}

func TestCleanStopLeavesEverythingInOneFile(t *testing.T) {
	db, moved := newDBPath(t), newDBPath(t)
	first := startProcess(t, "--db", db, "--headless")
	c := first.dialClient(t)
	startWorker(t, c)
	runCountTo(t, c, "closed", 1)
	require.NoError(t, first.cmd.Process.Signal(syscall.SIGTERM))
	first.requireCleanExit(t)

	require.NoError(t, os.Rename(db, moved))
	c = startProcess(t, "--db", moved, "--headless").dialClient(t)
	requireCount(t, c.GetWorkflow(t.Context(), "closed", ""), 1)
}

func TestDeletedDatabaseIsRecreatedOnlyWithoutItsLog(t *testing.T) {
	db := newDBPath(t)
	first := startProcess(t, "--db", db, "--headless")
	_, err := first.dialClient(t).ExecuteWorkflow(t.Context(), newStartOptions("old"), awaitFinish)
	require.NoError(t, err)
	first.killProcess()
	require.NoError(t, os.Remove(db))
	launchProcess(t, "--db", db).requireFailure(t, 1, "missing or empty", "move the log away")
	require.NoError(t, os.Remove(db+"-wal"))
	require.NoError(t, os.WriteFile(db+".creating", []byte("partial schema"), 0o600))

	_, err = startProcess(t, "--db", db, "--headless").dialClient(t).DescribeWorkflowExecution(t.Context(), "old", "")
	require.ErrorAs(t, err, new(*serviceerror.NotFound))
}

func TestInstancesRunConcurrentlyAndExitCleanly(t *testing.T) {
	interrupted := launchProcess(t, "--db", newDBPath(t))
	orphaned := launchProcess(t, "--db", newDBPath(t), "--headless")
	interrupted.awaitAnnouncement(t)
	orphaned.awaitAnnouncement(t)
	require.NotEqual(t, interrupted.Address, orphaned.Address)
	require.Empty(t, orphaned.UI)

	require.NoError(t, interrupted.cmd.Process.Signal(os.Interrupt))
	require.NoError(t, orphaned.stdin.Close())
	interrupted.requireCleanExit(t)
	orphaned.requireCleanExit(t)
}

func TestExitsCleanlyWhileStarting(t *testing.T) {
	p := launchProcess(t, "--db", newDBPath(t))
	require.NoError(t, p.stdin.Close())
	p.requireCleanExit(t)
}

func TestServing(t *testing.T) {
	db := newDBPath(t)
	require.NoError(t, os.WriteFile(db, nil, 0o600), "an empty file, as from mktemp, counts as new")
	p := startProcess(t, "--db", db)
	c := p.dialClient(t)
	startWorker(t, c)

	t.Run("the UI serves its page and reaches the server", func(t *testing.T) {
		require.Contains(t, getPage(t, p.UI), "<html")
		require.Contains(t, getPage(t, p.UI+"/api/v1/namespaces"), `"default"`)
		require.Contains(t, getPage(t, p.UI+"/api/v1/settings"), `"DisableNewsFetch":true`)
	})

	t.Run("histories are kept for 30 days", func(t *testing.T) {
		described, err := c.WorkflowService().DescribeNamespace(t.Context(),
			&workflowservice.DescribeNamespaceRequest{Namespace: "default"})
		require.NoError(t, err)
		require.InDelta(t, 30*24, described.GetConfig().GetWorkflowExecutionRetentionTtl().AsDuration().Hours(), 0)
	})

	t.Run("a workflow ID can be reused at once", func(t *testing.T) {
		for range 10 {
			signalWithStart(t, c, "mutex")
		}
	})

	t.Run("hundreds of callers query and follow one workflow", func(t *testing.T) {
		const id = "followed"
		_, err := c.ExecuteWorkflow(t.Context(), newStartOptions(id), awaitFinish)
		require.NoError(t, err)
		var followers, queries errgroup.Group
		for range 300 {
			followers.Go(func() error { return c.GetWorkflow(t.Context(), id, "").Get(t.Context(), nil) })
			queries.Go(func() error {
				_, err := c.QueryWorkflow(t.Context(), id, "", pingQuery)
				return err
			})
		}
		require.NoError(t, queries.Wait())
		require.NoError(t, c.SignalWorkflow(t.Context(), id, "", finishSignal, nil))
		require.NoError(t, followers.Wait())
	})
}

func getPage(t *testing.T, url string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode, string(body))
	return string(body)
}
