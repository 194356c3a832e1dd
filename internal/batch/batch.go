// Package batch coalesces concurrent reads by ID into few requests, within a rate limit.
package batch

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Options bound a Reader's requests.
type Options struct {
	// Limiter has one token for each request. Several readers can share it.
	Limiter *rate.Limiter
	// BatchSize is the maximum number of IDs in one request.
	BatchSize int
	// MinDelay is the minimum time for which a request collects IDs before it is sent.
	MinDelay time.Duration
	// Timeout bounds one request. No caller's deadline applies, because other callers share the request.
	Timeout time.Duration
}

// Fetch sends one request, and omits the resources that do not exist.
type Fetch[T any] func(ctx context.Context, ids []string) ([]T, error)

// Reader reads one kind of resource. It caches nothing: a result always comes from a request that was sent after the call began.
//
// A read is batched only once. If one Reader's Fetch calls another Reader, that second
// one sends the IDs at once, so the batch waits for no second delay and takes no second token.
type Reader[T any] struct {
	options Options
	fetch   Fetch[T]
	getID   func(T) string

	mu sync.Mutex
	// pending are the requests that have not been sent yet, and so can take more IDs.
	pending []*request[T]
}

type request[T any] struct {
	ids   map[string]bool
	done  chan struct{}
	found map[string]T
	err   error
}

// batchedKey is the context key that is set for the duration of a Fetch.
type batchedKey struct{}

// New returns a reader of the resources that fetch returns.
func New[T any](options Options, fetch Fetch[T], getID func(T) string) *Reader[T] {
	return &Reader[T]{options: options, fetch: fetch, getID: getID}
}

// GetOne returns the resource, or its zero value if it does not exist.
func (b *Reader[T]) GetOne(ctx context.Context, id string) (resource T, err error) {
	found, err := b.GetMany(ctx, []string{id})
	if len(found) > 0 {
		resource = found[0]
	}
	return resource, err
}

// GetMany returns the resources that exist, each once, in the order of their IDs.
func (b *Reader[T]) GetMany(ctx context.Context, ids []string) (found []T, err error) {
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	var requests []*request[T]
	if ctx.Value(batchedKey{}) != nil {
		requests = b.sendImmediately(ctx, ids)
	} else {
		requests = b.enqueueIDs(ctx, ids)
	}
	for i, r := range requests {
		select {
		case <-r.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if r.err != nil {
			return nil, r.err
		}
		if resource, exists := r.found[ids[i]]; exists {
			found = append(found, resource)
		}
	}
	return found, nil
}

func newRequest[T any]() *request[T] {
	return &request[T]{ids: map[string]bool{}, done: make(chan struct{})}
}

// enqueueIDs adds each ID to a pending request, and returns those requests by the index of the ID.
func (b *Reader[T]) enqueueIDs(ctx context.Context, ids []string) []*request[T] {
	b.mu.Lock()
	defer b.mu.Unlock()
	requests := make([]*request[T], len(ids))
	for i, id := range ids {
		index := slices.IndexFunc(b.pending, func(r *request[T]) bool { return r.ids[id] || len(r.ids) < b.options.BatchSize })
		if index < 0 {
			r := newRequest[T]()
			index, b.pending = len(b.pending), append(b.pending, r)
			time.AfterFunc(max(b.options.MinDelay, b.options.Limiter.Reserve().Delay()), func() {
				b.dequeueRequest(r)
				// The request serves many callers, so the first one's cancellation must not end it.
				b.sendRequest(context.WithoutCancel(ctx), r)
			})
		}
		requests[i], b.pending[index].ids[id] = b.pending[index], true
	}
	return requests
}

func (b *Reader[T]) dequeueRequest(r *request[T]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pending = slices.DeleteFunc(b.pending, func(other *request[T]) bool { return other == r })
}

// sendImmediately returns completed requests by the index of the ID.
func (b *Reader[T]) sendImmediately(ctx context.Context, ids []string) (requests []*request[T]) {
	for chunk := range slices.Chunk(ids, b.options.BatchSize) {
		r := newRequest[T]()
		for _, id := range chunk {
			requests, r.ids[id] = append(requests, r), true
		}
		b.sendRequest(ctx, r)
	}
	return requests
}

func (b *Reader[T]) sendRequest(ctx context.Context, r *request[T]) {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, batchedKey{}, true), b.options.Timeout)
	defer cancel()
	var resources []T
	resources, r.err = b.fetch(ctx, slices.Sorted(maps.Keys(r.ids)))
	r.found = make(map[string]T, len(resources))
	for _, resource := range resources {
		r.found[b.getID(resource)] = resource
	}
	close(r.done)
}
