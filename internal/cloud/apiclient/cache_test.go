package apiclient_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/cloud/apiclient"
)

func TestACacheIsBoundedAndKeepsWhatIsInUse(t *testing.T) {
	const keyInUse = 0
	cache := apiclient.NewCache[int, bool]()

	for key := range 2 * apiclient.CacheCapacity {
		cache.Add(key, true)
		cache.Get(keyInUse)
	}

	assert.Equal(t, apiclient.CacheCapacity, cache.Len())
	assert.True(t, cache.Contains(keyInUse))
}
