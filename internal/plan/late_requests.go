package plan

import (
	"fmt"
	"slices"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sanitize"
)

// ListLateLaunches returns the servers that a replace has launched, and that have not taken over although
// that replace has ended. The servers must include the predecessor of each, if that still exists.
func ListLateLaunches(cloudName string, servers []cloud.Server) (found []*api.Leftover) {
	for _, server := range servers {
		predecessorID := server.Tags[ReplacesTag]
		if predecessorID == "" || server.Tags[LaunchTag] == "" || server.Tags[ReplacedByTag] != "" || HasRecord(server) {
			continue
		}
		duplicate, outcome, isConclusive := findServerInUse(server, servers)
		if duplicate.ID == "" {
			continue
		}
		unfinished := &api.Leftover{Server: server.ID, Detail: fmt.Sprintf(
			"it is %s, has the name %q as server %s does, and has the launch tags of a replace of %s, %s. "+
				"Its launch may have arrived late, or someone may have cloned it; to keep a clone, remove its tag %s",
			server.State, server.OriginalName(), duplicate.ID, cloud.SanitizeText(predecessorID), outcome, ReplacesTag)}
		if isConclusive {
			unfinished.Command = "berth destroy --cloud " + sanitize.QuoteShell(cloudName) + " --server " + sanitize.QuoteShell(server.ID)
		} else {
			unfinished.Detail += ". The cloud does not show which of the two is in use, so check that, and give `berth destroy` the ID of the other"
		}
		found = append(found, unfinished)
	}
	return found
}

// findServerInUse returns the server with the same name that is in use instead of launched, if there is one, and the outcome of
// the replace. isConclusive is false if the launched server may be the one in use after all, and so must not be offered for deletion.
func findServerInUse(launched cloud.Server, servers []cloud.Server) (duplicate cloud.Server, outcome string, isConclusive bool) {
	predecessorID, predecessor := launched.Tags[ReplacesTag], cloud.Server{}
	if index := slices.IndexFunc(servers, func(s cloud.Server) bool { return s.ID == predecessorID }); index >= 0 {
		predecessor = servers[index]
	}
	successorID := predecessor.Tags[ReplacedByTag]
	isInUse := func(s cloud.Server) bool { return s.ID == predecessorID }
	switch {
	case HasRecord(predecessor):
		// The replace has not ended, and it deletes a duplicate server itself.
		return duplicate, "", false
	case predecessor.ID == "":
		outcome, isInUse = "which has finished, and only one successor is needed", func(s cloud.Server) bool {
			return s.Tags[ReplacesTag] == predecessorID && countDataVolumes(s) >= countDataVolumes(launched)
		}
	case successorID != "":
		outcome, isInUse = "which has finished with that other server", func(s cloud.Server) bool { return s.ID == successorID }
	default:
		outcome = "which was rolled back"
	}
	for _, s := range servers {
		hasSameName := s.ID != launched.ID && s.OriginalName() == launched.OriginalName() && s.Tags[ReplacedByTag] == ""
		if hasSameName && isInUse(s) && (duplicate.ID == "" || countDataVolumes(s) > countDataVolumes(duplicate)) {
			duplicate = s
		}
	}
	// The server with more data volumes is in use. If both have equally many, the predecessor's tags decide, unless only the launched server runs.
	surplus := countDataVolumes(duplicate) - countDataVolumes(launched)
	hasTagEvidence := predecessor.ID != "" && (duplicate.State == cloud.Running || launched.State != cloud.Running)
	return duplicate, outcome, surplus > 0 || surplus == 0 && hasTagEvidence
}

func countDataVolumes(server cloud.Server) int { return len(server.DataAttachments()) }

// DescribeLateStop returns the doctor's report for a server that an operation left running after a stop without
// a response. It returns nil if the server is not stopped, or is meant to be stopped. formatter may be nil.
func DescribeLateStop(server cloud.Server, operationID string, formatter cloud.CommandFormatter) *api.Leftover {
	if server.State != cloud.Stopped || server.Tags[ReplacedByTag] != "" || HasRecord(server) {
		return nil
	}
	unfinished := &api.Leftover{
		Server: server.ID, Operation: operationID,
		Detail: "it is stopped, although an operation left it running after a stop that got no response. " +
			"That stop may have arrived late, or someone may have stopped it on purpose",
	}
	if formatter != nil {
		unfinished.Command = formatter.FormatStartCommand(server)
	}
	return unfinished
}
