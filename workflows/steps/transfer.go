package steps

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/workflows/internal/call"
)

// earlyAttach is the result of the attaches that a detach step has made for the step after it.
type earlyAttach struct{ err error }

// detachAndAttachEarly leaves the failure of an attach for the next step to report, since that has the title and the compensations for it.
func (r *run) detachAndAttachEarly(ctx workflow.Context, action plan.DetachVolumes) error {
	destination := r.onServer(r.Outputs.ResolveServer(action.Next.Server))
	detachErr, attachErr := destination.pipeVolumes(ctx, action.Attachments, action.Next.Placements, func(ctx workflow.Context, onDetached func(string)) error {
		return r.detachEach(ctx, action, onDetached)
	})
	if detachErr == nil {
		r.pendingEarlyAttach = &earlyAttach{attachErr}
	}
	return detachErr
}

// pipeVolumes attaches each placement to the step's server as soon as detach has reported its volume, while the other volumes are still detaching.
func (r *run) pipeVolumes(
	ctx workflow.Context, attachments []cloud.Attachment, placements []plan.Placement, detach func(_ workflow.Context, onDetached func(volumeID string)) error,
) (detachErr, attachErr error) {
	r.undetachedVolumes = plan.GetVolumeIDs(attachments)
	detachResult, settable := workflow.NewFuture(ctx)
	workflow.Go(ctx, func(ctx workflow.Context) {
		settable.SetError(detach(ctx, func(detachedID string) {
			r.undetachedVolumes = slices.DeleteFunc(r.undetachedVolumes, func(id string) bool { return id == detachedID })
		}))
	})
	attachErr = r.forEachChange(ctx, placements, nil, func(ctx workflow.Context, placement plan.Placement, entry *queueEntry) error {
		isDetached := func() bool { return !slices.Contains(r.undetachedVolumes, placement.Volume) }
		if _ = workflow.Await(call.IgnoreCancel(ctx), func() bool { return isDetached() || detachResult.IsReady() }); !isDetached() {
			return detachResult.Get(ctx, nil)
		}
		return r.attachWithSpares(ctx, placement, entry)
	})
	return detachResult.Get(ctx, nil), attachErr
}

// omitUndetached is for a compensation on the new server. It must not wait for a volume that never got there, because that one's detach may hang.
func (e *Executor) omitUndetached(attachments []cloud.Attachment) []cloud.Attachment {
	return cloud.FilterSlice(attachments, func(a cloud.Attachment) bool { return !slices.Contains(e.undetachedVolumes, a.Volume) })
}
