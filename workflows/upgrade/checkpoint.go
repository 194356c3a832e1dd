package upgrade

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	historypb "go.temporal.io/api/history/v1"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/workflows/saga"
	"github.com/berth/berth/workflows/steps"
)

// Phase is how far a run had come.
type Phase string

// The phases.
const (
	// Planning means that nothing was changed yet. The run may be queued, or awaiting approval.
	Planning    Phase = "planning"
	Running     Phase = "running"
	Committed   Phase = "committed"
	RollingBack Phase = "rolling back"
)

// Checkpoint is the state of a format 1 run, in the terms of today's engine.
type Checkpoint struct {
	Phase Phase `json:"phase"`
	// Observed is the state that Plan rests on or, without a plan, the last that was read.
	Observed Observations `json:"observed,omitempty"`
	// Plan is what the run was executing or, while Planning, what it has shown for approval.
	// It no longer has the compensations that the run had completed.
	Plan *plan.Plan `json:"plan,omitempty"`
	// Index is the step that was in progress.
	Index      int  `json:"index"`
	IsPaused   bool `json:"is_paused,omitempty"`
	IsCanceled bool `json:"is_canceled,omitempty"`
	// RollbackCause and PauseCause are the failures behind the phase and the pause.
	RollbackCause *fault.Error `json:"rollback_cause,omitempty"`
	PauseCause    *fault.Error `json:"pause_cause,omitempty"`

	HoldsLocks        bool          `json:"holds_locks,omitempty"`
	HasPendingRequest bool          `json:"has_pending_request,omitempty"`
	PendingRestarts   []string      `json:"pending_restarts,omitempty"`
	Outputs           steps.Outputs `json:"outputs"`
}

// Observations has an observation for each server.
type Observations []*plan.Observation

// ListObservations implements plan.Observed.
func (o Observations) ListObservations() []*plan.Observation { return o }

// HasBegun reports whether the earlier run may have changed something. It is false for nil.
func (c *Checkpoint) HasBegun() bool { return c != nil && c.Phase != Planning }

// GetPosition returns where a saga enters the plan of a run that has begun.
func (c *Checkpoint) GetPosition() *saga.Checkpoint {
	position := &saga.Checkpoint{Index: c.Index, IsCommitted: c.Phase == Committed}
	if c.RollbackCause != nil {
		position.RollbackCause = c.RollbackCause
	}
	if c.PauseCause != nil {
		position.PauseCause = c.PauseCause
	}
	return position
}

// CoversPlan reports whether an approval of c.Plan covers the current plan. It compares what the approver saw, and the files. Today's
// drivers word their warnings differently and carry more over than format 1's did, and that alone is no change of plan.
func (c *Checkpoint) CoversPlan(current plan.Plan) bool {
	// Format 1 showed IDs where today's plan has names.
	approved := c.Plan.ApplyNames(current.Names)
	return slices.Equal(listComparableTitles(approved), listComparableTitles(current)) &&
		slices.EqualFunc(c.Plan.Baselines, current.Baselines, func(a, b plan.Baseline) bool { return a.IsRunning == b.IsRunning }) &&
		slices.Equal(c.Plan.Result.Volumes, current.Result.Volumes) && c.Plan.Digest == current.Digest
}

// listComparableTitles omits the steps for what format 1 did not carry over, and the stops, whose position depends on those.
func listComparableTitles(p plan.Plan) []string {
	p.Steps = cloud.FilterSlice(p.Steps, func(step plan.Step) bool {
		var arguments struct {
			Addresses   []cloud.Address    `json:"addresses"`
			Memberships []cloud.Membership `json:"memberships"`
		}
		_ = json.Unmarshal(step.Arguments, &arguments) // The plan has encoded them.
		isNew := slices.ContainsFunc(arguments.Addresses, func(a cloud.Address) bool { return a.Kind != cloud.PublicAddress }) ||
			slices.ContainsFunc(arguments.Memberships, func(m cloud.Membership) bool { return m.PreventsRename })
		return hasKindOf(step, []plan.Action{plan.LaunchServer{}, plan.DeleteLaunched{}}) || !isNew && !hasKindOf(step, []plan.Action{plan.StopServer{}})
	})
	return p.Titles()
}

// ApplyFormat1Defaults makes a replace that format 1 began do what it did then: launch a server even for a new type alone, and accept every loss.
func ApplyFormat1Defaults(request api.Request) {
	if replace, ok := request.(*api.ReplaceInstanceRequest); ok {
		replace.AllowLoss = api.Losses
		if replace.GetStrategyOrDefault() == api.StrategyInPlace {
			replace.Strategy = cmp.Or(replace.GetStrategy(), api.StrategyCold)
		}
	}
}

// NewCheckpoint derives a checkpoint from the history of an open run of format 1.
func NewCheckpoint(events []*historypb.HistoryEvent, getDriver func(cloudName string) (cloud.Driver, error)) (*Checkpoint, error) {
	h := readEvents(events)
	c := &Checkpoint{Phase: Planning, IsPaused: h.isPaused, IsCanceled: h.isCanceled, Outputs: h.outputs}
	source := h.planned
	if source.observation == nil {
		if source = h.latest; source.observation == nil {
			return c, nil
		}
	}
	started := events[0].GetWorkflowExecutionStartedEventAttributes()
	request, observed, makePlan := newOperation(started)
	if err := api.ParseRequest(decodePayloads[json.RawMessage](started.GetInput()), request); err != nil && !api.ConcernsOnlyRequestID(err) {
		return nil, fault.Errorf(fault.Invalid, "its request cannot be decoded: %v", err)
	}
	ApplyFormat1Defaults(request)
	driver, err := getDriver(request.GetCloud())
	if err != nil {
		return nil, err
	}
	if err := convertObservation(source, observed, driver); err != nil {
		return nil, err
	}
	c.Observed = observed.ListObservations()
	for _, server := range slices.Sorted(maps.Values(h.restarts)) {
		c.PendingRestarts = append(c.PendingRestarts, cmp.Or(server, c.Observed[0].Server.ID))
	}
	if h.planned.observation == nil {
		return c, nil
	}
	p, err := makePlan()
	if err != nil || p.GuestQuery != nil {
		return nil, fault.Errorf(fault.Conflict, "the state in its history gives no plan: %v", cmp.Or(err, errNoGuestResponse))
	}
	if c.Plan = &p; h.hasBegun() {
		// The old run may have overwritten the record that it found, so the plan's reference to that one is outdated.
		p.Record = nil
		c.Outputs.NewServer = cmp.Or(c.Outputs.NewServer, p.Successor)
		c.setPosition(h, request)
	}
	return c, nil
}

var errNoGuestResponse = fault.Errorf(fault.Conflict, "the guest's response is missing")
