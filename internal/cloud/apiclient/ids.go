package apiclient

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// IDBatch is the part of a list of IDs that one request reads: some names in one zone or region.
type IDBatch struct {
	Location string
	Names    []string
}

// GroupIDs sorts IDs of the form "LOCATION/NAME" into batches of at most batchSize names.
// It omits duplicates, and the IDs that isValid rejects, which can name no resource.
func GroupIDs(ids []string, batchSize int, isValid func(location, name string) bool) []IDBatch {
	namesByLocation := map[string][]string{}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		if location, name, _ := strings.Cut(id, "/"); isValid(location, name) {
			namesByLocation[location] = append(namesByLocation[location], name)
		}
	}
	var batches []IDBatch
	for _, location := range slices.Sorted(maps.Keys(namesByLocation)) {
		for names := range slices.Chunk(namesByLocation[location], batchSize) {
			batches = append(batches, IDBatch{location, names})
		}
	}
	return batches
}

// HashParts returns the first length hex digits, at most 64, of the SHA-256 of parts.
// Drivers derive stored names and idempotency tokens from it, so the result must never change.
func HashParts(length int, parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))[:length]
}
