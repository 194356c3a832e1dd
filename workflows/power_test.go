package workflows_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
	"github.com/berth/berth/workflows/mutex"
)

func getServerMutexID(r *testEnv, server string) string {
	return mutex.Resource{Provider: r.Name, Kind: mutex.Server, ID: server}.MutexID()
}

// queueBehindStop starts first, and queues the others while its stop is in progress.
func queueBehindStop(r *testEnv, server string, first api.Request, others ...api.Request) []*starter.Operation {
	var queued []*starter.Operation
	leader := r.StartAndIntercept(first, sim.OpStop, func(*starter.Operation) {
		for _, request := range others {
			queued = append(queued, r.StartOperation(request))
			r.AwaitQueue(server, len(queued))
		}
	})
	return append([]*starter.Operation{leader}, queued...)
}

// setLongCallTimeout lets a test hold a call for as long as it needs.
func setLongCallTimeout(s *berthtest.Settings) { s.Timing.Call = 5 * time.Minute }

func TestThreeDetachesShareOnePowerCycle(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server := r.AddRunningServer("db")
		v := r.AddMountedVolumes(server, 3)

		for _, operation := range queueBehindStop(r, server, r.DetachRequest(server, v[0]), r.DetachRequest(server, v[1]), r.DetachRequest(server, v[2])) {
			assert.Contains(t, r.RequireResult(operation).GetSteps(), "start "+server)
			r.AssertServer(server, sim.Running)
		}

		assert.Equal(t, 1, r.CountChanges(sim.OpStop))
		assert.Equal(t, 1, r.CountChanges(sim.OpStart))
	}, setLongCallTimeout)
}

func TestASharedOutageIsBounded(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", setLongCallTimeout, func(s *berthtest.Settings) { s.Timing.SharedOutage = time.Millisecond })
	server := r.AddRunningServer("db")
	v := r.AddMountedVolumes(server, 2)

	for _, operation := range queueBehindStop(r, server, r.DetachRequest(server, v[0]), r.DetachRequest(server, v[1])) {
		r.RequireResult(operation)
	}

	r.AssertServer(server, sim.Running)
	assert.Equal(t, 2, r.CountChanges(sim.OpStart))
}

func TestAStopIsNotSharedWithoutAllowStop(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", setLongCallTimeout, func(s *berthtest.Settings) { s.Sim.Stop = sim.NewFixedLatency(0) })
	server := r.AddRunningServer("db")
	v := r.AddMountedVolumes(server, 2)
	withoutStop := r.DetachRequest(server, v[1])
	withoutStop.AllowStop = false

	operations := queueBehindStop(r, server, r.DetachRequest(server, v[0]), withoutStop)

	r.RequireResult(operations[0])
	r.RequireFailure(operations[1], api.NeedsStop)
	r.AssertServer(server, sim.Running, v[1])
}

func TestAReplaceBehindAStopEndsRunning(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(_ *testing.T, r *testEnv) {
		server := r.AddRunningServer("db")
		v := r.AddMountedVolumes(server, 2)
		var replace *starter.Operation
		detach := r.StartAndIntercept(r.DetachRequest(server, v[0]), sim.OpDetach, func(*starter.Operation) {
			replace = r.StartOperation(r.ReplaceRequest(server))
			r.AwaitProgress(replace, isWaiting)
		})

		r.RequireResult(detach)

		r.AssertServer(r.RequireResult(replace).GetServer(), sim.Running, v[1])
	}, setLongCallTimeout)
}

func TestTheMutexStartsTheServerOfATerminatedHolder(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server := r.AddRunningServer("db")
		volume := r.AddMountedVolumes(server, 1)[0]

		r.StartAndIntercept(r.DetachRequest(server, volume), sim.OpStop, func(o *starter.Operation) { r.TerminateWorkflow(o.ID) })

		r.WaitUntil(func() bool { return r.GetServer(server).State == sim.Running }, "the start")
		r.AssertServer(server, sim.Running, volume)
		assert.Equal(t, 1, r.CountChanges(sim.OpStart))
	})
}

func TestAHolderSurvivesTheTerminationOfItsMutex(t *testing.T) {
	t.Parallel()
	for _, moment := range []sim.Op{sim.OpStop, sim.OpDetach} {
		t.Run(string(moment), func(t *testing.T) {
			t.Parallel()
			r := berthtest.New(t, "aws", func(s *berthtest.Settings) { s.Timing.LockRetry = 2 * time.Second })
			server := r.AddRunningServer("db")
			request := r.DetachRequest(server, r.AddMountedVolumes(server, 1)...)

			r.RequireResult(r.StartAndIntercept(request, moment, func(*starter.Operation) { r.TerminateWorkflow(getServerMutexID(r, server)) }))

			r.AssertServer(server, sim.Running)
			assert.Equal(t, 1, r.CountChanges(sim.OpStop))
		})
	}
}

func TestPower_AServerThatCannotStartPausesWithTheRemediation(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	server := r.AddRunningServer("db")
	r.InjectFault(newPermanentFault(sim.OpStart, sim.NoCapacity))
	operation := r.StartOperation(r.DetachRequest(server, r.AddMountedVolumes(server, 1)...))

	assert.Contains(t, r.AwaitPause(operation), "InsufficientInstanceCapacity")

	r.ClearFaults()
	require.NoError(t, operation.Resume(r.Context()))
	assert.Contains(t, r.RequireResult(operation).GetWarnings()[0], "gives up the capacity")
	r.AssertServer(server, sim.Running)
}
