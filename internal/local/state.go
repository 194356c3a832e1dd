package local

import "github.com/berth/berth/internal/sim"

// CountCalls returns the number of calls of kind op that the cloud has received, including those that it rejected.
func (c *Cloud) CountCalls(op sim.Op) (callCount int) {
	for _, call := range c.ListCalls() {
		if call.Op == op {
			callCount++
		}
	}
	return callCount
}

// ListLiveServers returns the IDs of the servers that are not deleted.
func (c *Cloud) ListLiveServers() (serverIDs []string) {
	for _, server := range c.ConsistentView().ListServers() {
		if server.State != sim.Deleted {
			serverIDs = append(serverIDs, server.ID)
		}
	}
	return serverIDs
}
