package steps

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/workflows/internal/call"
	"github.com/berth/berth/workflows/mutex"
)

// serverPower is all that an operation knows about the power of one server. Every stop goes through it.
type serverPower struct {
	resource mutex.Resource
	locks    *mutex.Set
	// mayStop is the request's permission.
	mayStop bool
	// mayBeBooting means that the guest has not responded since the server was last stopped, launched or reimaged.
	mayBeBooting bool
	// lacksVolumes means that a rollback could not return a volume to the server, and hasBootedWithoutVolumes that it has started the server since.
	lacksVolumes, hasBootedWithoutVolumes bool
	// isFencePending means that a forced stop has been sent, and not yet waited for.
	isFencePending bool
	// isLost means that a compensation has found the server deleted.
	isLost bool
	// restartErr is why the last wait for the pending restart has failed.
	restartErr error
}

// isRestartPending reports whether the server's mutex has yet to start it for this operation.
func (p *serverPower) isRestartPending() bool { return p.locks.IsRestartPending(p.resource) }

// beginStop must precede each stop. For a temporary one, it makes the mutex responsible for the
// restart first: if that came after the stop, a termination in between would leave the server stopped.
func (p *serverPower) beginStop(ctx workflow.Context, isTemporary bool) error {
	if !p.mayStop {
		return fault.Errorf(fault.NeedsStop, "server %s is running, and the request does not allow stopping it; stop it yourself", p.resource.ID)
	}
	if isTemporary {
		p.locks.RequestRestart(ctx, p.resource)
	}
	p.mayBeBooting = true
	return nil
}

func (p *serverPower) awaitRestart(ctx workflow.Context) error {
	if p.isRestartPending() {
		p.noteStart()
		p.restartErr = p.locks.AwaitRestart(call.IgnoreCancel(ctx), p.resource)
	}
	return p.restartErr
}

func (p *serverPower) noteStart() { p.mayBeBooting, p.hasBootedWithoutVolumes = true, p.lacksVolumes }

// powerTracker has a serverPower for each server that the operation has dealt with.
type powerTracker struct {
	locks     *mutex.Set
	target    Target
	stoppable []string
	servers   map[string]*serverPower
}

func newPowerTracker(locks *mutex.Set, target Target, stoppableServers []string) *powerTracker {
	return &powerTracker{locks: locks, target: target, stoppable: stoppableServers, servers: map[string]*serverPower{}}
}

func (e *Executor) getPower(serverID string) *serverPower {
	t := e.power
	if t.servers[serverID] == nil {
		t.servers[serverID] = &serverPower{
			resource: t.target.GetServerResource(serverID), locks: t.locks, mayBeBooting: t.target.MayBeBooting,
			mayStop: slices.Contains(t.stoppable, serverID) || serverID == e.Outputs.NewServer,
		}
	}
	return t.servers[serverID]
}

// PendingRestart is a server that was stopped temporarily, and has not been started again.
type PendingRestart struct {
	Server string
	// Err is set if a step has already tried and failed.
	Err error
}

// ListPendingRestarts returns the restarts that the operation must still see to before it ends.
func (e *Executor) ListPendingRestarts() (pending []PendingRestart) {
	for _, server := range e.target.Servers {
		if power := e.getPower(server.ID); power.isRestartPending() && !power.isLost {
			pending = append(pending, PendingRestart{server.ID, power.restartErr})
		}
	}
	return pending
}

func (r *run) runStopStep(ctx workflow.Context, action plan.StopServer) error {
	// A successor whose predecessor is gone may have begun to serve, whatever state that one was found in.
	if r.record.deletedServer != "" && !action.Temporary {
		return nil
	}
	return r.stopServer(ctx, action)
}

func (r *run) stopServer(ctx workflow.Context, action plan.StopServer) error {
	if err := r.getPower(r.server).beginStop(ctx, action.Temporary); err != nil {
		return err
	}
	if err := r.sendStop(ctx); err != nil || action.NoWait {
		return err
	}
	return r.awaitServerState(ctx, cloud.Stopped)
}

func (r *run) startServer(ctx workflow.Context, _ plan.StartServer) error {
	// A stop that got no response could otherwise arrive after this start.
	r.AwaitPendingRequests(ctx)
	r.getPower(r.server).noteStart()
	if err := r.sender.Send(ctx, activities.StartServer, r.newPowerScope(cloud.Running)); err != nil {
		return err
	}
	return r.awaitServerState(ctx, cloud.Running)
}

func (r *run) beginRestart(ctx workflow.Context, _ plan.BeginRestart) error {
	// A detach that got no response could otherwise arrive once the guest is running.
	r.AwaitPendingRequests(ctx)
	if err := r.sender.SendOnce(ctx, activities.StartServer, r.newPowerScope(cloud.Running)); err != nil {
		workflow.GetLogger(ctx).Warn("the server is left for its mutex to start", "server", r.server, "error", err)
		return nil
	}
	// A later read could miss a start that fails quickly, and would then wait out the whole consistency window.
	_ = r.sender.AwaitVisible(ctx, r.target.Cloud) // The next wait repeats it.
	return nil
}

func (r *run) restartServer(ctx workflow.Context, action plan.RestartServer) error {
	r.AwaitPendingRequests(ctx)
	if action.ReleasesVolumeLocks {
		r.locks.ReleaseAll(ctx)
	}
	return r.getPower(r.server).awaitRestart(ctx)
}

// keepStopped runs a change that needs the server stopped, and stops the server again if someone has started it since the plan did.
func (r *run) keepStopped(ctx workflow.Context, change func() error) error {
	const maxStopCount = 3
	err := change()
	for stopCount := 0; stopCount < maxStopCount && fault.CodeOf(err) == fault.NeedsStop; stopCount++ {
		if err = r.stopServer(ctx, plan.StopServer{}); err == nil {
			err = change()
		}
	}
	return err
}

func (r *run) newPowerScope(state cloud.ServerState) activities.ServerScope {
	return r.newEffectScope(consistency.ExpectPower(r.server, state))
}

// awaitServerState waits for Running, Stopped or, with no state, for the end of a delete.
func (r *run) awaitServerState(ctx workflow.Context, state cloud.ServerState) error {
	if state == cloud.Running {
		r.UnconfirmedStops.setMeantToRun(ctx, r.server, true)
	}
	return r.sender.AwaitServerState(ctx, r.target.Cloud, r.server, state)
}
