package availability

import (
	"slices"
	"time"
)

// Wait tracks the members that block an operation, and when that last improved.
type Wait struct {
	Blockers []Outage
	// StartedAt is zero until the first UpdateBlockers.
	StartedAt, ProgressAt time.Time
	ended                 map[outageKey]bool
}

type outageKey struct{ server, operation string }

func (o Outage) getKey() outageKey { return outageKey{o.Server, o.Operation} }

// UpdateBlockers records the latest blockers. The end of an outage is progress only the first time, so that a member which flaps cannot prolong the wait forever.
func (w *Wait) UpdateBlockers(blockers []Outage, now time.Time) {
	if w.StartedAt.IsZero() {
		w.StartedAt, w.ProgressAt, w.ended = now, now, map[outageKey]bool{}
	}
	for _, earlier := range w.Blockers {
		if key := earlier.getKey(); !w.ended[key] && !slices.ContainsFunc(blockers, func(o Outage) bool { return o.getKey() == key }) {
			w.ended[key], w.ProgressAt = true, now
		}
	}
	w.Blockers = blockers
}

// HasSameCauses compares two lists of outages without their reasons, which may quote output that differs with every check.
func HasSameCauses(a, b []Outage) bool {
	return slices.EqualFunc(a, b, func(a, b Outage) bool { return a.getKey() == b.getKey() && a.Cause == b.Cause })
}
