package upgrade

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

var errUnrecordedFailure = fault.New(fault.Failed, "a step failed before the upgrade")

// setPosition sets the phase, the index and the pause from the steps that the old run had begun.
func (c *Checkpoint) setPosition(h *history, request api.Request) {
	p := c.Plan
	c.Phase, c.HoldsLocks = Running, !h.hasReleasedLocks
	c.HasPendingRequest = h.hasUnknownOutcome || slices.ContainsFunc(slices.Collect(maps.Values(h.calls)), func(open call) bool { return open.attempt != "" })
	var compensations []call
	c.Index, compensations = c.followSteps(h.begunSteps)
	isCompensating := len(compensations) > 0
	isAboutToPause := !isCompensating && h.isAboutToPause(request)
	isPaused := h.isPaused || isAboutToPause
	switch {
	case isCompensating:
		c.Phase, c.RollbackCause = RollingBack, cmp.Or(compensations[0].rollbackCause, errUnrecordedFailure)
	case c.Index >= p.CommitIndex || h.hasReleasedLocks && !h.hadFailedAtRelease:
		// The steps after the commit point are few, and safe to repeat. Format 1 did not record the commit in the tags, so that is done now.
		c.Phase, c.Index = Committed, p.CommitIndex
		if previous := &p.Steps[max(c.Index-1, 0)]; previous.Kind == (plan.RecordCommit{}).Kind() {
			c.Index, previous.Survivor = c.Index-1, nil
		}
	case h.getRollbackCause() != nil && !isAboutToPause:
		c.Phase, c.RollbackCause = RollingBack, h.getRollbackCause()
		// A cancellation that the old run has not yet seen ends a pause before the commit point.
		isPaused = isPaused && h.hasReleasedLocks
	}
	if c.Phase == RollingBack {
		c.removeCompletedCompensations(compensations, h.hasReleasedLocks)
	}
	if isPaused {
		c.PauseCause = cmp.Or(h.failure, h.lastFailure, errUnrecordedFailure)
		if h.hasReleasedLocks {
			c.PauseCause = cmp.Or(h.lastFailure, c.PauseCause)
		}
	}
}

// followSteps returns the index of the last step that the run began, and the compensations that it began afterwards.
//
// Titles decide, since both formats word them alike. A failure in the history only decides where a title does not:
// it may be missing, and a compensation that was taken for a step after the commit point would get the old server deleted.
func (c *Checkpoint) followSteps(begunSteps []call) (index int, compensations []call) {
	p, nextIndex := c.Plan, 0
	allCompensations := listCompensations(p.Steps)
	for callIndex, begun := range begunSteps {
		offset := slices.IndexFunc(p.Steps[nextIndex:], begun.hasTitleOf)
		isCompensation, hasCause := slices.ContainsFunc(allCompensations, begun.hasTitleOf), begun.rollbackCause != nil
		switch {
		case nextIndex > p.CommitIndex:
		case isCompensation && (hasCause || offset < 0 || slices.ContainsFunc(p.Steps[nextIndex:][:offset], alwaysMakesCall)), hasCause && offset < 0:
			return max(nextIndex-1, 0), begunSteps[callIndex:]
		case offset < 0:
			offset = c.findStepByActivity(p.Steps[nextIndex:p.CommitIndex], begun)
		}
		nextIndex += offset + 1
	}
	return max(nextIndex-1, 0), nil
}

// alwaysMakesCall reports whether a run that has passed the step has it in its history.
func alwaysMakesCall(step plan.Step) bool {
	return hasKindOf(step, []plan.Action{
		plan.DetachVolumes{}, plan.LaunchServer{}, plan.Reimage{}, plan.AttachVolumes{}, plan.MountVolumes{}, plan.AwaitHealth{}, plan.MoveAddresses{},
	})
}

func hasKindOf(step plan.Step, actions []plan.Action) bool {
	return slices.ContainsFunc(actions, func(action plan.Action) bool { return action.Kind() == step.Kind })
}

// removeCompletedCompensations matters because some compensations stop a server, which a completed rollback has started again.
func (c *Checkpoint) removeCompletedCompensations(begunCompensations []call, isComplete bool) {
	begun := c.Plan.Steps[:c.Index+1]
	if c.Plan.Resumed {
		begun = c.Plan.Steps[:c.Plan.CommitIndex]
	}
	due, nextIndex := listCompensations(begun), 0
	for _, compensation := range begunCompensations {
		offset := slices.IndexFunc(due[nextIndex:], compensation.hasTitleOf)
		if offset < 0 && !slices.ContainsFunc(listCompensations(c.Plan.Steps), compensation.hasTitleOf) {
			offset = c.findStepByActivity(due[nextIndex:], compensation)
		}
		nextIndex += offset + 1
	}
	completedCount := max(nextIndex-1, 0)
	if isComplete {
		completedCount = len(due)
	}
	for index := range slices.Backward(begun) {
		removedCount := min(completedCount, len(begun[index].Compensations))
		begun[index].Compensations, completedCount = begun[index].Compensations[removedCount:], completedCount-removedCount
	}
}

// listCompensations returns the compensations of the steps in the order of a rollback.
func listCompensations(steps []plan.Step) (compensations []plan.Step) {
	for _, step := range slices.Backward(steps) {
		compensations = append(compensations, step.Compensations...)
	}
	return compensations
}

func (c call) hasTitleOf(step plan.Step) bool {
	prefix, isTruncated := strings.CutSuffix(c.title, "…")
	return c.title == step.Title || isTruncated && strings.HasPrefix(step.Title, prefix)
}

// findStepByActivity is for a title that today's plan lacks, such as the first half of a stop that is one step today. It returns -1 if no step fits.
func (c *Checkpoint) findStepByActivity(candidates []plan.Step, first call) int {
	return slices.IndexFunc(candidates, func(step plan.Step) bool {
		isSameServer := step.Server == "" || first.input.Server == "" || first.input.Server == c.Outputs.ResolveServer(step.Server)
		return isSameServer && hasKindOf(step, actionsByActivity[first.activity])
	})
}

// actionsByActivity has, for activities of format 1, the actions that could begin with it and whose titles vary.
var actionsByActivity = map[string][]plan.Action{
	"Attach":        {plan.AttachVolumes{}, plan.RevertDetach{}},
	"Detach":        {plan.DetachVolumes{}, plan.RevertAttach{}},
	"Enrol":         {plan.SetMemberships{}},
	"Launch":        {plan.LaunchServer{}},
	"Mount":         {plan.MountVolumes{}},
	"MoveAddress":   {plan.MoveAddresses{}},
	"PlugInterface": {plan.AttachInterfaces{}, plan.DetachInterfaces{}},
	"Release":       {plan.ReleaseVolumes{}},
	"Rename":        {plan.RenameServer{}},
	"Start":         {plan.StartServer{}},
	"Stop":          {plan.StopServer{}},
}
