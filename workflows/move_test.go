package workflows_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

func newGuestMoveRequest(r *testEnv, from, to, volume string) *api.MoveRequest {
	request := r.MoveRequest(from, to, volume)
	request.AllowStop, request.Services = false, services
	return request
}

func assertNoBerthTags(t *testing.T, r *testEnv, server string) {
	t.Helper()
	assert.Empty(t, r.GetServer(server).Tags)
}

func TestMoveTakesTheMountAndServiceAlong(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, from, volume string) {
		to := r.AddRunningServer("standby")
		assert.Contains(t, r.RequireRefusal(newGuestMoveRequest(r, from, "db", volume), api.InvalidRequest), "name another server")

		result := r.Run(newGuestMoveRequest(r, from, "standby", volume))

		assertServing(t, r, to, volume)
		r.AssertServer(from, sim.Running)
		assert.False(t, r.Guests.ServiceRuns(from))
		assertNoBerthTags(t, r, from)
		assert.Equal(t, []string{to, from, "/data"}, []string{result.GetServer(), result.GetPreviousServer(), result.GetVolumes()[0].GetMount()})
		assert.Empty(t, r.Run(newGuestMoveRequest(r, from, to, volume)).GetSteps())
	})
}

func TestAMoveThatTheTargetRefusesIsRolledBack(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, from, volume string) {
		to := r.AddRunningServer("standby")
		for _, fault := range []sim.Fault{newSingleFault(sim.OpAttach, sim.Reject), {Op: sim.OpCommand, Kind: sim.Deny, Skip: 3, Times: 1}} {
			r.InjectFault(fault)

			r.RequireFailure(r.StartOperation(newGuestMoveRequest(r, from, to, volume)), api.RolledBack)

			assertServing(t, r, from, volume)
			r.AssertServer(to, sim.Running)
			assertNoBerthTags(t, r, from)
		}
	})
}

func TestKnownBeforehand_AMoveIsRefusedBeforeTheRelease(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, from, volume string) {
		to := r.AddRunningServer("standby")
		r.Guests.MountAt(to, r.AddMountedVolumes(to, 1)[0], "/data")
		assert.Contains(t, r.RequireRefusal(newGuestMoveRequest(r, from, to, volume), api.Conflict), "is mounted at /data")
		if !r.Features.AttachesAcrossZones {
			far := r.AddServer(sim.Server{Zone: r.Rules().OtherZone})
			assert.Contains(t, r.RequireRefusal(newGuestMoveRequest(r, from, far, volume), api.InvalidRequest), r.Rules().OtherZone)
		}
		assertServing(t, r, from, volume)
	})
}

func TestAMoveAfterATerminatedOneStillKnowsTheMounts(t *testing.T) {
	for _, op := range []sim.Op{sim.OpDetach, sim.OpAttach} {
		t.Run(string(op), func(t *testing.T) {
			runWithDatabase(t, func(t *testing.T, r *testEnv, from, volume string) {
				to := r.AddRunningServer("standby")
				r.StartAndIntercept(newGuestMoveRequest(r, from, to, volume), op, func(o *starter.Operation) { r.TerminateWorkflow(o.ID) })

				r.Run(newGuestMoveRequest(r, from, to, volume))

				assertServing(t, r, to, volume)
				assertNoBerthTags(t, r, from)
			})
		})
	}
}

func TestMovesInOppositeDirectionsBothFinish(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(_ *testing.T, r *testEnv) {
		a, b := r.AddRunningServer("a"), r.AddRunningServer("b")
		x, y := r.AddMountedVolumes(a, 1)[0], r.AddMountedVolumes(b, 1)[0]

		r.RunAll(r.MoveRequest(a, b, x), r.MoveRequest(b, a, y))

		r.AssertServer(a, sim.Running, y)
		r.AssertServer(b, sim.Running, x)
	})
}

func TestALocalVolumeMovesWithOnePowerCycleOfEachServer(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "scaleway", berthtest.WithGuests)
	from, to := r.AddRunningServer("a"), r.AddRunningServer("b")
	volume := r.AddVolume(sim.Volume{Local: true, Attachments: []sim.Attachment{{Server: from}}})
	r.Guests.MountAt(from, volume, "/data")
	request := newGuestMoveRequest(r, from, to, volume)
	r.RequireRefusal(request, api.NeedsStop)
	request.AllowStop = true

	r.Run(request)
	assertServing(t, r, to, volume)
	r.AssertServer(from, sim.Running)
	assert.Equal(t, []int{2, 2}, []int{r.CountChanges(sim.OpStop), r.CountChanges(sim.OpStart)})

	request.Server, request.To = to, from
	r.InjectFault(sim.Fault{Op: sim.OpCommand, Kind: sim.Deny, Skip: 3, Times: 1})
	r.RequireFailure(r.StartOperation(request), api.RolledBack)
	assertServing(t, r, to, volume)
	r.AssertServer(from, sim.Running)
}

func TestFiftyRandomConcurrentOperationsViolateNoInvariant(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		random := rand.New(rand.NewPCG(4, uint64(len(r.Name))))
		var volumes []string
		for i := range 5 {
			volumes = append(volumes, r.AddMountedVolumes(r.AddRunningServer(fmt.Sprint("s", i)), 2)...)
		}
		server := func() string { return fmt.Sprint("s", random.IntN(5)) }
		var operations []*starter.Operation
		for range 50 {
			// Requests favour a volume's initial server, so that many of them are valid.
			n := random.IntN(len(volumes))
			home, volume := fmt.Sprint("s", n/2), volumes[n]
			requests := []api.Request{r.AttachRequest(server(), volume), r.DetachRequest(home, volume), r.MoveRequest(home, server(), volume)}
			request := requests[random.IntN(len(requests))]
			if random.IntN(20) == 0 {
				request = r.ReplaceRequest(home)
			}
			operations = append(operations, r.StartOperation(request))
		}

		changed := 0
		for _, operation := range operations {
			result, err := operation.Wait(r.Context())
			require.Contains(t, []api.ErrorType{"", api.Conflict, api.InvalidRequest}, api.TypeOf(err), err)
			require.NotErrorIs(t, err, context.DeadlineExceeded)
			changed += min(len(result.GetSteps()), 1)
		}

		assert.Greater(t, changed, 5)
		assert.Len(t, r.ListLiveServers(), 5)
		for _, id := range r.ListLiveServers() {
			assert.Equal(t, sim.Running, r.GetServer(id).State)
		}
	}, berthtest.WithGuests, setLongCallTimeout)
}
