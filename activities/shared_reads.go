package activities

import (
	"context"
	"maps"
	"sync"
	"time"
)

// sharedReadRetention is how long a result stays in memory without being asked for.
const sharedReadRetention = 2 * time.Minute

// sharedReads lets the activities of one worker use each other's results. At most one read for each key is in progress.
type sharedReads[T any] struct {
	mu      sync.Mutex
	entries map[string]*sharedRead[T]
	sweptAt time.Time
}

type sharedRead[T any] struct {
	// usedAt is guarded by sharedReads.mu, and the other fields by the one slot of semaphore.
	usedAt    time.Time
	semaphore chan struct{}
	startedAt time.Time
	result    T
}

// getResult returns the result of a read that began at notBefore or later, and calls read if there is none. Callers must not modify it.
func (s *sharedReads[T]) getResult(ctx context.Context, key string, notBefore time.Time, read func() (T, error)) (result T, err error) {
	entry := s.getEntry(key)
	select {
	case entry.semaphore <- struct{}{}:
		defer func() { <-entry.semaphore }()
	case <-ctx.Done():
		return result, ctx.Err()
	}
	if !entry.startedAt.Before(notBefore) {
		return entry.result, nil
	}
	startedAt := time.Now()
	// The result of a cancelled read may describe only the cancellation.
	if result, err = read(); err == nil && ctx.Err() == nil {
		entry.startedAt, entry.result = startedAt, result
	}
	return result, err
}

func (s *sharedReads[T]) getEntry(key string) *sharedRead[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries == nil {
		s.entries = map[string]*sharedRead[T]{}
	}
	if time.Since(s.sweptAt) > sharedReadRetention {
		s.sweptAt = time.Now()
		maps.DeleteFunc(s.entries, func(_ string, entry *sharedRead[T]) bool { return time.Since(entry.usedAt) > sharedReadRetention })
	}
	if s.entries[key] == nil {
		s.entries[key] = &sharedRead[T]{semaphore: make(chan struct{}, 1)}
	}
	s.entries[key].usedAt = time.Now()
	return s.entries[key]
}
