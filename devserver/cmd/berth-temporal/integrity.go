package main

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"strings"
)

// minPageSize is SQLite's smallest page size, so the size of every complete database is a multiple of it.
const minPageSize = 512

// checkNoOrphanedLog returns an error if the missing or empty database at path has a write-ahead log or a rollback
// journal. Such a file shows that a database was lost, and it may hold the only record of an open operation.
func checkNoOrphanedLog(path string) error {
	for _, logPath := range []string{path + "-wal", path + "-journal"} {
		if _, err := os.Lstat(logPath); err == nil {
			return fmt.Errorf("%q is missing or empty, but its log %q exists, and both were left untouched; "+
				"put the database back, or move the log away to restore a backup or to start without the earlier operations", path, logPath)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// checkWritable returns an error unless this process can write to the database and to those of its SQLite files that exist.
func checkWritable(path string) error {
	for _, name := range []string{path, path + "-wal", path + "-shm"} {
		file, err := os.OpenFile(name, os.O_RDWR, 0)
		if err == nil {
			err = file.Close()
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return newNotWritableError(err)
		}
	}
	return nil
}

func newNotWritableError(cause error) error {
	return fmt.Errorf("the database is not writable (%w); give this user write access to its files and their directory", cause)
}

// checkIntegrity returns an error if the database is truncated or corrupt. Temporal would report that as a long chain of
// dependency injection failures, or only when an operation reads the damaged page.
func checkIntegrity(path string, size int64) error {
	err := runQuickCheck(path)
	if err == nil && size%minPageSize != 0 {
		// SQLite reads the missing part of the last page as zeros.
		err = fmt.Errorf("its size of %d bytes is not a whole number of pages", size)
	}
	if err != nil {
		return fmt.Errorf("%q is truncated or corrupt (%w), and was left untouched; restore it from a backup", path, err)
	}
	return nil
}

// runQuickCheck runs SQLite's quick_check on a read-only connection, which does not checkpoint the write-ahead log.
func runQuickCheck(path string) error {
	parameters := "mode=ro&_pragma=busy_timeout(10000)"
	if _, err := os.Stat(path + "-wal"); errors.Is(err, fs.ErrNotExist) {
		// Without this parameter, even a read-only connection creates the -wal and -shm files.
		parameters += "&immutable=1"
	}
	// Temporal's SQLite plugin registers the driver.
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: parameters}).String())
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	var result string
	if err := db.QueryRow("PRAGMA quick_check(1)").Scan(&result); err != nil {
		return err
	}
	if result != "ok" {
		// The description of the first fault may follow a line with the schema's name.
		return errors.New(result[strings.LastIndex(result, "\n")+1:])
	}
	return nil
}
