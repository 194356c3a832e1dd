package consistency

import (
	"slices"
	"time"

	"github.com/berth/berth/internal/cloud"
)

// Ledger has the latest expectation for each property that berth has changed within the cloud's consistency window.
// An operation keeps one, and the mutexes pass its entries from each holder to the next.
type Ledger struct {
	// Window is how long the cloud's reads may lag a change.
	Window  time.Duration `json:"window,omitempty"`
	Entries []Expectation `json:"entries,omitempty"`
}

// Add records a change that the cloud has not rejected, in place of any earlier change of that property.
func (l *Ledger) Add(e Expectation, now time.Time) {
	l.RemoveExpired(now)
	previous, hasPrevious := l.Get(e.Key)
	e.IsReversal = hasPrevious && !previous.IsInitial && (previous.IsReversal || previous.Value != e.Value)
	e.IsInitial = e.IsInitial || previous.IsInitial && previous.Value == e.Value
	e.ExpiresAt = now.Add(l.Window)
	if e.Property == Existence && e.Value == "" {
		// A deleted server no longer has anything that an earlier change gave it.
		l.removeWhere(func(other Expectation) bool { return other.Server == e.Server && other.Value != "" })
	}
	l.Remove(e.Key)
	l.Entries = append(l.Entries, e)
}

// Get returns the entry for a property.
func (l *Ledger) Get(key Key) (Expectation, bool) {
	if index := l.findIndex(key); index >= 0 {
		return l.Entries[index], true
	}
	return Expectation{}, false
}

// AdvanceStatus raises the status of the expectation's entry, unless that is for another value. Reads may show
// a change in progress until a window after its end, so completing one restarts its window.
func (l *Ledger) AdvanceStatus(e Expectation, status Status, now time.Time) {
	if index := l.findIndex(e.Key); index >= 0 && l.Entries[index].Value == e.Value && l.Entries[index].Status < status {
		l.Entries[index].Status, l.Entries[index].ExpiresAt = status, now.Add(l.Window)
	}
}

// Remove drops the entry for a property whose value is no longer known.
func (l *Ledger) Remove(key Key) {
	l.removeWhere(func(e Expectation) bool { return e.Key == key })
}

// RemoveTags drops the entries for those of a server's tags whose key matches.
func (l *Ledger) RemoveTags(serverID string, matches func(key string) bool) {
	l.removeWhere(func(e Expectation) bool { return e.Property == Tag && e.Server == serverID && matches(e.Name) })
}

// RemoveContradicted drops the entries that a trusted read contradicts, because someone else has made a change since.
// hasSuccessor is whether the read has found a server that was launched to replace this one.
func (l *Ledger) RemoveContradicted(server cloud.Server, volumes []cloud.Volume, hasSuccessor bool) {
	l.removeWhere(func(e Expectation) bool {
		if e.Property == Launch {
			return e.Server == server.ID && !hasSuccessor
		}
		return e.Status != Sent && (e.IsContradictedByServer(server) || slices.ContainsFunc(volumes, e.IsContradictedByVolume))
	})
}

// SetSuccessor sets the Successor of the entries that show the end of a replace: the old server's deletion, or the removal of its record.
func (l *Ledger) SetSuccessor(oldID, newID string) {
	for index, e := range l.Entries {
		if e.Server == oldID && e.Value == "" && e.Property != Attachment {
			l.Entries[index].Successor = newID
		}
	}
}

// RemoveExpired drops the entries whose window has ended.
func (l *Ledger) RemoveExpired(now time.Time) {
	l.removeWhere(func(e Expectation) bool { return !e.ExpiresAt.After(now) })
}

// MergeEntries adds another ledger's entries. Of two for one property, the later stays.
func (l *Ledger) MergeEntries(entries []Expectation) {
	for _, e := range entries {
		if existing, ok := l.Get(e.Key); !ok || !existing.ExpiresAt.After(e.ExpiresAt) {
			l.Remove(e.Key)
			l.Entries = append(l.Entries, e)
		}
	}
}

// SelectEntries returns a copy of the entries that are in their window and match.
func (l *Ledger) SelectEntries(now time.Time, matches func(Expectation) bool) []Expectation {
	return cloud.FilterSlice(l.Entries, func(e Expectation) bool { return e.ExpiresAt.After(now) && matches(e) })
}

// GetExpiry returns when the last entry expires, which is the zero time if there is none.
func (l *Ledger) GetExpiry() (latest time.Time) {
	for _, e := range l.Entries {
		if e.ExpiresAt.After(latest) {
			latest = e.ExpiresAt
		}
	}
	return latest
}

func (l *Ledger) findIndex(key Key) int {
	return slices.IndexFunc(l.Entries, func(e Expectation) bool { return e.Key == key })
}

func (l *Ledger) removeWhere(matches func(Expectation) bool) {
	l.Entries = slices.DeleteFunc(l.Entries, matches)
}
