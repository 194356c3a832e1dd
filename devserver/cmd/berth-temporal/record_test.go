//go:build record

package main

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	namespacepb "go.temporal.io/api/namespace/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/protobuf/types/known/durationpb"
)

// TestRecordFormat1Fixture writes format1Fixture with the berth-temporal in $BERTH_FORMAT_1_BIN.
// Temporal stores the host's name, so run the test in a UTS namespace whose hostname is localhost.
func TestRecordFormat1Fixture(t *testing.T) {
	hostname, err := os.Hostname()
	require.NoError(t, err)
	require.Equal(t, "localhost", hostname)
	db := newDBPath(t)
	startFormat1Server := func() *process {
		server := launchProgram(t, filepath.Join(os.Getenv("BERTH_FORMAT_1_BIN"), "berth-temporal"), "--db", db, "--headless")
		server.awaitAnnouncement(t)
		return server
	}

	// With the default retention, the closed workflow would be deleted once the fixture is 30 days old.
	server := startFormat1Server()
	_, err = server.dialClient(t).WorkflowService().UpdateNamespace(t.Context(), &workflowservice.UpdateNamespaceRequest{
		Namespace: namespace,
		Config:    &namespacepb.NamespaceConfig{WorkflowExecutionRetentionTtl: durationpb.New(100 * 365 * 24 * time.Hour)},
	})
	require.NoError(t, err)
	// A restart refreshes the server's namespace cache.
	server.killProcess()
	server = startFormat1Server()
	c := server.dialClient(t)
	startWorker(t, c)

	closed, err := c.ExecuteWorkflow(t.Context(), newSearchableOptions("closed", "aws", "db-1", "db-2"), countTo, 2)
	require.NoError(t, err)
	requireCount(t, closed, 2)
	_, err = c.ExecuteWorkflow(t.Context(), newSearchableOptions("open", "gce", "db-2"), awaitFinish)
	require.NoError(t, err)
	waitUntilListed(t, c, "ExecutionStatus = 'Completed'", "closed")
	waitUntilListed(t, c, "ExecutionStatus = 'Running'", "open")
	server.killProcess()

	var buffer bytes.Buffer
	archive := zip.NewWriter(&buffer)
	for _, path := range []string{db, db + "-wal"} {
		entry, err := archive.Create(filepath.Base(path))
		require.NoError(t, err)
		_, err = entry.Write(readFile(t, path))
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	require.NoError(t, os.WriteFile(format1Fixture, buffer.Bytes(), 0o644))
}
