package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"go.temporal.io/server/schema/sqlite"
)

// A SQLite file's header has two 4-byte fields for the application's own use.
const (
	userVersionOffset   = 60
	applicationIDOffset = 68
	applicationID       = "brth"
)

// schemaVersion holds the major and minor version of Temporal's main schema, and then those of its visibility schema.
// Temporal neither checks nor migrates a SQLite schema, so berth-temporal stores these in SQLite's user_version.
type schemaVersion [4]byte

const schemaVersionFormat = "%d.%d/%d.%d"

func getCurrentSchemaVersion() (schemaVersion, error) {
	var s schemaVersion
	versions := sqlite.Version + "/" + sqlite.VisibilityVersion
	if _, err := fmt.Sscanf(versions, schemaVersionFormat, &s[0], &s[1], &s[2], &s[3]); err != nil {
		return schemaVersion{}, fmt.Errorf("parse schema version %s: %w", versions, err)
	}
	return s, nil
}

func (s schemaVersion) String() string {
	return fmt.Sprintf(schemaVersionFormat, s[0], s[1], s[2], s[3])
}

// buildPragmas returns the pragmas that write the application ID and the version to the file's header.
func (s schemaVersion) buildPragmas() map[string]string {
	formatField := func(field []byte) string {
		return strconv.FormatUint(uint64(binary.BigEndian.Uint32(field)), 10)
	}
	return map[string]string{"application_id": formatField([]byte(applicationID)), "user_version": formatField(s[:])}
}

// checkSchemaVersion returns an error unless the file is a berth-temporal database with the expected version. It reads
// the header directly, because SQLite may write to a file when it opens it.
func checkSchemaVersion(path string, expected schemaVersion) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("%w; pass another --db", err)
	}
	defer func() { _ = file.Close() }()

	header := make([]byte, applicationIDOffset+len(applicationID))
	if _, err := file.ReadAt(header, 0); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if string(header[applicationIDOffset:]) != applicationID {
		return fmt.Errorf("%q is not a berth-temporal database and was left untouched; pass another --db", path)
	}
	if actual := schemaVersion(header[userVersionOffset:]); actual != expected {
		return fmt.Errorf("%q has schema %s, not %s, and was left untouched; "+
			"run the berth-temporal that made it, or pass another --db", path, actual, expected)
	}
	return nil
}
