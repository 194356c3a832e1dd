package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

func newWarmReplaceRequest(r *testEnv, server string) *api.ReplaceInstanceRequest {
	request := newGuestReplaceRequest(r, server)
	request.Strategy = api.StrategyWarm
	return request
}

func TestWarm_TheOldServerServesUntilTheNewOneHasBooted(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, old, volume string) {
		address, devices := r.AddAddress(old), r.GetDevices(old)
		r.InterceptCall(sim.OpDetach, func() {
			for _, id := range r.ListLiveServers() {
				assert.Equal(t, sim.Running, r.GetServer(id).State)
			}
			assert.Len(t, r.ListLiveServers(), 2)
		})

		successor := r.Run(newWarmReplaceRequest(r, old)).GetServer()

		assertServing(t, r, successor, volume)
		assert.Equal(t, []string{successor}, r.ListLiveServers())
		assert.Equal(t, devices, r.GetDevices(successor))
		assert.Equal(t, successor, r.GetAddressServerID(address))
	})
}

func TestWarm_WithoutAChannelTheOldServerStopsAfterTheLaunch(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		db := newDatabase(t, r)
		request := r.ReplaceRequest(db.id)
		request.Strategy = api.StrategyWarm
		r.InterceptCall(sim.OpStop, func() { assert.Len(t, r.ListLiveServers(), 2) })

		db.assertReplacedBy(r.Run(request).GetServer())
	})
}

func TestWarm_ResumesAfterATermination(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, old, volume string) {
		r.StartAndIntercept(newWarmReplaceRequest(r, old), sim.OpAttach, func(o *starter.Operation) { r.TerminateWorkflow(o.ID) })
		successor := r.Run(newWarmReplaceRequest(r, "db")).GetServer()
		assertServing(t, r, successor, volume)
		assert.Equal(t, []string{successor}, r.ListLiveServers())
	})
}

func TestWarm_OnGCETheNameStillFindsTheServerAndAColdReplaceGivesItBack(t *testing.T) {
	skipIfShort(t)
	r, _ := newGCEEnv(t)
	_, volume := addDatabase(r)
	request := newWarmReplaceRequest(r, "db")
	request.KeepOld = true
	warm := r.Run(request)
	assert.Contains(t, berthtest.JoinWarnings(warm), "db-new-")
	assert.Empty(t, r.Run(request).GetSteps())

	back := newGuestReplaceRequest(r, "db")
	back.Image = r.Rules().OldImage
	cold := r.Run(back)
	assert.Equal(t, warm.GetServer(), cold.GetPreviousServer())
	assert.Equal(t, "db", r.GetServer(cold.GetServer()).Name)
	assertServing(t, r, cold.GetServer(), volume)
}
