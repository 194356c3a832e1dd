package provider

import (
	"sync"
	"time"
)

// applyTracker records what this apply has done to each attachment. With create_before_destroy, or after a rename, Terraform
// creates one resource and deletes another for the same attachment, in either order. The volume must end up attached.
type applyTracker struct {
	mu      sync.Mutex
	entries map[attachmentKey]*trackerEntry
}

type attachmentKey struct{ serverID, volumeID string }

type trackerEntry struct {
	sync.Mutex
	created bool
	// detachEnded is when a detach last ended, whether or not it succeeded.
	detachEnded time.Time
}

// lockEntry returns the attachment's entry, locked.
func (t *applyTracker) lockEntry(serverID, volumeID string) *trackerEntry {
	key := attachmentKey{serverID, volumeID}
	t.mu.Lock()
	if t.entries[key] == nil {
		t.entries[key] = &trackerEntry{}
	}
	e := t.entries[key]
	t.mu.Unlock()
	e.Lock()
	return e
}
