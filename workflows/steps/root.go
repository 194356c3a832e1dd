package steps

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/internal/plan"
)

func (r *run) newRootInput(spec cloud.RootSpec) activities.RootInput {
	spec.LastTask = r.Outputs.RootTask
	return activities.RootInput{Scope: r.newScope(), RootSpec: spec}
}

func (r *run) createRoot(ctx workflow.Context, action plan.CreateRoot) error {
	id, err := r.sender.SendForResult(ctx, activities.CreateRoot, r.newRootInput(action.Spec))
	if err != nil {
		return err
	}
	r.Outputs.NewRoot = id
	return r.sender.Await(ctx, activities.AwaitVolumeReady, activities.VolumeScope{Scope: r.newScope(), Volume: id})
}

func newRootAttachment(spec cloud.RootSpec, volumeID string) cloud.Attachment {
	return cloud.Attachment{Volume: volumeID, Device: spec.Old.Device, Root: true}
}

func (r *run) attachNewRoot(ctx workflow.Context, action plan.AttachNewRoot) error {
	return r.attachWithSpares(ctx, plan.Placement{Attachment: newRootAttachment(action.Spec, r.Outputs.NewRoot)}, &queueEntry{})
}

func (r *run) detachNewRoot(ctx workflow.Context, action plan.DetachNewRoot) error {
	// Someone else may have started the server, and a root volume leaves only a stopped one.
	if err := r.stopServer(ctx, plan.StopServer{}); err != nil {
		return err
	}
	ids, err := r.findNewRoots(ctx, action.Spec)
	if err != nil {
		return err
	}
	return r.detachIfStopped(ctx, cloud.MapSlice(ids, func(id string) cloud.Attachment { return newRootAttachment(action.Spec, id) }))
}

func (r *run) deleteNewRoot(ctx workflow.Context, action plan.DeleteNewRoot) error {
	ids, err := r.findNewRoots(ctx, action.Spec)
	if err != nil {
		return err
	}
	return r.deleteVolumes(ctx, plan.DeleteVolumes{Volumes: ids})
}

// findNewRoots combines a search, which finds what an earlier operation or a request without
// a response has created, with the known ID, which a search may not find yet.
func (r *run) findNewRoots(ctx workflow.Context, spec cloud.RootSpec) ([]string, error) {
	ids, err := r.sender.Read(ctx, activities.FindNewRoots, r.newRootInput(spec))
	if known := r.Outputs.NewRoot; known != "" && !slices.Contains(ids, known) {
		ids = append(ids, known)
	}
	return ids, err
}

func (r *run) reimageServer(ctx workflow.Context, action plan.Reimage) error {
	r.getPower(r.server).mayBeBooting = true
	task, err := r.sender.SendForResult(ctx, activities.ReimageServer, r.newRootInput(action.Spec))
	if err != nil {
		return err
	}
	if task != nil {
		r.Outputs.RootTask = task
	}
	return r.sender.AwaitChange(ctx, activities.AwaitRoot, r.newRootInput(action.Spec))
}

func (r *run) finalizeRoot(ctx workflow.Context, action plan.FinalizeRoot) error {
	if err := r.sender.Send(ctx, activities.TagRootImage, r.newRootInput(action.Spec)); err != nil || !action.RestoresDeleteFlag {
		return err
	}
	return r.setDeleteFlags(ctx, []cloud.Attachment{action.Spec.Old.ToAttachment(r.server)})
}

func (r *run) setMetadata(ctx workflow.Context, action plan.SetMetadata) error {
	in := activities.MetadataInput{ServerScope: r.newMetadataScope(plan.MetadataSet), From: action.File}
	return r.awaitTagsVisible(ctx, r.sender.Send(ctx, activities.SetMetadata, in))
}

func (r *run) restoreMetadata(ctx workflow.Context, _ plan.RestoreMetadata) error {
	return r.awaitTagsVisible(ctx, r.sender.Send(ctx, activities.RestoreMetadata, r.newMetadataScope("")))
}

func (r *run) removeMetadataBackups(ctx workflow.Context, _ plan.RemoveMetadataBackups) error {
	return r.awaitTagsVisible(ctx, r.sender.Send(ctx, activities.RemoveMetadataBackups, r.newMetadataScope(plan.MetadataFinal)))
}

// newMetadataScope returns the scope of a change to the server's metadata. That may be secret, so plan.MetadataTag stands for it in the ledger.
func (r *run) newMetadataScope(tagValue string) activities.ServerScope {
	return r.newEffectScope(consistency.ExpectTag(r.server, plan.MetadataTag, tagValue))
}
