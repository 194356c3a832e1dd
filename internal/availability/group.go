// Package availability decides whether a member of a group may be taken out of service.
// It is pure: callers supply the servers, the claims, the results of checks and the time.
package availability

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/berth/berth/internal/cloud"
)

// Policy says how servers form groups.
type Policy struct {
	// Key is a tag's key. The servers that have the same value for it form a group.
	Key string `json:"key,omitempty"`
	// MaxUnavailable is how many members of each group may be unavailable at once.
	MaxUnavailable int `json:"max_unavailable"`
}

// Group is a set of servers that must stay available. Without a Key, it is the servers that a rollout has replaced.
type Group struct {
	Policy
	Value string `json:"value,omitempty"`
	// Scope is the result of FormatScope. It is empty for a group that has only servers of one rollout, and so has no claims.
	Scope string `json:"scope,omitempty"`
}

// FormatScope identifies the servers among which a tag forms groups. It includes the task queue,
// because a group's workflow on a queue that has lost its workers would block the operations of all other queues.
func FormatScope(provider, account, taskQueue string) string {
	return provider + "/" + hashPair(account, taskQueue)
}

// WorkflowID returns the ID of the workflow that has the group's claims. Its form is part of the
// stored format: under another ID, a new operation would not see the claim of an open one. No operation can have its prefix.
func (g Group) WorkflowID() string { return "mutex/group/" + g.Scope + "/" + hashPair(g.Key, g.Value) }

func hashPair(first, second string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", first, second))
	return fmt.Sprintf("%x", sum[:8])
}

// Title names the group in a message.
func (g Group) Title() string {
	if g.Key == "" {
		return "the servers that this rollout has replaced"
	}
	return fmt.Sprintf("the group %s=%s (max_unavailable %d)", g.Key, g.Value, g.MaxUnavailable)
}

// Admits reports whether the group stays within its limit if serverIDs go out of service. Every operation and rollout is decided here.
func (g Group) Admits(outages []Outage, serverIDs ...string) bool {
	unavailableCount := len(serverIDs)
	for _, outage := range outages {
		if !slices.Contains(serverIDs, outage.Server) {
			unavailableCount++
		}
	}
	return unavailableCount <= g.MaxUnavailable
}

// Candidate is a server that a rollout has yet to begin.
type Candidate struct {
	Server string `json:"server"`
	// IsDeferred means that order_by puts it after a server that has not ended.
	IsDeferred bool `json:"deferred,omitempty"`
}

// SelectCandidates returns the first maxCount candidates that may begin together. Deferred candidates must come last. One is
// selected only if no other can be and the cloud shows it out of service, since the others would otherwise wait for it until their timeout.
func (g Group) SelectCandidates(outages []Outage, candidates []Candidate, maxCount int) (serverIDs []string) {
	outages = slices.Clone(outages)
	for _, candidate := range candidates {
		var isSelected bool
		switch outage := FindOutage(outages, candidate.Server); {
		case len(serverIDs) == maxCount:
		case candidate.IsDeferred:
			isSelected = len(serverIDs) == 0 && (outage.Cause == Down || outage.Cause == Unfinished)
		case outage.Cause == Recorded:
			// As in GroupState.ListOutages, members with records must not block each other.
			if isSelected = g.Admits(cloud.FilterSlice(outages, func(o Outage) bool { return o.Cause != Recorded }), candidate.Server); isSelected {
				outages[slices.Index(outages, outage)].Cause = Claimed
			}
		case outage.Cause != "":
			isSelected = outage.Cause.IsConfirmed() || outage.Cause == Unknown && g.Admits(outages, candidate.Server)
		default:
			// Without a key, only max_in_flight limits the servers in flight.
			if isSelected = g.Admits(outages, candidate.Server); isSelected && g.Key != "" {
				outages = append(outages, Outage{Server: candidate.Server, Cause: Claimed})
			}
		}
		if isSelected {
			serverIDs = append(serverIDs, candidate.Server)
		}
	}
	return serverIDs
}

// ResolveRolloutPolicy combines a cloud's policy with that of a rollout's request, whose fields may each be unset. A request can lower the cloud's limit, but not raise it.
func ResolveRolloutPolicy(configured, requested Policy) (policy Policy, warnings []string) {
	policy = Policy{Key: cmp.Or(requested.Key, configured.Key), MaxUnavailable: cmp.Or(requested.MaxUnavailable, 1)}
	switch {
	case policy.Key == "" && requested.MaxUnavailable != 0:
		policy.MaxUnavailable, warnings = 1, []string{"max_unavailable has no effect, because neither the request nor the cloud has group_by."}
	case policy.Key == "" || policy.Key != configured.Key:
	case requested.MaxUnavailable > configured.MaxUnavailable:
		policy, warnings = configured, []string{fmt.Sprintf("max_unavailable is %d, but the cloud's limit of %d applies.", requested.MaxUnavailable, configured.MaxUnavailable)}
	case requested.MaxUnavailable == 0:
		policy = configured
	}
	return policy, warnings
}
