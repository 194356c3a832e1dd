package steps

import (
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/workflows/internal/call"
)

func (r *run) createSnapshots(ctx workflow.Context, action plan.CreateSnapshots) error {
	return forEach(ctx, action.Specs, len(action.Specs), func(ctx workflow.Context, spec cloud.SnapshotSpec) error {
		id, err := r.createSnapshot(ctx, spec)
		if err != nil || r.target.Traits.CutsSnapshotsAtCall {
			return err
		}
		return r.awaitSnapshot(ctx, id, cloud.SnapshotCut)
	})
}

func (r *run) snapshotLocalRoot(ctx workflow.Context, action plan.SnapshotLocalRoot) error {
	id, err := r.createSnapshot(ctx, action.Spec)
	if err != nil {
		return err
	}
	// The server takes no other change until the copy ends, so a cancellation must wait for that.
	if err = r.awaitSnapshot(call.IgnoreCancel(ctx), id, cloud.SnapshotComplete); fault.CodeOf(err) != fault.Failed {
		return err
	}
	r.Outputs.SetSnapshot("", "")
	if !action.Optional {
		return fmt.Errorf("%w; to do without a copy of the root disk, set skip_snapshot", err)
	}
	r.Outputs.Warnings = append(r.Outputs.Warnings, fmt.Sprintf("The old server's root disk could not be copied: %v.", err))
	return nil
}

func (r *run) findSnapshots(ctx workflow.Context, action plan.FindSnapshots) error {
	return forEach(ctx, action.Specs, 1, func(ctx workflow.Context, spec cloud.SnapshotSpec) error {
		id, err := r.sender.Read(ctx, activities.FindSnapshot, activities.SnapshotInput{Cloud: r.target.Cloud, SnapshotSpec: spec})
		// Where a local root disk has no copy, the old server is kept instead.
		if err == nil && id == "" && spec.Root && spec.Volume != "" {
			return fault.Errorf(fault.Conflict,
				"the old root volume %s has no snapshot from that replace; to finish without one, abort and send the request with skip_snapshot", spec.Volume)
		}
		r.Outputs.SetSnapshot(spec.Volume, id)
		return err
	})
}

func (r *run) awaitSnapshots(ctx workflow.Context, action plan.AwaitSnapshots) error {
	if r.Outputs.areSnapshotsComplete {
		return nil
	}
	// A short wait keeps the locks, since acquiring them again for the next step would take longer than it does.
	return r.awaitProgressWithHook(ctx, activities.ProgressWait{Snapshots: getSnapshotIDs(r.Outputs.Snapshots)}, func() {
		if action.ReleasesLocks {
			r.AwaitPendingRequests(ctx)
			r.locks.ReleaseAll(ctx)
		}
	})
}

func (r *run) expireSnapshots(ctx workflow.Context, action plan.ExpireSnapshots) error {
	// Most clouds need a request for each snapshot, and this many fit in one activity's time.
	const batchSize = 16
	batches := slices.Collect(slices.Chunk(getSnapshotIDs(r.Outputs.Snapshots), batchSize))
	err := forEach(ctx, batches, len(batches), func(ctx workflow.Context, ids []string) error {
		return r.sender.Send(ctx, activities.SetSnapshotExpiries, activities.ExpiryInput{Cloud: r.target.Cloud, Snapshots: ids, At: workflow.Now(ctx).Add(action.Retention)})
	})
	if err != nil {
		r.Outputs.Warnings = append(r.Outputs.Warnings, fmt.Sprintf("A snapshot has no expiry, so only a prune that names it deletes it: %v.", err))
	}
	return nil
}

func (r *run) createSnapshot(ctx workflow.Context, spec cloud.SnapshotSpec) (string, error) {
	id, err := r.sender.SendForResult(ctx, activities.CreateSnapshot, activities.SnapshotInput{Scope: r.newScope(spec.Volume), SnapshotSpec: spec})
	if err == nil {
		r.Outputs.SetSnapshot(spec.Volume, id)
	}
	return id, err
}

func (r *run) awaitSnapshot(ctx workflow.Context, id string, state cloud.SnapshotState) error {
	return r.sender.Await(ctx, activities.AwaitSnapshot, activities.SnapshotWait{Cloud: r.target.Cloud, Snapshot: id, State: state})
}
