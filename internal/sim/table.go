package sim

import (
	"slices"
	"time"
)

// Revision numbers the writes to a cloud's rows, in order, from 1.
type Revision int

// writeInfo records when and by whom a row version was written.
type writeInfo struct {
	revision Revision
	time     time.Time
	external bool
	// lagged is set if a Lag was in force at the write.
	lagged bool
	// published is set for a fixture, which every read shows regardless of its age.
	published bool
}

func (c *Cloud) newWriteInfo() writeInfo {
	c.revision++
	now := c.options.Now()
	c.writeTimes = append(c.writeTimes, now)
	return writeInfo{revision: c.revision, time: now, external: c.external, lagged: len(c.replicas) > 0}
}

func isAnyVersion(writeInfo) bool { return true }

// table keeps every version of each row, for stale reads and for the history. Versions share their slices and maps, so
// a writer must copy one before modifying it.
type table[T any] struct {
	order []string
	rows  map[string][]version[T]
}

type version[T any] struct {
	writeInfo
	value T
}

func (t *table[T]) putRow(id string, value T, written writeInfo) {
	if t.rows == nil {
		t.rows = map[string][]version[T]{}
	}
	versions, known := t.rows[id]
	if !known {
		t.order = append(t.order, id)
	}
	t.rows[id] = append(versions, version[T]{writeInfo: written, value: value})
}

// publishRow makes the current version of a row visible to every read at once.
func (t *table[T]) publishRow(id string) {
	if versions := t.rows[id]; len(versions) > 0 {
		versions[len(versions)-1].published = true
	}
}

func (t *table[T]) getRow(id string) (T, bool) { return t.findLatest(id, isAnyVersion) }

// findLatest returns a copy of the version that findVersion selects.
func (t *table[T]) findLatest(id string, isVisible func(writeInfo) bool) (value T, found bool) {
	if row := t.findVersion(id, isVisible); row != nil {
		return *row, true
	}
	return value, false
}

// findVersion returns the newest version that isVisible accepts, or nil. A version is the whole row,
// so it includes all earlier changes to that row.
func (t *table[T]) findVersion(id string, isVisible func(writeInfo) bool) *T {
	versions := t.rows[id]
	for i := range slices.Backward(versions) {
		if isVisible(versions[i].writeInfo) {
			return &versions[i].value
		}
	}
	return nil
}

// listRows returns the newest visible version of each row, oldest row first, if that version matches.
func (t *table[T]) listRows(isVisible func(writeInfo) bool, matches func(T) bool) []T {
	// Rows are large and every poll lists them, so each match is copied only once, into a slice of the final size.
	var matching []*T
	for _, id := range t.order {
		if row := t.findVersion(id, isVisible); row != nil && matches(*row) {
			matching = append(matching, row)
		}
	}
	values := make([]T, len(matching))
	for i, row := range matching {
		values[i] = *row
	}
	return values
}
