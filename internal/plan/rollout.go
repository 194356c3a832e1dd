package plan

import (
	"strconv"

	"github.com/berth/berth/api"
)

// FormatChildID returns the workflow ID of the replace, or the dry run, of a rollout's member at index.
func FormatChildID(rolloutID string, index int, isDryRun bool) string {
	id := rolloutID + "-" + strconv.Itoa(index+1)
	if isDryRun {
		id += "-plan"
	}
	return id
}

// CountFreeSlots returns how many more servers of a rollout canary and maxInFlight allow to begin now.
func CountFreeSlots(members []*api.Member, canary, maxInFlight int) int {
	doneCount, runningCount := 0, 0
	for _, m := range members {
		switch m.GetState() {
		case api.StateFailed, api.StateRollingBack, api.StatePaused:
			// No member starts while another has a failure, because the same cause may affect it.
			return 0
		case api.StateRunning:
			runningCount++
		case api.StateDone:
			doneCount++
		}
	}
	if doneCount < canary {
		maxInFlight = min(maxInFlight, canary-doneCount)
	}
	return max(maxInFlight-runningCount, 0)
}

// FindNextMember returns the index of the first server that may begin now, or -1. It is for a rollout that format 1 began, which checks no group.
func FindNextMember(members []*api.Member, canary, maxInFlight int) int {
	if CountFreeSlots(members, canary, maxInFlight) > 0 {
		for _, group := range ListRolloutGroups(members, make([]int, len(members))) {
			if group.Name == "" || len(group.InFlight) == 0 {
				return group.Ready[0]
			}
		}
	}
	return -1
}

// TruncateResult removes fields from a server's result, the least important first, until its JSON fits in size bytes. It reports whether it removed any.
func TruncateResult(result *api.Result, size int) (isTruncated bool) {
	for _, clearField := range []func(){
		func() { result.Steps = nil }, func() { result.Warnings = nil }, func() { result.Addresses = nil },
		func() { result.Volumes = nil }, func() { result.Snapshots = nil },
	} {
		if text, _ := api.Marshal(result); len(text) <= size {
			break
		}
		clearField()
		isTruncated = true
	}
	return isTruncated
}
