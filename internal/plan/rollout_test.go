package plan_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/plan"
)

func TestRollout_NoOrderOfEventsExceedsALimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		canary, limit := rapid.IntRange(0, 4).Draw(t, "canary"), rapid.IntRange(1, 5).Draw(t, "limit")
		var members, running []*api.Member
		for _, group := range rapid.SliceOfN(rapid.SampledFrom([]string{"", "a", "b", "c"}), 1, 20).Draw(t, "groups") {
			members = append(members, &api.Member{Group: group, State: api.StateWaiting})
		}
		for done := range members {
			for i := plan.FindNextMember(members, canary, limit); i >= 0; i = plan.FindNextMember(members, canary, limit) {
				for _, other := range running {
					require.True(t, other.GetGroup() == "" || other.GetGroup() != members[i].GetGroup(), "two members of one group are running")
				}
				members[i].State, running = api.StateRunning, append(running, members[i])
				require.LessOrEqual(t, len(running), limit)
				require.True(t, done >= canary || done+len(running) <= canary, "a member started before the canaries were done")
			}
			require.NotEmpty(t, running, "no member is running")
			i := rapid.IntRange(0, len(running)-1).Draw(t, "ends")
			running[i].State = rapid.SampledFrom([]string{api.StateFailed, api.StatePaused, api.StateRollingBack}).Draw(t, "failure state")
			require.Negative(t, plan.FindNextMember(members, canary, limit))
			running[i].State = api.StateDone
			running = slices.Delete(running, i, i+1)
		}
	})
}
