package plan_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

func observeResize() *plan.ReplaceObservation {
	o := observeReplace()
	o.Server.Type, o.Preview.Differs, o.ResizePreview = "small", false, cloud.LaunchPreview{Type: "large", Differs: true}
	o.Capabilities = append(slices.Clone(allCapabilities), cloud.CanResize)
	return o
}

func TestForReplaceResizesInPlace(t *testing.T) {
	t.Parallel()
	type request = *api.ReplaceInstanceRequest
	type observation = *plan.ReplaceObservation
	const (
		record, removeRecord = "record the volumes of a in its tags", "remove the record from a"
		resize, resizeBack   = "change the type of a to large", "change the type of a back to small"
		release, snapshot    = "release /data on a", "snapshot v, root"
		mount, remount       = "mount /data on a", "mount /data on a again"
		verify, confirm      = "check that a runs with its volumes", "confirm the resize of a"
		awaitSnapshots       = "wait until the snapshots are complete"
		reattach             = "attach v to a again"
		releaseAgain         = "release the volumes on a"
	)
	addEnding := func(steps ...string) []string {
		steps = append(steps, "record in the tags of a that a has taken over", commit)
		if slices.Contains(steps, mount) {
			steps = append(steps, "save the mounts of v in the tags of a")
		}
		return append(steps, "let the snapshots expire in 168h", removeRecord)
	}
	makeRevertible := func(o observation) { o.Capabilities = append(o.Capabilities, cloud.CanRevertResize) }
	for name, c := range map[string]planCase[request, observation]{
		"through the guest": {
			adjust:   func(request, observation) {},
			steps:    addEnding(record, release, "stop a", snapshot, resize, "start a", mount, verify, awaitSnapshots),
			rollback: []string{releaseAgain, "stop a", resizeBack, reattach, "start a", remount, removeRecord},
		},
		"without a channel": {
			adjust:   func(_ request, o observation) { o.NoChannel = "none" },
			steps:    addEnding(record, "stop a", snapshot, resize, "start a", verify, awaitSnapshots),
			rollback: []string{"stop a", resizeBack, reattach, "start a", removeRecord},
		},
		"a stopped server is never started": {
			adjust: func(r request, o observation) {
				r.Health, o.Server.State = []*api.HealthCheck{{Tcp: "1"}}, cloud.Stopped
			},
			steps:    addEnding(record, snapshot, resize, awaitSnapshots),
			rollback: []string{resizeBack, reattach, "stop a", removeRecord},
		},
		"the confirmation follows the health checks": {
			adjust: func(r request, o observation) {
				r.Health = []*api.HealthCheck{{Tcp: "1"}}
				makeRevertible(o)
			},
			steps:    addEnding(record, release, snapshot, resize, mount, verify, "wait until a passes TCP port 1", confirm, awaitSnapshots),
			rollback: []string{releaseAgain, resizeBack, reattach, "start a", remount, removeRecord},
		},
		"no tag is written while an earlier resize is unconfirmed": {
			adjust: func(_ request, o observation) {
				makeRevertible(o)
				o.NoChannel, o.Server.Type, o.Server.HasUnconfirmedResize = "none", "large", true
				o.Server.Tags = plan.Record{Token: "earlier", Running: true, InPlace: &plan.InPlace{OldType: "small", Type: "large", Digest: o.Digest, Old: plan.GetRoot(o.Server)}}.EncodeTags()
			},
			steps:    addEnding(snapshot, resize, verify, confirm, awaitSnapshots),
			rollback: []string{resizeBack, reattach, "start a", removeRecord},
		},
		"someone else's resize is unconfirmed": {adjust: func(_ request, o observation) { o.Server.HasUnconfirmedResize = true }, code: fault.Conflict},
		"an incompatible type": {
			adjust: func(_ request, o observation) { o.ResizePreview.AddFindings(newFinding(cloud.TypeIncompatible)) },
			code:   fault.Invalid,
		},
		"no resizes on this cloud": {adjust: func(_ request, o observation) { o.Capabilities = allCapabilities }, code: fault.Invalid},
		"up to date":               {adjust: func(_ request, o observation) { o.ResizePreview.Differs = false }, steps: []string{commit}},
	} {
		t.Run(name, func(t *testing.T) {
			r, o := &api.ReplaceInstanceRequest{Type: "large"}, observeResize()
			c.adjust(r, o)
			p, err := runPlanner(plan.ForReplace, r, o, mountedAtData)
			c.assertPlan(t, p, err)
		})
	}
}

func TestANewTypeAloneContinuesAnUnfinishedLaunchWithoutConsent(t *testing.T) {
	t.Parallel()
	o := observeReplace()
	addUnfinishedReplace(o)

	p, err := runPlanner(plan.ForReplace, &api.ReplaceInstanceRequest{Type: "t"}, o, mountedAtData)

	require.NoError(t, err)
	assert.Equal(t, "b", p.Successor)
	assert.Contains(t, p.Titles(), "delete a")
}
