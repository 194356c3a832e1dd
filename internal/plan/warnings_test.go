package plan_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
)

// These tests cover the warnings that the planner derives itself. They compare whole sentences, because an approval does.

func TestReplaceWarnings(t *testing.T) {
	t.Parallel()
	type request = *api.ReplaceInstanceRequest
	type observation = *plan.ReplaceObservation
	for expected, adjust := range map[string]func(request, observation){
		"The server is stopped, so berth cannot learn its mounts. The new one must mount the volumes itself.": func(_ request, o observation) {
			o.Server.State, o.NoChannel = cloud.Stopped, "it has no agent"
		},
		"For server a, it has no agent. It is stopped instead, and the new one must mount the volumes itself.": func(_ request, o observation) {
			o.NoChannel = "it has no agent"
		},
		"The server gets no new requests from its load balancers while they drain it, and until they find it healthy.": func(_ request, o observation) {
			o.Preview.Memberships = []cloud.Membership{{Group: "web"}}
		},
		"The cloud picks device names. The volumes keep their order, and their names unless there was a gap.": func(_ request, o observation) {
			o.Properties.AssignsDeviceNames = true
		},
		"The old root volume root stays, since it has a snapshot. Delete both when you no longer need them.": func(_ request, o observation) {
			o.Preview.SnapshotPinsRoot = true
		},
		"The user data runs at the new server's first boot, before or while the volumes are attached. " +
			"It must not expect them, and must not format a disk that it finds.": func(_ request, o observation) {
			o.Preview.HasUserData = true
		},
		"In place, the server keeps its user data.": func(r request, o observation) {
			r.Strategy, r.WithoutUserData, o.Properties.RootSwap = api.StrategyInPlace, true, cloud.SwapsLive
		},
		"With no snapshot, all that is on the root disk is lost, even in a rollback.": func(r request, o observation) {
			r.Strategy, r.SkipSnapshot, o.Properties.RootSwap = api.StrategyInPlace, true, cloud.Overwrites
		},
		"The old root volume root stays. Delete it when you no longer need it.": func(r request, o observation) {
			r.Strategy, r.KeepOld, o.Properties.RootSwap = api.StrategyInPlace, true, cloud.SwapsLive
		},
	} {
		r, o := &api.ReplaceInstanceRequest{Image: "i2"}, observeReplace()
		o.Properties.AssignsDeviceNames = false
		adjust(r, o)

		p, err := runPlanner(plan.ForReplace, r, o, mountedAtData)

		require.NoError(t, err, expected)
		const rootDisk = "The new root disk comes from image i2, so the files on the root disk of a are not carried over."
		assert.ElementsMatch(t, []string{expected, rootDisk}, p.Warnings)
	}
}

func TestAStopThatMayCutThePowerIsReportedOnlyWithoutAChannel(t *testing.T) {
	t.Parallel()
	for _, noChannel := range []string{"", "it has no agent"} {
		p, err := planReplace(func(o *plan.ReplaceObservation) { o.Properties.StopMayCutPower, o.NoChannel = true, noChannel })

		require.NoError(t, err)
		assert.Equal(t, noChannel != "", strings.Contains(strings.Join(p.Warnings, " "), "cuts the power"))
	}
}

func TestDetachWarnings(t *testing.T) {
	t.Parallel()
	const fstabRisk = " A line there for a detached volume, unless it has nofail, stops the next boot."
	for expected, adjust := range map[string]func(*plan.Observation){
		"The server is stopped, so its fstab stays as it is." + fstabRisk:      func(o *plan.Observation) { o.Server.State = cloud.Stopped },
		"For server a, it has no agent. Its fstab stays as it is." + fstabRisk: func(o *plan.Observation) { o.NoChannel = "it has no agent" },
		"Volume v stays attached to another server, b.": func(o *plan.Observation) {
			o.Server, o.Volumes = observeServer("a", false).Server, observeServer("b", true).Volumes
		},
	} {
		o := new(observeServer("a", true))
		adjust(o)

		p, err := runPlanner(plan.ForDetach, &api.DetachRequest{AllowStop: true}, o, mountedAtData)

		require.NoError(t, err, expected)
		assert.Equal(t, []string{expected}, p.Warnings)
	}
}

func TestAMoveWarnsOfATargetThatCannotMount(t *testing.T) {
	t.Parallel()
	o := &plan.MoveObservation{Observation: observeServer("a", true), Target: plan.AttachObservation{Observation: observeServer("b", false)}}
	o.Target.NoChannel = "it has no agent"

	p, err := runPlanner(plan.ForMove, &api.MoveRequest{}, o, mountedAtData)

	require.NoError(t, err)
	assert.Equal(t, []string{"For server b, it has no agent. The volumes are not mounted there."}, p.Warnings)
}

func TestDestroyWarnings(t *testing.T) {
	t.Parallel()
	for expected, adjust := range map[string]func(*cloud.Server){
		`There is no server "db", so none is deleted.`:  func(s *cloud.Server) { *s = cloud.Server{} },
		"The root volume root stays, as its flag says.": func(s *cloud.Server) { s.Attachments[0].DeleteWithServer = false },
	} {
		o := &plan.DestroyObservation{Observation: observeServer("a", false)}
		adjust(&o.Server)

		p, err := plan.ForDestroy(&api.DestroyRequest{Server: "db"}, o, origin)

		require.NoError(t, err, expected)
		assert.Equal(t, []string{expected}, p.Warnings)
	}
}
