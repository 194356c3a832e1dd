package plan_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

func observeReplace() *plan.ReplaceObservation {
	return &plan.ReplaceObservation{
		Observation: observeServer("a", true), Digest: "digest", Preview: cloud.LaunchPreview{Image: "i2", Type: "t", Differs: true, FreeTagCount: 50},
	}
}

// addUnfinishedReplace makes the observation that of a replace whose new server "b" has the volume.
func addUnfinishedReplace(o *plan.ReplaceObservation) {
	successor := observeServer("b", true)
	successor.Server.Image, successor.Server.Type, successor.Server.Tags = "i2", "t", cloud.Tags{plan.DigestTag: o.Digest}
	o.Observation, o.Preview = observeServer("a", false), cloud.LaunchPreview{}
	o.Successor, o.Volumes, o.Server.State = &successor.Server, successor.Volumes, cloud.Stopped
	o.Server.Tags = plan.Record{Token: "earlier", Running: true, Volumes: []plan.RecordedVolume{{ID: "v"}}}.EncodeTags()
}

func TestForReplace(t *testing.T) {
	t.Parallel()
	type request = *api.ReplaceInstanceRequest
	type observation = *plan.ReplaceObservation
	const (
		record, removeRecord = "record the volumes of a in its tags", "remove the record from a"
		launch, removeNew    = "launch the new server (image i2, type t)", "remove the new server"
		attach, reattach     = "attach v to the new server", "attach v to a again"
		mount, remount       = "mount /data on the new server", "mount /data on a again"
		verify, release      = "check that the new server runs with its volumes", "release the volumes on the new server"
		awaitSnapshots       = "wait until the snapshots are complete"
		expire               = "let the snapshots expire in 168h"
		commitInPlace        = "record in the tags of a that a has taken over"
		finalizeRoot         = "set the delete flag of the root volume, and note its image"
	)
	takeover := []string{"check that no second server was launched", awaitSnapshots, "record in the tags of a that the new server has taken over", commit}
	ending := slices.Concat(takeover, []string{"save the mounts of v in the tags of the new server", "delete a", expire})
	endingWithoutMounts := slices.Concat(takeover, []string{"delete a", expire})
	for name, c := range map[string]planCase[request, observation]{
		"cold": {
			adjust: func(request, observation) {},
			steps: append([]string{
				record, "release /data on a", "snapshot v, root", "detach v from a", "tell a to stop", launch, attach, mount, verify, "wait until a has stopped",
			}, ending...),
			rollback: []string{release, removeNew, "wait until a has stopped", reattach, "start a", remount, removeRecord},
		},
		"cold without a channel": {
			adjust:   func(_ request, o observation) { o.NoChannel = "none" },
			steps:    append([]string{record, "stop a", "snapshot v, root", "detach v from a", launch, attach, verify}, endingWithoutMounts...),
			rollback: []string{removeNew, reattach, "start a", removeRecord},
		},
		"cold where names are unique and a launch takes volumes": {
			adjust: func(_ request, o observation) {
				o.Capabilities, o.Properties.AttachesVolumesAtLaunch = append(slices.Clone(allCapabilities), cloud.CanRename), true
			},
			steps: append([]string{
				record, "release /data on a", "snapshot v, root", "detach v from a", "stop a", "rename a, so that its name is free", launch, mount, verify,
			}, ending...),
			rollback: []string{release, removeNew, "rename a back to db", reattach, "start a", remount, removeRecord},
		},
		"warm": {
			adjust: func(r request, _ observation) { r.Strategy = api.StrategyWarm },
			steps: append([]string{
				record, launch, "wait until the new server has booted", "wait until cloud-init has ended on the new server",
				"release /data on a", "snapshot v, root", "detach v from a", attach, mount, verify, "stop a",
			}, ending...),
			rollback: []string{release, removeNew, reattach, "start a", remount, removeNew, removeRecord},
		},
		"in place, live": {
			adjust: func(r request, o observation) {
				r.Strategy, o.Properties.RootSwap = api.StrategyInPlace, cloud.SwapsLive
			},
			steps: []string{
				record, "release /data on a", "snapshot v, root", "give a a root disk from i2", "mount /data on a", "check that a runs with its volumes",
				awaitSnapshots, commitInPlace, commit, finalizeRoot, "delete the old root volume root", "save the mounts of v in the tags of a", expire, removeRecord,
			},
			rollback: []string{"release the volumes on a", "give a its old root disk", finalizeRoot, reattach, "start a", remount, removeRecord},
		},
		"in place, stopped": {
			adjust: func(r request, o observation) {
				r.Strategy, r.SkipSnapshot, o.Properties.RootSwap, o.Server.State = api.StrategyInPlace, true, cloud.SwapsStopped, cloud.Stopped
				r.AllowLoss = []string{api.LossMounts}
			},
			steps: []string{
				record, "make a root volume from i2", "detach the root volume root", "attach the new root volume", "start a", "check that a runs with its volumes",
				commitInPlace, commit, finalizeRoot, "stop a, since it was found stopped", "delete the old root volume root", removeRecord,
			},
			rollback: []string{
				"stop a", "detach the new root volume", "attach root to a again", finalizeRoot, reattach, "stop a", "delete the new root volume", removeRecord,
			},
		},
		"cold with every kind of address": {
			adjust: func(_ request, o observation) {
				o.Preview.Addresses = []cloud.Address{
					{ID: "r", IP: "0.0.0.0/0", Kind: cloud.Route}, {ID: "e", IP: "192.0.2.1"},
					{ID: "s", IP: "10.0.0.2", Kind: cloud.SecondaryAddress}, {ID: "p", IP: "10.0.0.1", Kind: cloud.PrimaryAddress},
				}
			},
			steps: append([]string{
				record, "release /data on a", "snapshot v, root", "detach v from a", "stop a", "take 10.0.0.1 from a, for the new server", launch, attach,
				"move 10.0.0.2 to the new server", mount, verify, "move 192.0.2.1 to the new server", "move the route to 0.0.0.0/0 to the new server",
			}, ending...),
			rollback: []string{
				"move the route to 0.0.0.0/0 back", "move 192.0.2.1 back", release, "move 10.0.0.2 back", removeNew, "give 10.0.0.1 back to a",
				reattach, "start a", remount, removeRecord,
			},
		},
		"after a termination": {
			adjust:   func(_ request, o observation) { addUnfinishedReplace(o) },
			steps:    append([]string{record, "snapshot v, root", "detach v from a", launch, attach, verify}, endingWithoutMounts...),
			rollback: []string{removeNew, reattach, "start a", removeRecord},
		},
		"after the commit point": {
			adjust: func(_ request, o observation) {
				addUnfinishedReplace(o)
				o.Server.Tags[plan.CommittedTag] = "b"
			},
			steps: []string{commit, "find the snapshots of the earlier replace", "delete a", expire},
		},
		"up to date": {adjust: func(_ request, o observation) { o.Preview.Differs = false }, steps: []string{commit}},
		"another request is unfinished": {
			adjust: func(_ request, o observation) {
				addUnfinishedReplace(o)
				o.Digest = "other"
			},
			code: fault.Conflict,
		},
		"too few free tags for the record": {adjust: func(_ request, o observation) { o.Preview.FreeTagCount = 2 }, code: fault.Conflict},
		"no snapshots on this cloud": {
			adjust: func(_ request, o observation) {
				o.Capabilities = cloud.FilterSlice(allCapabilities, func(c cloud.Capability) bool { return c != cloud.CanSnapshot })
			},
			code: fault.Invalid,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, o := &api.ReplaceInstanceRequest{Image: "i2"}, observeReplace()
			c.adjust(r, o)
			p, err := runPlanner(plan.ForReplace, r, o, mountedAtData)
			c.assertPlan(t, p, err)
		})
	}
}

func TestAReplaceDeletesNothingOldBeforeItsCommitPointOrWithoutASurvivor(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		drawBool := func(name string) bool { return rapid.Bool().Draw(t, name) }
		request, o := &api.ReplaceInstanceRequest{Image: "i2", KeepOld: drawBool("keep"), SkipSnapshot: drawBool("skip")}, observeReplace()
		request.AllowLoss = []string{api.LossMounts}
		request.Strategy = rapid.SampledFrom([]string{api.StrategyCold, api.StrategyWarm, api.StrategyInPlace}).Draw(t, "strategy")
		o.Properties.RootSwap = rapid.SampledFrom([]cloud.RootSwap{cloud.SwapsLive, cloud.SwapsStopped, cloud.Overwrites}).Draw(t, "swap")
		o.Server.State = rapid.SampledFrom([]cloud.ServerState{cloud.Running, cloud.Stopped}).Draw(t, "state")
		o.NoChannel, o.Properties.AttachesVolumesAtLaunch = rapid.SampledFrom([]string{"", "none"}).Draw(t, "channel"), drawBool("launch takes volumes")

		p, err := runPlanner(plan.ForReplace, request, o, mountedAtData)

		if err != nil {
			require.Equal(t, fault.Invalid, fault.CodeOf(err))
			return
		}
		require.Equal(t, plan.RecordCommit{}.Kind(), p.Steps[p.CommitIndex-1].Kind)
		for index, step := range p.Steps {
			if step.Kind == (plan.DeleteServer{}).Kind() || step.Kind == (plan.DeleteVolumes{}).Kind() {
				require.GreaterOrEqual(t, index, p.CommitIndex)
				require.False(t, request.GetKeepOld())
				require.Equal(t, &plan.Survivor{Server: p.Result.Server, MustRun: o.Server.State == cloud.Running, Volumes: []string{"v"}}, step.Survivor)
			}
			for _, compensation := range step.Compensations {
				require.Less(t, index, p.CommitIndex)
				require.False(t, compensation.Kind == plan.StartServer{}.Kind() && o.Server.State == cloud.Stopped, "a stopped server stays stopped")
				if compensation.Kind == (plan.DeleteLaunched{}).Kind() {
					require.Equal(t, &plan.Survivor{Server: "a"}, compensation.Survivor)
				}
			}
		}
	})
}
