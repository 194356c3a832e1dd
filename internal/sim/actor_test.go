package sim_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/sim"
)

func TestActorPerformsEveryKindOfActionWithoutViolations(t *testing.T) {
	accepted := map[sim.ExternalKind]bool{}
	for seed := range uint64(50) {
		c := newTestCloud(seed)
		server, volume := c.AddServer(sim.Server{}), c.AddVolume(sim.Volume{AutoMount: true})
		actor := sim.Actor{Cloud: c.Cloud, Random: rand.New(rand.NewPCG(seed, 0))}
		acceptedCount := 0
		for range 20 {
			if kind := actor.PickRandomKind(); actor.PerformAction(kind, server, volume) == nil {
				accepted[kind] = true
				acceptedCount++
			}
		}
		assert.Len(t, c.ListExternalActions(), acceptedCount, "seed %d", seed)
		assert.Empty(t, c.ListViolations(), "seed %d", seed)
		assert.Empty(t, c.ListCalls(), "seed %d", seed)
	}
	assert.Len(t, accepted, 9)
}
