package sim

import (
	"slices"
	"sort"
	"time"
)

// Instant is a point in a cloud's history. Revision orders it among the writes, even if the clock has not advanced.
type Instant struct {
	// Revision is the revision of the last write up to this point.
	Revision Revision
	Time     time.Time
}

// GetInstant returns the current point in the cloud's history.
func (c *Cloud) GetInstant() Instant {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Instant{c.revision, c.options.Now()}
}

// FindInstant returns the point in the cloud's history at a time on the clock Options.Now.
func (c *Cloud) FindInstant(when time.Time) Instant {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Instant{Revision(sort.Search(len(c.writeTimes), func(i int) bool { return c.writeTimes[i].After(when) })), when}
}

// ViewAt returns the state as it was at a revision, without replication lag.
func (c *Cloud) ViewAt(revision Revision) View {
	return View{cloud: c, isVisible: func(s writeInfo) bool { return s.revision <= revision }}
}

// Version is the value of a server or a volume after one write.
type Version[T any] struct {
	Instant
	// External is set if an action of the external actor caused the write.
	External bool
	Value    T
}

// ListServerVersions returns every version of a server, oldest first.
func (c *Cloud) ListServerVersions(id string) []Version[Server] {
	return listVersions(c, &c.servers, id)
}

// ListVolumeVersions returns every version of a volume, oldest first.
func (c *Cloud) ListVolumeVersions(id string) []Version[Volume] {
	return listVersions(c, &c.volumes, id)
}

// ListVolumeIDs returns the IDs of all volumes, including the deleted ones.
func (c *Cloud) ListVolumeIDs() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.volumes.order)
}

func listVersions[T any](c *Cloud, t *table[T], id string) []Version[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	versions := make([]Version[T], len(t.rows[id]))
	for i, v := range t.rows[id] {
		versions[i] = Version[T]{Instant{v.revision, v.time}, v.external, v.value}
	}
	return versions
}

// lateCall is a request that a Late fault delayed. It wrote the revisions in (after, last].
type lateCall struct {
	sent        Instant
	after, last Revision
}

// applyLate calls apply after the delay, and records when its request was sent.
func (c *Cloud) applyLate(delay time.Duration, apply func()) {
	sent := c.GetInstant()
	time.AfterFunc(delay, func() {
		after := c.GetInstant().Revision
		apply()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.lateCalls = append(c.lateCalls, lateCall{sent, after, c.revision})
	})
}

// FindSendInstant returns when the request that caused a write was sent. That differs from write only if a Late fault
// delayed the request.
func (c *Cloud) FindSendInstant(write Instant) Instant {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, call := range c.lateCalls {
		if call.after < write.Revision && write.Revision <= call.last {
			return call.sent
		}
	}
	return write
}
