package openstack_test

import (
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/openstacksim"
	"github.com/berth/berth/internal/sim/simtest"
)

// crashes has the ways in which a guest dies, by the status that Nova then shows.
var crashes = map[string]func(*sim.Cloud, string) error{"ACTIVE": (*sim.Cloud).HangServer, "ERROR": (*sim.Cloud).FailServer}

func TestAFenceEndsOnlyWhenTheHostConfirmsIt(t *testing.T) {
	for status, crash := range crashes {
		t.Run(status, func(t *testing.T) {
			f, ctx := newFixture(t, sim.Options{}), t.Context()
			server := f.Cloud.AddServer(sim.Server{})
			require.NoError(t, crash(f.Cloud, server))
			f.Cloud.InjectFault(sim.Fault{Op: sim.OpStop, Kind: sim.Hang, Times: 1})

			for range 2 {
				require.NoError(t, f.driver.FenceServer(ctx, server))
				fenced := f.getServer(server)
				assert.Equal(t, cloud.Stopping, fenced.State)
				assert.Equal(t, status+", powering-off", fenced.Detail)
			}

			f.Cloud.FinishHungStop(server)
			assert.Equal(t, cloud.Stopped, f.getServer(server).State)
			requireFault(t, f.driver.FenceServer(ctx, server), fault.Busy, "vm_state stopped")
		})
	}
}

func TestAFenceIsRejectedDuringAnotherTask(t *testing.T) {
	f := newFixture(t, sim.Options{})
	server := f.Cloud.AddServer(sim.Server{})
	f.EditServer(server, func(s *openstacksim.ServerSettings) { s.Task = "migrating" })
	requireFault(t, f.driver.FenceServer(t.Context(), server), fault.Busy, "task_state migrating")
}

func TestALaunchedServerInErrorKeepsItsVolumesUntilItIsFenced(t *testing.T) {
	f, ctx := newFixture(t, sim.Options{}), t.Context()
	_, launched := f.launchReplacement(cloud.LaunchSpec{SourceServerID: f.Cloud.AddServer(sim.Server{})})
	detach, tags := cloud.DetachSpec{Server: launched.ID, Volume: f.addVolumeOn(launched.ID)}, cloud.Tags{"berth-a": "b"}
	expected := f.getServer(launched.ID).Attachments
	require.NoError(t, f.Cloud.FailServer(launched.ID))

	assert.Equal(t, cloud.Failed, f.getServer(launched.ID).State)
	assert.Equal(t, expected, f.getServer(launched.ID).Attachments)
	requireFault(t, f.driver.DetachVolume(ctx, detach), fault.Busy, "vm_state error")
	requireFault(t, f.driver.SetTags(ctx, launched.ID, tags), fault.Busy, "vm_state error")

	require.NoError(t, f.driver.FenceServer(ctx, launched.ID))
	require.NoError(t, f.driver.SetTags(ctx, launched.ID, tags))
	require.NoError(t, f.driver.DetachVolume(ctx, detach))
	assert.Empty(t, f.getVolume(detach.Volume).Attachments)
}

func TestADeadServerCanBeCopiedAndSnapshottedInEveryState(t *testing.T) {
	for status, crash := range crashes {
		t.Run(status, func(t *testing.T) {
			f, ctx := newFixture(t, sim.Options{}), t.Context()
			source, standby := f.Cloud.AddServer(sim.Server{}), f.Cloud.AddServer(sim.Server{})
			volume, spec := f.addVolumeOn(source), cloud.LaunchSpec{SourceServerID: source, Warm: true}
			f.AddAddress(source)
			expected, err := f.driver.PreviewLaunch(ctx, spec)
			require.NoError(t, err)
			expectedTakeover := f.previewTakeover(source, standby)
			f.Cloud.InjectFault(sim.Fault{Op: sim.OpStop, Kind: sim.Hang, Times: 1})

			for _, advance := range []func() error{
				func() error { return crash(f.Cloud, source) },
				func() error { return f.driver.FenceServer(ctx, source) },
				func() error { f.Cloud.FinishHungStop(source); return nil },
			} {
				require.NoError(t, advance())
				preview, err := f.driver.PreviewLaunch(ctx, spec)
				require.NoError(t, err)
				assert.Equal(t, expected.Addresses, preview.Addresses)
				assert.Equal(t, expected.Findings, preview.Findings)
				assert.Equal(t, expectedTakeover, f.previewTakeover(source, standby))
				copyID, err := f.driver.LaunchServer(ctx, spec)
				require.NoError(t, err)
				require.NoError(t, f.driver.DeleteServer(ctx, copyID))
				require.NoError(t, discardValue(f.driver.CreateSnapshot(ctx, cloud.SnapshotSpec{Server: source, Volume: volume})))
			}
		})
	}
}

func TestAMemberOfAGroupThatReplacesServersCannotBeStopped(t *testing.T) {
	const scalingGroup, resourceGroup, template = "OS::Heat::AutoScalingGroup", "OS::Heat::ResourceGroup", "file:///member.yaml"
	for name, c := range map[string]struct {
		groupTypes []string
		metadata   map[string]string
		expected   string
	}{
		"a plain stack":        {},
		"a resource group":     {groupTypes: []string{resourceGroup, template}},
		"an autoscaling group": {groupTypes: []string{template, scalingGroup, template}, expected: "the autoscaling group group-1 of the Heat stack db"},
		"a Senlin cluster":     {metadata: map[string]string{"cluster_id": absentID, "cluster_node_id": absentID}, expected: "openstack cluster members del"},
		"a user's metadata":    {metadata: map[string]string{"cluster_id": "kafka", "cluster_node_id": "1"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, sim.Options{})
			server := f.Cloud.AddServer(sim.Server{Tags: c.metadata})
			f.EditDeployment(func(s *openstacksim.Deployment) {
				s.Stacks, s.NestedGroups = map[string][]string{"db": {server}, "web": {absentID}}, map[string][]string{"db": c.groupTypes, "web": {scalingGroup}}
			})
			driver, err := openDriver(t.Context(), simtest.ServeInMemory(t, f.API))
			require.NoError(t, err)
			require.NoError(t, f.Cloud.FailServer(server))

			rejection := plantest.EvaluateLifecycle(t, driver, f.getServer(server)).NoStop
			assert.Equal(t, c.expected == "", rejection == "", rejection)
			assert.Contains(t, rejection, c.expected)
		})
	}
}

func TestAColdLaunchPreviewTakesTwoRoundTripsAndRepeatsNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const roundTrip = time.Second
		api := openstacksim.New(sim.Options{})
		var requests sync.Map
		driver, err := openDriver(t.Context(), simtest.ServeInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, isRepeated := requests.Swap(r.URL.String(), true)
			assert.False(t, isRepeated, r.URL.String())
			time.Sleep(roundTrip)
			api.ServeHTTP(w, r)
		})))
		require.NoError(t, err)
		server := api.Cloud.AddServer(sim.Server{LocalRoot: true})
		api.AddAddress(server)

		start := time.Now()
		require.NoError(t, discardValue(driver.PreviewLaunch(t.Context(), cloud.LaunchSpec{SourceServerID: server})))
		assert.Equal(t, 2*roundTrip, time.Since(start))
	})
}
