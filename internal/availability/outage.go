package availability

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
)

// Cause is why a member is unavailable. Its values are stored in histories.
type Cause string

// The causes.
const (
	// Down means that the cloud reports the member stopped, suspended, failed or deleted.
	Down Cause = "down"
	// Unfinished means that an operation has taken it out of service, and has not finished.
	Unfinished Cause = "unfinished"
	// FailsTargetCheck means that it fails the check of a load balancer.
	FailsTargetCheck Cause = "target_check"
	// FailsHealthCheck means that it fails one of the request's health checks.
	FailsHealthCheck Cause = "health_check"
	// Claimed means that an operation may take it out of service at any moment.
	Claimed Cause = "claimed"
	// Recorded means that it has the record of an unfinished operation, which may have taken it out of service.
	Recorded Cause = "recorded"
	// Unknown means that its state is changing, or cannot be determined.
	Unknown Cause = "unknown"
)

// IsConfirmed reports whether the member is known to be out of service, so that an operation on it need not wait.
// Any other cause only blocks operations on the other members, because the member may still be serving.
func (c Cause) IsConfirmed() bool { return c != "" && c != Claimed && c != Recorded && c != Unknown }

// Outage is a member that is unavailable. The zero value stands for one that is available.
type Outage struct {
	// Server is empty if the group as a whole cannot be read.
	Server string `json:"server,omitempty"`
	Name   string `json:"name,omitempty"`
	Cause  Cause  `json:"cause"`
	// Reason completes a sentence whose subject is the member.
	Reason string `json:"reason"`
	// Operation is the workflow ID behind a claim or a record.
	Operation string `json:"operation,omitempty"`
}

// NewOutage returns an outage of the server, with a formatted reason.
func NewOutage(server cloud.Server, cause Cause, format string, args ...any) Outage {
	return Outage{Server: server.ID, Name: cloud.SanitizeText(server.OriginalName()), Cause: cause, Reason: cloud.SanitizeText(fmt.Sprintf(format, args...))}
}

// FindOutage returns the server's outage, or the zero value.
func FindOutage(outages []Outage, serverID string) Outage {
	if index := slices.IndexFunc(outages, func(o Outage) bool { return o.Server == serverID }); index >= 0 {
		return outages[index]
	}
	return Outage{}
}

// DescribeOutages names the group, and the first few of its unavailable members with their reasons.
func (g Group) DescribeOutages(outages []Outage) string {
	const maxNamedCount = 10
	clauses := cloud.MapSlice(outages[:min(len(outages), maxNamedCount)], func(o Outage) string {
		if o.Name == "" || o.Name == o.Server {
			return cmp.Or(o.Server, "the members") + " " + o.Reason
		}
		return o.Name + " (" + o.Server + ") " + o.Reason
	})
	if len(outages) > maxNamedCount {
		clauses = append(clauses, "more members are unavailable")
	}
	return g.Title() + ": " + strings.Join(clauses, "; ")
}

// ClassifyServer returns the outage that the cloud's state of a server shows. A server that a read has omitted has no State.
func ClassifyServer(server cloud.Server) Outage {
	unfinished := plan.ListUnfinishedOperations("", server)
	switch {
	case server.State == cloud.Deleting:
		return NewOutage(server, Down, "is deleted")
	case server.State == cloud.Stopped || server.State == cloud.Suspended || server.State == cloud.Failed:
		return NewOutage(server, Down, "is %s", server.State)
	case server.State == "":
		return NewOutage(server, Unknown, "is listed, but cannot be read")
	case server.State != cloud.Running && !plan.HasBegunOutage(server):
		return NewOutage(server, Unknown, "is in transition (%s)", cmp.Or(server.Detail, string(server.State)))
	case len(unfinished) == 0:
		return Outage{}
	}
	outage := NewOutage(server, Recorded, "has the record of an unfinished operation (%s)", cmp.Or(unfinished[0].GetOperation(), "damaged"))
	if outage.Operation = unfinished[0].GetOperation(); plan.HasBegunOutage(server) {
		outage.Cause = Unfinished
	}
	return outage
}

// IsRetired reports whether berth has kept or fenced the server, which is then no member of any group.
func IsRetired(server cloud.Server) bool { return server.Tags[plan.ReplacedByTag] != "" }

// GroupState is what is known about a group before any check has run.
type GroupState struct {
	// Servers are all that have the group's tag.
	Servers []cloud.Server
	// Claims are those of other operations.
	Claims Claims
	// OwnServers are the IDs of the servers that the asking operation takes out of service. They are not counted.
	OwnServers []string
	// IgnoresReservations makes a member with a reserved claim count only if it is unavailable for another cause.
	IgnoresReservations bool
}

// ListOutages returns one outage for each member that the claims or the cloud show as unavailable, and the remaining members, which need checks.
func (c GroupState) ListOutages() (outages []Outage, unchecked []cloud.Server) {
	byID := map[string]cloud.Server{}
	for _, server := range c.Servers {
		byID[server.ID] = server
	}
	isCounted, isClaimed := map[string]bool{}, map[string]bool{}
	// Operations that have written their records would block each other forever, so they check each other's members instead.
	ignoresRecords := c.IgnoresReservations
	for _, id := range c.OwnServers {
		isCounted[id], isClaimed[id], ignoresRecords = true, true, ignoresRecords || ClassifyServer(byID[id]).Cause == Recorded
	}
	for _, claim := range c.Claims {
		for _, id := range claim.Servers {
			if isClaimed[id] = true; !isCounted[id] && (!claim.IsReserved || !c.IgnoresReservations) {
				// A claim counts even once its server is deleted or kept, because it covers the successor.
				server := byID[id]
				server.ID, isCounted[id] = id, true
				outage := NewOutage(server, Claimed, "is taken out of service by operation %s", claim.Operation)
				outage.Operation = claim.Operation
				outages = append(outages, outage)
			}
		}
	}
	for _, server := range c.Servers {
		predecessorID := server.Tags[plan.ReplacesTag]
		if isCounted[server.ID] || IsRetired(server) || isClaimed[predecessorID] || isPendingSuccessor(server, byID[predecessorID]) {
			continue
		}
		if outage := ClassifyServer(server); outage.Cause != "" && (outage.Cause != Recorded || !ignoresRecords) {
			outages = append(outages, outage)
		} else {
			unchecked = append(unchecked, server)
		}
	}
	return outages, unchecked
}

// isPendingSuccessor reports whether a replace has launched the server, and has either not
// finished, or rolled back and kept it stopped. Its predecessor is then still the member.
func isPendingSuccessor(server, predecessor cloud.Server) bool {
	return !predecessor.IsDeleted() && !IsRetired(predecessor) && (plan.HasRecord(predecessor) || server.State == cloud.Stopped)
}
