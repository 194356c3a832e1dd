package activities

import (
	"context"
	"path"
	"slices"
	"strings"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/activity"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/visibility"
)

// InspectDestroy reads all that plan.ForDestroy needs. A server that counts as destroyed is no error,
// and then neither is a volume that does not exist, because an earlier destroy may have deleted both.
func (a *Activities) InspectDestroy(ctx context.Context, in Inspection[*api.DestroyRequest]) (*plan.DestroyObservation, error) {
	request, o := in.Request, &plan.DestroyObservation{}
	return o, a.runInspection(ctx, in.getCloud(), func(ctx context.Context, driver cloud.Driver) (err error) {
		if o.Observation = newObservation(driver); in.Server != "" {
			o.Observation, err = a.inspectServerUntilListed(ctx, driver, in.Server)
		}
		if fault.CodeOf(err) == fault.NotFound && !isServerID(driver, in.Server) && !in.IsResolved {
			err = a.checkNameWasDestroyed(ctx, request, err)
		} else if fault.CodeOf(err) == fault.NotFound {
			err = nil
		}
		if err != nil {
			return err
		}
		if err := inspectVolumesToDelete(ctx, driver, request, o); err != nil || o.Server.ID == "" {
			return err
		}
		keptIDs := slices.DeleteFunc(plan.GetVolumeIDs(o.Server.DataAttachments()), func(id string) bool { return slices.Contains(o.VolumesToDelete, id) })
		kept, err := getVolumes(ctx, driver, keptIDs)
		if o.Volumes = append(o.Volumes, kept...); err != nil {
			return err
		}
		if len(request.GetServices()) > 0 {
			o.NoChannel = a.getNoChannelReason(ctx, request, o.Server)
		}
		o.Constraints, err = driver.GetLifecycleConstraints(ctx, o.Server)
		return err
	})
}

func isServerID(driver cloud.Driver, text string) bool {
	matcher, ok := driver.(cloud.ServerIDMatcher)
	return ok && matcher.IsServerID(path.Base(text))
}

// checkNameWasDestroyed returns notFoundErr unless an earlier destroy has resolved the request's server name. Any other
// unknown name may be mistyped, and the request must then not delete its volumes. A deleted server has no tags, so the evidence is in Temporal.
func (a *Activities) checkNameWasDestroyed(ctx context.Context, request *api.DestroyRequest, notFoundErr error) error {
	// Temporal's list may lag the memo of a destroy that has only just read its server.
	return a.retryWithin(ctx, a.Timing.StableRead/5, func() (shouldRetry bool, err error) {
		for info, err := range listExecutions(ctx, "WorkflowType = '"+api.DestroyWorkflow+"'") {
			if err != nil {
				return false, err
			}
			// A destroy that has found its server lists the ID beside the name.
			subject := visibility.DecodeSubject(info)
			if strings.EqualFold(subject.Cloud, request.GetCloud()) && len(subject.Servers) > 1 && slices.Contains(subject.Servers, request.GetServer()) {
				if isDryRun, err := isDryRunDestroy(ctx, info); err != nil || !isDryRun {
					return false, err
				}
			}
		}
		return true, notFoundErr
	})
}

// isDryRunDestroy reads the request from the history, because the memos of format 1 do not mark a dry run.
func isDryRunDestroy(ctx context.Context, info *workflowpb.WorkflowExecutionInfo) (bool, error) {
	temporal, request := activity.GetClient(ctx), &api.DestroyRequest{}
	start, err := visibility.ReadRunStart(ctx, temporal, visibility.GetNamespace(temporal), info.GetExecution())
	if err != nil {
		return false, fault.Errorf(fault.Busy, "%v", err)
	}
	err = api.Unmarshal(start.Input, request)
	return request.GetDryRun(), err
}

// inspectServerUntilListed repeats a read that finds no server on an eventually consistent cloud.
// A destroy would otherwise report success for a server that is only too new to be listed.
func (a *Activities) inspectServerUntilListed(ctx context.Context, driver cloud.Driver, idOrName string) (o plan.Observation, err error) {
	err = a.retryWithin(ctx, a.Timing.StableRead, func() (shouldRetry bool, err error) {
		o, err = inspectServer(ctx, driver, idOrName)
		return fault.CodeOf(err) == fault.NotFound && driver.Properties().EventuallyConsistent, err
	})
	return o, err
}

func inspectVolumesToDelete(ctx context.Context, driver cloud.Driver, request *api.DestroyRequest, o *plan.DestroyObservation) error {
	for _, ref := range request.GetDeleteVolumes() {
		found, err := findVolumes(ctx, driver, []string{ref.GetId()})
		if fault.CodeOf(err) == fault.NotFound && o.Server.ID == "" {
			continue
		} else if err != nil {
			return err
		}
		volume := found[0]
		if !slices.Contains(o.VolumesToDelete, volume.ID) {
			o.VolumesToDelete, o.Volumes = append(o.VolumesToDelete, volume.ID), append(o.Volumes, volume)
		}
		if deleter, ok := driver.(cloud.VolumeDeleter); ok {
			findings, err := deleter.PreviewDeleteVolume(ctx, volume)
			if err != nil {
				return err
			}
			o.DeleteFindings = append(o.DeleteFindings, findings...)
		}
	}
	return nil
}
