package main

import (
	"archive/zip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
)

// format1Fixture holds a database and its write-ahead log, as format 1's berth-temporal left them
// when it was killed. TestRecordFormat1Fixture describes the workflows in it.
const format1Fixture = "testdata/format-1.zip"

// extractFormat1Fixture returns the path of a copy of the fixture's database.
func extractFormat1Fixture(t *testing.T) string {
	t.Helper()
	archive, err := zip.OpenReader(format1Fixture)
	require.NoError(t, err)
	defer func() { _ = archive.Close() }()
	directory := filepath.Join(t.TempDir(), "100%41 ?#")
	require.NoError(t, os.CopyFS(directory, archive))
	return filepath.Join(directory, "temporal.db")
}

// newSearchableOptions returns the options of a workflow that has a memo and berth's search attributes.
func newSearchableOptions(workflowID, cloudName string, serverIDs ...string) client.StartWorkflowOptions {
	options := newStartOptions(workflowID)
	options.Memo = map[string]any{"title": "memo of " + workflowID}
	options.TypedSearchAttributes = temporal.NewSearchAttributes(
		temporal.NewSearchAttributeKeyKeyword("BerthCloud").ValueSet(cloudName),
		temporal.NewSearchAttributeKeyKeywordList("BerthServer").ValueSet(serverIDs))
	return options
}

// waitUntilListed waits until query returns exactly expectedIDs, since Temporal indexes asynchronously.
func waitUntilListed(t *testing.T, c client.Client, query string, expectedIDs ...string) {
	t.Helper()
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		response, err := c.ListWorkflow(t.Context(), &workflowservice.ListWorkflowExecutionsRequest{Query: query})
		require.NoError(collect, err)
		var listedIDs []string
		for _, execution := range response.GetExecutions() {
			listedIDs = append(listedIDs, execution.GetExecution().GetWorkflowId())
		}
		assert.ElementsMatch(collect, expectedIDs, listedIDs)
	}, 2*time.Minute, 100*time.Millisecond, "query %q", query)
}
