package workflows

import (
	"cmp"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/workflows/steps"
)

// planner is how one kind of operation reads the cloud and turns that into a plan. It can change nothing.
type planner[Request api.ServerRequest, Observed plan.Observed] struct {
	request Request
	// volumes are the IDs or names that the request gives.
	volumes []string
	inspect activities.Read[activities.Inspection[Request], Observed]
	decide  func(Request, Observed, plan.Origin) (plan.Plan, error)
	// ignoredStates are the states of an attachment that the operation does not wait out.
	ignoredStates []cloud.AttachmentState
	// isFailover means that the operation waits neither for a change in progress, nor for an operation that is stuck.
	isFailover bool
}

// makePlan returns a plan that rests on a state which was read under the locks, which are then
// still held. A dry run and a preview take no locks.
func (p planner[Request, Observed]) makePlan(op *operation) (plan.Plan, error) {
	decided, err := p.observeAndDecide(op)
	return decided.ApplyNames(op.target.Names), op.target.Names.AnnotateError(err)
}

func (p planner[Request, Observed]) observeAndDecide(op *operation) (plan.Plan, error) {
	o, err := p.observeState(op)
	if err != nil {
		return plan.Plan{}, err
	}
	for _, side := range o.ListObservations() {
		side.RestartPending = op.locks.IsRestartPending(op.target.GetServerResource(side.Server.ID))
	}
	return p.completePlan(op, o)
}

// completePlan plans from an observation, with the responses of the guests that this needs, and runs the preflight checks.
func (p planner[Request, Observed]) completePlan(op *operation, o Observed) (plan.Plan, error) {
	var passed plan.Preflight
	for {
		decided, err := p.decideAndRecord(op, o, false)
		if err != nil {
			return decided, err
		}
		if decided.GuestQuery == nil {
			if err := checkPlanDigest(p.request, op.planDigest, len(decided.Steps) > 0); err != nil {
				return plan.Plan{}, err
			}
			if err := op.checkProtection(decided, o); err != nil {
				return plan.Plan{}, err
			}
			if err := op.runPreflight(decided, passed); err != nil {
				return plan.Plan{}, err
			}
			return decided, nil
		}
		if hasPassed, err := op.queryGuest(decided.GuestQuery, o, op.newPreflightInput(decided.Preflight, passed)); err != nil {
			return plan.Plan{}, err
		} else if hasPassed {
			passed = decided.Preflight
		}
	}
}

// decideAndRecord runs the pure planner once, and records its plan in the history. A replay uses that record, so a
// later release may plan differently without breaking this run. Of a preliminary plan, it records only what the locks need.
func (p planner[Request, Observed]) decideAndRecord(op *operation, o Observed, isPreliminary bool) (plan.Plan, error) {
	type decision struct {
		Plan       plan.Plan        `json:"plan"`
		Digest     string           `json:"digest,omitempty"`
		Error      *fault.Error     `json:"error,omitempty"`
		Disruption *plan.Disruption `json:"disruption,omitempty"`
	}
	var recorded decision
	err := workflow.SideEffect(op.saga.Context(), func(ctx workflow.Context) any {
		info := workflow.GetInfo(ctx)
		decide := func() (plan.Plan, error) {
			return p.decide(p.request, o, plan.Origin{Operation: info.WorkflowExecution.ID, Token: info.OriginalRunID})
		}
		decided, err := decide()
		switch {
		case isPreliminary:
			return decision{Plan: plan.Plan{SharesStop: decided.SharesStop}, Error: fault.From(err)}
		case err != nil:
			return decision{Plan: decided, Error: fault.From(err)}
		case decided.GuestQuery != nil:
			decided.Preflight = plan.PredictPreflight(o, decide)
			return decision{Plan: decided}
		}
		return decision{Plan: decided, Digest: p.computePlanDigest(o), Disruption: op.findDisruption(ctx, decided)}
	}).Get(&recorded)
	if op.planDigest, op.disruption = recorded.Digest, recorded.Disruption; recorded.Error != nil {
		err = recorded.Error
	}
	return recorded.Plan, err
}

func (p planner[Request, Observed]) observeState(op *operation) (Observed, error) {
	subject := activities.Subject{Server: p.request.GetServer(), Volumes: p.volumes}
	// A member of a rollout has passed its dry run, so it is not worth planning before it has its locks.
	skipsPreliminaryPlan := op.takesLocks() && getRolloutID(op.saga.Context()) != ""
	first, err := p.readState(op, subject, skipsPreliminaryPlan)
	op.target.FirstReadAt = workflow.Now(op.saga.Context())
	if err != nil {
		op.indexSubject(subject, &plan.Observation{})
		return first, err
	}
	op.indexSubject(subject, first)
	op.target.MayBeBooting = slices.ContainsFunc(plan.GetServers(first), func(s cloud.Server) bool { return s.State != cloud.Running })
	op.target.Names = plan.NewNames(first, listRequestedServers(p.request), p.volumes)
	op.setTarget(first)
	if !skipsPreliminaryPlan {
		var preliminary plan.Plan
		preliminary, err = p.decideAndRecord(op, first, true)
		// A conflict may be the work of an operation that is ahead in the queue. No other rejection needs a lock.
		if p.findTransition(first) == "" && (!op.takesLocks() || err != nil && fault.CodeOf(err) != fault.Conflict) {
			return first, nil
		}
		op.locks.SharesStop = preliminary.SharesStop
	}
	if p.isFailover {
		if hasWork, err := p.prepareFailoverLocks(op, first); !hasWork {
			return first, err
		}
	}

	sides := first.ListObservations()
	subject = activities.Subject{Server: cmp.Or(sides[0].Replaced, sides[0].Server.ID), Volumes: sides[0].VolumeIDs(), IsResolved: true}
	if len(sides) > 1 {
		subject.Target = sides[1].Server.ID
	}
	latest, err := p.readUntilStable(op, subject, first)
	if err != nil {
		return latest, err
	}
	// A replace with keep_old that was ahead in the queue leaves the ID valid, but no longer the server in use.
	now := latest.ListObservations()[0]
	if successor := now.Server.Tags[plan.ReplacedByTag]; successor != sides[0].Server.Tags[plan.ReplacedByTag] && now.Replaced == "" {
		err = plan.NewSupersededError(now.Server.ID, successor)
	}
	return latest, err
}

func (p planner[Request, Observed]) findTransition(o Observed) string {
	if p.isFailover {
		return ""
	}
	return plan.FindTransition(o, p.ignoredStates...)
}

// listRequestedServers returns the IDs or names of a request's servers, in the order of its observations.
func listRequestedServers(request api.ServerRequest) []string {
	if withTarget, hasTarget := request.(interface{ GetTo() string }); hasTarget {
		return []string{request.GetServer(), withTarget.GetTo()}
	}
	return []string{request.GetServer()}
}

// readUntilStable reads under the locks until nothing is in transition and two consecutive reads agree, since a single one may be stale.
func (p planner[Request, Observed]) readUntilStable(op *operation, subject activities.Subject, previous Observed) (Observed, error) {
	const maxReadCount = 20
	ctx := op.saga.Context()
	previousReadAt := workflow.Now(ctx)
	if err := op.awaitAdmission(); err != nil {
		return previous, err
	}
	for readCount := 1; ; readCount, previousReadAt = readCount+1, workflow.Now(ctx) {
		if err := op.lockTarget(); err != nil {
			return previous, err
		}
		// A read from before a wait confirms nothing: a stale read would repeat it, and so hide the previous holder's changes.
		hasWaited := workflow.Now(ctx).Sub(previousReadAt) > op.reader.Timing.Backoff
		o, err := p.readState(op, subject, hasWaited)
		if err != nil {
			return o, err
		}
		op.setTarget(o)
		op.target.LastReadAt = workflow.Now(ctx)
		for _, side := range o.ListObservations() {
			// The read has waited long enough for these changes to show, so someone else has reverted them.
			op.reader.Ledger.RemoveContradicted(side.Server, o.ListObservations()[0].Volumes, side.Successor != nil)
		}
		transition := p.findTransition(o)
		switch {
		case transition == "" && plan.IsSameState(o, previous) && !hasWaited:
			return o, nil
		case readCount == maxReadCount:
			return o, fault.Errorf(fault.Conflict, "%s; try again once it has settled", cmp.Or(transition, "server "+o.ListObservations()[0].Server.ID+" keeps changing"))
		case transition != "":
			if err := op.awaitTransition(transition, o, readCount); err != nil {
				return o, err
			}
		}
		previous = o
	}
}

func (p planner[Request, Observed]) readState(op *operation, subject activities.Subject, isInterim bool) (Observed, error) {
	ctx := op.saga.Context()
	in := activities.Inspection[Request]{Request: p.request, Account: op.getAccount(), IsInterim: isInterim, Subject: subject, Expectations: op.reader.GetExpectations(ctx)}
	return op.reader.Read(ctx, p.inspect, in)
}

func (op *operation) setTarget(o plan.Observed) {
	previous := op.target
	op.target = steps.NewTarget(op.bindCloud(o), o)
	op.target.MayBeBooting, op.target.FirstReadAt, op.target.Names = previous.MayBeBooting, previous.FirstReadAt, previous.Names
	op.servers = plan.GetServers(o)
	op.reader.AwaitsConfiguration = !op.request.GetDryRun()
	op.reader.Ledger.Window = op.reader.Timing.GetConsistencyWindow(op.target.Traits)
}

func (op *operation) takesLocks() bool { return !op.request.GetDryRun() && !op.isPreview }

func (op *operation) lockTarget() error {
	resources := op.target.Resources()
	if !op.takesLocks() || op.locks.HoldsAll(resources...) {
		return nil
	}
	// Acquiring further locks while holding others could break their order, and so deadlock.
	op.locks.ReleaseAll(op.saga.Context())
	return op.locks.AcquireLocks(op.saga.Context(), resources)
}

// awaitAdmission precedes the first lock. A dry run takes none, and a run that was paused has waited enough.
func (op *operation) awaitAdmission() error {
	if !op.takesLocks() || op.checkpoint != nil || op.isAdmitted {
		return nil
	}
	op.isAdmitted = true
	defer op.reader.ShowWait("its turn among many operations")()
	return op.admission.AwaitSlot(op.saga.Context(), op.reader.Timing.Slot)
}

// awaitTransition waits for a change that this operation did not begin.
func (op *operation) awaitTransition(transition string, o plan.Observed, readCount int) error {
	ctx := op.saga.Context()
	defer op.reader.ShowWait("another change to end: " + op.target.Names.SubstituteIDs(transition))()
	wait := activities.StableWait{Cloud: op.target.Cloud, Volumes: o.ListObservations()[0].VolumeIDs()}
	for _, server := range plan.GetServers(o) {
		if server.State.InTransition() {
			wait.Servers = append(wait.Servers, server.ID)
		}
	}
	err := op.reader.Await(ctx, activities.AwaitStable, wait)
	if fault.CodeOf(err) == fault.TimedOut {
		return fault.Errorf(fault.Conflict, "%s, and has been for %s; try again once it has settled", transition, op.reader.Timing.Settle)
	}
	if err != nil || readCount == 1 {
		return err
	}
	// The compute and storage services each report a stable state, yet they disagree.
	return workflow.Sleep(ctx, op.reader.Timing.Backoff*time.Duration(readCount))
}

// queryGuest adds the response to a draft's query to the observation. It reports whether the preflight checks, if there are any, have passed meanwhile.
func (op *operation) queryGuest(query *plan.GuestQuery, o plan.Observed, preflight *activities.PreflightInput) (hasPassed bool, _ error) {
	report, err := op.reader.AwaitResult(op.saga.Context(), activities.InspectGuest, activities.GuestInspection{
		Cloud: op.target.Cloud, Server: query.Server,
		Attachments: query.Attachments, Request: query.Request, Booting: op.target.MayBeBooting, Preflight: preflight,
	})
	if fault.CodeOf(err) == fault.NoChannel {
		plan.SetGuestResponse(o, query.Server, report.Response, err.Error())
		return false, nil
	}
	plan.SetGuestResponse(o, query.Server, report.Response, "")
	return report.HasPassedPreflight, err
}
