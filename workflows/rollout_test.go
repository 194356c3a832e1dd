package workflows_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

// addFleet adds brokers, which are assigned to the clusters in rotation.
func addFleet(r *testEnv, n, clusters int) (ids []string) {
	for i := range n {
		id := r.AddServer(sim.Server{Name: fmt.Sprint("broker-", i), Tags: map[string]string{"role": "kafka", "cluster": fmt.Sprint(i % clusters)}})
		r.AddMountedVolumes(id, 1)
		ids = append(ids, id)
	}
	return ids
}

func newRolloutRequest(r *testEnv, inFlight int32) *api.RolloutRequest {
	each := r.ReplaceRequest("")
	each.Cloud, each.Health = "", []*api.HealthCheck{{Tcp: "9092", Timeout: "1s"}}
	return &api.RolloutRequest{Cloud: r.Name, Selector: map[string]string{"role": "kafka"}, Replace: each, MaxInFlight: &inFlight}
}

func countServersOnNewImage(r *testEnv) int {
	return len(slices.DeleteFunc(r.ListLiveServers(), func(id string) bool { return r.GetServer(id).Image != r.Rules().NewImage }))
}

func TestFleet_TwoMembersOfOneClusterAreNeverDownTogether(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		ids, unrelated := addFleet(r, 4, 2), r.AddRunningServer("web")
		r.AddServer(sim.Server{Name: "current", Image: r.Rules().NewImage, Tags: map[string]string{"role": "kafka", "cluster": "0"}})
		var most atomic.Int64
		r.OnCall(func(sim.Call, sim.Phase) {
			var down []string
			for _, s := range r.ConsistentView().ListServers() {
				if s.State != sim.Deleted && s.Tags[plan.RecordTag] != "" {
					down = append(down, s.Tags["cluster"])
				}
			}
			most.Store(max(most.Load(), int64(len(down))))
			assert.Len(t, slices.Compact(slices.Sorted(slices.Values(down))), len(down))
		})
		request := newRolloutRequest(r, 4)
		request.GroupBy = "cluster"

		result := r.Run(request)
		require.Len(t, result.GetServers(), 5)
		for i, id := range ids {
			assert.Equal(t, id, result.GetServers()[i].GetPreviousServer())
			assert.Len(t, r.GetDevices(result.GetServers()[i].GetServer()), 1)
		}
		assert.Len(t, result.GetSteps(), 4)
		assert.EqualValues(t, 2, most.Load())
		r.AssertServer(unrelated, sim.Running)
		assert.Empty(t, r.Run(request).GetSteps())
	}, berthtest.WithGuests)
}

func TestFleet_ABadImageStopsAtTheCanary(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests)
	ids := addFleet(r, 4, 4)
	r.Guests.OnCommand(func(string, string) bool { return false })
	message := r.RequireFailure(r.StartOperation(newRolloutRequest(r, 4)), api.RolledBack)
	assert.Contains(t, message, "broker-0")
	assert.Contains(t, message, "1 failed, 3 waiting")
	assert.Equal(t, ids, r.ListLiveServers())
	assert.Equal(t, 1, r.CountChanges(sim.OpLaunch))
}

func TestFleet_OneRefusalAnywhereChangesNothing(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests)
	ids, request := addFleet(r, 3, 3), newRolloutRequest(r, 1)
	request.DryRun = true
	assert.Contains(t, r.Run(request).GetServers()[2].GetSteps(), "delete "+ids[2])
	assert.Zero(t, r.CountMutatingCalls())

	request.DryRun, request.GroupBy = false, "clutser"
	assert.Contains(t, r.RequireRefusal(request, api.InvalidRequest), `no tag "clutser"`)
	request.GroupBy = "zone"
	require.NoError(t, r.UpdateServer(ids[2], func(s *sim.Server) { s.Protected = true }))
	assert.Contains(t, r.RequireRefusal(request, api.Conflict), "broker-2")
	request.Selector["role"] = "Kafka"
	r.RequireRefusal(request, api.NotFound)
	request.Selector, request.Servers = nil, []string{"broker-1", ids[1]}
	assert.Contains(t, r.RequireRefusal(request, api.InvalidRequest), "the same server")
}

func TestFleet_CancellingRollsBackThoseInFlightAndBeginsNoMore(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*starter.Operation, context.Context) error{"cancel": (*starter.Operation).Cancel, "abort": (*starter.Operation).Abort} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := berthtest.New(t, "aws", setLongCallTimeout, berthtest.WithGuests)
			ids, request := addFleet(r, 4, 4), newRolloutRequest(r, 2)
			request.Canary = new(int32(0))
			operation := r.StartAndIntercept(request, sim.OpDetach, func(o *starter.Operation) { require.NoError(t, stop(o, r.Context())) })
			assert.Contains(t, r.RequireFailure(operation, api.RolledBack), "2 waiting")
			assert.Len(t, r.ListLiveServers(), 4)
			assert.Subset(t, r.ListLiveServers(), ids[2:])
			for _, id := range r.ListLiveServers() {
				assert.Equal(t, sim.Running, r.GetServer(id).State)
				assert.Len(t, r.GetDevices(id), 1)
			}
		})
	}
}

func TestFleet_PausesAndResumes(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := berthtest.New(t, "aws", setLongCallTimeout, berthtest.WithGuests)
	addFleet(r, 3, 3)
	request := newRolloutRequest(r, 1)
	request.Replace.OnFailure = api.OnFailurePause
	operation := r.StartAndIntercept(request, sim.OpDetach, func(o *starter.Operation) { require.NoError(t, o.Pause(r.Context())) })
	r.AwaitProgress(operation, func(p *api.Progress) bool {
		return api.Tally(p.GetServers()) == "1 done, 2 waiting" && p.GetState() == api.StatePaused
	})

	r.InjectFault(newSingleFault(sim.OpDetach, sim.Deny))
	require.NoError(t, operation.Resume(r.Context()))
	paused := r.AwaitProgress(operation, func(p *api.Progress) bool { return api.Tally(p.GetServers()) == "1 done, 1 paused, 1 waiting" })
	assert.Contains(t, paused.GetPauseReason(), "UnauthorizedOperation")
	require.NoError(t, operation.Resume(r.Context()))
	r.RequireResult(operation)
	assert.Equal(t, 3, countServersOnNewImage(r))
}

func TestFleet_ATerminatedRolloutLeavesNoServerHalfDone(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests)
	addFleet(r, 2, 1)
	r.StartAndIntercept(newRolloutRequest(r, 1), sim.OpLaunch, func(o *starter.Operation) { r.TerminateWorkflow(o.ID) })
	r.Run(newRolloutRequest(r, 1))
	assert.Equal(t, 2, countServersOnNewImage(r))
	assert.Equal(t, 2, r.CountChanges(sim.OpLaunch))
}

func TestARolloutOfUnknownNamesIsRefusedAfterAFewLookups(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		request := newRolloutRequest(r, 1)
		request.Selector, request.DryRun, request.Servers = nil, true, addFleet(r, 1, 1)
		for index := range api.MaxServers - 1 {
			request.Servers = append(request.Servers, fmt.Sprint("absent-", index))
		}

		message := r.RequireRefusal(request, api.NotFound)

		assert.Contains(t, message, `"absent-0" or "absent-1"`)
		assert.Contains(t, message, "lacks 1989 more")
		assert.Less(t, len(r.ListCalls()), 100)
	})
}
