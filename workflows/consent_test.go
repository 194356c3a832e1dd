package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

func TestPower_ARollbackStopsNoServerWithoutAllowStop(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "scaleway", setLongCallTimeout)
	source, target := r.AddServer(sim.Server{State: sim.Stopped}), r.AddServer(sim.Server{State: sim.Stopped})
	volume := r.AddVolume(sim.Volume{Local: true, Attachments: []sim.Attachment{{Server: source}}})
	request := r.MoveRequest(source, target, volume)
	request.AllowStop = false
	r.InjectFault(newSingleFault(sim.OpAttach, sim.Deny))

	operation := r.StartAndIntercept(request, sim.OpAttach, func(*starter.Operation) {
		require.NoError(t, r.StartServer(source))
		r.WaitUntil(func() bool { return r.GetServer(source).State == sim.Running }, "the external start")
	})

	assert.Contains(t, r.AwaitPause(operation), "does not allow stopping it")
	assert.Zero(t, r.CountChanges(sim.OpStop))
	require.NoError(t, r.StopServer(source))
	r.WaitUntil(func() bool { return r.GetServer(source).State == sim.Stopped }, "the external stop")
	require.NoError(t, operation.Resume(r.Context()))
	r.RequireFailure(operation, api.RolledBack)
	r.AssertServer(source, sim.Stopped, volume)
}

func TestPower_TheSourceOfAMoveRunsWhileTheAttachIsInProgress(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", setLongCallTimeout)
	source, target := r.AddRunningServer("a"), r.AddRunningServer("b")
	volume := r.AddMountedVolumes(source, 1)[0]

	operation := r.StartAndIntercept(r.MoveRequest(source, target, volume), sim.OpAttach, func(*starter.Operation) {
		assert.Equal(t, 1, r.CountChanges(sim.OpStart))
	})

	r.RequireResult(operation)
	r.AssertServer(source, sim.Running)
	r.AssertServer(target, sim.Running, volume)
}

func TestPower_ASourceThatCannotStartDoesNotHoldTheVolumesBack(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	source, target := r.AddRunningServer("a"), r.AddRunningServer("b")
	volume := r.AddMountedVolumes(source, 1)[0]
	r.InjectFault(newPermanentFault(sim.OpStart, sim.NoCapacity))
	operation := r.StartOperation(r.MoveRequest(source, target, volume))

	r.AwaitPause(operation)

	r.AssertServer(target, sim.Running, volume)
	require.NoError(t, operation.Abort(r.Context()))
	assert.Regexp(t, "Server "+source+" is stopped and could not be started.* The volumes are as requested", r.RequireFailure(operation, api.Stuck))
}

func TestPower_ARollbackStartsAServerWhoseStopGotNoResponse(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests)
	old, volume := addDatabase(r)
	request := newGuestReplaceRequest(r, old)
	request.OnFailure = api.OnFailurePause
	// The stop is applied and its response is lost. Every later read is denied, so the step fails, and again after the resume.
	r.InjectFault(newSingleFault(sim.OpStop, sim.LoseResponse))
	operation := r.StartAndIntercept(request, sim.OpStop, func(*starter.Operation) { r.InjectFault(newPermanentFault(sim.OpRead, sim.Deny)) })
	r.AwaitPause(operation)
	progress, err := operation.Progress(r.Context())
	require.NoError(t, err)
	require.NoError(t, operation.Resume(r.Context()))
	r.AwaitProgress(operation, func(p *api.Progress) bool {
		return p.GetState() == api.StatePaused && len(p.GetSteps()) > len(progress.GetSteps())
	})

	r.ClearFaults()
	require.NoError(t, operation.Abort(r.Context()))

	r.RequireFailure(operation, api.RolledBack)
	assertServing(t, r, old, volume)
}

// newLocalMove returns a move that stops both its servers, and mounts the volume on the target.
func newLocalMove(r *testEnv) *api.MoveRequest {
	source, target := r.AddRunningServer("a"), r.AddRunningServer("b")
	volume := r.AddVolume(sim.Volume{Local: true, Attachments: []sim.Attachment{{Server: source}}})
	r.Guests.MountAt(source, volume, "/data")
	request := newGuestMoveRequest(r, source, target, volume)
	request.AllowStop = true
	return request
}

func TestPower_ATargetThatCannotStartDoesNotKeepTheVolumesFromTheSource(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := berthtest.New(t, "scaleway", berthtest.WithGuests)
	request := newLocalMove(r)
	volume := request.GetVolumes()[0].GetId()
	r.InjectFault(newPermanentFault(sim.OpStart, sim.NoCapacity))
	operation := r.StartOperation(request)

	r.AwaitPause(operation)

	r.AssertServer(request.GetServer(), sim.Stopped, volume)
	r.ClearFaults()
	require.NoError(t, operation.Resume(r.Context()))
	r.RequireFailure(operation, api.RolledBack)
	assertServing(t, r, request.GetServer(), volume)
	r.AssertServer(request.GetTo(), sim.Running)
}

func TestPower_AMoveRestartsItsSourceOnlyOnce(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "scaleway", berthtest.WithGuests, setLongCallTimeout)
	request := newLocalMove(r)
	var destroy *starter.Operation

	// The destroy gets the source's lock while the target boots, and so before the move takes that lock again.
	move := r.StartAndIntercept(request, sim.OpAttach, func(*starter.Operation) {
		destroy = r.StartOperation(r.DestroyRequest(request.GetServer()))
		r.AwaitQueue(request.GetServer(), 1)
	})

	r.RequireResult(destroy)
	r.RequireResult(move)
	assertServing(t, r, request.GetTo(), request.GetVolumes()[0].GetId())
}

func TestInPlace_AServerThatWasStartedSinceATerminationKeepsRunning(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "gce")
	server := r.AddServer(sim.Server{Name: "db", State: sim.Stopped})
	request := r.ReplaceRequest(server)
	request.Strategy = api.StrategyInPlace
	r.StartAndIntercept(request, sim.OpSnapshot, func(o *starter.Operation) { r.TerminateWorkflow(o.ID) })
	require.NoError(t, r.StartServer(server))
	r.WaitUntil(func() bool { return r.GetServer(server).State == sim.Running }, "the external start")

	r.Run(request)

	r.AssertServer(server, sim.Running)
}
