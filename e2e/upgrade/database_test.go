//go:build e2e

package upgrade_test

import (
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/local"
	"github.com/berth/berth/internal/visibility"
	"github.com/berth/berth/starter"
)

const (
	databaseDirectory = "testdata/format-1"
	databaseFile      = "temporal.db.gz"
	// operationsFile is an api.ListResponse with each operation in the database, as the released build reported it.
	operationsFile = "operations.json"
)

// TestStoredDatabaseOpensWithAllOperations runs no worker, since the clouds of the stored operations no longer exist.
func TestStoredDatabaseOpensWithAllOperations(t *testing.T) {
	server := berthtest.StartTemporal(t, local.TemporalOptions{DB: extractDatabase(t)})
	client := dialTemporal(t, server.Address)

	text, err := os.ReadFile(filepath.Join(databaseDirectory, operationsFile))
	require.NoError(t, err)
	var stored api.ListResponse
	require.NoError(t, protojson.Unmarshal(text, &stored))
	require.NotEmpty(t, stored.GetOperations())
	require.True(t, client.Searchable(t.Context()), "the namespace has berth's search attributes")
	// A worker makes this call when it starts. The stored operations lack the attribute, and must still be listed.
	require.NoError(t, visibility.RegisterState(t.Context(), client.Temporal))
	require.True(t, new(visibility.Cache).HasState(t.Context(), client.Temporal))
	for _, expected := range stored.GetOperations() {
		assertStoredOperation(t, client, expected)
	}

	// With an outdated visibility table an operation still starts, since Temporal writes to that table in the background.
	operation, err := client.Start(t.Context(), &api.DestroyRequest{Cloud: "unconfigured", Server: "db"})
	require.NoError(t, err)
	assert.EventuallyWithT(t, func(collect *assert.CollectT) {
		page, err := client.List(t.Context(), &api.ListRequest{IncludeDryRuns: true})
		require.NoError(collect, err)
		assert.Len(collect, page.GetOperations(), len(stored.GetOperations())+1)
		assert.Contains(collect, listOperationIDs(page), operation.ID)
	}, stallTimeout, minPollInterval, "a new operation is listed beside the stored ones")
}

func assertStoredOperation(t *testing.T, client *starter.Client, expected *api.Operation) {
	t.Helper()
	id := expected.GetId()
	actual, err := readOperation(t, client, id)
	require.NoError(t, err)
	assert.Equal(t, expected.GetState(), actual.GetState(), id)
	assert.Equal(t, expected.GetFailure().GetType(), actual.GetFailure().GetType(), id)
	assert.Equal(t, expected.GetResult().GetDryRun(), actual.GetDryRun(), id)
	assert.True(t, proto.Equal(expected.GetResult(), actual.GetResult()), "%s has the result %v, expected %v", id, actual.GetResult(), expected.GetResult())

	page, err := client.List(t.Context(), &api.ListRequest{
		Cloud: expected.GetCloud(), Server: expected.GetServer(), OnlyOpen: expected.GetEnded() == nil, IncludeDryRuns: expected.GetResult().GetDryRun(),
	})
	require.NoError(t, err)
	assert.Contains(t, listOperationIDs(page), id, "operations of server %s", expected.GetServer())

	for events := client.Temporal.GetWorkflowHistory(t.Context(), id, "", false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		_, err := events.Next()
		require.NoError(t, err, "history of %s", id)
	}
}

// readOperation is Operation.Get without the progress query, which needs a worker.
func readOperation(t *testing.T, client *starter.Client, id string) (*api.Operation, error) {
	operation, err := client.Operation(id).Describe(t.Context())
	if err != nil || operation.GetEnded() == nil {
		return operation, err
	}
	return client.Operation(id).Get(t.Context())
}

func listOperationIDs(page *api.ListResponse) (ids []string) {
	for _, operation := range page.GetOperations() {
		ids = append(ids, operation.GetId())
	}
	return ids
}

func extractDatabase(t *testing.T) (path string) {
	t.Helper()
	file, err := os.Open(filepath.Join(databaseDirectory, databaseFile))
	require.NoError(t, err)
	defer file.Close()
	reader, err := gzip.NewReader(file)
	require.NoError(t, err)
	content, err := io.ReadAll(reader)
	require.NoError(t, err)
	path = filepath.Join(t.TempDir(), "temporal.db")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}
