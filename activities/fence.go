package activities

import (
	"context"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

// FenceServer asks for a forced stop, also of a server that is already stopping.
func (a *Activities) FenceServer(ctx context.Context, in ServerScope) error {
	fencer, err := getDriver[cloud.FailoverDriver](ctx, a, Scope{Cloud: in.Cloud})
	if err != nil {
		return err
	}
	isDone := func(s cloud.Server) bool { return s.State == cloud.Stopped }
	return a.changeServer(ctx, in, isDone, checkFenceable, func(_ cloud.Driver, ctx context.Context, id string) error { return fencer.FenceServer(ctx, id) })
}

func checkFenceable(s cloud.Server) error {
	switch {
	case s.Tags[plan.ReplacedByTag] != "":
		return plan.NewSupersededError(s.ID, s.Tags[plan.ReplacedByTag])
	case s.State == cloud.Running || s.State == cloud.Failed || s.State == cloud.Stopping || s.State == cloud.Working:
		return nil
	case s.IsDeleted():
		return NewDeletedBeforeFenceError(s.ID)
	}
	return newServerStateError(s)
}

// AwaitFence waits until the cloud reports the server as stopped. No other state is a fence.
func (a *Activities) AwaitFence(ctx context.Context, in ServerWait) error {
	p, err := a.getPoller(ctx, in.Cloud)
	if err != nil {
		return err
	}
	var last cloud.Server
	err = a.waitForChange(ctx, in.Cloud, in.Tracking, a.Timing.Fence, func() (_ pollResult, err error) {
		switch last, err = p.servers.GetOne(ctx, in.Server); {
		case last.State == cloud.Stopped:
			return pollResult{status: finished}, err
		case last.State.InTransition() || last.State == cloud.Failed:
			return newPollResult(inProgress, "server %s is still %s", in.Server, last.Detail), err
		}
		return newPollResult(reverted, "the cloud accepted the forced stop, yet server %s is %s", in.Server, last.Detail), err
	})
	switch code := fault.CodeOf(err); {
	case code != fault.TimedOut && code != fault.Failed:
		return err
	case last.IsDeleted():
		return NewDeletedBeforeFenceError(in.Server)
	default:
		return fault.Errorf(code, "%v; its guest may still write, so no volume leaves it until the cloud reports it off. "+
			"Ask the cloud's operator to power it off, and do not delete it", err)
	}
}

// NewFencedError is the error for a start of a server that a failover has fenced.
func NewFencedError(serverID string) error {
	return fault.Errorf(fault.Conflict, "a failover has fenced server %s, so berth does not start it", serverID)
}

// NewDeletedBeforeFenceError is the error for a server that someone has deleted before the cloud reported it off.
func NewDeletedBeforeFenceError(serverID string) error {
	return fault.Errorf(fault.Conflict, "server %s was deleted before it was seen stopped, and on a dead host its guest may still write to the volumes; "+
		"once you know that it is off, abort and attach the volumes to another server", serverID)
}
