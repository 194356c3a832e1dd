package activities

import (
	"cmp"
	"context"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

// Subject is the servers and volumes to inspect, as a request names them or as an earlier inspection resolved them.
type Subject struct {
	Server  string
	Volumes []string
	// Target is the other server of a move.
	Target string
	// IsResolved means that Volumes are canonical IDs, which need no search by name.
	IsResolved bool
}

// Inspection is the input of an activity that reads what the planner of a request needs.
type Inspection[Request api.ServerRequest] struct {
	Request Request
	// Account is the cloud account that the operation's first read saw. It is empty for that first read.
	Account string `json:",omitempty"`
	// IsInterim means that no plan will rest on this read, so it may omit all but the state of the servers and volumes.
	IsInterim bool `json:",omitempty"`
	Subject
	Expectations
}

// runInspection calls read with the cloud's driver. The context of read expires shortly before the activity's,
// so that a timeout is returned as an error that the activity interceptor counts as an attempt without a response.
func (a *Activities) runInspection(ctx context.Context, cloudName string, read func(context.Context, cloud.Driver) error) error {
	ctx, cancel := context.WithTimeout(ctx, a.Timing.Call*9/10)
	defer cancel()
	driver, err := a.Clouds.GetDriver(ctx, cloudName)
	if err != nil {
		return err
	}
	return read(ctx, driver)
}

// InspectAttach reads all that plan.ForAttach needs.
func (a *Activities) InspectAttach(ctx context.Context, in Inspection[*api.AttachRequest]) (*plan.AttachObservation, error) {
	o := &plan.AttachObservation{}
	return o, a.runInspection(ctx, in.getCloud(), func(ctx context.Context, driver cloud.Driver) (err error) {
		if o.Observation, err = inspectServerAndCurrentVolumes(ctx, driver, in.Subject); err != nil {
			return err
		}
		if len(plan.ListRequestedMounts(in.Request, o.Observation)) > 0 {
			o.NoChannel = a.getNoChannelReason(ctx, in.Request, o.Server)
		}
		return previewAttach(ctx, driver, in.Request, o)
	})
}

// InspectDetach reads all that plan.ForDetach needs.
func (a *Activities) InspectDetach(ctx context.Context, in Inspection[*api.DetachRequest]) (*plan.Observation, error) {
	o := &plan.Observation{}
	return o, a.runInspection(ctx, in.getCloud(), func(ctx context.Context, driver cloud.Driver) (err error) {
		if *o, err = inspectServerAndCurrentVolumes(ctx, driver, in.Subject); err != nil {
			return err
		}
		if o.NoChannel = a.getNoChannelReason(ctx, in.Request, o.Server); in.Request.GetAllowStop() {
			o.Constraints, err = driver.GetLifecycleConstraints(ctx, o.Server)
		}
		return err
	})
}

// InspectMove reads all that plan.ForMove needs.
func (a *Activities) InspectMove(ctx context.Context, in Inspection[*api.MoveRequest]) (*plan.MoveObservation, error) {
	request, o := in.Request, &plan.MoveObservation{}
	return o, a.runInspection(ctx, in.getCloud(), func(ctx context.Context, driver cloud.Driver) (err error) {
		if o.Observation, err = inspectServerAndVolumes(ctx, driver, in.Subject); err != nil {
			return err
		}
		target := &o.Target.Observation
		if *target, err = inspectCurrentServer(ctx, driver, cmp.Or(in.Target, request.GetTo())); err != nil {
			return err
		}
		if target.Server.ID == o.Server.ID {
			return fault.Errorf(fault.Invalid, "server and to are both %s; name another server", o.Server.ID)
		}
		o.NoChannel, target.NoChannel = a.getNoChannelReason(ctx, request, o.Server), a.getNoChannelReason(ctx, request, target.Server)
		if err := inspectMoveTarget(ctx, driver, request, o); err != nil {
			return err
		}
		if err = checkMovedVolumesAreCurrent(ctx, driver, o.Observation); err == nil && request.GetAllowStop() {
			o.Constraints, err = driver.GetLifecycleConstraints(ctx, o.Server)
		}
		return err
	})
}

// inspectMoveTarget reads whether the target can take the volumes or, where the request allows that, their copies.
func inspectMoveTarget(ctx context.Context, driver cloud.Driver, request *api.MoveRequest, o *plan.MoveObservation) (err error) {
	previewTarget := func() error {
		o.Target.Volumes = plan.PredictDetachedVolumes(o.Observation)
		plan.PredictCopiedVolumes(o)
		return previewAttach(ctx, driver, plan.NewTargetRequest(request, o), &o.Target)
	}
	if !request.GetAllowCrossZoneCopy() {
		return previewTarget()
	}
	if err := cmp.Or(followCopies(ctx, driver, &o.Observation, o.Target.Server), previewTarget()); err != nil {
		return err
	}
	if o.Copies, err = inspectCopies(ctx, driver, o.Server, plan.ListCrossZoneCopies(o)); err != nil || len(o.Copies) == 0 {
		return err
	}
	// The first preview has only told which volumes are replicated to the target's zone.
	err = previewTarget()
	for _, c := range o.Copies {
		delete(o.Target.Preview.ReplicaZones, c.Spec.Source)
	}
	return err
}

func previewAttach(ctx context.Context, driver cloud.Driver, request *api.AttachRequest, o *plan.AttachObservation) (err error) {
	candidates := plan.ListCandidates(request, o.Observation)
	if len(candidates) == 0 {
		return nil
	}
	o.Preview, err = driver.PreviewAttach(ctx, o.Server, candidates)
	if o.PreviewError, err = splitPreviewError(err); err != nil {
		return err
	}
	// The plan uses no further device names, and they would only enlarge the workflow history.
	o.Preview.FreeDevices = o.Preview.FreeDevices[:min(len(o.Preview.FreeDevices), plan.CountDevicesNeeded(len(candidates)))]
	if request.GetAllowStop() {
		o.Constraints, err = driver.GetLifecycleConstraints(ctx, o.Server)
	}
	return err
}

// splitPreviewError separates an error that is about the request, such as a missing image, from a failure to read.
// The planner evaluates the first kind, because a request that changes nothing or resumes a replace may not need the preview.
func splitPreviewError(err error) (rejection *fault.Error, readErr error) {
	if code := fault.CodeOf(err); code == fault.Invalid || code == fault.Conflict || code == fault.NotFound {
		return fault.From(err), nil
	}
	return nil, err
}

func inspectServerAndVolumes(ctx context.Context, driver cloud.Driver, subject Subject) (o plan.Observation, err error) {
	readVolumes := findVolumes
	if subject.IsResolved {
		readVolumes = getVolumes
	}
	var volumes []cloud.Volume
	err = cloud.RunParallel(
		func() (err error) {
			o, err = inspectCurrentServer(ctx, driver, subject.Server)
			return err
		},
		func() (err error) {
			volumes, err = readVolumes(ctx, driver, subject.Volumes)
			return err
		},
	)
	o.Volumes = volumes
	return o, err
}

// inspectCurrentServer is inspectServer, but fails for a server that has been replaced.
func inspectCurrentServer(ctx context.Context, driver cloud.Driver, idOrName string) (plan.Observation, error) {
	o, err := inspectServer(ctx, driver, idOrName)
	if err == nil && o.Replaced != "" {
		err = plan.NewSupersededError(o.Replaced, o.Server.ID)
	}
	return o, err
}

func inspectServer(ctx context.Context, driver cloud.Driver, idOrName string) (o plan.Observation, err error) {
	o = newObservation(driver)
	o.Server, o.Replaced, err = findServer(ctx, driver, idOrName)
	predecessorID := o.Server.Tags[plan.ReplacesTag]
	if err != nil || predecessorID == "" || o.Replaced != "" {
		return o, err
	}
	predecessor, err := getServer(ctx, driver, predecessorID)
	if plan.IsUnfinishedSuccessor(o.Server, predecessor) {
		o.Unfinished = predecessor.ID
	}
	return o, err
}

func newObservation(driver cloud.Driver) plan.Observation {
	return plan.Observation{Properties: driver.Properties(), Capabilities: cloud.GetCapabilities(driver)}
}
