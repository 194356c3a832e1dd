package steps

import (
	"cmp"
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

func (r *run) beginFence(ctx workflow.Context, _ plan.BeginFence) error {
	power := r.getPower(r.server)
	if err := power.beginStop(ctx, false); err != nil {
		return err
	}
	if r.record.ref == nil && r.locks.HoldsAll(power.resource) {
		// No tag shows yet that the server is fenced.
		r.locks.CancelRestart(ctx, power.resource)
	}
	err := r.sender.Send(ctx, activities.FenceServer, r.newPowerScope(cloud.Stopped))
	power.isFencePending = err == nil
	return err
}

// awaitFence sends the forced stop again on each attempt but the first, since someone may have started the server meanwhile.
func (r *run) awaitFence(ctx workflow.Context, action plan.AwaitFence) error {
	power := r.getPower(action.Server)
	if r.record.deletedServer != "" {
		return activities.NewDeletedBeforeFenceError(action.Server)
	}
	if !power.isFencePending {
		if err := r.onServer(action.Server).beginFence(ctx, plan.BeginFence{}); err != nil {
			return err
		}
	}
	power.isFencePending = false
	return r.sender.AwaitEffect(ctx, consistency.ExpectPower(action.Server, cloud.Stopped), func(tracking activities.Tracking) error {
		tracking.GuardsData = true
		return r.sender.AwaitChange(ctx, activities.AwaitFence, activities.ServerWait{Cloud: r.target.Cloud, Server: action.Server, Tracking: tracking})
	})
}

// transferVolumes attaches each volume as soon as it has left the fenced server, while the later ones are still detaching.
func (r *run) transferVolumes(ctx workflow.Context, action plan.TransferVolumes) error {
	defer r.beginEarlyWaits(ctx, action)()
	return cmp.Or(r.pipeVolumes(ctx, action.Attachments, action.Placements, func(ctx workflow.Context, onDetached func(string)) error {
		return r.onServer(action.From).detachFromFenced(ctx, action.Attachments, onDetached)
	}))
}

// beginEarlyWaits runs the waits of later steps until cancel is called. Those steps skip a wait that has succeeded, and repeat any other.
func (r *run) beginEarlyWaits(ctx workflow.Context, action plan.TransferVolumes) (cancel workflow.CancelFunc) {
	ctx, cancel = workflow.WithCancel(ctx)
	workflow.Go(ctx, func(ctx workflow.Context) {
		r.Outputs.areSnapshotsComplete = r.awaitSnapshots(ctx, plan.AwaitSnapshots{}) == nil
	})
	if power := r.getPower(r.server); action.AwaitsGuest && power.mayBeBooting {
		workflow.Go(ctx, func(ctx workflow.Context) {
			if r.sender.Await(ctx, activities.AwaitGuest, activities.GuestInput{ServerScope: r.newServerScope()}) == nil {
				power.mayBeBooting = false
			}
		})
	}
	return cancel
}

// detachFromFenced fences the server again if someone has started it. A detach that has
// been sent meanwhile may then hang or be dropped, because the guest mounts its volumes as it boots.
func (r *run) detachFromFenced(ctx workflow.Context, attachments []cloud.Attachment, onDetached func(volumeID string)) error {
	const maxFenceCount = 3
	for fenceCount := 0; ; fenceCount++ {
		err := r.detachEach(ctx, plan.DetachVolumes{Attachments: attachments, Condition: plan.IfStopped}, onDetached)
		if code := fault.CodeOf(err); fenceCount == maxFenceCount || code != fault.NeedsStop && code != fault.TimedOut && code != fault.Failed {
			return err
		}
		if err := r.awaitFence(ctx, plan.AwaitFence{Server: r.server}); err != nil {
			return err
		}
	}
}

func (r *run) awaitLaunch(ctx workflow.Context, action plan.AwaitLaunch) error {
	err := r.awaitLaunchedServer(ctx, action)
	if fault.CodeOf(err) == fault.Failed {
		return fmt.Errorf("%w; to use another server, abort and send the request again, with another machine type or with a standby in the key to", err)
	}
	return err
}
