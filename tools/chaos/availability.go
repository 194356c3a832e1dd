package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/verify"
)

// maxUnavailable is the worker's max_unavailable.
const maxUnavailable = 1

// memberState is what the true history shows of one member of a group, which may have several servers during a replace or a failover.
type memberState struct {
	isUnavailable bool
	// since is when isUnavailable last changed, and visibleAt is the time from which every replica shows that change.
	since, visibleAt time.Time
	// isUnplanned means that no group check could have prevented the outage, because the member had failed by itself.
	isUnplanned bool
}

// takeOut is a write of berth's that made an available member unavailable.
type takeOut struct{ operation, member string }

// availabilityChecker replays the true history of a group.
type availabilityChecker struct {
	*serverGroup
	servers map[string]sim.Server
	members map[string]memberState
	// lastSeenUnavailable has the latest time, for each member, at which a read could show it as unavailable.
	lastSeenUnavailable map[string]time.Time
	// externalDetaches has the attachments whose latest detach was the external actor's.
	externalDetaches map[[2]string]bool
	takeOuts         map[takeOut]bool
	violations       []string
}

// checkAvailability returns how often an operation has taken a member out of service, and the violations of max_unavailable among those.
func (s *serverGroup) checkAvailability() (takeOutCount int, violations []string) {
	var versions []sim.Version[sim.Server]
	for _, server := range s.ConsistentView().ListServers() {
		if server.Tags[groupTag] == s.name && server.CloneOf == "" {
			versions = append(versions, s.ListServerVersions(server.ID)...)
		}
	}
	slices.SortFunc(versions, func(a, b sim.Version[sim.Server]) int { return cmp.Compare(a.Revision, b.Revision) })
	c := availabilityChecker{
		serverGroup: s, servers: map[string]sim.Server{}, members: map[string]memberState{}, lastSeenUnavailable: map[string]time.Time{},
		externalDetaches: map[[2]string]bool{}, takeOuts: map[takeOut]bool{},
	}
	for _, version := range versions {
		c.applyVersion(version)
	}
	return len(c.takeOuts), c.violations
}

func (c *availabilityChecker) applyVersion(version sim.Version[sim.Server]) {
	server, before := version.Value, c.servers[version.Value.ID]
	name := c.getBaseName(server)
	// berth cannot tell who has detached a recorded volume, so it may see this member as unavailable while the checker does not.
	if c.isUnavailable(name, nil) || lacksMovedVolume(before) {
		c.lastSeenUnavailable[name] = version.Time
	}
	for _, old := range before.Attachments {
		if old.State == sim.Attached && !isAttached(server, old.Volume) {
			c.externalDetaches[[2]string{server.ID, old.Volume}] = version.External
		}
	}
	if c.servers[server.ID] = server; server.State == sim.Deleting || server.State == sim.Deleted {
		delete(c.servers, server.ID)
	}
	previous, isUnavailable := c.members[name], c.isUnavailable(name, c.externalDetaches)
	if isUnavailable == previous.isUnavailable || !slices.Contains(c.serverGroup.servers, name) {
		return
	}
	lag := getLag(c.Cloud)
	current := memberState{isUnavailable: isUnavailable, since: version.Time, visibleAt: version.Time.Add(lag.External), isUnplanned: true}
	if !version.External {
		// The record of a failover is such a change: it has no claim, so other operations learn of it only from the cloud.
		current.visibleAt = version.Time.Add(max(lag.Own, lag.External))
	}
	if isUnavailable && !version.External && before.ID != "" && !before.IsHung && !verify.IsFenced(server) {
		current.isUnplanned = c.checkTakeOut(name, version)
	}
	c.members[name] = current
}

// checkTakeOut adds a violation if too many others are unavailable. It reports whether berth may have seen the member itself as unavailable, and so need not wait.
func (c *availabilityChecker) checkTakeOut(name string, write sim.Version[sim.Server]) (isExempt bool) {
	sendTime, lag := c.FindSendInstant(write.Instant).Time, getLag(c.Cloud)
	origin := c.run.findChangeOrigin(write.Value.ID, sendTime)
	key := takeOut{cmp.Or(origin.operation, fmt.Sprint(write.Revision)), name}
	if c.takeOuts[key] {
		// A rollback may stop the new server of a member whose outage has already been admitted.
		return false
	}
	c.takeOuts[key] = true
	// A reset run has been without its claim.
	if _, wasReset := c.run.wasReset.Load(origin.operation); wasReset || c.lastSeenUnavailable[name].After(origin.firstEvent.Add(-max(lag.Own, lag.External))) {
		return true
	}
	var unavailableNames []string
	for _, other := range slices.Sorted(maps.Keys(c.members)) {
		if state := c.members[other]; state.isUnavailable && (!state.isUnplanned || state.visibleAt.Before(origin.lastGroupRead)) {
			unavailableNames = append(unavailableNames, fmt.Sprintf("%s (for %.1f s)", other, write.Time.Sub(state.since).Seconds()))
		}
	}
	if len(unavailableNames) >= maxUnavailable {
		c.violations = append(c.violations, fmt.Sprintf("on %s, one member too many: %s took %s out of service at revision %d, while %v was unavailable",
			c.Name, origin.operation, name, write.Revision, unavailableNames))
	}
	return false
}

// isUnavailable is false for a member whose servers are all deleted, since that is no member any more. It does not miss the volumes of ignoredDetaches.
func (c *availabilityChecker) isUnavailable(name string, ignoredDetaches map[[2]string]bool) bool {
	var servers []sim.Server
	var record plan.Record
	for _, server := range c.servers {
		if c.getBaseName(server) != name || c.isOutsideGroup(server) {
			continue
		}
		servers = append(servers, server)
		if server.Tags[plan.RecordTag] != "" && server.Tags[plan.CommittedTag] == "" {
			record, _ = plan.ReadRecord(cloud.Server{Tags: server.Tags})
			record.Volumes = cloud.FilterSlice(record.Volumes, func(v plan.RecordedVolume) bool { return !ignoredDetaches[[2]string{server.ID, v.ID}] })
		}
	}
	if record.Failover != nil {
		return true
	}
	return len(servers) > 0 && !slices.ContainsFunc(servers, func(server sim.Server) bool {
		// The successor of a server that a replace has found stopped runs only for its first boot.
		isFirstBoot := record.Token != "" && !record.Running && server.Tags[plan.RecordTag] == ""
		return server.State == sim.Running && !isFirstBoot && !slices.ContainsFunc(record.Volumes, func(v plan.RecordedVolume) bool { return !isAttached(server, v.ID) })
	})
}

// isOutsideGroup is true for a server that another has taken over from, and for a standby that has not taken over.
func (c *availabilityChecker) isOutsideGroup(server sim.Server) bool {
	getSuccessorID := func(s sim.Server) string { return cmp.Or(s.Tags[plan.ReplacedByTag], s.Tags[plan.CommittedTag], s.ID) }
	predecessor, hasPredecessor := c.servers[server.Tags[standbyTag]]
	return getSuccessorID(server) != server.ID || hasPredecessor && getSuccessorID(predecessor) != server.ID
}

// lacksMovedVolume reports whether an unfinished move has taken a volume from the server.
func lacksMovedVolume(server sim.Server) bool {
	return slices.ContainsFunc(plan.ListMoveRecords(cloud.Server{Tags: server.Tags}), func(record plan.Record) bool {
		return slices.ContainsFunc(record.Volumes, func(v plan.RecordedVolume) bool { return !isAttached(server, v.ID) })
	})
}

func isAttached(server sim.Server, volumeID string) bool {
	attachment, _ := server.FindAttachment(volumeID)
	return attachment.State == sim.Attached
}

// changeOrigin is the operation behind a change.
type changeOrigin struct {
	operation string
	// firstEvent is its first group read or change. lastGroupRead is the start of its last group read before the change.
	firstEvent, lastGroupRead time.Time
}

// findChangeOrigin returns the operation that last began a change of the server up to sendTime. Without
// a group read, the change is judged as if one had preceded it by requestLatency.
func (r *recorder) findChangeOrigin(serverID string, sendTime time.Time) changeOrigin {
	r.mu.Lock()
	defer r.mu.Unlock()
	var latest changeEvent
	for _, change := range r.serverChanges[serverID] {
		if !change.Time.After(sendTime) && change.Time.After(latest.Time) {
			latest = change
		}
	}
	origin := changeOrigin{operation: latest.Operation, firstEvent: sendTime.Add(-requestLatency), lastGroupRead: sendTime.Add(-requestLatency)}
	if window, hasChanged := r.changeWindows[latest.Operation]; hasChanged {
		origin.firstEvent = window.first.Add(-requestLatency)
	}
	if reads := cloud.FilterSlice(r.groupReads[latest.Operation], sendTime.After); len(reads) > 0 {
		origin.lastGroupRead = slices.MaxFunc(reads, time.Time.Compare)
		origin.firstEvent = slices.MinFunc([]time.Time{origin.firstEvent, origin.lastGroupRead}, time.Time.Compare)
	}
	return origin
}

func (r *recorder) recordGroupRead(read groupRead) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.groupReads[read.Operation] = append(r.groupReads[read.Operation], read.Time)
	if read.IsBlocked {
		r.waitingOperations[read.Operation] = true
	}
}
