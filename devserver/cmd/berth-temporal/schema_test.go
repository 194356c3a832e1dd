package main

import (
	"database/sql"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Temporal changes its SQLite schema without changing that schema's version, so schemaVersion alone cannot detect a
// change.
func TestFormat1DatabaseOpensWithTheFreshSchema(t *testing.T) {
	path := extractFormat1Fixture(t)

	require.NoError(t, ensureSchema(path))

	require.Equal(t, readFreshSchema(t), readSchema(t, path),
		"Temporal's SQLite schema has changed: existing databases need a migration and a new schema version")
}

func TestFormat1WorkflowsAreListedAndContinue(t *testing.T) {
	db := extractFormat1Fixture(t)
	c := startProcess(t, "--db", db, "--headless").dialClient(t)
	startWorker(t, c)

	requireCount(t, c.GetWorkflow(t.Context(), "closed", ""), 2)
	waitUntilListed(t, c, "", "closed", "open")
	waitUntilListed(t, c, "BerthCloud = 'gce'", "open")
	waitUntilListed(t, c, "BerthServer = 'db-1'", "closed")
	waitUntilListed(t, c, "BerthServer = 'db-2' AND StartTime > '2020-01-01T00:00:00Z'", "closed", "open")

	run, err := c.ExecuteWorkflow(t.Context(), newSearchableOptions("new", "aws", "db-1"), countTo, 1)
	require.NoError(t, err)
	requireCount(t, run, 1)
	require.NoError(t, c.SignalWorkflow(t.Context(), "open", "", finishSignal, nil))
	waitUntilListed(t, c, "ExecutionStatus = 'Completed'", "closed", "open", "new")
	waitUntilListed(t, c, "BerthServer = 'db-1'", "closed", "new")
	waitUntilListed(t, c, "BerthServer = 'db-2'", "closed", "open")
}

func readFreshSchema(t *testing.T) []string {
	t.Helper()
	path := newDBPath(t)
	require.NoError(t, ensureSchema(path))
	return readSchema(t, path)
}

// readSchema returns the statement that defines each table, index and trigger, without comments and layout.
func readSchema(t *testing.T, path string) []string {
	t.Helper()
	db := openTestDatabase(t, path)
	defer func() { require.NoError(t, db.Close()) }()
	statements := queryStrings(t, db, "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY name")
	for i, statement := range statements {
		var tokens []string
		for line := range strings.Lines(statement) {
			code, _, _ := strings.Cut(line, "--")
			tokens = append(tokens, strings.Fields(code)...)
		}
		statements[i] = strings.Join(tokens, " ")
	}
	return statements
}

func openTestDatabase(t *testing.T, path string) *sql.DB {
	t.Helper()
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path}).String())
	require.NoError(t, err)
	return db
}

func queryStrings(t *testing.T, db *sql.DB, query string, args ...any) (values []string) {
	t.Helper()
	rows, err := db.Query(query, args...)
	require.NoError(t, err)
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		var value string
		require.NoError(t, rows.Scan(&value))
		values = append(values, value)
	}
	require.NoError(t, rows.Err())
	return values
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}
