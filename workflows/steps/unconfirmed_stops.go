package steps

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
)

// UnconfirmedStops tracks the stops that got no response. One may arrive after the
// operation has started its server again and ended, and only `berth doctor` can then notice.
type UnconfirmedStops struct {
	// OnChange, if set, receives the IDs of the servers that had such a stop and are meant to run.
	OnChange func(ctx workflow.Context, serverIDs []string)

	// affectedIDs are all servers with such a stop, and runningIDs those of them that are meant to run.
	affectedIDs, runningIDs []string
}

func (u *UnconfirmedStops) setMeantToRun(ctx workflow.Context, serverID string, isMeantToRun bool) {
	if !slices.Contains(u.affectedIDs, serverID) || slices.Contains(u.runningIDs, serverID) == isMeantToRun {
		return
	}
	if u.runningIDs = slices.DeleteFunc(slices.Clone(u.runningIDs), func(id string) bool { return id == serverID }); isMeantToRun {
		u.runningIDs = append(u.runningIDs, serverID)
	}
	if u.OnChange != nil {
		u.OnChange(ctx, u.runningIDs)
	}
}

// sendStop asks the step's server to stop, and tracks any attempt with an unknown outcome.
func (r *run) sendStop(ctx workflow.Context) error {
	pendingUntil := r.sender.PendingUntil
	err := r.sender.Send(ctx, activities.StopServer, r.newPowerScope(cloud.Stopped))
	if r.sender.PendingUntil.After(pendingUntil) {
		r.UnconfirmedStops.affectedIDs = append(r.UnconfirmedStops.affectedIDs, r.server)
	}
	// After a temporary stop the mutex starts the server, even if this operation is terminated.
	r.UnconfirmedStops.setMeantToRun(ctx, r.server, r.getPower(r.server).isRestartPending())
	return err
}
