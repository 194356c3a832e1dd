package activities

import (
	"context"
	"slices"
	"time"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// SnapshotInput asks for one snapshot.
type SnapshotInput struct {
	Scope
	cloud.SnapshotSpec
}

// CreateSnapshot starts a snapshot, unless its token has one already, and returns its ID.
func (a *Activities) CreateSnapshot(ctx context.Context, in SnapshotInput) (string, error) {
	driver, err := getDriver[cloud.Snapshotter](ctx, a, in.Scope)
	if err != nil {
		return "", err
	}
	if id, err := findSnapshot(ctx, driver, in.SnapshotSpec, isUsableSnapshot); err != nil || id != "" {
		return id, err
	}
	return driver.CreateSnapshot(ctx, in.SnapshotSpec)
}

func isUsableSnapshot(state cloud.SnapshotState) bool { return state != cloud.SnapshotFailed }

// SnapshotsInput asks for snapshots in one request. Several need a cloud.SnapshotSetCreator.
type SnapshotsInput struct {
	Scope
	Specs []cloud.SnapshotSpec `json:"specs"`
}

// StartSnapshots returns a snapshot for each spec. A guest may be frozen meanwhile, so only a retry first searches for what an earlier attempt has created.
func (a *Activities) StartSnapshots(ctx context.Context, in SnapshotsInput) ([]cloud.Snapshot, error) {
	driver, err := getDriver[cloud.Snapshotter](ctx, a, in.Scope)
	if err != nil {
		return nil, err
	}
	if in.Attempt.UnknownCount > 0 {
		found, err := mapInParallel(in.Specs, func(_ int, spec cloud.SnapshotSpec) ([]cloud.Snapshot, error) { return driver.FindSnapshots(ctx, spec) })
		// Two deliveries of a request create two sets, which must not be mixed. Then a third set is created, and the others are deleted later.
		if err != nil || !slices.ContainsFunc(found, func(s []cloud.Snapshot) bool { return len(s) != 1 || !isUsableSnapshot(s[0].State) }) {
			return slices.Concat(found...), err
		}
	}
	if setCreator, ok := driver.(cloud.SnapshotSetCreator); ok {
		return setCreator.CreateSnapshotSet(ctx, in.Specs)
	}
	id, err := driver.CreateSnapshot(ctx, in.Specs[0])
	return []cloud.Snapshot{{ID: id, Volume: in.Specs[0].Volume, State: cloud.SnapshotPending}}, err
}

// FindSnapshotIDs returns all the snapshots that requests with the spec have created, in any state.
func (a *Activities) FindSnapshotIDs(ctx context.Context, in SnapshotInput) ([]string, error) {
	driver, err := getDriver[cloud.Snapshotter](ctx, a, in.Scope)
	if err != nil {
		return nil, err
	}
	found, err := driver.FindSnapshots(ctx, in.SnapshotSpec)
	return cloud.MapSlice(found, func(s cloud.Snapshot) string { return s.ID }), err
}

// SnapshotScope is the scope of a call that concerns one snapshot.
type SnapshotScope struct {
	Scope
	Snapshot string `json:"snapshot"`
}

// DeleteSnapshot deletes a snapshot that the operation has created. One that no longer exists is no error.
func (a *Activities) DeleteSnapshot(ctx context.Context, in SnapshotScope) error {
	driver, err := getDriver[cloud.Snapshotter](ctx, a, in.Scope)
	if err != nil {
		return err
	}
	if err := driver.DeleteSnapshot(ctx, in.Snapshot); fault.CodeOf(err) != fault.NotFound {
		return err
	}
	return nil
}

// FindSnapshot returns the ID of the snapshot that the spec has created, or "". It ignores one that is
// not complete, because an image that Nova has abandoned looks pending forever, and is no copy of a root disk.
func (a *Activities) FindSnapshot(ctx context.Context, in SnapshotInput) (string, error) {
	driver, err := getDriver[cloud.Snapshotter](ctx, a, in.Scope)
	if err != nil {
		return "", err
	}
	return findSnapshot(ctx, driver, in.SnapshotSpec, func(state cloud.SnapshotState) bool { return state == cloud.SnapshotComplete })
}

func findSnapshot(ctx context.Context, driver cloud.Snapshotter, spec cloud.SnapshotSpec, isAccepted func(cloud.SnapshotState) bool) (string, error) {
	snapshots, err := driver.FindSnapshots(ctx, spec)
	for _, snapshot := range snapshots {
		if isAccepted(snapshot.State) {
			return snapshot.ID, err
		}
	}
	return "", err
}

// ExpiryInput says when snapshots may be pruned.
type ExpiryInput struct {
	Scope
	Snapshots []string  `json:"snapshots"`
	At        time.Time `json:"at"`
}

// SetSnapshotExpiries gives each snapshot its expiry, whichever of the others fail.
func (a *Activities) SetSnapshotExpiries(ctx context.Context, in ExpiryInput) error {
	driver, err := getDriver[cloud.Snapshotter](ctx, a, in.Scope)
	if err != nil {
		return err
	}
	expiry := cloud.FormatExpiry(in.At)
	if tagger, ok := driver.(cloud.SnapshotSetTagger); ok {
		if err := tagger.SetSnapshotExpiries(ctx, in.Snapshots, expiry); fault.CodeOf(err) != fault.NotFound {
			return err
		}
	}
	_, err = mapInParallel(in.Snapshots, func(_ int, id string) (None, error) { return None{}, driver.SetSnapshotExpiry(ctx, id, expiry) })
	return retryIfNotFound(err)
}
