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
)

// These lags have the same order against the environment's timeouts as 30 s and 10 s have against the default ones.
const (
	ownLag      = 4 * time.Second
	externalLag = 3 * time.Second
)

func newLaggingEC2(t *testing.T, adjust ...func(*berthtest.Settings)) *testEnv {
	return berthtest.New(t, "aws", append(adjust, setLongCallTimeout, allowForLag)...)
}

func TestInterference_ADetachUnderLagStartsTheServerAgain(t *testing.T) {
	t.Parallel()
	r := newLaggingEC2(t)
	server := r.AddRunningServer("db")
	volume := r.AddMountedVolumes(server, 1)[0]
	r.SetLag(sim.Lag{Own: ownLag})

	r.Run(r.DetachRequest(server, volume))

	r.AssertServer(server, sim.Running)
}

func TestInterference_AStopThatNoReadShowsYetIsCompensated(t *testing.T) {
	t.Parallel()
	r := newLaggingEC2(t)
	server := r.AddRunningServer("db")
	volume := r.AddMountedVolumes(server, 1)[0]
	r.SetLag(sim.Lag{Own: ownLag})

	operation := r.StartAndIntercept(r.DestroyRequest(server), sim.OpStop, func(operation *starter.Operation) { require.NoError(t, operation.Abort(r.Context())) })

	assert.Contains(t, r.RequireFailure(operation, api.RolledBack), "Everything was rolled back")
	r.AssertUntouched(server, volume)
}

func TestInterference_LagFromTheFirstDetachOfAReplace(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for _, isLaunchRejected := range []bool{false, true} {
		t.Run(map[bool]string{false: "done", true: "rolled back"}[isLaunchRejected], func(t *testing.T) {
			t.Parallel()
			r := newLaggingEC2(t)
			old := r.AddRunningServer("db")
			volumes := r.AddMountedVolumes(old, 2)
			r.OnCall(func(call sim.Call, phase sim.Phase) {
				if call.Op == sim.OpDetach && phase == sim.Received {
					r.SetLag(sim.Lag{Own: ownLag})
				}
			})
			if isLaunchRejected {
				r.InjectFault(newPermanentFault(sim.OpLaunch, sim.Deny))
			}
			operation := r.StartOperation(r.ReplaceRequest(old))
			requireNoPause(t, r, operation)

			if isLaunchRejected {
				assert.Contains(t, r.RequireFailure(operation, api.RolledBack), "has the volumes that it had")
				r.AssertUntouched(old, volumes...)
			} else {
				r.AssertServer(r.RequireResult(operation).GetServer(), sim.Running, volumes...)
			}
		})
	}
}

func TestInterference_ADestroyKeepsAVolumeThatWasJustAttachedByHand(t *testing.T) {
	t.Parallel()
	r := newLaggingEC2(t)
	server, volume := r.AddServer(sim.Server{Name: "db", State: sim.Stopped}), r.AddFreeVolumes(1)[0]
	r.SetLag(sim.Lag{External: externalLag})
	require.NoError(t, r.AttachVolumeExternally(server, volume, true))

	// The destroy succeeds if its first read came late enough to show the volume, and otherwise rolls back.
	_, err := r.StartOperation(r.DestroyRequest(server)).Wait(r.Context())

	_, exists := r.ConsistentView().GetVolume(volume)
	assert.True(t, exists, "the volume exists")
	if err != nil {
		require.ErrorContains(t, err, "also has volume "+volume)
		r.AssertServer(server, sim.Stopped, volume)
	}
}

func TestInterference_ADetachNoticesAStartByHand(t *testing.T) {
	t.Parallel()
	r := newLaggingEC2(t)
	server := r.AddServer(sim.Server{Name: "db", State: sim.Stopped})
	volume := r.AddMountedVolumes(server, 1)[0]
	request := r.DetachRequest(server, volume)
	request.AllowStop = false
	r.SetLag(sim.Lag{External: externalLag})
	require.NoError(t, r.StartServerExternally(server))

	r.RequireRefusal(request, api.NeedsStop)

	r.AssertServer(server, sim.Running, volume)
}

func TestInterference_ADestroyFindsAServerThatWasJustLaunched(t *testing.T) {
	t.Parallel()
	r := newLaggingEC2(t)
	original := r.AddRunningServer("db")
	r.SetLag(sim.Lag{External: externalLag})
	server, err := r.CloneServerExternally(original, false)
	require.NoError(t, err)

	r.Run(r.DestroyRequest(server))

	assert.Equal(t, []string{original}, r.ListLiveServers())
}

// Replicas that disagree show an operation the state from before the previous one, although that has seen its own changes.
func TestOperationsInARowAreNotMisledByOlderReplicas(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := newLaggingEC2(t, func(s *berthtest.Settings) { s.Timing.StableRead = time.Second })
	first, second := r.AddRunningServer("a"), r.AddRunningServer("b")
	volume := r.AddVolume(sim.Volume{AutoMount: true})
	r.SetLag(sim.Lag{Own: ownLag / 2, Seeded: true})

	r.Run(r.AttachRequest(first, volume))
	r.Run(r.MoveRequest(first, second, volume))
	successor := r.Run(r.ReplaceRequest(second)).GetServer()
	r.AssertServer(successor, sim.Running, volume)
	r.Run(r.DetachRequest(successor, volume))

	r.AssertServer(first, sim.Running)
	r.AssertServer(successor, sim.Running)
}

func TestTheMutexWaitsForTheUnseenStopOfATerminatedHolder(t *testing.T) {
	t.Parallel()
	const callTimeout = 6 * time.Second
	r := berthtest.New(t, "aws", allowForLag, func(s *berthtest.Settings) { s.Timing.Call = callTimeout })
	server := r.AddRunningServer("db")
	volume := r.AddMountedVolumes(server, 1)[0]
	r.SetLag(sim.Lag{Own: 2 * callTimeout})

	r.StartAndIntercept(r.DetachRequest(server, volume), sim.OpStop, func(operation *starter.Operation) { r.TerminateWorkflow(operation.ID) })

	r.WaitUntil(func() bool { return r.CountChanges(sim.OpStart) > 0 && r.GetServer(server).State == sim.Running }, "the restart")
	r.AssertServer(server, sim.Running, volume)
}
