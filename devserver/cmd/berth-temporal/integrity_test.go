package main

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDamagedDatabaseIsRejectedInOneSentenceAndUnchanged(t *testing.T) {
	const pageSize = 4096
	template := newDBPath(t)
	require.NoError(t, ensureSchema(template))
	intact, log := readFile(t, template), []byte("the only record of an operation")
	overwritten := slices.Clone(intact)
	copy(overwritten[2*pageSize:], bytes.Repeat([]byte{0xff}, 4*pageSize))

	for name, c := range map[string]struct {
		contentBySuffix map[string][]byte
		expected        string
	}{
		"empty beside its log":       {map[string][]byte{"": {}, "-wal": log, "-shm": log}, "missing or empty"},
		"missing beside its log":     {map[string][]byte{"-wal": log}, "missing or empty"},
		"missing beside its journal": {map[string][]byte{"-journal": log}, "missing or empty"},
		"only the header":            {map[string][]byte{"": intact[:100]}, "truncated or corrupt"},
		"without its last page":      {map[string][]byte{"": intact[:len(intact)-pageSize]}, "truncated or corrupt"},
		"without its last byte":      {map[string][]byte{"": intact[:len(intact)-1]}, "truncated or corrupt"},
		"overwritten pages":          {map[string][]byte{"": overwritten}, "truncated or corrupt"},
	} {
		t.Run(name, func(t *testing.T) {
			db := newDBPath(t)
			for suffix, content := range c.contentBySuffix {
				require.NoError(t, os.WriteFile(db+suffix, content, 0o600))
			}

			_, err := openDatabase(db)

			require.ErrorContains(t, err, c.expected)
			require.NotContains(t, err.Error(), "\n")
			expectedFiles := []string{db + ".lock"}
			for suffix, content := range c.contentBySuffix {
				require.Equal(t, content, readFile(t, db+suffix), suffix)
				expectedFiles = append(expectedFiles, db+suffix)
			}
			actualFiles, err := filepath.Glob(db + "*")
			require.NoError(t, err)
			require.ElementsMatch(t, expectedFiles, actualFiles)
		})
	}
}

func TestUnwritableDatabaseIsRejected(t *testing.T) {
	for _, suffix := range []string{"-wal", "-shm", ".lock"} {
		db := newDBPath(t)
		require.NoError(t, ensureSchema(db))
		// File modes do not restrict root, but no user can open a directory for writing.
		require.NoError(t, os.Mkdir(db+suffix, 0o700))

		_, err := openDatabase(db)

		require.ErrorContains(t, err, "not writable", suffix)
	}
}
