package main

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/sim"
)

// repair is a server name that needs the operator, because a server with it has failed, or the external actor has stopped or deleted one.
// The operator repairs no other name, so the final check still finds a server that berth has lost or left stopped.
type repair struct {
	since time.Time
	// mayBeMissing is set after a delete.
	mayBeMissing bool
}

// scheduleRepair adds or postpones the repair of the member with this base name. The caller holds s.mu.
func (s *serverGroup) scheduleRepair(name string, isDeleted bool) {
	s.repairs[name] = repair{since: time.Now(), mayBeMissing: isDeleted || s.repairs[name].mayBeMissing}
}

// repairGroups undoes the external actor's stops and deletions, so that the groups do not run out of servers and volumes.
func (w *chaosRun) repairGroups(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		for _, s := range w.groups {
			s.restoreResources()
		}
	}
}

func (s *serverGroup) restoreResources() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, clone := range s.listClones() {
		if time.Since(s.ListServerVersions(clone.ID)[0].Time) > cloneLifetime {
			s.run.countEventIf(s.DeleteServerExternally(clone.ID) == nil, "repair: clone deleted")
		}
	}
	// The checker reports each volume that berth has erased, whether or not it is replaced here.
	for index, id := range s.volumes {
		if _, exists := s.ConsistentView().GetVolume(id); !exists {
			lost := s.ListVolumeVersions(id)[0].Value
			s.volumes[index] = s.AddVolume(sim.Volume{AutoMount: lost.AutoMount, Local: lost.Local})
			s.run.countEvent("repair: volume replaced")
		}
	}
	s.cleanUpFailovers()
	maps.DeleteFunc(s.repairs, s.repairServer)
}

// repairServer recreates or starts the server with this name, and reports whether the repair is complete.
func (s *serverGroup) repairServer(name string, pending repair) bool {
	if name == s.monitoredName {
		return false
	}
	servers := s.listMemberServers(name)
	for _, server := range servers {
		s.run.countEventIf(server.IsHung && server.State != sim.Stopping && s.ForceStopServerExternally(server.ID) == nil, "repair: dead server powered off")
	}
	if time.Since(pending.since) < newTiming().Call {
		return false
	}
	// An operation that is open, or whose launch is still in flight, may yet produce a server with the name.
	isBusy := s.run.hasOpenOperation(s, name, api.ReplaceInstanceWorkflow, api.FailoverInstanceWorkflow, api.RolloutWorkflow)
	switch {
	case len(servers) == 0 && pending.mayBeMissing && !isBusy:
		s.addServer(name)
		delete(s.references, name)
		s.run.countEvent("repair: server recreated")
		return true
	case len(servers) != 1 || servers[0].Tags[plan.RecordTag] != "" || isKept(servers[0]):
		return false
	case servers[0].State == sim.Failed && pending.mayBeMissing && !isBusy:
		// The actor has deleted the server whose record would have led the next request to this dead launch.
		s.run.countEventIf(s.DeleteServerExternally(servers[0].ID) == nil, "repair: dead launch deleted")
	case servers[0].State == sim.Stopped:
		// An open rollout may be waiting for this very member.
		s.run.countEventIf(s.StartServerExternally(servers[0].ID) == nil, "repair: server started")
	}
	return servers[0].State == sim.Running && !servers[0].IsHung && !isBusy
}

// abandonReplace deletes the servers of an unfinished replace, so that one is recreated, if the volume no longer exists.
// berth leaves such a replace to a person. Had berth itself erased the volume, the checker would report that.
func (s *serverGroup) abandonReplace(name, volumeID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, exists := s.ConsistentView().GetVolume(volumeID); exists {
		return
	}
	for _, server := range s.listMemberServers(name) {
		s.run.countEventIf(s.DeleteServerExternally(server.ID) == nil, "repair: server deleted, since its unfinished replace had lost a volume")
	}
	s.scheduleRepair(name, true)
}

func (s *serverGroup) needsRepair() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.repairs)+len(s.standbys) > 0 || slices.ContainsFunc(s.listGroupServers(), isKept) || len(s.listClones()) > 0 || slices.ContainsFunc(s.volumes, func(id string) bool {
		_, exists := s.ConsistentView().GetVolume(id)
		return !exists
	})
}

func (s *serverGroup) listVolumes() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.volumes)
}
