package apiclient_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
)

func TestGroupIDsHasEachValidIDOnceInTheFewestBatches(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ids := rapid.SliceOf(rapid.StringMatching(`(a|b|invalid)/[0-9]`)).Draw(t, "ids")
		batchSize := rapid.IntRange(1, 4).Draw(t, "batchSize")

		batches := apiclient.GroupIDs(ids, batchSize, func(location, _ string) bool { return location != "invalid" })

		var grouped []string
		for i, batch := range batches {
			assert.NotEmpty(t, batch.Names, "an empty filter would match every resource")
			assert.LessOrEqual(t, len(batch.Names), batchSize)
			if i+1 < len(batches) && batches[i+1].Location == batch.Location {
				assert.Len(t, batch.Names, batchSize)
			}
			grouped = append(grouped, cloud.MapSlice(batch.Names, func(name string) string { return batch.Location + "/" + name })...)
		}
		valid := cloud.FilterSlice(ids, func(id string) bool { return !strings.HasPrefix(id, "invalid") })
		assert.Equal(t, slices.Compact(slices.Sorted(slices.Values(valid))), grouped)
	})
}

// The digests are those of `printf 'token' | sha256sum` and `printf 'token\0user' | sha256sum`.
func TestHashPartsIsThatOfFormat1(t *testing.T) {
	assert.Equal(t, "3c469e9d", apiclient.HashParts(8, "token"))
	assert.Equal(t, "20fed0f4d9bbd5c92ac888fc5418b7cd96e1787dfa7fd39eec095c6d6486d173", apiclient.HashParts(64, "token", "user"))
}
