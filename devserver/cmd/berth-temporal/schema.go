package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/server/schema/sqlite"
	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	clusterName = "active"
	namespace   = "default"
	retention   = 30 * 24 * time.Hour
)

// ensureSchema creates the database if the file is missing or empty, and otherwise checks that Temporal can use it.
func ensureSchema(path string) error {
	expected, err := getCurrentSchemaVersion()
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	switch {
	case err == nil && info.Size() > 0:
		if err := checkWritable(path); err != nil {
			return err
		}
		if err := checkSchemaVersion(path, expected); err != nil {
			return err
		}
		return checkIntegrity(path, info.Size())
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := checkNoOrphanedLog(path); err != nil {
		return err
	}
	if err := createDatabase(path, expected); err != nil {
		return fmt.Errorf("create %q: %w", path, err)
	}
	return nil
}

// createDatabase builds the database in a temporary file and renames it to path, so that a crash leaves no partial
// schema.
func createDatabase(path string, version schemaVersion) error {
	temporaryPath := path + ".creating"
	// Neither file holds data: one is left by an interrupted creation, and the other is the index of a deleted log.
	for _, staleFile := range []string{temporaryPath, path + "-shm"} {
		if err := os.Remove(staleFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// The file is created first, because SQLite copies the database's permissions to its log files.
	if err := os.WriteFile(temporaryPath, nil, 0o600); err != nil {
		return err
	}
	if err := initializeSchema(temporaryPath, version); err != nil {
		return err
	}
	if err := syncPath(temporaryPath); err != nil {
		return err
	}
	if err := os.Rename(temporaryPath, path); err != nil {
		return err
	}
	return syncPath(filepath.Dir(path))
}

func initializeSchema(temporaryPath string, version schemaVersion) error {
	pragmas := version.buildPragmas()
	// The temporary database needs no crash safety, and must be a single file so that it can be renamed.
	pragmas["journal_mode"] = "memory"
	pragmas["synchronous"] = "off"
	cfg := buildSQLiteConfig(temporaryPath, pragmas)
	if err := sqlite.SetupSchema(cfg); err != nil {
		return err
	}

	// A namespace registered through the API would be unusable until the server's caches refresh.
	ns, err := sqlite.NewNamespaceConfig(clusterName, namespace, false, map[string]enumspb.IndexedValueType{
		"BerthCloud":  enumspb.INDEXED_VALUE_TYPE_KEYWORD,
		"BerthServer": enumspb.INDEXED_VALUE_TYPE_KEYWORD_LIST,
		"BerthVolume": enumspb.INDEXED_VALUE_TYPE_KEYWORD_LIST,
		"BerthState":  enumspb.INDEXED_VALUE_TYPE_KEYWORD,
	})
	if err != nil {
		return err
	}
	ns.Detail.Config.Retention = durationpb.New(retention)
	return sqlite.CreateNamespaces(cfg, ns)
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
