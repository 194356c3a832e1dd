package workflows_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
)

func TestInterference_ANewServerThatDiesAtOnceRollsBackWithTheCloudsReason(t *testing.T) {
	t.Parallel()
	// Scaleway gives no reason: it only returns the server to its former state.
	reasons := map[string]string{"aws": "InvalidKMSKey", "openstack": "No valid host", "gce": "ZONE_RESOURCE_POOL_EXHAUSTED", "scaleway": "is stopped"}
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		old := r.AddRunningServer("db")
		volumes := r.AddMountedVolumes(old, 1)
		r.InjectFault(newSingleFault(sim.OpLaunch, sim.FailAtLaunch))

		message := r.RequireFailure(r.StartOperation(r.ReplaceRequest(old)), api.RolledBack)

		assert.Contains(t, message, reasons[r.Name])
		r.AssertUntouched(old, volumes...)
	}, func(s *berthtest.Settings) {
		// The server dies before the first read, and a rollback that waited for it to be listed would time the test out.
		s.Sim.Launch, s.Timing.Consistency = sim.Latency{}, time.Hour
		s.Sim.Delete = sim.Latency{}
	})
}

func TestInterference_ARollbackWaitsForTheStopOfAFailedNewServerThatHasTheVolumes(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := berthtest.New(t, "openstack", berthtest.WithGuests)
	old, volume := addDatabase(r)
	request := r.ReplaceRequest(old)
	request.Services, request.Health = services, []*api.HealthCheck{{Tcp: "5432", Timeout: "1s"}}
	failedIDs := make(chan string, 1)
	r.Guests.OnCommand(func(id, _ string) bool {
		if id != old && r.FailServer(id) == nil {
			failedIDs <- id
		}
		return id == old
	})
	operation := r.StartOperation(request)

	r.AwaitPause(operation)
	failed := <-failedIDs
	r.AssertServer(failed, sim.Failed, volume)

	require.NoError(t, r.ForceStopServerExternally(failed))
	require.NoError(t, operation.Resume(r.Context()))
	r.RequireFailure(operation, api.RolledBack)
	assertServing(t, r, old, volume)
	assert.Equal(t, []string{old}, r.ListLiveServers())
}
