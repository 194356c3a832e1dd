package availability

import "slices"

// The names of the workflow that has a group's Claims, of the signal that carries a Claim to it, and of the query that returns them all.
const (
	WorkflowType = "Group"
	ClaimSignal  = "claim"
	ClaimsQuery  = "claims"
)

// Claim says that a run takes members of a group out of service.
//
// A run first adds its claim, then reads the claims ahead of it, and only then reads the cloud. Of two
// runs, the later therefore sees either the earlier one's claim, or the state in which that run has left its members.
type Claim struct {
	// Operation is the workflow ID.
	Operation string `json:"operation"`
	RunID     string `json:"run_id"`
	// Number increases with each claim that the run sends.
	Number int `json:"number"`
	// Servers is empty in a claim that withdraws the run's earlier one.
	Servers []string `json:"servers,omitempty"`
	// IsReserved means that the run is still preparing, and checks the group again before the outage.
	IsReserved bool `json:"reserved,omitempty"`
}

// Claims has at most one claim for each run, in the order of arrival.
type Claims []Claim

// Apply replaces the run's claim. A repeated or outdated one changes nothing.
func (c *Claims) Apply(claim Claim) {
	switch index := c.findIndex(claim.RunID); {
	case index >= 0 && (*c)[index].Number >= claim.Number:
	case len(claim.Servers) == 0:
		c.Remove(claim.RunID)
	case index >= 0 && claim.IsReserved:
		(*c)[index] = claim
	default:
		// The end of a reservation moves the claim to the end, so that its run sees every claim that has ignored the reservation.
		c.Remove(claim.RunID)
		*c = append(*c, claim)
	}
}

// Remove drops the run's claim, if there is one.
func (c *Claims) Remove(runID string) {
	*c = slices.DeleteFunc(slices.Clone(*c), func(claim Claim) bool { return claim.RunID == runID })
}

// ListAhead returns the claims that precede the run's, and whether the run has one.
func (c Claims) ListAhead(runID string) (ahead Claims, hasClaim bool) {
	index := c.findIndex(runID)
	return slices.Clone(c[:max(index, 0)]), index >= 0
}

func (c Claims) findIndex(runID string) int {
	return slices.IndexFunc(c, func(claim Claim) bool { return claim.RunID == runID })
}
