package plan

import (
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// stopConsent is the part of a request that allows a temporary stop.
type stopConsent interface {
	GetAllowStop() bool
	GetDiscardLocalDisks() bool
}

// outage describes whether an attach or a detach stops and restarts its server.
type outage struct {
	serverID string
	// offline means that the change is made while the server is stopped.
	offline bool
	// stops means that the server is running, so that the plan stops it first.
	stops bool
	// restarts means that the server must run again afterwards, whichever operation stopped it.
	restarts bool
	// restartsLast means that the planner adds the compensating restart itself, at the end of the rollback.
	restartsLast bool
}

// newOutage returns the outage of a change that needs no stop. If the request allows a stop, it records that a rollback may stop the server.
func (b *builder) newOutage(request stopConsent, o Observation) outage {
	if request.GetAllowStop() && !IsFenced(o.Server) && CheckStoppable(o, request.GetDiscardLocalDisks()) == nil {
		b.allowStop(o.Server.ID)
	}
	return outage{serverID: o.Server.ID, restarts: o.RestartPending}
}

// requireStop returns the outage of a change that needs the server stopped. Without allow_stop, it returns an error that includes reason and alternative.
func (b *builder) requireStop(request stopConsent, o Observation, reason, alternative string) (outage, error) {
	out := b.newOutage(request, o)
	out.offline, b.plan.SharesStop = true, request.GetAllowStop()
	switch {
	case o.Server.State == cloud.Stopped:
		return out, nil
	case IsFenced(o.Server):
		return out, fault.Errorf(fault.NeedsStop, "server %s is running, and %s; berth does not restart a fenced server, so stop it yourself", o.Server.ID, reason)
	case !request.GetAllowStop():
		return out, fault.Errorf(fault.NeedsStop,
			"server %s is running, and %s; set allow_stop to have it stopped and started again%s", o.Server.ID, reason, alternative)
	}
	out.stops, out.restarts = true, true
	b.addWarnings(ListStopFindings(o)...)
	return out, CheckStoppable(o, request.GetDiscardLocalDisks())
}

// beginOutage adds the temporary stop, if there is one. A rollback ends it by a restart.
func (b *builder) beginOutage(out outage) {
	b.addStep(includeIf(out.stops, newStopStep(out.serverID, StopServer{Temporary: true})), includeIf(!out.restartsLast, makeNonBlocking(out.newRestartStep(RestartServer{}))))
}

func (out outage) newRestartStep(action RestartServer) Step {
	return includeIf(out.restarts, NewRestartStep(out.serverID, action))
}

// NewRestartStep returns the step that ends a temporary stop of the server.
func NewRestartStep(serverID string, action RestartServer) Step {
	return newStep(serverID, "start "+serverID, action)
}

func newStopStep(serverID string, action StopServer) Step {
	return newStep(serverID, "stop "+serverID, action)
}

func newStartStep(serverID string) Step { return newStep(serverID, "start "+serverID, StartServer{}) }
