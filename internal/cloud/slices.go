package cloud

import (
	"cmp"
	"slices"

	"golang.org/x/sync/errgroup"
)

// concurrentReads is the maximum number of reads that one call of RunParallel has in progress.
const concurrentReads = 8

// RunParallel runs independent reads concurrently. It returns the first error in argument
// order, so that the same state always gives the same error.
func RunParallel(reads ...func() error) error {
	failures := make([]error, len(reads))
	var group errgroup.Group
	group.SetLimit(concurrentReads)
	for i, read := range reads {
		group.Go(func() error {
			failures[i] = read()
			return nil
		})
	}
	_ = group.Wait() // The failures are collected above.
	return cmp.Or(failures...)
}

// FlatMapParallel calls read for each key concurrently, and concatenates the results in the order of keys.
func FlatMapParallel[K, T any](keys []K, read func(K) ([]T, error)) ([]T, error) {
	found := make([][]T, len(keys))
	reads := make([]func() error, len(keys))
	for i, key := range keys {
		reads[i] = func() (err error) {
			found[i], err = read(key)
			return err
		}
	}
	if err := RunParallel(reads...); err != nil {
		return nil, err
	}
	return slices.Concat(found...), nil
}

// FilterSlice returns the items that match.
func FilterSlice[T any](items []T, matches func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !matches(item) })
}

// MapSlice returns the result of calling to on each item.
func MapSlice[From, To any](items []From, to func(From) To) []To {
	var converted []To
	for _, item := range items {
		converted = append(converted, to(item))
	}
	return converted
}

// WithTag sets the key in ownTags and returns that map, or a new one if ownTags is nil.
func WithTag(ownTags Tags, key, value string) Tags {
	if ownTags == nil {
		ownTags = Tags{}
	}
	ownTags[key] = value
	return ownTags
}
