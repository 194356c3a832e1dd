package cloud

import (
	"context"
	"time"

	"github.com/berth/berth/internal/sanitize"
)

// SnapshotState is the progress of a snapshot.
type SnapshotState string

// The states of a snapshot.
const (
	// SnapshotPending means that a write made now may still be included.
	SnapshotPending SnapshotState = "pending"
	// SnapshotCut means that later writes are excluded, but that the snapshot cannot be restored yet.
	SnapshotCut      SnapshotState = "fixed"
	SnapshotComplete SnapshotState = "complete"
	SnapshotFailed   SnapshotState = "failed"
)

// Snapshot is a copy of a volume or of a server's local root disk.
type Snapshot struct {
	ID    string        `json:"id"`
	State SnapshotState `json:"state"`
	// Volume is empty for a local root disk, and may be empty after the volume has been deleted.
	Volume string `json:"volume,omitempty"`
	Tags   Tags   `json:"marks,omitempty"`
	// SizeBytes is the size that the volume had. It is zero where the cloud does not report it.
	SizeBytes int64 `json:"size_bytes,omitempty"`
	// ProgressPercent is how far a snapshot that is not complete has got, where the cloud reports that.
	ProgressPercent int `json:"progress_percent,omitempty"`
	// CreatedAt is zero where the cloud does not report it. No plan depends on it, so histories omit it.
	CreatedAt time.Time `json:"-"`
}

// The tags of a snapshot.
const (
	// SnapshotTag holds SnapshotSpec.Token, and identifies a snapshot as berth's.
	SnapshotTag  = TagPrefix + "snapshot"
	OperationTag = TagPrefix + "operation"
	// DiskTag is rootDisk or dataDisk.
	DiskTag = TagPrefix + "disk"
	// ExpiresTag holds a time in expiryLayout.
	ExpiresTag = TagPrefix + "expires"
)

const (
	rootDisk, dataDisk = "root", "data"
	// expiryLayout is a time in UTC, written with only the characters that a GCE label allows.
	expiryLayout = "2006-01-02t15-04-05z"
)

// IsRoot reports whether the snapshot is of a root disk.
func (s Snapshot) IsRoot() bool { return s.Tags[DiskTag] == rootDisk }

// Expiry returns the time in ExpiresTag, and false if the snapshot never expires.
func (s Snapshot) Expiry() (time.Time, bool) {
	at, err := time.Parse(expiryLayout, s.Tags[ExpiresTag])
	return at, err == nil
}

// FormatExpiry returns the value of ExpiresTag for a time.
func FormatExpiry(at time.Time) string { return at.UTC().Format(expiryLayout) }

// SnapshotSpec describes one snapshot to create.
type SnapshotSpec struct {
	Server string `json:"server"`
	// Volume is empty for the server's local root disk.
	Volume string `json:"volume,omitempty"`
	Root   bool   `json:"root,omitempty"`
	// Token identifies the snapshot, so that it can be found after a lost response.
	Token     string `json:"token"`
	Operation string `json:"operation,omitempty"`
	// IsPortable means that a volume will be created from the snapshot in another zone.
	IsPortable bool `json:"portable,omitempty"`
	// Expiry, if set, is the value of ExpiresTag from the creation on.
	Expiry string `json:"expiry,omitempty"`
}

// BuildTags returns the tags to create the snapshot with.
func (s SnapshotSpec) BuildTags() Tags {
	operation := sanitize.LimitBytes(s.Operation, MaxTagLength)
	ownTags := Tags{SnapshotTag: s.Token, OperationTag: operation, DiskTag: dataDisk}
	if s.Root {
		ownTags[DiskTag] = rootDisk
	}
	if s.Expiry != "" {
		ownTags[ExpiresTag] = s.Expiry
	}
	return ownTags
}

// Snapshotter creates and deletes berth's snapshots.
type Snapshotter interface {
	// CreateSnapshot starts a snapshot, also of a disk in use, and returns its ID.
	CreateSnapshot(ctx context.Context, spec SnapshotSpec) (string, error)
	// FindSnapshots returns the snapshots that CreateSnapshot has created from this spec, and none that has only copied their tags.
	FindSnapshots(ctx context.Context, spec SnapshotSpec) ([]Snapshot, error)
	// GetSnapshots takes any number of IDs, also of snapshots that are not berth's. It omits a malformed one, since a user may have typed it.
	GetSnapshots(ctx context.Context, ids []string) ([]Snapshot, error)
	// ListSnapshots returns all of berth's snapshots, and no copy that has only inherited their tags.
	ListSnapshots(ctx context.Context) ([]Snapshot, error)
	// SetSnapshotExpiry sets ExpiresTag, and leaves all other tags unchanged.
	SetSnapshotExpiry(ctx context.Context, snapshotID, expiry string) error
	DeleteSnapshot(ctx context.Context, snapshotID string) error
}

// SnapshotSetCreator is a Snapshotter whose cloud snapshots several volumes of a server at one instant.
type SnapshotSetCreator interface {
	// CreateSnapshotSet takes specs that differ only in Volume, and returns a snapshot for each. A single volume need not be attached. FindSnapshots finds each by its spec.
	CreateSnapshotSet(ctx context.Context, specs []SnapshotSpec) ([]Snapshot, error)
}

// SnapshotSetTagger is a Snapshotter that can give several snapshots their expiry in one request.
type SnapshotSetTagger interface {
	// SetSnapshotExpiries fails with NotFound, and may then have changed nothing, if any of the snapshots does not exist.
	SetSnapshotExpiries(ctx context.Context, snapshotIDs []string, expiry string) error
}
