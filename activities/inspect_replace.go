package activities

import (
	"cmp"
	"context"
	"slices"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
)

// InspectReplace reads all that plan.ForReplace needs. It skips the previews that the driver
// has no capability for, and leaves it to the planner to reject the request.
func (a *Activities) InspectReplace(ctx context.Context, in Inspection[*api.ReplaceInstanceRequest]) (*plan.ReplaceObservation, error) {
	request, o := in.Request, &plan.ReplaceObservation{}
	return o, a.runInspection(ctx, in.getCloud(), func(ctx context.Context, driver cloud.Driver) error {
		spec, err := a.readLaunchSpec(plan.GetLaunchChanges(request))
		if err := cmp.Or(err, a.checkCommandNames(request.ListHooks(), request.GetHealth())); err != nil {
			return err
		}
		if o.Observation, err = inspectLatestServer(ctx, driver, in.Server); err != nil {
			return err
		}
		if in.IsInterim && !plan.HasRecord(o.Server) {
			_, err = inspectRecordedVolumes(ctx, driver, &o.Observation)
			return err
		}
		if o.Digest, err = computeDigest(spec, o.Server.OriginalName()); err != nil {
			return err
		}
		getNoChannelReason := func(server cloud.Server) string { return a.predictNoChannelReason(ctx, request, server) }
		return inspectOldServer(ctx, driver, request, &o.Observation, getNoChannelReason, func() error { return previewReplace(ctx, driver, request, o, spec) })
	})
}

// inspectOldServer reads the rest of what a replace or a failover needs to know about o.Server, while preview runs.
func inspectOldServer(
	ctx context.Context, driver cloud.Driver, request *api.ReplaceInstanceRequest, o *plan.Observation,
	getNoChannelReason func(cloud.Server) string, preview func() error,
) error {
	// preview reads the observation, so it is updated only afterwards.
	read := *o
	err := cloud.RunParallel(
		preview,
		func() (err error) {
			read.Constraints, err = driver.GetLifecycleConstraints(ctx, o.Server)
			return err
		},
		func() error {
			read.NoChannel = getNoChannelReason(o.Server)
			return nil
		},
		func() (err error) {
			if len(request.GetAfterStart()) > 0 {
				read.Server.Addresses, err = listAddresses(ctx, driver, o.Server)
			}
			return err
		},
	)
	o.Constraints, o.NoChannel, o.Server.Addresses = read.Constraints, read.NoChannel, read.Server.Addresses
	return err
}

// inspectRecordedVolumes sets o.Volumes to the server's data volumes and those of its record, which it returns.
func inspectRecordedVolumes(ctx context.Context, driver cloud.Driver, o *plan.Observation) (plan.Record, error) {
	record, err := plan.ReadRecord(o.Server)
	if err == nil {
		o.Volumes, err = getExistingVolumes(ctx, driver, plan.GetVolumeIDs(record.AddVolumes(o.Server).ListAttachments("")))
	}
	return record, err
}

func previewReplace(ctx context.Context, driver cloud.Driver, request *api.ReplaceInstanceRequest, o *plan.ReplaceObservation, spec cloud.LaunchSpec) error {
	record, err := inspectRecordedVolumes(ctx, driver, &o.Observation)
	switch strategy := plan.GetStrategy(request, record); {
	case err != nil:
		return err
	case strategy != api.StrategyInPlace:
		if o.Successor, err = findSuccessor(ctx, driver, record); err != nil {
			return err
		} else if o.Successor != nil {
			o.ExcludeLateVolumes(record, o.Successor.ID)
			return nil
		}
		spec.Warm = strategy == api.StrategyWarm
		return previewLaunch(ctx, driver, o, record, spec)
	case record.InPlace != nil:
		o.ExcludeLateVolumes(record, o.Server.ID)
		return inspectUnfinishedSwap(ctx, driver, o, record)
	}
	return previewInPlace(ctx, driver, o, spec)
}

// findSuccessor returns the server that the operation of the record has launched, or nil.
func findSuccessor(ctx context.Context, driver cloud.Driver, record plan.Record) (*cloud.Server, error) {
	if record.Token == "" {
		return nil, nil
	}
	launcher, _ := driver.(cloud.Launcher)
	launched, err := findLaunched(ctx, launcher, plan.LaunchTag, record.Token)
	if len(launched) == 0 {
		return nil, err
	}
	return &launched[0], err
}

func previewLaunch(ctx context.Context, driver cloud.Driver, o *plan.ReplaceObservation, record plan.Record, spec cloud.LaunchSpec) (err error) {
	launcher, ok := driver.(cloud.Launcher)
	if !ok {
		return nil
	}
	spec.SourceServerID, spec.Volumes = o.Server.ID, record.AddVolumes(plan.MergeDevices(o.Server, o.Volumes)).ListAttachments("")
	spec.Addresses = record.ListAddresses(cloud.PrimaryAddress)
	// The launch token is not known yet. The digest is its placeholder, so that the preview counts every tag.
	spec.Tags = newSuccessorTags(o.Server.ID, o.Digest, o.Digest)
	o.Preview, err = launcher.PreviewLaunch(ctx, spec)
	o.PreviewError, err = splitPreviewError(err)
	return err
}

func previewInPlace(ctx context.Context, driver cloud.Driver, o *plan.ReplaceObservation, spec cloud.LaunchSpec) (err error) {
	o.PreviewError, err = splitPreviewError(cloud.RunParallel(
		func() error { return previewRoot(ctx, driver, o, spec) },
		func() (err error) {
			if resizer, ok := driver.(cloud.Resizer); ok && spec.Type != "" {
				o.ResizePreview, err = resizer.PreviewResize(ctx, o.Server.ID, spec.Type)
			}
			return err
		},
	))
	return err
}

func previewRoot(ctx context.Context, driver cloud.Driver, o *plan.ReplaceObservation, spec cloud.LaunchSpec) error {
	previewer, ok := driver.(cloud.RootPreviewer)
	if !ok {
		return nil
	}
	current, err := getTags(ctx, driver, o.Server.ID)
	if err != nil {
		return err
	}
	edits := computeEditsWithBackups(current, spec.Metadata)
	o.MetadataDiffers = len(edits) > 0
	o.Preview, err = previewer.PreviewRoot(ctx, cloud.RootSpec{Server: o.Server.ID, Image: spec.Image, Old: plan.GetRoot(o.Server)}, edits)
	return err
}

func inspectUnfinishedSwap(ctx context.Context, driver cloud.Driver, o *plan.ReplaceObservation, record plan.Record) error {
	oldRootID := record.InPlace.Old.Volume
	if o.RootModified = plan.GetRoot(o.Server).Volume != oldRootID; o.RootModified {
		volumes, err := driver.GetVolumes(ctx, []string{oldRootID})
		if o.OldRootDeleted = len(volumes) == 0; err != nil {
			return err
		}
	}
	reimager, ok := driver.(cloud.Reimager)
	if !ok || record.InPlace.Image == "" {
		return nil
	}
	state, err := reimager.GetRootState(ctx, record.GetRootSpec(o.Server.ID))
	o.RootModified = state != cloud.RootOld
	return err
}

// inspectLatestServer is inspectServer, but follows a kept old server to its successor, and that one in turn.
func inspectLatestServer(ctx context.Context, driver cloud.Driver, idOrName string) (plan.Observation, error) {
	o, err := inspectServer(ctx, driver, idOrName)
	// Tags can be edited, so they may form a cycle.
	visitedIDs := []string{"", o.Server.ID}
	for err == nil && !slices.Contains(visitedIDs, o.Server.Tags[plan.ReplacedByTag]) {
		var successor cloud.Server
		if successor, err = getServer(ctx, driver, o.Server.Tags[plan.ReplacedByTag]); successor.IsDeleted() {
			break
		}
		o.Server, o.Replaced, visitedIDs = successor, visitedIDs[1], append(visitedIDs, successor.ID)
	}
	return o, err
}
