package gce

import (
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/fault"
)

// maxSingleReads is the largest batch that is read with one request for each resource. More would exhaust the request quota.
const maxSingleReads = 3

// readBatch reads a small batch with get, because in a large project a filtered list counts against a quota of 75 requests a
// minute. After a 404 it falls back to list, because the 404 may be about the project and not the resource.
func readBatch[T any](b apiclient.IDBatch, get func(name string) (T, error), list func() ([]T, error)) ([]T, error) {
	if len(b.Names) > maxSingleReads {
		return list()
	}
	found, err := cloud.FlatMapParallel(b.Names, func(name string) ([]T, error) {
		one, err := get(name)
		return []T{one}, err
	})
	if fault.CodeOf(err) == fault.NotFound {
		return list()
	}
	return found, err
}
