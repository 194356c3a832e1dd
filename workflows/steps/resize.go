package steps

import (
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/internal/plan"
)

func (r *run) resizeServer(ctx workflow.Context, action plan.ResizeServer) error {
	// A resize that got no response could otherwise arrive after its rollback.
	r.AwaitPendingRequests(ctx)
	r.getPower(r.server).mayBeBooting = true
	effect := consistency.ExpectType(r.server, action.Type)
	in := activities.ResizeInput{ServerScope: r.newEffectScope(effect), ResizeServer: action}
	if err := r.keepStopped(ctx, func() error { return r.sender.Send(ctx, activities.ResizeServer, in) }); err != nil {
		return err
	}
	err := r.sender.AwaitEffect(ctx, effect, func(tracking activities.Tracking) error {
		return r.sender.AwaitChange(ctx, activities.AwaitResize, activities.ResizeWait{Cloud: r.target.Cloud, Server: r.server, Type: action.Type, Tracking: tracking})
	})
	if err != nil || action.RollbackFrom == "" {
		return err
	}
	// If the cloud has confirmed the first resize by itself, the rollback was a second one.
	return r.confirmResize(ctx, plan.ConfirmResize{Type: action.Type})
}

func (r *run) confirmResize(ctx workflow.Context, action plan.ConfirmResize) error {
	if err := r.sender.Send(ctx, activities.ConfirmResize, activities.ResizeInput{ServerScope: r.newServerScope(), Type: action.Type}); err != nil {
		return err
	}
	return r.sender.AwaitChange(ctx, activities.AwaitResize, activities.ResizeWait{Cloud: r.target.Cloud, Server: r.server, Type: action.Type, IsConfirmed: true})
}
