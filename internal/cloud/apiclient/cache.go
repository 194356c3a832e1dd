package apiclient

import lru "github.com/hashicorp/golang-lru/v2"

// CacheCapacity is the maximum number of entries in a cache. It exceeds the number
// of resources that one worker has in use, even during a burst of thousands of operations.
const CacheCapacity = 16384

// Cache evicts its least recently used entry when it is full, and is safe for concurrent use.
// A driver may cache only what it can read again, and what never changes for a given key.
type Cache[K comparable, V any] = lru.Cache[K, V]

// NewCache returns an empty cache for CacheCapacity entries.
func NewCache[K comparable, V any]() *Cache[K, V] {
	cache, _ := lru.New[K, V](CacheCapacity) // It fails only for a capacity below 1.
	return cache
}
