package main

import (
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRejectsPortInUse(t *testing.T) {
	listener, err := net.Listen("tcp", formatAddress(0))
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	require.NoError(t, err)

	for _, flagName := range []string{"--port", "--ui-port"} {
		launchProcess(t, "--db", newDBPath(t), flagName, port).
			requireFailure(t, 1, "port "+port+" is in use", "another "+flagName)
	}
}

func TestRejectsDatabaseInUse(t *testing.T) {
	db, link := newDBPath(t), newDBPath(t)
	startProcess(t, "--db", db, "--headless")
	require.NoError(t, os.Symlink(db, link))

	for _, path := range []string{db, link} {
		launchProcess(t, "--db", path).requireFailure(t, 1, "in use by another berth-temporal", "use the running one")
	}
}

func TestRejectsAnotherSchemaVersion(t *testing.T) {
	db := newDBPath(t)
	require.NoError(t, createDatabase(db, schemaVersion{0, 9, 0, 1}))
	requireRejectedAndUnchanged(t, db, "has schema 0.9/0.1")
}

func TestRejectsAnotherKindOfFile(t *testing.T) {
	db := newDBPath(t)
	require.NoError(t, os.WriteFile(db, []byte("notes"), 0o600))
	requireRejectedAndUnchanged(t, db, "not a berth-temporal database")
}

func requireRejectedAndUnchanged(t *testing.T, db, reason string) {
	t.Helper()
	before, err := os.ReadFile(db)
	require.NoError(t, err)
	launchProcess(t, "--db", db).requireFailure(t, 1, reason, "another --db")
	after, err := os.ReadFile(db)
	require.NoError(t, err)
	require.Equal(t, before, after)
	require.NoFileExists(t, db+"-wal")
}

func TestRejectsDirectory(t *testing.T) {
	launchProcess(t, "--db", t.TempDir()).requireFailure(t, 1, "not a regular file")
}

func TestRejectsInvalidArguments(t *testing.T) {
	db := "--db=" + newDBPath(t)
	for reason, args := range map[string][]string{
		"--db is required":       {},
		"--port must be from":    {db, "--port=65536"},
		"--ui-port must be from": {db, "--ui-port=-1"},
		"must differ":            {db, "--port=65000", "--ui-port=65000"},
		"unrecognized level":     {db, "--log-level=loud"},
		"not defined":            {db, "--verbose"},
		"unexpected argument":    {db, "start"},
	} {
		t.Run(reason, func(t *testing.T) {
			launchProcess(t, args...).requireFailure(t, 2, reason, "--help")
		})
	}
}
