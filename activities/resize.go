package activities

import (
	"context"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

// ResizeInput is a change to the type of Server.
type ResizeInput struct {
	ServerScope
	plan.ResizeServer
}

// ResizeServer asks for a type. In a rollback it reverts the operation's resize, if that is still unconfirmed.
func (a *Activities) ResizeServer(ctx context.Context, in ResizeInput) error {
	resizer, err := getDriver[cloud.Resizer](ctx, a, Scope{Cloud: in.Cloud})
	if err != nil {
		return err
	}
	confirmer, isRevertible := resizer.(cloud.ResizeConfirmer)
	var reverts bool
	isDone := func(s cloud.Server) bool { return s.Type == in.Type && !s.State.InTransition() }
	check := func(s cloud.Server) error {
		switch reverts = s.HasUnconfirmedResize; {
		case s.State != cloud.Running && s.State != cloud.Stopped:
			return newServerStateError(s)
		case reverts && in.RollbackFrom == "":
			return fault.Errorf(fault.Conflict, "someone else has resized server %s to %s, and has not confirmed that", s.ID, s.Type)
		case in.RollbackFrom != "" && s.Type != in.RollbackFrom:
			return fault.Errorf(fault.Conflict, "someone else has given server %s the type %s; change it to %s, or abort to leave it", s.ID, s.Type, in.Type)
		case s.State == cloud.Running && !isRevertible:
			return fault.Errorf(fault.NeedsStop, "server %s is running, so its type cannot be changed", s.ID)
		}
		return nil
	}
	return a.changeServer(ctx, in.ServerScope, isDone, check, func(_ cloud.Driver, ctx context.Context, id string) error {
		if reverts {
			return confirmer.RevertResize(ctx, id)
		}
		return resizer.ResizeServer(ctx, id, in.Type)
	})
}

// ConfirmResize confirms the server's resize to Type. It does nothing on a cloud without confirmations.
func (a *Activities) ConfirmResize(ctx context.Context, in ResizeInput) error {
	isDone := func(s cloud.Server) bool {
		return s.Type == in.Type && !s.HasUnconfirmedResize && !s.State.InTransition()
	}
	check := func(s cloud.Server) error {
		switch {
		case s.State != cloud.Running && s.State != cloud.Stopped:
			return newServerStateError(s)
		case s.Type != in.Type:
			return fault.Errorf(fault.Conflict, "someone else has given server %s the type %s; resize it to %s again", s.ID, s.Type, in.Type)
		}
		return nil
	}
	// Only a ResizeConfirmer reports an unconfirmed resize.
	return a.changeServer(ctx, in.ServerScope, isDone, check, func(driver cloud.Driver, ctx context.Context, id string) error {
		return driver.(cloud.ResizeConfirmer).ConfirmResize(ctx, id)
	})
}

// ResizeWait waits for a server to have a type.
type ResizeWait struct {
	Cloud  string `json:"cloud"`
	Server string `json:"server"`
	Type   string `json:"type"`
	// IsConfirmed makes it wait for the confirmation too.
	IsConfirmed bool `json:"confirmed,omitempty"`
	Tracking
}

// AwaitResize waits for the end of a ResizeServer or a ConfirmResize.
func (a *Activities) AwaitResize(ctx context.Context, in ResizeWait) error {
	p, err := a.getPoller(ctx, in.Cloud)
	if err != nil {
		return err
	}
	getFailure := func(log failureLog) (string, error) { return log.GetResizeFailure(ctx, in.Server) }
	return a.waitForChange(ctx, in.Cloud, in.Tracking, a.Timing.Power, a.withFailureLog(ctx, in.Cloud, getFailure, func() (pollResult, error) {
		switch s, err := p.servers.GetOne(ctx, in.Server); {
		case s.State == "":
			return newPollResult(missing, "server %s is gone", in.Server), err
		case s.State == cloud.Failed || s.State == cloud.Deleting:
			return newPollResult(failed, "server %s is %s", s.ID, s.Detail), err
		case s.State.InTransition(), s.HasUnconfirmedResize && (in.IsConfirmed || s.Type != in.Type):
			return newPollResult(inProgress, "server %s is still %s", s.ID, s.Detail), err
		case s.Type != in.Type:
			return newPollResult(reverted, "the cloud accepted the request, yet server %s has the type %s", s.ID, s.Type), err
		default:
			return pollResult{status: finished}, err
		}
	}))
}
