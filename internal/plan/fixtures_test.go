package plan_test

import (
	"encoding/json"
	"slices"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/plan"
)

var (
	origin = plan.Origin{Operation: "operation", Token: "token"}
	// allCapabilities leaves out renaming, which changes the order of a replace.
	allCapabilities = cloud.Capabilities{
		cloud.CanLaunch, cloud.CanDeleteServers, cloud.CanDeleteVolumes, cloud.CanSnapshot, cloud.CanSwapRoot, cloud.CanForceDetach,
		cloud.CanSetDeleteFlags, cloud.CanProtect, cloud.CanMoveAddresses, cloud.CanMoveInterfaces, cloud.CanBalanceLoad, cloud.CanLocateGuests,
	}
	// mountedAtData is the response of a guest that has the volume "v" at /data, or that could mount it there.
	mountedAtData = guest.Response{Layout: guest.Layout{Entries: []guest.Entry{{Volume: "v", Target: "/data"}}}, Due: []string{"v"}}
)

// observeServer returns a running server with a root volume and a channel, and the volume "v".
func observeServer(id string, hasVolume bool) plan.Observation {
	o := plan.Observation{
		Capabilities: allCapabilities, Properties: cloud.Properties{Provider: "test", AssignsDeviceNames: true, MaxConcurrentChanges: 1},
		Server: cloud.Server{ID: id, Name: "db", State: cloud.Running, Attachments: []cloud.Attachment{
			{Server: id, Volume: "root", State: cloud.Attached, Root: true, DeleteWithServer: true},
		}},
		Volumes: []cloud.Volume{{ID: "v", State: cloud.VolumeReady}},
	}
	if attachment := (cloud.Attachment{Server: id, Volume: "v", State: cloud.Attached}); hasVolume {
		o.Server.Attachments, o.Volumes[0].Attachments = append(o.Server.Attachments, attachment), []cloud.Attachment{attachment}
	}
	return o
}

// runPlanner runs a planner, and gives each of its guest queries the same response, which has no entries for a query about no disk.
func runPlanner[Request any, Observed plan.Observed](
	decide func(Request, Observed, plan.Origin) (plan.Plan, error), request Request, o Observed, reply guest.Response,
) (plan.Plan, error) {
	for {
		p, err := decide(request, o, origin)
		if err != nil || p.GuestQuery == nil {
			return p, err
		}
		response := reply
		if len(p.GuestQuery.Attachments) == 0 {
			response.Layout.Entries = nil
		}
		plan.SetGuestResponse(o, p.GuestQuery.Server, response, "")
	}
}

// outlinePlan returns the titles of the steps with a line at the commit point, and those of a complete rollback.
func outlinePlan(p plan.Plan) (steps, rollback []string) {
	for _, step := range slices.Backward(p.Steps[:p.CommitIndex]) {
		rollback = append(rollback, plan.Plan{Steps: step.Compensations}.Titles()...)
	}
	return slices.Insert(p.Titles(), p.CommitIndex, commit), rollback
}

const commit = "--- commit"

func hasStep[Action plan.Action](p plan.Plan) bool {
	var action Action
	return slices.ContainsFunc(p.Steps, func(step plan.Step) bool { return step.Kind == action.Kind() })
}

// findAction returns the arguments of the first step of that type, or their zero value.
func findAction[Action plan.Action](p plan.Plan) (action Action) {
	if index := slices.IndexFunc(p.Steps, func(step plan.Step) bool { return step.Kind == action.Kind() }); index >= 0 {
		_ = json.Unmarshal(p.Steps[index].Arguments, &action) // The test's assertions fail on a zero value.
	}
	return action
}
