package plan_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/plan"
)

func TestRankTagValues(t *testing.T) {
	assert.Equal(t, []int{1, 0, 1, 0}, plan.RankTagValues([]string{"Primary", "replica", "leader", "Replica"}))
	assert.Equal(t, []int{3, 2, 1, 0, 4, 2}, plan.RankTagValues([]string{"10", "9", "-1", "", "nan", "9.0"}))
	assert.Equal(t, []int{1, 0}, plan.RankTagValues([]string{"true", "false"}))
}

func TestRollout_NoMemberIsReadyBeforeTheLowerRanksOfItsGroupHaveEnded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var members []*api.Member
		ranks := rapid.SliceOfN(rapid.IntRange(0, 3), 1, 12).Draw(t, "ranks")
		for range ranks {
			state := rapid.SampledFrom([]string{api.StateWaiting, api.StateRunning, api.StateDone, api.StateSkipped}).Draw(t, "state")
			members = append(members, &api.Member{State: state, Group: rapid.SampledFrom([]string{"", "a"}).Draw(t, "group")})
		}
		var ready []int
		for _, group := range plan.ListRolloutGroups(members, ranks) {
			ready = append(ready, group.Ready...)
		}
		for index, member := range members {
			isExpected := member.GetState() == api.StateWaiting
			for otherIndex, other := range members {
				hasEnded := other.GetState() == api.StateDone || other.GetState() == api.StateSkipped
				isExpected = isExpected && (hasEnded || other.GetGroup() != member.GetGroup() || ranks[otherIndex] >= ranks[index])
			}
			require.Equal(t, isExpected, slices.Contains(ready, index), "member %d", index)
		}
	})
}

func TestRollout_SamplesAreBoundedAndReachEveryServer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := make([]int, rapid.IntRange(1, 300).Draw(t, "server count"))
		for index := range all {
			all[index] = index
		}
		preferred, firstRound, isSampled := rapid.SliceOfN(rapid.SampledFrom(all), 1, 40).Draw(t, "preferred"), rapid.IntRange(0, 500).Draw(t, "round"), map[int]bool{}
		for round := range 2*len(all)/plan.MaxSampleSize + 1 {
			sample := plan.SelectSample(all, preferred, firstRound+round)
			require.LessOrEqual(t, len(sample), plan.MaxSampleSize)
			require.Contains(t, sample, preferred[0])
			for _, index := range sample {
				isSampled[index] = true
			}
		}
		require.Len(t, isSampled, len(all))
	})
}

func TestFindDisruption(t *testing.T) {
	newStep := func(serverID string, action plan.Action) plan.Step {
		arguments, err := json.Marshal(action)
		require.NoError(t, err)
		return plan.Step{Kind: action.Kind(), Server: serverID, Arguments: arguments}
	}
	stop, onA := newStep("a", plan.StopServer{}), &plan.Disruption{Servers: []string{"a"}}
	for name, test := range map[string]struct {
		steps    []plan.Step
		expected *plan.Disruption
	}{
		"an attach":            {[]plan.Step{newStep("a", plan.AttachVolumes{}), newStep("a", plan.SetMemberships{Register: true})}, nil},
		"an unused volume":     {[]plan.Step{newStep("a", plan.ReleaseVolumes{}), newStep("a", plan.DetachVolumes{})}, nil},
		"a new server":         {[]plan.Step{newStep(plan.NewServer, plan.StopServer{})}, nil},
		"services":             {[]plan.Step{newStep("a", plan.ReleaseVolumes{Request: guest.Request{Services: []string{"db"}}}), stop}, onA},
		"a deregistration":     {[]plan.Step{newStep("a", plan.WriteRecord{}), newStep("a", plan.SetMemberships{})}, onA},
		"a shared stop":        {[]plan.Step{newStep("a", plan.RestartServer{})}, onA},
		"a reimage":            {[]plan.Step{newStep("a", plan.Reimage{})}, onA},
		"both servers":         {[]plan.Step{stop, newStep("b", plan.StopServer{})}, &plan.Disruption{Servers: []string{"a", "b"}}},
		"a launch comes first": {[]plan.Step{newStep("a", plan.LaunchServer{}), stop}, &plan.Disruption{Servers: []string{"a"}, RecheckIndex: 1}},
	} {
		assert.Equal(t, test.expected, plan.Plan{Steps: test.steps, CommitIndex: len(test.steps)}.FindDisruption(), name)
	}
	assert.Nil(t, plan.Plan{Steps: []plan.Step{stop}, IsFailover: true}.FindDisruption())
}
