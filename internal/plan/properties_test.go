package plan_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/plan"
)

func TestNoDetachIsPlannedUnderAGuestOrAgainstConsent(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		flag := func(name string) bool { return rapid.Bool().Draw(t, name) }
		attached := []cloud.Attachment{{Server: "s", Volume: "v", State: cloud.Attached, Root: flag("root")}}
		state := rapid.SampledFrom([]cloud.ServerState{cloud.Running, cloud.Stopped, cloud.Suspended, cloud.Failed}).Draw(t, "state")
		o := plan.Observation{
			Capabilities: allCapabilities,
			Server:       cloud.Server{ID: "s", State: state, Attachments: attached},
			Volumes:      []cloud.Volume{{ID: "v", State: cloud.VolumeReady, Attachments: attached}},
		}
		hasLocalDisks := flag("local")
		if hasLocalDisks {
			o.Constraints.Findings = []cloud.Finding{{Code: cloud.LocalDisksErasedOnStop}}
		}
		request := &api.DetachRequest{
			AllowStop: flag("allow"), AssumeUnmounted: flag("assume"), Force: flag("force"), DiscardLocalDisks: flag("discard"),
		}

		var layout guest.Layout
		if flag("mounted") {
			layout.Entries = []guest.Entry{{Volume: "v", Target: "/data"}}
		}
		if flag("no channel") {
			o.NoChannel = "there is none"
		}

		p, err := runPlanner(plan.ForDetach, request, &o, guest.Response{Layout: layout})

		if err != nil {
			require.Contains(t, []fault.Code{fault.Invalid, fault.Conflict, fault.NeedsStop, fault.WouldLoseData, fault.GuestBusy}, fault.CodeOf(err))
			return
		}
		stops, releases := hasStep[plan.StopServer](p), hasStep[plan.ReleaseVolumes](p)
		require.False(t, attached[0].Root)
		require.Contains(t, []cloud.ServerState{cloud.Running, cloud.Stopped}, state)
		if state == cloud.Running && o.NoChannel == "" {
			require.True(t, releases && !stops)
			require.False(t, request.GetAssumeUnmounted() && len(layout.Entries) > 0)
		} else if state == cloud.Running {
			require.True(t, stops || request.GetAssumeUnmounted())
		}
		require.Equal(t, stops, hasStep[plan.RestartServer](p))
		if stops {
			require.Equal(t, cloud.Running, state)
			require.Equal(t, []string{"s"}, p.StoppableServers)
		}
		if len(p.StoppableServers) > 0 {
			require.True(t, request.GetAllowStop())
			require.True(t, !hasLocalDisks || request.GetDiscardLocalDisks())
		}
	})
}

func TestNoTwoVolumesAreGivenTheSameDevice(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		request, o := &api.AttachRequest{}, &plan.AttachObservation{Server: cloud.Server{ID: "s", State: cloud.Running}}
		for i := range rapid.IntRange(1, 12).Draw(t, "volumes") {
			request.Volumes = append(request.Volumes, &api.AttachVolume{})
			o.Volumes = append(o.Volumes, cloud.Volume{ID: fmt.Sprint("v", i), State: cloud.VolumeReady})
		}
		for i := range rapid.IntRange(0, 60).Draw(t, "free") {
			o.Preview.FreeDevices = append(o.Preview.FreeDevices, fmt.Sprint("d", i))
		}

		p, err := plan.ForAttach(request, o, origin)

		require.Equal(t, len(o.Preview.FreeDevices) < len(o.Volumes), err != nil)
		var names []string
		for _, placement := range findAction[plan.AttachVolumes](p).Placements {
			names = append(append(names, placement.Device), placement.SpareDevices...)
		}
		require.Subset(t, o.Preview.FreeDevices, names)
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(names))), len(names))
	})
}

func TestMisleadingStatus_DoneMeansThatBothServicesAgree(t *testing.T) {
	t.Parallel()
	attached := []cloud.Attachment{{Server: "s", Volume: "v", State: cloud.Attached}}
	observe := func(byServer, byVolume []cloud.Attachment) *plan.Observation {
		return &plan.Observation{
			Server:  cloud.Server{ID: "s", State: cloud.Running, Attachments: byServer},
			Volumes: []cloud.Volume{{ID: "v", State: cloud.VolumeReady, Attachments: byVolume}},
		}
	}
	assert.NotEmpty(t, plan.FindTransition(observe(attached, nil)))
	assert.NotEmpty(t, plan.FindTransition(observe(nil, attached)))
	assert.Empty(t, plan.FindTransition(observe(attached, attached)))
	assert.Empty(t, plan.FindTransition(observe(nil, nil)))
}
