package plan_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

// observeFailover returns the server "a", whose saved mounts have the volume "v" at /data.
func observeFailover() *plan.FailoverObservation {
	o := &plan.FailoverObservation{ReplaceObservation: *observeReplace()}
	o.Capabilities = append(slices.Clone(allCapabilities), cloud.CanFailOver)
	o.Server.Tags = plan.SavedMounts{Volumes: []string{"v"}, Layout: mountedAtData.Layout}.EncodeTags()
	return o
}

func addStandby(o *plan.FailoverObservation) {
	o.Standby = &plan.AttachObservation{Observation: observeServer("b", false)}
}

func TestForFailover(t *testing.T) {
	t.Parallel()
	type request = *api.FailoverInstanceRequest
	type observation = *plan.FailoverObservation
	const (
		record, removeRecord = "record the volumes of a in its tags", "remove the record from a"
		fence, awaitFence    = "fence a with a forced stop", "wait until the cloud reports a off"
		launch, awaitLaunch  = "launch the new server (image i2, type t)", "wait until the new server runs"
	)
	listTakeover := func(server string, extraSteps ...string) []string {
		return slices.Concat([]string{
			"move v from a to " + server, "mount /data on " + server,
			"save the mounts of v in the tags of " + server, "record in the tags of a that " + server + " has taken over", "check that a has no other volume",
		}, extraSteps, []string{"wait until the snapshots are complete", "keep a, stopped", "let the snapshots expire in 168h"})
	}
	toNewServer := listTakeover(plan.NewServer, "check that no second server was launched")
	for name, c := range map[string]struct {
		adjust          func(request, observation)
		steps, rollback []string
	}{
		"to a new server": {
			adjust: func(request, observation) {},
			steps:  append([]string{record, commit, fence, launch, awaitFence, "snapshot v", awaitLaunch}, toNewServer...), rollback: []string{removeRecord},
		},
		"from a server in error": {
			adjust: func(_ request, o observation) { o.Server.State = cloud.Failed },
			steps:  append([]string{commit, fence, awaitFence, record, launch, "snapshot v", awaitLaunch}, toNewServer...),
		},
		"to a stopped standby": {
			adjust: func(_ request, o observation) {
				addStandby(o)
				o.Standby.Server.State = cloud.Stopped
			},
			steps: append([]string{record, commit, fence, "tell b to start", awaitFence, "snapshot v", "start b"}, listTakeover("b")...), rollback: []string{removeRecord},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, o := &api.FailoverInstanceRequest{}, observeFailover()
			c.adjust(r, o)
			p, err := runPlanner(plan.ForFailover, r, o, mountedAtData)
			require.NoError(t, err)
			steps, rollback := outlinePlan(p)
			assert.Equal(t, c.steps, steps)
			assert.Equal(t, c.rollback, rollback)
		})
	}
}

func TestForFailoverRefuses(t *testing.T) {
	t.Parallel()
	addConstraint := func(code cloud.FindingCode) func(*plan.FailoverObservation) {
		return func(o *plan.FailoverObservation) {
			o.Constraints.Findings = []cloud.Finding{{Code: code, Related: "group"}}
		}
	}
	for expected, c := range map[string]struct {
		adjust func(*plan.FailoverObservation)
		code   fault.Code
	}{
		"Auto Scaling group": {func(o *plan.FailoverObservation) {
			o.Server.State = cloud.Stopped
			addConstraint(cloud.AutoScalingGroupMember)(o)
		}, fault.Conflict},
		"would recreate it":          {addConstraint(cloud.ManagedGroupMember), fault.Conflict},
		"discard_local_disks":        {addConstraint(cloud.LocalDisksErasedOnStop), fault.WouldLoseData},
		"has no saved mount for v":   {func(o *plan.FailoverObservation) { o.Server.Tags = nil }, fault.Conflict},
		"mounted in memory":          {func(o *plan.FailoverObservation) { o.Server.State = cloud.Suspended }, fault.Conflict},
		"does not support failovers": {func(o *plan.FailoverObservation) { o.Capabilities = allCapabilities }, fault.Invalid},
		"spot_pricing in allow_loss": {func(o *plan.FailoverObservation) { o.Preview.Findings = []cloud.Finding{{Code: cloud.SpotPricingLost}} }, fault.Conflict},
		"has moved the volumes of": {func(o *plan.FailoverObservation) {
			addUnfinishedReplace(&o.ReplaceObservation)
			o.Capabilities = append(slices.Clone(allCapabilities), cloud.CanFailOver)
		}, fault.Conflict},
		"for server b, it has no agent": {func(o *plan.FailoverObservation) {
			addStandby(o)
			o.Standby.NoChannel = "it has no agent"
		}, fault.Invalid},
	} {
		t.Run(expected, func(t *testing.T) {
			o := observeFailover()
			c.adjust(o)
			_, err := runPlanner(plan.ForFailover, &api.FailoverInstanceRequest{}, o, mountedAtData)
			require.ErrorContains(t, err, expected)
			assert.Equal(t, c.code, fault.CodeOf(err))
		})
	}
}

func TestForFailoverTouchesNoVolumeBeforeTheFenceAndNeverRollsBack(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		o := observeFailover()
		o.Server.State = rapid.SampledFrom([]cloud.ServerState{cloud.Running, cloud.Stopped, cloud.Stopping, cloud.Failed, cloud.Working}).Draw(t, "state")
		if rapid.Bool().Draw(t, "has standby") {
			addStandby(o)
			o.Standby.Server.State = rapid.SampledFrom([]cloud.ServerState{cloud.Running, cloud.Stopped, cloud.Starting}).Draw(t, "standby state")
		}
		if rapid.Bool().Draw(t, "has address") {
			o.Preview.Addresses = []cloud.Address{{ID: "ip", Kind: rapid.SampledFrom([]cloud.AddressKind{cloud.PublicAddress, cloud.SecondaryAddress}).Draw(t, "kind")}}
		}
		request := &api.FailoverInstanceRequest{WithoutGuest: rapid.Bool().Draw(t, "without guest"), SkipSnapshot: rapid.Bool().Draw(t, "skip snapshot")}

		p, err := runPlanner(plan.ForFailover, request, o, mountedAtData)

		require.NoError(t, err)
		kinds := cloud.MapSlice(p.Steps, func(step plan.Step) plan.Kind { return step.Kind })
		require.LessOrEqual(t, p.CommitIndex, slices.Index(kinds, plan.BeginFence{}.Kind()))
		require.Subset(t, []plan.Kind{plan.WriteRecord{}.Kind(), plan.BeginFence{}.Kind(), plan.LaunchServer{}.Kind(), plan.BeginRestart{}.Kind()},
			kinds[:slices.Index(kinds, plan.AwaitFence{}.Kind())])
		require.Equal(t, !request.GetWithoutGuest(), hasStep[plan.MountVolumes](p))
		for _, step := range p.Steps {
			require.False(t, step.Server == "a" && slices.Contains([]plan.Kind{plan.StartServer{}.Kind(), plan.DeleteServer{}.Kind()}, step.Kind), step.Title)
		}
	})
}
