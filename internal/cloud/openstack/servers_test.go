package openstack_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/openstacksim"
)

func TestServerStates(t *testing.T) {
	f := newFixture(t, sim.Options{})
	for _, c := range []struct {
		status, task string
		expected     cloud.ServerState
	}{
		{"ACTIVE", "", cloud.Running},
		{"ACTIVE", "powering-off", cloud.Stopping},
		{"ACTIVE", "image_uploading", cloud.Working},
		{"ACTIVE", "deleting", cloud.Deleting},
		{"SHUTOFF", "", cloud.Stopped},
		{"SHUTOFF", "powering-on", cloud.Starting},
		{"SHUTOFF", "rebuilding", cloud.Working},
		{"BUILD", "spawning", cloud.Starting},
		{"REBOOT", "rebooting", cloud.Working},
		{"MIGRATING", "migrating", cloud.Working},
		{"PAUSED", "", cloud.Suspended},
		{"SUSPENDED", "", cloud.Suspended},
		{"SHELVED", "", cloud.Suspended},
		{"SHELVED_OFFLOADED", "", cloud.Suspended},
		{"RESCUE", "", cloud.Suspended},
		{"VERIFY_RESIZE", "", cloud.Running},
		{"REVERT_RESIZE", "resize_reverting", cloud.Working},
		{"UNKNOWN", "", cloud.Suspended},
		{"ERROR", "", cloud.Failed},
		{"ERROR", "deleting", cloud.Deleting},
	} {
		id := f.Cloud.AddServer(sim.Server{})
		f.EditServer(id, func(s *openstacksim.ServerSettings) { s.Status, s.Task = c.status, c.task })
		server := f.getServer(id)
		assert.Equal(t, c.expected, server.State, "%+v", c)
		assert.Contains(t, server.Detail, c.status)
	}
}

func TestShutoffIsNotStoppedWhileTheHypervisorRunsIt(t *testing.T) {
	f := newFixture(t, sim.Options{})
	id := f.Cloud.AddServer(sim.Server{State: sim.Stopped})
	f.EditServer(id, func(s *openstacksim.ServerSettings) { s.StillPowered = true })
	assert.Equal(t, cloud.Suspended, f.getServer(id).State)
}

func TestASoftDeletedServerDoesNotExist(t *testing.T) {
	f := newFixture(t, sim.Options{})
	id := f.Cloud.AddServer(sim.Server{Name: "db"})
	f.EditServer(id, func(s *openstacksim.ServerSettings) { s.Status = "SOFT_DELETED" })
	for _, name := range []string{id, "db"} {
		found, err := f.driver.FindServers(t.Context(), cloud.Ref{Name: name})
		require.NoError(t, err)
		assert.Empty(t, found)
	}
}

func TestNamesAreNeverPatternsOrPaths(t *testing.T) {
	f := newFixture(t, sim.Options{})
	f.EditDeployment(func(s *openstacksim.Deployment) { s.PageSize = 1 })
	ids := map[string]string{}
	for _, name := range []string{"db.1", "dbx1", "db|1", "DB.1", `db (é) [\`, ".*", "detail", "../flavors", absentID} {
		ids[name] = f.Cloud.AddServer(sim.Server{Name: name})
	}
	for name, id := range ids {
		found, err := f.driver.FindServers(t.Context(), cloud.Ref{Name: name})
		require.NoError(t, err)
		require.Len(t, found, 1, name)
		assert.Equal(t, id, found[0].ID)
	}
}

func TestOnlyBerthTagsLeaveTheDriver(t *testing.T) {
	f := newFixture(t, sim.Options{})
	id := f.Cloud.AddServer(sim.Server{Tags: map[string]string{"password": secret, "berth-token": "t"}})
	assert.Equal(t, cloud.Tags{"berth-token": "t"}, f.getServer(id).Tags)
}

func TestRootVolume(t *testing.T) {
	const otherImage = "eeeeeeee-0000-4000-8000-000000000005"
	for name, c := range map[string]struct {
		localRoot, showsImage, admin bool
		// secondBusDevice is a data volume that is the first disk on a second bus.
		secondBusDevice openstacksim.VolumeSettings
		expectsRoot     bool
	}{
		"boot volume":                        {expectsRoot: true},
		"boot volume, though image is shown": {showsImage: true, expectsRoot: true},
		"local root":                         {localRoot: true},
		"local root beside a bootable disk":  {localRoot: true, secondBusDevice: openstacksim.VolumeSettings{Image: otherImage}},
		"two bootable first disks":           {secondBusDevice: openstacksim.VolumeSettings{Image: otherImage}},
		"two, but Nova names the root":       {secondBusDevice: openstacksim.VolumeSettings{Image: otherImage}, admin: true, expectsRoot: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, sim.Options{})
			f.EditDeployment(func(s *openstacksim.Deployment) { s.ShowsAdminFields = c.admin })
			id := f.Cloud.AddServer(sim.Server{LocalRoot: c.localRoot})
			f.EditServer(id, func(s *openstacksim.ServerSettings) { s.ShowsImage = c.showsImage })
			data := f.Cloud.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: id, Device: "/dev/sda"}}})
			f.EditVolume(data, func(v *openstacksim.VolumeSettings) { *v = c.secondBusDevice })

			root, found := f.getServer(id).Root()
			assert.Equal(t, c.expectsRoot, found)
			assert.NotEqual(t, data, root.Volume)
			if !found && !c.localRoot {
				_, err := plantest.EvaluateLaunch(f.driver.PreviewLaunch(t.Context(), cloud.LaunchSpec{SourceServerID: id}))
				requireFault(t, err, fault.Invalid, "bootable")
			}
		})
	}
}

func TestPollingAServerTakesTwoRequests(t *testing.T) {
	f := newFixture(t, sim.Options{})
	id := f.Cloud.AddServer(sim.Server{})
	f.addVolumeOn(id)
	f.getServer(id)
	before := len(f.Cloud.ListCalls())
	assert.Equal(t, f.Cloud.Rules().OldImage, f.getServer(id).Image)
	assert.Len(t, f.Cloud.ListCalls()[before:], 2)
}

func TestALockedServerIsRefusedEarlyAndLate(t *testing.T) {
	f, ctx := newFixture(t, sim.Options{}), t.Context()
	id := f.Cloud.AddServer(sim.Server{})
	attached, free := f.addVolumeOn(id), f.Cloud.AddVolume(sim.Volume{})
	require.NoError(t, f.driver.ProtectServer(ctx, id))

	constraints := plantest.EvaluateLifecycle(t, f.driver, f.getServer(id))
	assert.Contains(t, constraints.NoStop, "unlock")
	assert.Contains(t, constraints.NoDelete, "unlock")
	_, err := plantest.EvaluateAttach(ctx, f.driver, f.getServer(id), []cloud.Candidate{{Volume: f.getVolume(free)}})
	for _, err := range []error{
		err, f.driver.StopServer(ctx, id), f.driver.DeleteServer(ctx, id), f.driver.SetTags(ctx, id, cloud.Tags{"berth-a": "b"}),
		f.driver.AttachVolume(ctx, cloud.AttachSpec{Server: id, Volume: free}),
		f.driver.DetachVolume(ctx, cloud.DetachSpec{Server: id, Volume: attached}),
	} {
		requireFault(t, err, fault.Conflict, "unlock")
	}
	assert.Empty(t, f.Cloud.ListChanges())
}

func TestAnEphemeralDiskSurvivesAStopButNotADelete(t *testing.T) {
	f := newFixture(t, sim.Options{})
	id := f.Cloud.AddServer(sim.Server{LocalDisks: true})
	constraints := plantest.EvaluateLifecycle(t, f.driver, f.getServer(id))
	assert.Empty(t, constraints.StopErases)
	assert.Contains(t, constraints.DeleteErases, "ephemeral")
	require.NoError(t, f.driver.StopServer(t.Context(), id))
}

func TestTagsBeyondNovaLimitsAreRejected(t *testing.T) {
	f := newFixture(t, sim.Options{})
	id := f.Cloud.AddServer(sim.Server{Tags: map[string]string{"role": "db"}})
	requireFault(t, f.driver.SetTags(t.Context(), id, cloud.Tags{"berth-/": secret}), fault.Invalid, "metadata")
	f.EditDeployment(func(s *openstacksim.Deployment) { s.Quota.MetadataItems = 1 })
	requireFault(t, f.driver.SetTags(t.Context(), id, cloud.Tags{"berth-a": "b"}), fault.Conflict, "quota")
	requireFault(t, f.driver.RemoveTags(t.Context(), absentID, []string{"berth-a"}), fault.NotFound, absentID)
}
