// Package steps implements each kind of step that a plan can have, from activities.
// It is the only part of an operation that can change a cloud or a guest.
package steps

import (
	"encoding/json"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/workflows/internal/call"
	"github.com/berth/berth/workflows/mutex"
	"github.com/berth/berth/workflows/saga"
)

// Target is the cloud and the resources that an operation works on.
type Target struct {
	Cloud   string
	Traits  cloud.Properties
	Servers []mutex.Resource
	Volumes []mutex.Resource
	// MayBeBooting means that a server was not running when the operation began, so that its guest may not respond yet.
	MayBeBooting bool
	// FirstReadAt is when the operation first read the state that it has planned from.
	FirstReadAt time.Time
	// LastReadAt is when a read confirmed that state under the locks.
	LastReadAt time.Time
	// Names are what messages show beside IDs.
	Names plan.Names
}

// NewTarget returns the target of an operation that has made this observation.
func NewTarget(cloudName string, observed plan.Observed) Target {
	first := observed.ListObservations()[0]
	t := Target{Cloud: cloudName, Traits: first.Properties}
	for _, server := range plan.GetServers(observed) {
		t.Servers = append(t.Servers, t.GetServerResource(server.ID))
	}
	for _, id := range first.VolumeIDs() {
		t.Volumes = append(t.Volumes, mutex.Resource{Provider: t.Traits.Provider, Kind: mutex.Volume, ID: id})
	}
	return t
}

// GetServerResource returns the resource that locks a server.
func (t Target) GetServerResource(serverID string) mutex.Resource {
	return mutex.Resource{Provider: t.Traits.Provider, Kind: mutex.Server, ID: serverID}
}

// Resources returns all that must be locked during a step.
func (t Target) Resources() []mutex.Resource { return slices.Concat(t.Volumes, t.Servers) }

// Executor runs the steps of one operation.
type Executor struct {
	// Outputs is what the steps have returned so far.
	Outputs Outputs
	// UnconfirmedStops reports the servers that a late stop could still take down.
	UnconfirmedStops UnconfirmedStops
	// IsResumed means that an earlier operation, or a run of format 1, may have applied steps of the plan.
	IsResumed bool

	target     Target
	sender     *call.Sender
	locks      *mutex.Set
	power      *powerTracker
	record     recordTracker
	startHooks startHookTracker
	// movedIPs are the public addresses that this run has moved to each server.
	movedIPs      map[string][]string
	attachmentLog attachmentLog
	// hasBegunAttach means that this run has made an attempt at an attach.
	hasBegunAttach bool
	// undetachedVolumes have yet to leave their server in the latest step that overlaps detaches and attaches.
	undetachedVolumes []string
	// pendingEarlyAttach is for the step that runs next.
	pendingEarlyAttach *earlyAttach
}

// NewExecutor returns an executor for a plan. It may stop only the plan's StoppableServers, and those that it launches.
func NewExecutor(reader *call.Reader, locks *mutex.Set, target Target, p plan.Plan) *Executor {
	return &Executor{
		target: target, sender: &call.Sender{Reader: reader}, locks: locks,
		power: newPowerTracker(locks, target, p.StoppableServers), record: recordTracker{ref: p.Record, successor: p.Destination},
		startHooks: startHookTracker{needsUndo: map[string]bool{}}, movedIPs: map[string][]string{}, attachmentLog: attachmentLog{},
	}
}

// BindPlan returns a plan in the form that a saga runs.
func (e *Executor) BindPlan(p plan.Plan) saga.Plan {
	bound := saga.Plan{CommitIndex: p.CommitIndex, Resumed: p.Resumed}
	for index, step := range p.Steps {
		bound.Steps = append(bound.Steps, e.BindStep(step, index >= p.CommitIndex))
	}
	return bound
}

// BindStep returns a step of a plan, with its compensations, in the form that a saga runs.
func (e *Executor) BindStep(step plan.Step, isAfterCommit bool) saga.Step {
	return saga.Step{
		Kind: string(step.Kind), Title: step.Title, OnlyIfApplied: step.OnlyIfApplied, IsNonBlocking: step.IsNonBlocking, RunsLast: step.RunsLast,
		CommitsIfApplied: step.CommitsIfApplied,
		Compensations:    cloud.MapSlice(step.Compensations, e.bindCompensation),
		Run: func(ctx workflow.Context) (fault.Outcome, error) {
			return e.sender.TrackOutcome(func() error { return e.target.Names.AnnotateError(e.runCheckedStep(ctx, step, isAfterCommit)) })
		},
	}
}

func (e *Executor) bindCompensation(compensation plan.Step) saga.Step {
	bound := e.BindStep(compensation, false)
	// Volumes that come back late have yet to be mounted.
	bound.RepeatsLater = compensation.Kind == plan.RevertDetach{}.Kind()
	runCompensation := bound.Run
	bound.Run = func(ctx workflow.Context) (fault.Outcome, error) {
		if err := e.sender.AwaitVisible(ctx, e.target.Cloud); err != nil {
			return fault.Rejected, err
		}
		power := e.getPower(e.Outputs.ResolveServer(compensation.Server))
		if power.isLost || compensation.OnlyAfterAttach && !e.hasBegunAttach && !e.IsResumed {
			return fault.Rejected, nil
		}
		outcome, err := runCompensation(ctx)
		// Nothing can be restored on a deleted server. The comparison with the baseline reports its loss.
		if power.isLost = compensation.Server != "" && fault.CodeOf(err) == fault.ServerLost; power.isLost {
			return outcome, nil
		}
		return outcome, err
	}
	return bound
}

// runStep runs a step with the locks held, and acquires them again if one was lost.
func (e *Executor) runStep(ctx workflow.Context, step plan.Step, record *plan.RecordRef) error {
	r := &run{Executor: e, server: e.Outputs.ResolveServer(step.Server), checkedRecord: record}
	r.earlyAttach, e.pendingEarlyAttach = e.pendingEarlyAttach, nil
	if step.Server == plan.NewServer && r.server == "" {
		// The rollback of a resumed plan includes compensations for a server that was never launched.
		return nil
	}
	if len(step.CopiedVolumes) > 0 {
		if slices.ContainsFunc(step.CopiedVolumes, func(id string) bool { return e.Outputs.getCopyID(id) == "" }) {
			// The same holds for copies that were never created. The step must not act on their sources instead.
			return nil
		}
		step.Arguments = plan.SubstituteCopies(step.Arguments, e.Outputs.Copies)
	}
	if step.Survivor != nil {
		r.survivor = new(*step.Survivor)
		r.survivor.Server = e.Outputs.ResolveServer(r.survivor.Server)
	}
	handle, ok := findHandler(step.Kind)
	if !ok {
		return fault.Errorf(fault.Invalid, "this worker does not implement steps of kind %q; upgrade it", step.Kind)
	}
	e.sender.Summary = step.Title
	r.plannedAt, e.target.LastReadAt = e.target.LastReadAt, time.Time{}
	// These steps concern only what the operation has created. It may have released its locks, and a failover may since have taken the server away.
	needsLocks := !slices.Contains([]plan.Kind{plan.ExpireSnapshots{}.Kind(), plan.DiscardSnapshots{}.Kind(), plan.DeleteUnused{}.Kind()}, step.Kind)
	for ; ; needsLocks = true {
		// A restart waits for other operations, which need the locks.
		if needsLocks && step.Kind != (plan.RestartServer{}).Kind() {
			if err := e.acquireLocks(ctx); err != nil {
				return err
			}
		}
		if err := handle(r, ctx, step.Arguments); fault.CodeOf(err) != fault.LockLost {
			return err
		}
		e.locks.ReleaseAll(ctx)
		r.plannedAt = time.Time{}
	}
}

func (e *Executor) acquireLocks(ctx workflow.Context) error {
	return e.locks.AcquireLocks(ctx, e.target.Resources())
}

// ExpectPendingRequest declares that an earlier run may have a request in flight.
func (e *Executor) ExpectPendingRequest(ctx workflow.Context) {
	e.sender.PendingUntil = workflow.Now(ctx).Add(e.sender.Timing.Call)
}

func (e *Executor) hasPendingRequest() bool { return !e.sender.PendingUntil.IsZero() }

// AwaitPendingRequests waits until no request without a response can still arrive, reads show every change that was sent, and its effect
// has ended. Otherwise a late stop could follow the start that compensates it, or a late detach could hit the next holder of the lock.
func (e *Executor) AwaitPendingRequests(ctx workflow.Context) {
	if e.hasPendingRequest() {
		endWait := e.sender.ShowWait("a request that got no answer, and may still arrive")
		_ = workflow.Sleep(call.IgnoreCancel(ctx), max(0, e.sender.PendingUntil.Sub(workflow.Now(ctx)))) // It cannot be cancelled.
		endWait()
	}
	// After a failure the changes stay unobserved, and the next compensation waits for them again.
	_ = e.sender.AwaitVisible(ctx, e.target.Cloud)
	if e.hasPendingRequest() {
		// If a resource keeps changing, the next activity's own read detects that.
		_ = e.awaitStable(ctx)
		e.sender.PendingUntil = time.Time{}
	}
}

// awaitStableRead precedes a change that could destroy data on the strength of a read. On an eventually consistent
// cloud, a read proves nothing about what someone else did just before the operation began until Timing.StableRead has passed.
func (e *Executor) awaitStableRead(ctx workflow.Context) error {
	remaining := e.target.FirstReadAt.Add(e.sender.Timing.StableRead).Sub(workflow.Now(ctx))
	if !e.target.Traits.EventuallyConsistent || remaining <= 0 {
		return nil
	}
	defer e.sender.ShowWait("the cloud's reads to show any recent change by someone else")()
	return workflow.Sleep(ctx, remaining)
}

// awaitStable waits until none of the operation's servers and volumes is in transition.
func (e *Executor) awaitStable(ctx workflow.Context) error {
	getID := func(r mutex.Resource) string { return r.ID }
	return e.sender.AwaitChange(ctx, activities.AwaitStable, activities.StableWait{
		Cloud: e.target.Cloud, Servers: cloud.MapSlice(e.target.Servers, getID), Volumes: cloud.MapSlice(e.target.Volumes, getID),
	})
}

// run is the execution of one step.
type run struct {
	*Executor
	// server is the ID of the step's server.
	server   string
	survivor *plan.Survivor
	// checkedRecord, if set, is a precondition of each change.
	checkedRecord *plan.RecordRef
	// isBackground marks the early save of the mounts, which must not make a mount that the guest has rejected count as applied.
	isBackground bool
	// plannedAt is Target.LastReadAt in a plan's first step, and otherwise zero.
	plannedAt time.Time
	// earlyAttach is set if the previous step has made this one's attaches.
	earlyAttach *earlyAttach
}

// onServer returns the same run for another server.
func (r *run) onServer(serverID string) *run {
	return &run{Executor: r.Executor, server: serverID, survivor: r.survivor, checkedRecord: r.checkedRecord}
}

// newScope returns the scope of a change that needs the locks of the servers, and of the named volumes.
func (r *run) newScope(volumeIDs ...string) activities.Scope {
	volumes := cloud.FilterSlice(r.target.Volumes, func(volume mutex.Resource) bool { return slices.Contains(volumeIDs, volume.ID) })
	return activities.Scope{
		Cloud: r.target.Cloud, Locks: cloud.MapSlice(slices.Concat(r.target.Servers, volumes), mutex.Resource.MutexID),
		Survivor: r.survivor, Record: r.checkedRecord, VolumeFilter: volumeIDs,
	}
}

// newEffectScope returns the scope of a change to the step's server that reads must then show.
func (r *run) newEffectScope(effects ...consistency.Expectation) activities.ServerScope {
	scope := r.newServerScope()
	scope.Effects = effects
	return scope
}

func (r *run) newServerScope(volumeIDs ...string) activities.ServerScope {
	return activities.ServerScope{Scope: r.newScope(volumeIDs...), Server: r.server}
}

// handler runs one kind of step from the JSON of its arguments.
type handler struct {
	kind   plan.Kind
	handle func(*run, workflow.Context, json.RawMessage) error
}

func newHandler[Action plan.Action](handle func(*run, workflow.Context, Action) error) handler {
	var zero Action
	return handler{zero.Kind(), func(r *run, ctx workflow.Context, arguments json.RawMessage) error {
		var action Action
		if err := json.Unmarshal(arguments, &action); err != nil {
			return fault.Errorf(fault.Invalid, "the arguments of a step of kind %q cannot be decoded: %v", zero.Kind(), err)
		}
		return handle(r, ctx, action)
	}}
}

// forEach calls job for each item, at most maxConcurrent at a time. It starts no more after a failure, and returns the first.
func forEach[T any](ctx workflow.Context, items []T, maxConcurrent int, job func(workflow.Context, T) error) (firstErr error) {
	activeCount, uncancellable := 0, call.IgnoreCancel(ctx)
	for _, item := range items {
		_ = workflow.Await(uncancellable, func() bool { return activeCount < max(maxConcurrent, 1) })
		if firstErr != nil {
			break
		}
		activeCount++
		workflow.Go(ctx, func(ctx workflow.Context) {
			if err := job(ctx, item); firstErr == nil {
				firstErr = err
			}
			activeCount--
		})
	}
	_ = workflow.Await(uncancellable, func() bool { return activeCount == 0 })
	return firstErr
}
