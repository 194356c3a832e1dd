package plan

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
)

// primaryTagValues are the values of the tag in order_by that put a server last.
var primaryTagValues = []string{"primary", "master", "leader", "active", "writer"}

// RankTagValues returns the position of each value among the distinct ones, ignoring case. The order
// is: the empty value of a server without the tag, numbers, other text, and then primaryTagValues.
func RankTagValues(values []string) (ranks []int) {
	type sortKey struct {
		class  int
		number float64
		text   string
	}
	getKey := func(value string) sortKey {
		value = strings.ToLower(strings.TrimSpace(value))
		switch number, err := strconv.ParseFloat(value, 64); {
		case value == "":
			return sortKey{}
		case err == nil && !math.IsNaN(number) && !math.IsInf(number, 0):
			return sortKey{class: 1, number: number}
		case slices.Contains(primaryTagValues, value):
			return sortKey{class: 3}
		}
		return sortKey{class: 2, text: value}
	}
	compareKeys := func(a, b sortKey) int {
		return cmp.Or(cmp.Compare(a.class, b.class), cmp.Compare(a.number, b.number), cmp.Compare(a.text, b.text))
	}
	keys := cloud.MapSlice(values, getKey)
	distinct := slices.Compact(slices.SortedFunc(slices.Values(keys), compareKeys))
	return cloud.MapSlice(keys, func(key sortKey) int {
		rank, _ := slices.BinarySearchFunc(distinct, key, compareKeys)
		return rank
	})
}

// RolloutGroup has the indexes of a rollout's members with one value of Member.Group.
type RolloutGroup struct {
	Name string
	// Ready are the waiting members that no member of a lower rank precedes, and Deferred the other waiting ones.
	Ready, Deferred []int
	InFlight, Ended []int
}

// ListRolloutGroups returns the groups that have a ready member, in the order of their first ones.
func ListRolloutGroups(members []*api.Member, ranks []int) (groups []*RolloutGroup) {
	lowestRanks, byName := map[string]int{}, map[string]*RolloutGroup{}
	for index, m := range members {
		if lowest, isKnown := lowestRanks[m.GetGroup()]; (m.InFlight() || m.GetState() == api.StateWaiting) && (!isKnown || ranks[index] < lowest) {
			lowestRanks[m.GetGroup()] = ranks[index]
		}
	}
	for index, m := range members {
		if byName[m.GetGroup()] == nil {
			byName[m.GetGroup()] = &RolloutGroup{Name: m.GetGroup()}
		}
		switch group := byName[m.GetGroup()]; {
		case m.InFlight():
			group.InFlight = append(group.InFlight, index)
		case m.GetState() != api.StateWaiting:
			group.Ended = append(group.Ended, index)
		case ranks[index] > lowestRanks[group.Name]:
			group.Deferred = append(group.Deferred, index)
		default:
			if group.Ready = append(group.Ready, index); len(group.Ready) == 1 {
				groups = append(groups, group)
			}
		}
	}
	return groups
}

// MaxSampleSize is how many of its own servers a rollout checks before it begins another. It keeps the cost of a large rollout linear.
const MaxSampleSize = 32

// SelectSample returns at most MaxSampleSize of the indexes in all. Up to half are the first of preferred, and the
// rest rotate with round, so that every index is selected within 2*len(all)/MaxSampleSize consecutive rounds.
func SelectSample(all, preferred []int, round int) (sample []int) {
	const halfSampleSize = MaxSampleSize / 2
	if len(all) <= MaxSampleSize {
		return slices.Clone(all)
	}
	for _, index := range preferred {
		if len(sample) < halfSampleSize && slices.Contains(all, index) && !slices.Contains(sample, index) {
			sample = append(sample, index)
		}
	}
	for offset := range halfSampleSize {
		if index := all[(round*halfSampleSize+offset)%len(all)]; !slices.Contains(sample, index) {
			sample = append(sample, index)
		}
	}
	return sample
}
