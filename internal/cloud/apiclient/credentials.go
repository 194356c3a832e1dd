package apiclient

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/berth/berth/internal/fault"
)

// reloadTimeout bounds one reload, which outlives the request that began it because other requests share it.
const reloadTimeout = 15 * time.Second

// CredentialCache holds a driver's credentials, and loads them again after the cloud has rejected them.
// The SDKs read their files only once, so without it a renewed file would take a restart of the worker.
type CredentialCache[T any] struct {
	reload  func(ctx context.Context, previous T) (T, error)
	current atomic.Pointer[T]
	isStale atomic.Bool
	reloads singleflight.Group
}

// NewCredentialCache returns a cache that holds initial until Invalidate is called.
func NewCredentialCache[T any](initial T, reload func(ctx context.Context, previous T) (T, error)) *CredentialCache[T] {
	cache := &CredentialCache[T]{reload: reload}
	cache.current.Store(&initial)
	return cache
}

// Invalidate makes the next Get reload the credentials.
func (c *CredentialCache[T]) Invalidate() { c.isStale.Store(true) }

// Get returns the credentials. If they cannot be reloaded it fails with Expired, and the next call tries again.
func (c *CredentialCache[T]) Get(ctx context.Context) (credentials T, err error) {
	if !c.isStale.Load() {
		return *c.current.Load(), nil
	}
	reloaded := c.reloads.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reloadTimeout)
		defer cancel()
		fresh, err := c.reload(ctx, *c.current.Load())
		if err == nil {
			c.current.Store(&fresh)
			c.isStale.Store(false)
		}
		return nil, err
	})
	select {
	case result := <-reloaded:
		err = result.Err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return credentials, fault.Errorf(fault.Expired, "the worker's credentials have expired, and could not be renewed: %v", err)
	}
	return *c.current.Load(), nil
}

// CheckSameAccount rejects renewed credentials that would move an open driver to another account.
func CheckSameAccount(opened, renewed string) error {
	if opened != "" && renewed != opened {
		return fault.Errorf(fault.Expired, "the new credentials are for account %q, not %q; restore the settings, or restart the worker", renewed, opened)
	}
	return nil
}
