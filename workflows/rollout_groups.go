package workflows

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/availability"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/workflows/group"
	"github.com/berth/berth/workflows/internal/call"
)

const (
	// maxOpenChecks bounds the groups that are checked at once and, separately, those that are waited for, and so the reads of a blocked rollout.
	maxOpenChecks = 64
	// maxRank bounds how often a server is deferred for passing the check in order_by, so that a group in which several pass still ends.
	maxRank = 3
)

// groupCheck is the state of a group that is being checked, or that has unavailable members.
type groupCheck struct {
	group availability.Group
	wait  availability.Wait
	// cancel is set while the activity is open.
	cancel workflow.CancelFunc
	// slotCount is how many servers an open check is expected to admit. It is 0 for a group that is blocked, so that others use its slots.
	slotCount int
}

// beginAdmitted begins a server that a check has just admitted or, if there is none, the check of another group.
func (r *rollout) beginAdmitted(ctx workflow.Context, freeSlotCount int) bool {
	if len(r.admitted) > 0 {
		next := r.admitted[0]
		r.admitted = r.admitted[1:]
		r.startChild(ctx, next, false)
		return true
	}
	openCount, watchCount := 0, 0
	for _, check := range r.checks {
		if check.cancel != nil && check.slotCount == 0 {
			watchCount++
		} else if check.cancel != nil {
			openCount, freeSlotCount = openCount+1, freeSlotCount-check.slotCount
		}
	}
	if freeSlotCount <= 0 || openCount >= maxOpenChecks {
		return false
	}
	for _, members := range plan.ListRolloutGroups(r.Members, r.Rules.Ranks) {
		maxCount := min(freeSlotCount, len(members.Ready))
		if members.Name != "" {
			// This limit also holds for members that are unavailable already, in case the checks themselves are at fault.
			maxCount = min(maxCount, r.Rules.Policy.MaxUnavailable-len(members.InFlight))
		}
		if check := r.findCheck(members.Name); maxCount > 0 && (check == nil || check.cancel == nil && (len(check.wait.Blockers) == 0 || watchCount < maxOpenChecks)) {
			r.startCheck(ctx, members, maxCount)
			return true
		}
	}
	return false
}

func (r *rollout) findCheck(groupName string) *groupCheck {
	if index := slices.IndexFunc(r.checks, func(check *groupCheck) bool { return check.group.Value == groupName }); index >= 0 {
		return r.checks[index]
	}
	return nil
}

func (r *rollout) startCheck(ctx workflow.Context, members *plan.RolloutGroup, maxCount int) {
	check := r.findCheck(members.Name)
	if check == nil {
		check = &groupCheck{group: availability.Group{MaxUnavailable: 1}}
		if members.Name != "" {
			check.group = availability.Group{Policy: r.Rules.Policy, Value: members.Name, Scope: r.Rules.Scope}
		}
		r.checks = append(r.checks, check)
	}
	query, now := r.newCandidateQuery(check, members, maxCount), workflow.Now(ctx)
	if check.slotCount = maxCount; len(check.wait.Blockers) > 0 {
		timeout := max(r.progressAt.Add(r.reader.Timing.Group).Sub(now), time.Second)
		check.slotCount, query.Watch = 0, activities.GroupWatch{Blockers: check.wait.Blockers, Elapsed: now.Sub(check.wait.StartedAt), Timeout: timeout}
	}
	checkCtx, cancel := workflow.WithCancel(ctx)
	check.cancel = cancel
	future, settable := workflow.NewFuture(ctx)
	workflow.Go(checkCtx, func(ctx workflow.Context) {
		reader := &call.Reader{Timing: r.reader.Timing, Summary: "check " + check.group.Title(), AwaitsConfiguration: true}
		settable.Set(reader.AwaitResult(ctx, activities.SelectCandidates, query))
	})
	r.events.AddFuture(future, func(workflow.Future) {
		var result activities.GroupCheckResult
		err := future.Get(ctx, &result)
		if check.cancel = nil; checkCtx.Err() == nil {
			r.haltRollout(cmp.Or(err, r.applyCheckResult(ctx, check, result)))
		}
	})
}

func (r *rollout) newCandidateQuery(check *groupCheck, members *plan.RolloutGroup, maxCount int) activities.CandidateQuery {
	replace := r.request.GetReplace()
	query := activities.CandidateQuery{
		Cloud: activities.BindCloud(r.request.GetCloud(), r.Account), Group: check.group, Health: replace.GetHealth(), WithoutGuest: replace.GetWithoutGuest(),
		MaxCount: maxCount, OrderCheck: r.Rules.OrderCheck,
	}
	// checked are the members whose state the activity reads. Only such a one can begin out of turn, for being unavailable.
	checked := slices.Concat(members.Ready, members.Deferred, members.Ended)
	switch {
	case members.Name == "":
		// An earlier run of the same request may have replaced the servers that this one skips.
		checked = r.selectSample(check, members.Ended)
		// With skip_health, the guests may never have responded, since a replace does not always need them.
		query.WithoutGuest = query.WithoutGuest || len(query.Health) == 0
	case check.group.Scope == "":
		checked = slices.Compact(slices.Sorted(slices.Values(append(r.selectSample(check, slices.Sorted(slices.Values(checked))), members.Ready[:maxCount]...))))
	}
	for position, index := range slices.Concat(members.Ready, members.Deferred) {
		if position < maxCount || slices.Contains(checked, index) {
			query.Candidates = append(query.Candidates, availability.Candidate{Server: r.getServerID(index), IsDeferred: position >= len(members.Ready)})
		}
	}
	if check.group.Scope == "" {
		query.Peers = cloud.MapSlice(checked, func(index int) activities.Peer {
			isSkipped := members.Name == "" && r.Members[index].GetState() == api.StateSkipped
			return activities.Peer{Server: r.getServerID(index), EarlierCause: r.EarlierCauses[index], IsSkipped: isSkipped}
		})
	}
	if members.Name != "" {
		query.InFlight = cloud.MapSlice(members.InFlight, func(index int) availability.Claim {
			return availability.Claim{Operation: r.Members[index].GetOperation(), Servers: []string{r.getServerID(index)}}
		})
	}
	return query
}

// selectSample prefers the members that block the group, and then those that were replaced last.
func (r *rollout) selectSample(check *groupCheck, indexes []int) []int {
	preferred := cloud.FilterSlice(indexes, func(index int) bool {
		return availability.FindOutage(check.wait.Blockers, r.getServerID(index)).Cause != ""
	})
	for _, index := range slices.Backward(r.Replaced) {
		preferred = append(preferred, index)
	}
	return plan.SelectSample(indexes, preferred, r.SampleCounts[check.group.Value])
}

// getServerID returns the ID that a member has now.
func (r *rollout) getServerID(index int) string {
	if state := r.Members[index].GetState(); state == api.StateDone || state == api.StateSkipped {
		return r.Results[index].GetServer()
	}
	return r.Members[index].GetServer()
}

// applyCheckResult returns an error once the whole rollout has made no progress for Timing.Group.
func (r *rollout) applyCheckResult(ctx workflow.Context, check *groupCheck, result activities.GroupCheckResult) error {
	now := workflow.Now(ctx)
	if check.wait.UpdateBlockers(result.Blockers, now); check.wait.ProgressAt.Equal(now) || r.openChildCount > 0 || r.IsPaused {
		r.progressAt = now
	}
	if len(result.Admitted) == 0 {
		if elapsed := now.Sub(r.progressAt); elapsed >= r.reader.Timing.Group {
			return group.NewTimeoutError(elapsed, r.describeGroupWaits())
		}
		return nil
	}
	r.checks = slices.DeleteFunc(r.checks, func(other *groupCheck) bool { return other == check })
	if check.group.Scope == "" {
		r.SampleCounts[check.group.Value]++
	}
	for _, admitted := range result.Admitted {
		index := slices.IndexFunc(r.Members, func(m *api.Member) bool { return m.GetServer() == admitted.Server })
		if admitted.IsOrderedLast && r.Rules.Ranks[index] < maxRank && r.hasUnfinishedPeer(index) {
			r.Rules.Ranks[index]++
			continue
		}
		if r.admitted = append(r.admitted, index); admitted.EarlierCause != "" {
			r.EarlierCauses[index] = admitted.EarlierCause
		}
	}
	return nil
}

func (r *rollout) hasUnfinishedPeer(index int) bool {
	member := r.Members[index]
	return slices.ContainsFunc(r.Members, func(m *api.Member) bool {
		return m != member && m.GetGroup() == member.GetGroup() && (m.InFlight() || m.GetState() == api.StateWaiting)
	})
}

// recordMemberEnd ends any check of the member's group, whose input is now outdated, unless it is about to return anyway.
func (r *rollout) recordMemberEnd(ctx workflow.Context, index int) {
	r.progressAt = workflow.Now(ctx)
	if r.Members[index].GetState() == api.StateDone {
		r.Replaced = append(r.Replaced, index)
	}
	if check := r.findCheck(r.Members[index].GetGroup()); check != nil && check.cancel != nil && check.slotCount == 0 {
		check.cancel()
	}
}

// describeGroupWaits names the members that block the rollout's groups, or those of its open replaces.
func (r *rollout) describeGroupWaits() string {
	const maxGroupCount = 5
	var descriptions []string
	for _, check := range r.checks {
		if len(check.wait.Blockers) > 0 {
			descriptions = append(descriptions, check.group.DescribeOutages(check.wait.Blockers))
		}
	}
	for _, m := range r.Members {
		if m.GetState() == api.StateRunning && m.GetDetail() != "" {
			descriptions = append(descriptions, m.GetDetail())
		}
	}
	return strings.Join(descriptions[:min(len(descriptions), maxGroupCount)], "; and for ")
}
