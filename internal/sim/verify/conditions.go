package verify

import (
	"slices"

	"github.com/berth/berth/internal/sim"
)

// condition is a predicate on one server that an operation's result or failure message implies.
type condition struct {
	serverID string
	// negation describes the server when the condition does not hold.
	negation string
	holds    func(sim.Server) bool
	// verifiedAt, if set, is the instant of an irreversible write by berth, before which berth had to verify the
	// condition.
	verifiedAt sim.Instant
}

func requireNotDeleted(serverID string) condition {
	return condition{serverID: serverID, negation: "is deleted", holds: isNotDeleted}
}

func requireDeleted(serverID string) condition {
	return condition{serverID: serverID, negation: "still exists", holds: func(s sim.Server) bool { return !isNotDeleted(s) }}
}

func requirePoweredOn(serverID string) condition {
	return condition{serverID: serverID, negation: "does not run", holds: isPoweredOn}
}

// requireNotLeftStopped requires a server to be powered on. A deleted server also passes, because it cannot be started.
func requireNotLeftStopped(serverID string) condition {
	return condition{serverID: serverID, negation: "is left stopped", holds: func(s sim.Server) bool { return isPoweredOn(s) || !isNotDeleted(s) }}
}

func requireAttached(serverID, volumeID string) condition {
	return condition{serverID: serverID, negation: "lacks volume " + volumeID, holds: func(s sim.Server) bool {
		attachment, _ := s.FindAttachment(volumeID)
		return attachment.State == sim.Attached
	}}
}

func requireDetached(serverID, volumeID string) condition {
	return condition{serverID: serverID, negation: "has volume " + volumeID, holds: func(s sim.Server) bool {
		_, attached := s.FindAttachment(volumeID)
		return !attached
	}}
}

func requireMounted(serverID, volumeID string) condition {
	return condition{serverID: serverID, negation: "has not mounted volume " + volumeID, holds: func(s sim.Server) bool {
		attachment, _ := s.FindAttachment(volumeID)
		return attachment.Mounted
	}}
}

// checkConditions returns a violation of this kind for each condition that the operation left false.
func (c Checker) checkConditions(o Operation, kind Kind, conditions []condition) (violations []Violation) {
	for _, condition := range conditions {
		if !c.isSatisfied(o, condition) {
			violations = append(violations, newViolation(kind, "server %s %s", condition.serverID, condition.negation))
		}
	}
	return violations
}

// isSatisfied reports whether the condition held when the operation ended, or was
// made false only by an external action that berth did not have to notice.
func (c Checker) isSatisfied(o Operation, condition condition) bool {
	versions := slices.DeleteFunc(c.Cloud.ListServerVersions(condition.serverID), func(v sim.Version[sim.Server]) bool { return v.Revision > o.End.Revision })
	index := len(versions) - 1
	for index >= 0 && !condition.holds(versions[index].Value) {
		index--
	}
	if index < 0 {
		return false
	}
	if index == len(versions)-1 {
		return true
	}
	switch falsified := versions[index+1]; {
	case falsified.Revision > o.getSettledRevision():
		return true
	case !falsified.External:
		return false
	case falsified.Revision <= o.Start.Revision:
		return o.Start.Time.Sub(falsified.Time) < c.Tolerance
	default:
		return condition.verifiedAt.Time.IsZero() || c.isWithinTolerance(falsified.Instant, condition.verifiedAt)
	}
}
