package steps

import (
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/plan"
)

func (r *run) releaseVolumes(ctx workflow.Context, action plan.ReleaseVolumes) error {
	in := r.newGuestInput(ctx, action.Attachments, action.Request)
	in.SkipIfDeleted = action.BestEffort
	result, err := r.sender.SendForResult(ctx, activities.ReleaseVolumes, in)
	r.Outputs.lastRelease = release{server: r.server, volumes: result.Released, at: workflow.Now(ctx)}
	if !action.OmitsNotes {
		r.Outputs.Warnings = append(r.Outputs.Warnings, result.Notes...)
	}
	r.Outputs.EndedMounts = append(r.Outputs.EndedMounts, result.EndedMounts...)
	if failure := fault.From(err); failure != nil && r.sender.Outcome() != fault.Rejected {
		// An earlier attempt may have been applied, so the rollback mounts and starts everything again, whatever this report says.
		failure.SideEffects = nil
	}
	if code := fault.CodeOf(err); err != nil && action.BestEffort && code != fault.NoSurvivor && code != fault.LockLost {
		workflow.GetLogger(ctx).Warn("the server will be stopped with its volumes in use", "server", r.server, "error", err)
		return nil
	}
	return err
}

func (r *run) mountVolumes(ctx workflow.Context, action plan.MountVolumes) error {
	if err := r.awaitGuest(ctx, plan.AwaitGuest{}); err != nil {
		return err
	}
	if action.Save != nil {
		defer r.beginSaveMounts(ctx, *action.Save)()
	}
	action.Request.EndedMounts = r.Outputs.EndedMounts
	result, err := r.sender.SendForResult(ctx, activities.MountVolumes, r.newGuestInput(ctx, action.Attachments, action.Request))
	r.Outputs.Warnings = append(r.Outputs.Warnings, result.Notes...)
	return err
}

// awaitGuest returns at once unless the server has been down during the operation.
func (r *run) awaitGuest(ctx workflow.Context, _ plan.AwaitGuest) error {
	power := r.getPower(r.server)
	// An earlier compensation may have made a temporary stop that the plan could not foresee.
	if power.isRestartPending() {
		if err := r.restartServer(ctx, plan.RestartServer{}); err != nil {
			return err
		}
		if err := r.acquireLocks(ctx); err != nil {
			return err
		}
	}
	if !power.mayBeBooting {
		return nil
	}
	defer r.sender.ShowWait("the guest of " + r.target.Names.SubstituteIDs(r.server) + " to answer")()
	err := r.sender.Await(ctx, activities.AwaitGuest, activities.GuestInput{ServerScope: r.newServerScope()})
	power.mayBeBooting = err != nil
	return err
}

// prepareGuest makes one attempt, since it only saves time.
func (r *run) prepareGuest(ctx workflow.Context, action plan.PrepareGuest) error {
	err := r.sender.SendOnce(ctx, activities.PrepareGuest, r.newGuestInput(ctx, nil, action.Request))
	if code := fault.CodeOf(err); err == nil || code == fault.LockLost || code == fault.Superseded {
		return err
	}
	workflow.GetLogger(ctx).Warn("the new server is left for its mount to prepare", "server", r.server, "error", err)
	return nil
}

func (r *run) awaitHealth(ctx workflow.Context, action plan.AwaitHealth) error {
	return r.sender.Await(ctx, activities.AwaitHealth, activities.HealthInput{ServerScope: r.newServerScope(), Check: action.Check, Mounts: action.Mounts})
}

// newGuestInput uses the device names that the volumes really got, since some clouds derive a disk's serial number from that.
func (r *run) newGuestInput(ctx workflow.Context, attachments []cloud.Attachment, request guest.Request) activities.GuestInput {
	request.IsResumed = request.IsResumed || r.IsResumed
	in := activities.GuestInput{ServerScope: r.newServerScope(plan.GetVolumeIDs(attachments)...), Request: request, OriginalRunID: workflow.GetInfo(ctx).OriginalRunID}
	for _, a := range attachments {
		a.Server, a.Device = r.server, r.Outputs.getDevice(r.server, a.Volume, a.Device)
		in.Attachments = append(in.Attachments, a)
	}
	return in
}
