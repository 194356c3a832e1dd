package plan

import (
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// addInPlaceSteps gives the server another root disk, another type or other metadata, and boots it.
func (r *replacer) addInPlaceSteps() {
	serverID, oldRoot := r.old.ID, r.getOldRoot()
	if !r.isCommitted {
		r.writeRecord()
		r.createRoot()
		r.addCompensation(includeIf(!r.record.Running, newStopStep(serverID, StopServer{})))
		r.takeOutOfService()
		// The data volumes stay attached, but someone else may detach one before a rollback mounts them.
		r.addCompensation(newReattachStep(r.o.Observation, r.record.ListAttachments(serverID), r.guest == nil))
		if r.swap == cloud.Overwrites {
			r.snapshotLocalRoot()
			r.awaitSnapshots()
		}
		// An earlier operation has set the metadata before its resize.
		setMetadata := r.newMetadataStep("set the metadata of ", SetMetadata{File: r.request.GetMetadataFrom()})
		r.addStep(includeIf(!r.old.HasUnconfirmedResize, setMetadata), r.newRestoreMetadataStep())
		r.swapRoot()
		if r.staysStopped() {
			r.resizeServer()
		} else {
			r.resizeAndStart()
			r.putInService()
		}
		r.confirmResize()
		if r.swap != cloud.Overwrites {
			r.awaitSnapshots()
		}
	}
	r.commitReplace()
	r.addStep(r.newFinalizeRootStep(false))
	r.addStep(r.newMetadataStep("remove the old metadata from ", RemoveMetadataBackups{}))
	r.stopIfFoundStopped()
	if r.swapsVolumes() && oldRoot.DeleteWithServer && !r.request.GetKeepOld() {
		action := DeleteVolumes{Volumes: []string{oldRoot.Volume}}
		r.addStep(r.requireNewServer(newStep(serverID, "delete the old root volume "+oldRoot.Volume, action, cloud.CanDeleteVolumes)))
	}
	r.saveMounts()
	r.expireSnapshots()
	// The record is removed last, because without it a repeated request would find the server up to date, and would not delete the old root volume.
	r.addStep(newRemoveRecordStep(serverID, r.listRecordKeys()))
}

// createRoot adds the step that creates the new root volume. It comes before the release, so that it does not lengthen the outage.
func (r *replacer) createRoot() {
	if spec := r.getRootSpec(false); r.swap == cloud.SwapsStopped {
		r.addStep(
			newStep(r.old.ID, "make a root volume from "+r.image, CreateRoot{Spec: spec}),
			newStep(r.old.ID, "delete the new root volume", DeleteNewRoot{Spec: spec}, cloud.CanDeleteVolumes),
		)
	}
}

func (r *replacer) swapRoot() {
	serverID, spec := r.old.ID, r.getRootSpec(false)
	r.addCompensation(r.newFinalizeRootStep(true))
	switch r.swap {
	case cloud.SwapsStopped:
		oldRoot := []cloud.Attachment{spec.Old.ToAttachment(serverID)}
		r.addStep(newStep(serverID, "detach the root volume "+spec.Old.Volume, newDetachAction(oldRoot, nil)), newReattachStep(r.o.Observation, oldRoot, false))
		r.addStep(newStep(serverID, "attach the new root volume", AttachNewRoot{Spec: spec}), newStep(serverID, "detach the new root volume", DetachNewRoot{Spec: spec}))
	case cloud.SwapsLive, cloud.Overwrites:
		// The metadata is restored before the old root disk, which must boot with it. A server in error rejects
		// changes to its metadata, so the compensation of SetMetadata restores it once more afterwards.
		r.addStep(
			newStep(serverID, "give "+serverID+" a root disk from "+r.image, Reimage{Spec: spec}),
			r.newRestoreMetadataStep(), newStep(serverID, "give "+serverID+" its old root disk", Reimage{Spec: r.getRootSpec(true)}),
		)
	}
}

func (r *replacer) getRootSpec(back bool) cloud.RootSpec {
	spec := r.record.GetRootSpec(r.old.ID)
	spec.Rollback = back
	return spec
}

func (r *replacer) swapsVolumes() bool { return r.swap != "" && r.swap != cloud.Overwrites }

func (r *replacer) newFinalizeRootStep(back bool) Step {
	action := FinalizeRoot{Spec: r.getRootSpec(back), RestoresDeleteFlag: r.o.Capabilities.Contains(cloud.CanSetDeleteFlags)}
	return includeIf(r.swapsVolumes(), newStep(r.old.ID, "set the delete flag of the root volume, and note its image", action))
}

func (r *replacer) newMetadataStep(titlePrefix string, action Action) Step {
	return includeIf(r.request.GetMetadataFrom() != "", newStep(r.old.ID, titlePrefix+r.old.ID, action))
}

func (r *replacer) newRestoreMetadataStep() Step {
	return r.newMetadataStep("restore the metadata of ", RestoreMetadata{})
}

func (r *replacer) prepareInPlace() error {
	o := r.o
	switch {
	case r.request.GetType() != "" && !o.Capabilities.Contains(cloud.CanResize):
		return checkCapabilities(o.Observation, cloud.CanResize)
	case o.OldRootDeleted && !r.isCommitted:
		return fault.Errorf(fault.Conflict, "the old root volume %s of server %s is gone, so its unfinished replace could not be rolled back; %s",
			r.record.InPlace.Old.Volume, r.old.ID, DropRecordRemediation)
	case r.record.InPlace != nil:
	default:
		if err := o.checkPreview(); err != nil {
			return err
		}
		r.record.InPlace = &InPlace{Old: GetRoot(r.old), Token: r.record.Token, Digest: o.Digest}
		if o.Preview.Differs {
			r.record.InPlace.Image = o.Preview.Image
		}
		if o.ResizePreview.Differs {
			r.record.InPlace.OldType, r.record.InPlace.Type = r.old.Type, o.ResizePreview.Type
		}
	}
	r.machineType = r.record.InPlace.Type
	if r.newID, r.image = r.old.ID, r.record.InPlace.Image; r.image != "" {
		r.swap = o.Properties.RootSwap
	}
	if err := r.prepareGuest(); err != nil || r.isCommitted {
		return err
	}
	reboots := r.swap == cloud.SwapsLive || r.swap == cloud.Overwrites && r.guest != nil && r.old.State != cloud.Stopped
	r.offline = !reboots && !r.resizeReboots()
	r.addInPlaceWarnings()
	if err := r.checkInPlace(); err != nil || r.plan.Resumed {
		return err
	}
	return r.checkTagCapacity()
}

func (r *replacer) checkInPlace() error {
	o, request := r.o.Observation, r.request
	// A constraint that prevents a stop also applies to a reboot. Only a stop erases local disks, so a reboot needs no discard_local_disks.
	if err := CheckStoppable(o, request.GetDiscardLocalDisks() || !r.stopsInPlace() || r.old.State == cloud.Stopped); err != nil {
		return err
	}
	switch {
	case r.swap == cloud.SwapsLive && r.guest == nil && r.query == nil && len(o.Volumes) > 0 && r.takesSnapshots():
		return fault.Errorf(fault.Invalid,
			"the cloud swaps the root of %s only while it runs, so with no channel to the guest its snapshots would miss the last writes; use the strategy cold, or set skip_snapshot", r.old.ID)
	case r.swap == cloud.Overwrites && request.GetKeepOld():
		return fault.Errorf(fault.Invalid, "the cloud overwrites the root disk, so there is nothing for keep_old to keep; leave it out")
	case r.swap == cloud.Overwrites:
		return checkErasure(o, deleteAction, "rebuilding", request.GetDiscardLocalDisks())
	}
	return nil
}

func (r *replacer) addInPlaceWarnings() {
	if (r.stopsInPlace() || r.resizeReboots()) && r.old.State != cloud.Stopped {
		r.addWarnings(ListStopFindings(r.o.Observation)...)
	}
	if r.swap != "" {
		r.addWarnings(cloud.Finding{Code: rootDiskReplaced, Resource: r.old.ID, Related: r.image})
	}
	r.addResizeWarnings()
	if r.request.GetWithoutUserData() {
		r.addWarnings(cloud.Finding{Code: userDataKept, Resource: r.old.ID})
	}
	switch oldRoot := r.getOldRoot(); {
	case r.swap == cloud.Overwrites && !r.takesSnapshots():
		r.addWarnings(cloud.Finding{Code: rootDiskLost, Resource: r.old.ID})
	case r.swapsVolumes() && (r.request.GetKeepOld() || !oldRoot.DeleteWithServer):
		r.addWarnings(cloud.Finding{Code: oldRootVolumeKept, Resource: oldRoot.Volume})
	}
}
