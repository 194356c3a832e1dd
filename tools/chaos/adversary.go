package main

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/local"
	"github.com/berth/berth/internal/sim"
)

const (
	// actionInterval is the time between two external actions when each cloud has one server group.
	actionInterval = 1500 * time.Millisecond
	// cloneLifetime is how long a clone exists before the operator deletes it.
	cloneLifetime = 5 * time.Second
)

// getLag returns the longest lag of the cloud's replicas in the adversarial mode, which is slightly less than berth's timing tolerates.
func getLag(c *local.Cloud) sim.Lag {
	if c.Features.IsEventuallyConsistent {
		return sim.Lag{Own: newTiming().Consistency * 9 / 10, External: newTiming().StableRead * 9 / 10, Seeded: true}
	}
	if c.Features.ReplacesAllTags {
		// If the reads lagged behind berth's own changes, each write of the whole list of tags would undo the previous one.
		return sim.Lag{External: sim.StaleAge, Seeded: true}
	}
	return sim.Lag{Own: sim.StaleAge, External: sim.StaleAge, Seeded: true}
}

// injectAdversarialFaults adds the lag and the faults of the adversarial mode to those of injectCloudFaults.
func (w *chaosRun) injectAdversarialFaults() {
	for _, c := range w.clouds.All {
		c.SetLag(getLag(c))
		c.InjectFault(sim.Fault{Op: sim.OpLaunch, Kind: sim.FailAtLaunch, Times: sim.Always, Probability: 0.05})
		if w.longDelay > 0 {
			c.InjectFault(sim.Fault{Op: sim.AnyChange, Kind: sim.Late, Times: sim.Always, Probability: 0.002, Delay: sim.Latency{Max: w.longDelay}})
		}
	}
}

// expireCredentials makes one cloud after another reject all calls for a few seconds, until the faults end.
func (w *chaosRun) expireCredentials(random *rand.Rand) {
	for w.sleepWhileFaultsLast(time.Duration(10+random.IntN(20)) * time.Second) {
		pickRandom(random, w.clouds.All).ExpireCredentials(time.Duration(1000+random.IntN(4000)) * time.Millisecond)
		w.countEvent("periods of expired credentials")
	}
}

// runExternalActor performs random external actions until the faults end.
func (w *chaosRun) runExternalActor(random *rand.Rand) {
	for w.sleepWhileFaultsLast(actionInterval / time.Duration(w.groupCount)) {
		pickRandom(random, w.groups).performExternalAction(random)
	}
}

func (s *serverGroup) performExternalAction(random *rand.Rand) {
	s.mu.Lock()
	defer s.mu.Unlock()
	actor := sim.Actor{Cloud: s.Cloud.Cloud, Random: random, NoDeleteFlags: !s.Features.HasDeleteFlags}
	kind := actor.PickRandomKind()
	// If a clone were the only server with a name, berth would be right to take it for the server that a request names.
	if kind == sim.ExternalDelete && len(s.listClones()) > 0 || kind == sim.ExternalClone && len(s.repairs) > 0 {
		return
	}
	// The cloud refuses most combinations, so the actor tries them in random order until it accepts one.
	servers := s.listLiveServers()
	for _, index := range random.Perm(len(servers) * len(s.volumes)) {
		server, volumeID := servers[index/len(s.volumes)], s.volumes[index%len(s.volumes)]
		if actor.PerformAction(kind, server.ID, volumeID) != nil {
			continue
		}
		s.run.countEvent("external action: " + string(kind))
		if kind == sim.ExternalDelete || kind == sim.ExternalStop {
			s.scheduleRepair(s.getBaseName(server), kind == sim.ExternalDelete)
		}
		return
	}
}

// listClones returns the servers that only the operator may delete: the clones, and the duplicates of a launch that the actor has started.
func (s *serverGroup) listClones() []sim.Server {
	return cloud.FilterSlice(s.ConsistentView().ListServers(), func(server sim.Server) bool {
		isLive := server.Tags[groupTag] == s.name && !slices.Contains([]sim.ServerState{sim.Deleting, sim.Deleted}, server.State)
		return isLive && (server.CloneOf != "" || s.isStartedDuplicate(server))
	})
}

// isStartedDuplicate reports whether a server has run under the staging name of its launch. berth names a server before it starts one.
func (s *serverGroup) isStartedDuplicate(server sim.Server) bool {
	return !slices.Contains(s.servers, s.getBaseName(server)) && slices.ContainsFunc(s.ListExternalActions(), func(a sim.ExternalAction) bool {
		return a.Kind == sim.ExternalStart && a.Server == server.ID
	})
}
