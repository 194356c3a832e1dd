package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/local"
	"github.com/berth/berth/internal/sim"
)

// prepareFailover saves the mounts of the request's server, and then hangs that server.
func prepareFailover(ctx context.Context, c *local.Cloud, caller berthClient, request *api.FailoverInstanceRequest) error {
	if err := caller.send(ctx, &api.SaveMountsRequest{Cloud: request.GetCloud(), Server: request.GetServer()}); err != nil {
		return fmt.Errorf("save the mounts: %w", err)
	}
	return c.HangServer(request.GetServer())
}

// measureFailoverOutage returns the time from start, when the server is already down, to the mount, and the part of it with no
// change in progress. Like findOutage, it omits snapshots. Both results are zero unless a guest command follows the last attach.
func measureFailoverOutage(changes []sim.Change, start time.Time) (outage, added time.Duration) {
	var mountEnd time.Time
	for _, change := range slices.Backward(changes) {
		if change.Op == sim.OpCommand {
			mountEnd = change.End
		} else if change.Op == sim.OpAttach {
			break
		}
	}
	if mountEnd.IsZero() {
		return 0, 0
	}
	outage = mountEnd.Sub(start)
	return outage, outage - computeBusyTime(cloud.FilterSlice(changes, func(c sim.Change) bool { return c.Op != sim.OpSnapshot }), mountEnd)
}
