//go:build e2e

package real_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/instanceactions"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/e2e/openstack/testproject"
	"github.com/berth/berth/tools/tofu"
)

const attachmentsStack = `terraform {
  required_providers {
    openstack = { source = "hashicorp/openstack" }
  }
}

variable "server" { type = string }
variable "volumes" { type = string }

resource "openstack_compute_volume_attach_v2" "data" {
  for_each    = toset(compact(split(",", var.volumes)))
  instance_id = var.server
  volume_id   = each.key
}
`

// timedChange is one attach or detach of several volumes.
type timedChange struct {
	// elapsed is the caller's wait, and nova the time during which Nova had at least one action in progress.
	elapsed, nova time.Duration
}

func (c timedChange) getAddedTime() time.Duration { return c.elapsed - c.nova }

// testBesideOpenTofu reports how long berth and OpenTofu's provider take for the same attaches and detaches. It asserts only their results.
func (f *fixture) testBesideOpenTofu(t *testing.T) {
	const maxVolumeCount = 8
	workspace, err := tofu.NewWorkspace("../../.tools/peers", listOpenStackVariables()...)
	require.NoError(t, err)
	defer workspace.Close()
	require.NoError(t, workspace.WriteFile("main.tf", attachmentsStack))
	workspace.SetVariable("server", f.primary)
	applyVolumes := func(volumeIDs ...string) time.Duration {
		workspace.SetVariable("volumes", strings.Join(volumeIDs, ","))
		log, err := workspace.RunJSON(f.ctx, "apply", "-auto-approve")
		require.NoError(t, err)
		return log.ApplyDuration()
	}
	runBerth := func(verb string, args ...string) time.Duration {
		start := time.Now()
		f.berth.runOperation(t, verb, f.primary, args...)
		return time.Since(start)
	}
	var allIDs []string
	for index := range maxVolumeCount {
		allIDs = append(allIDs, f.project.createVolume(t, "blank-"+strconv.Itoa(index)))
	}

	var report strings.Builder
	table := tabwriter.NewWriter(&report, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "work\tberth takes\tberth adds\tOpenTofu takes\tOpenTofu adds\ttimes as fast\tberth's share of what OpenTofu adds")
	for _, size := range []struct{ volumeCount, roundCount int }{{1, 5}, {maxVolumeCount, 2}} {
		volumeIDs := allIDs[:size.volumeCount]
		var berthAttaches, berthDetaches, peerAttaches, peerDetaches []timedChange
		// The provider does not ask the guest before a detach, so berth is told not to.
		detachArguments := append([]string{"--without-guest", "--assume-unmounted"}, volumeIDs...)
		for range size.roundCount {
			berthAttaches = append(berthAttaches, f.timeChange(t, volumeIDs, f.primary, func() time.Duration { return runBerth("attach", volumeIDs...) }))
			berthDetaches = append(berthDetaches, f.timeChange(t, volumeIDs, "", func() time.Duration { return runBerth("detach", detachArguments...) }))
			peerAttaches = append(peerAttaches, f.timeChange(t, volumeIDs, f.primary, func() time.Duration { return applyVolumes(volumeIDs...) }))
			peerDetaches = append(peerDetaches, f.timeChange(t, volumeIDs, "", func() time.Duration { return applyVolumes() }))
		}
		fmt.Fprintf(table, "attach %d\t%s\n", len(volumeIDs), formatComparison(berthAttaches, peerAttaches))
		fmt.Fprintf(table, "detach %d\t%s\n", len(volumeIDs), formatComparison(berthDetaches, peerDetaches))
	}
	require.NoError(t, table.Flush())
	t.Logf("means:\n%s", &report)
}

// timeChange calls change, which returns its own duration, and checks that the volumes are then on the expected server, or on none.
func (f *fixture) timeChange(t *testing.T, volumeIDs []string, expectedServerID string, change func() time.Duration) timedChange {
	t.Helper()
	earlierCount := len(f.project.listActions(t, f.primary))
	elapsed := change()
	returnedAt := time.Now()
	// The provider may return before its last attaches have ended. The rest of them counts as its time too.
	var unfinishedFor time.Duration
	for _, volumeID := range volumeIDs {
		waitUntil(f.ctx, t, commitInterval, "the change of volume "+volumeID+" has ended", func() bool {
			readAt, status := time.Now(), f.project.getVolume(t, volumeID).Status
			hasEnded := status == "available" || status == "in-use"
			if !hasEnded {
				unfinishedFor = readAt.Sub(returnedAt)
			}
			return hasEnded
		})
		f.project.requireAttachment(t, volumeID, expectedServerID)
	}
	elapsed += unfinishedFor
	actions := f.project.listActions(t, f.primary)
	measured := timedChange{elapsed: elapsed, nova: f.project.measureActions(t, f.primary, actions[:len(actions)-earlierCount])}
	t.Logf("%d volumes took %.2f s, of which %.2f s were Nova's", len(volumeIDs), elapsed.Seconds(), measured.nova.Seconds())
	return measured
}

func formatComparison(own, peer []timedChange) string {
	// The action log has whole seconds, whose rounding errors cancel out in a mean, and not in a median.
	computeMean := func(changes []timedChange, getTime func(timedChange) time.Duration) (mean float64) {
		for _, change := range changes {
			mean += getTime(change).Seconds() / float64(len(changes))
		}
		return mean
	}
	getElapsed := func(c timedChange) time.Duration { return c.elapsed }
	ownElapsed, ownAdded := computeMean(own, getElapsed), computeMean(own, timedChange.getAddedTime)
	peerElapsed, peerAdded := computeMean(peer, getElapsed), computeMean(peer, timedChange.getAddedTime)
	return fmt.Sprintf("%.2f s\t%.2f s\t%.2f s\t%.2f s\t%.1f\t%.2f", ownElapsed, ownAdded, peerElapsed, peerAdded, peerElapsed/ownElapsed, ownAdded/peerAdded)
}

// listActions returns the server's action log, newest first.
func (p *project) listActions(t *testing.T, serverID string) []instanceactions.InstanceAction {
	t.Helper()
	return testproject.ListAll(t, instanceactions.List(p.Nova, serverID, nil), instanceactions.ExtractInstanceActions)
}

// measureActions returns the time during which at least one of the actions, which are newest first, was in progress.
// An action lasts from its start to the end of its last event.
func (p *project) measureActions(t *testing.T, serverID string, actions []instanceactions.InstanceAction) (busy time.Duration) {
	t.Helper()
	var covered time.Time
	for _, action := range slices.Backward(actions) {
		var end time.Time
		waitUntil(p.ctx, t, commitInterval, "action "+action.RequestID+" has ended", func() bool {
			detail, err := instanceactions.Get(p.ctx, p.Nova, serverID, action.RequestID).Extract()
			require.NoError(t, err)
			if len(*detail.Events) > 0 {
				end = (*detail.Events)[0].FinishTime
			}
			return !end.IsZero()
		})
		if action.StartTime.After(covered) {
			covered = action.StartTime
		}
		if end.After(covered) {
			busy, covered = busy+end.Sub(covered), end
		}
	}
	return busy
}
