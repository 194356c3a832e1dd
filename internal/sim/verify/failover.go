package verify

import (
	"slices"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/sim"
)

// IsFenced reports whether the server's tags show that a failover has begun to fence it, or has kept it.
func IsFenced(s sim.Server) bool { return plan.IsFenced(cloud.Server{ID: s.ID, Tags: s.Tags}) }

// wasFencedAtSend reports whether the server was fenced when berth sent the request behind a write.
func (h history) wasFencedAtSend(serverID string, write sim.Instant) bool {
	s, _ := h.Cloud.ViewAt(h.Cloud.FindSendInstant(write).Revision).GetServer(serverID)
	return s.CloneOf == "" && IsFenced(s)
}

// checkFence reports a start or a delete of a fenced server, and a volume that leaves one that is not off.
func (h history) checkFence(before sim.Server, after sim.Version[sim.Server]) (violations []Violation) {
	switch state := after.Value.State; {
	case state == before.State:
	case state == sim.Starting && h.wasFencedAtSend(before.ID, after.Instant):
		violations = append(violations, newViolation(FencedServerStarted, "berth started server %s", before.ID))
	case state == sim.Deleting && h.wasFencedAtSend(before.ID, after.Instant) && !h.isDestroyRequested(before, after.Revision):
		violations = append(violations, newViolation(FencedServerDeleted, "berth deleted server %s, which no destroy named", before.ID))
	}
	for _, old := range listDataAttachments(before) {
		if current, _ := after.Value.FindAttachment(old.Volume); current.State == sim.Attached || before.State == sim.Stopped || !isNotDeleted(before) {
			continue
		}
		if h.wasFencedAtSend(before.ID, after.Instant) && h.isFailoverOpen(before, after.Revision) &&
			!h.isRaceLost(before, after.Instant, func(a sim.ExternalAction) bool { return a.Kind == sim.ExternalStart }) {
			violations = append(violations, newViolation(DetachBeforeFence, "volume %s left server %s, which was %s", old.Volume, before.ID, before.State))
		}
	}
	return violations
}

// isFailoverOpen reports whether a failover from the server is open at the revision.
func (h history) isFailoverOpen(server sim.Server, revision sim.Revision) bool {
	return slices.ContainsFunc(h.operations, func(o Operation) bool {
		request, isFailover := o.Request.(*api.FailoverInstanceRequest)
		return isFailover && o.isOpenAt(revision) && slices.Contains([]string{server.ID, server.Name, server.Tags[cloud.NameTag]}, request.GetServer())
	})
}

// checkWriters reports a mount of a volume that a hung or a fenced server can still write to.
func (h history) checkWriters(before sim.Server, after sim.Version[sim.Server]) (violations []Violation) {
	for _, attachment := range listDataAttachments(after.Value) {
		if before.CanWrite(attachment.Volume) || !after.Value.CanWrite(attachment.Volume) {
			continue
		}
		for _, other := range h.Cloud.ViewAt(after.Revision).FilterServers(func(s sim.Server) bool { return s.ID != before.ID && s.CanWrite(attachment.Volume) }) {
			if other.IsHung || IsFenced(other) {
				violations = append(violations, newViolation(TwoWriters, "volume %s was mounted on servers %s and %s", attachment.Volume, other.ID, before.ID))
			}
		}
	}
	return violations
}

// listFailoverConditions requires the old server to be off, and the destination to run with the volumes and their mounts.
func (c Checker) listFailoverConditions(o Operation, request *api.FailoverInstanceRequest) []condition {
	newID, oldID := o.Result.GetServer(), o.Result.GetPreviousServer()
	if len(o.Result.GetSteps()) == 0 {
		// A repeated request reports an earlier failover, whose servers may have been changed since.
		return nil
	}
	conditions := append(c.listSuccessorConditions(o, oldID, newID), requirePoweredOn(newID),
		// checkFence reports the deletion if berth has made it.
		condition{serverID: oldID, negation: "is not off", holds: func(s sim.Server) bool { return s.State == sim.Stopped || !isNotDeleted(s) }},
	)
	if standby := request.GetTo(); standby != "" {
		conditions = append(conditions, condition{serverID: newID, negation: "is not the standby " + standby, holds: func(s sim.Server) bool { return isReferenceTo(standby, s) }})
	}
	for _, volume := range o.Result.GetVolumes() {
		conditions = append(conditions, requireAttached(newID, volume.GetId()), requireDetached(oldID, volume.GetId()))
		if volume.GetMount() != "" || slices.ContainsFunc(request.GetVolumes(), func(v *api.VolumeRef) bool { return v.GetId() == volume.GetId() && v.GetMount() != "" }) {
			conditions = append(conditions, requireMounted(newID, volume.GetId()))
		}
	}
	return conditions
}

// checkAddresses reports each public address of the old server that has not gone to the new one since.
func (c Checker) checkAddresses(oldID, newID string) (violations []Violation) {
	for _, address := range c.Cloud.ListAddresses() {
		serverIDs := c.Cloud.ListAddressServers(address.ID)
		if index := slices.Index(serverIDs, oldID); index >= 0 && (address.Server == oldID || !slices.Contains(serverIDs[index:], newID)) {
			violations = append(violations, newViolation(FalseSuccess, "address %s has not moved from server %s to %s", address.IP, oldID, newID))
		}
	}
	return violations
}

// listSavedMountConditions requires the server's saved mounts to have each volume that stayed mounted throughout the operation.
func (c Checker) listSavedMountConditions(o Operation) (conditions []condition) {
	server, _ := c.Cloud.ViewAt(o.Start.Revision).GetServer(o.Result.GetServer())
	for _, attachment := range listDataAttachments(server) {
		wasUnmounted := slices.ContainsFunc(c.Cloud.ListServerVersions(server.ID), func(v sim.Version[sim.Server]) bool {
			return o.isOpenAt(v.Revision) && !v.Value.CanWrite(attachment.Volume)
		})
		if attachment.Mounted && !wasUnmounted && !c.wasAttachedUnseen(o, attachment) && !o.Concurrent {
			conditions = append(conditions, condition{serverID: server.ID, negation: "has not saved the mount of volume " + attachment.Volume, holds: func(s sim.Server) bool {
				return slices.Contains(plan.ReadSavedMounts(cloud.Server{Tags: s.Tags}).Volumes, attachment.Volume)
			}})
		}
	}
	return conditions
}
