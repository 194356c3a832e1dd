package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"syscall"

	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/metrics"
	"go.temporal.io/server/common/persistence/sql"
	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	"go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	"go.temporal.io/server/common/resolver"
)

// database is a SQLite file that has the current schema, and on which this process holds the lock.
type database struct {
	path string
	lock *os.File
}

// openDatabase locks the file at path, and then checks it, or creates it if it is missing or empty.
func openDatabase(path string) (*database, error) {
	resolved, err := resolvePath(path)
	if err != nil {
		return nil, fmt.Errorf("%w; pass another --db", err)
	}
	lock, err := lockDatabase(resolved)
	if err != nil {
		return nil, err
	}
	if err := ensureSchema(resolved); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return &database{path: resolved, lock: lock}, nil
}

// resolvePath creates the parent directory and resolves symbolic links, so that a link and its target use the same lock
// file.
func resolvePath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return path, nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%q is not a regular file", path)
	}
	return filepath.EvalSymlinks(path)
}

// lockDatabase locks a separate file beside the database, because on macOS an flock on the database itself would block
// SQLite's own locks. The lock file is never removed, because two processes could then each lock a different file of
// that name.
func lockDatabase(path string) (*os.File, error) {
	lock, err := os.OpenFile(path+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, newNotWritableError(err)
	}
	err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil {
		return lock, nil
	}
	_ = lock.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		// A second database is no remediation, because its operations would not see the locks of the first.
		return nil, fmt.Errorf("%q is in use by another berth-temporal; use the running one, at the address that it or `berth dev` printed, or stop it first", path)
	}
	return nil, fmt.Errorf("lock %q: %w; pass a --db on a local filesystem", path, err)
}

func (d *database) buildConfig() *config.SQL {
	return buildSQLiteConfig(d.path, map[string]string{
		"journal_mode": "wal",
		// An acknowledged step may have changed a cloud, so its history event must survive a power failure.
		"synchronous": "full",
		// Wait up to 10 s for another program, such as a backup, to release its lock on the file.
		"busy_timeout": "10000",
	})
}

// close checkpoints the write-ahead log into the database file, so that a copy of that file alone is complete, and
// releases the lock. SQLite would checkpoint when its last connection closes, but Temporal never closes that one.
func (d *database) close() error {
	conn, err := sql.NewSQLAdminDB(sqlplugin.DbKindUnknown, d.buildConfig(),
		resolver.NewNoopResolver(), log.NewNoopLogger(), metrics.NoopMetricsHandler)
	if err == nil {
		err = errors.Join(conn.Exec("PRAGMA wal_checkpoint(TRUNCATE)"), conn.Close())
	}
	if err := errors.Join(err, d.lock.Close()); err != nil {
		return fmt.Errorf("close %q: %w", d.path, err)
	}
	return nil
}

func buildSQLiteConfig(path string, pragmas map[string]string) *config.SQL {
	return &config.SQL{
		PluginName: sqlite.PluginName,
		// Temporal inserts the name into a file: URI without escaping it.
		DatabaseName:      (&url.URL{Path: path}).EscapedPath(),
		ConnectAttributes: pragmas,
	}
}
