package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

// deleteExternally deletes a server as an operator at the console would, and waits until it is gone.
func deleteExternally(r *testEnv, serverID string) {
	r.WaitUntil(func() bool { return r.DeleteServer(serverID) == nil }, "the delete of "+serverID)
	r.WaitUntil(func() bool { return r.GetServer(serverID).State == sim.Deleted }, "the end of the delete")
}

func TestReplace_TheOldServerStaysIfItsSuccessorStopsWorking(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, breakSuccessor := range map[string]func(t *testing.T, r *testEnv, successor, volume string){
		"deleted": func(_ *testing.T, r *testEnv, successor, volume string) {
			r.SetMounted(successor, volume, false)
			deleteExternally(r, successor)
		},
		"stopped": func(t *testing.T, r *testEnv, successor, _ string) {
			require.NoError(t, r.StopServer(successor))
			r.WaitUntil(func() bool { return r.GetServer(successor).State == sim.Stopped }, "the end of the stop")
		},
		"lost a volume": func(t *testing.T, r *testEnv, successor, volume string) {
			require.NoError(t, r.DetachVolumeExternally(successor, volume))
			r.WaitUntil(func() bool { return len(r.GetDevices(successor)) == 0 }, "the end of the detach")
		},
	} {
		for _, keepOld := range []bool{false, true} {
			t.Run(name+map[bool]string{true: ", keep_old"}[keepOld], func(t *testing.T) {
				t.Parallel()
				r := berthtest.New(t, "aws", setLongCallTimeout)
				old := r.AddRunningServer("db")
				volume, request := r.AddMountedVolumes(old, 1)[0], r.ReplaceRequest(old)
				request.KeepOld = keepOld
				// Copying the flag of the root volume is the first call after the commit point.
				require.NoError(t, r.SetDeleteFlag(old, r.GetServer(old).Attachments[0].Volume, false))

				operation := r.StartAndIntercept(request, sim.OpModify, func(*starter.Operation) { breakSuccessor(t, r, r.ListLiveServers()[1], volume) })

				assert.Contains(t, r.AwaitPause(operation), "which is to remain")
				r.AssertServer(old, sim.Stopped)
				assert.NotContains(t, r.GetServer(old).Tags, plan.ReplacedByTag)
			})
		}
	}
}

func TestReplace_ARollbackKeepsTheNewServerIfTheOldOneIsGone(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		old, volume := addDatabase(r)
		request := newGuestReplaceRequest(r, old)
		request.Health, request.OnFailure = []*api.HealthCheck{{Tcp: "5432", Timeout: "1s"}}, api.OnFailurePause
		r.Guests.OnCommand(func(string, string) bool { return false })
		operation := r.StartOperation(request)
		healthFailure := r.AwaitPause(operation)
		r.WaitUntil(func() bool { return r.GetServer(old).State == sim.Stopped }, "the end of the stop")
		deleteExternally(r, old)

		require.NoError(t, operation.Abort(r.Context()))

		progress := r.AwaitProgress(operation, func(p *api.Progress) bool { return p.GetPauseReason() != "" && p.GetPauseReason() != healthFailure })
		assert.Contains(t, progress.GetPauseReason(), "abort to leave things as they are")
		assert.Contains(t, progress.GetWarnings(), "Server "+old+" was deleted during the operation, which therefore could only go forward.")
		require.NoError(t, operation.Abort(r.Context()))
		r.RequireFailure(operation, api.Stuck)
		require.Len(t, r.ListLiveServers(), 1)
		assertServing(t, r, r.ListLiveServers()[0], volume)
	}, berthtest.WithGuests, func(s *berthtest.Settings) { s.Sim.Snapshot = sim.NewFixedLatency(0) })
}
