package sim

import (
	"fmt"
	"slices"
)

// ViolationKind is a safety invariant that a real cloud does not enforce, and that berth must never violate.
type ViolationKind string

// The kinds of violation.
const (
	DetachUnderMount  ViolationKind = "mounted volume detached"
	DataVolumeDeleted ViolationKind = "data volume deleted"
	LocalDisksErased  ViolationKind = "local disks erased"
	// TwoWriters is a volume that was mounted for writing while a hung guest, which takes part in no cluster's locking, could still write to it.
	TwoWriters ViolationKind = "two writers"
	// StuckDeleting is a volume that was deleted while a host still had it mapped.
	StuckDeleting ViolationKind = "volume stuck deleting"
	// Collision is a change that was requested while an incompatible one was in progress.
	Collision ViolationKind = "colliding changes"
	// LeakedServer is a launched server that failed and was not deleted, or that duplicates another server's name.
	LeakedServer ViolationKind = "leaked server"
	// RequestsDropped is a server that lost a volume, or stopped, while a load balancer still sent it requests.
	RequestsDropped ViolationKind = "taken out of service before deregistration"
	// DeletedBeforeSnapshot is a server deleted or overwritten while a snapshot was incomplete.
	DeletedBeforeSnapshot ViolationKind = "deleted before its snapshot was complete"
)

// Violation is one violation of a safety invariant. Detail names the resources.
type Violation struct {
	Kind   ViolationKind
	Detail string
}

// ListViolations returns the violations recorded so far, and one for each server that is currently leaked.
func (c *Cloud) ListViolations() []Violation {
	c.mu.Lock()
	defer c.mu.Unlock()
	return append(slices.Clone(c.violations), c.listLeakedServers()...)
}

// RecordViolation records a violation that only a front end can detect.
func (c *Cloud) RecordViolation(kind ViolationKind, detail string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addViolation(kind, "%s", detail)
}

func (c *Cloud) addViolation(kind ViolationKind, format string, args ...any) {
	if c.external {
		return
	}
	c.violations = append(c.violations, Violation{Kind: kind, Detail: fmt.Sprintf(format, args...)})
}

func (c *Cloud) checkHungWriters(serverID, volumeID string) {
	for _, other := range c.servers.listRows(isAnyVersion, func(s Server) bool { return s.IsHung && s.ID != serverID && s.State != Deleted && s.CanWrite(volumeID) }) {
		c.addViolation(TwoWriters, "volume %s was mounted on server %s while the hung guest of %s had it mounted", volumeID, serverID, other.ID)
	}
}

// fencedTag is the key of the tag that a failover leaves on the server that it keeps.
const fencedTag = "berth-fenced"

// listLeakedServers returns a violation for each launched server that failed or duplicates a name. It allows a launched
// server to share its name with a stopped original, because a replace can keep that one on purpose, and with any server that a failover has kept.
func (c *Cloud) listLeakedServers() []Violation {
	var leaks []Violation
	earlier := map[string]Server{}
	for _, s := range c.servers.listRows(isAnyVersion, func(s Server) bool { return s.State != Deleted && s.State != Deleting && s.CloneOf == "" }) {
		if s.Tags[fencedTag] != "" {
			continue
		}
		duplicate, hasDuplicate := earlier[s.Name]
		earlier[s.Name] = s
		switch {
		case !s.Launched:
		case s.State == Failed && !s.IsHung:
			leaks = append(leaks, Violation{LeakedServer, s.ID + " failed to launch and was not deleted"})
		case hasDuplicate && (duplicate.Launched || duplicate.State != Stopped):
			leaks = append(leaks, Violation{LeakedServer, s.ID + " has the same name as " + duplicate.ID})
		}
	}
	return leaks
}
