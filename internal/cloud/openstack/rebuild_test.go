package openstack_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/openstacksim"
)

func TestABootVolumeTakesNewMetadataInPlaceButNoNewImage(t *testing.T) {
	for _, showsImage := range []bool{false, true} {
		f := newFixture(t, sim.Options{})
		spec := cloud.RootSpec{Server: f.Cloud.AddServer(sim.Server{}), Old: cloud.OldRoot{Image: f.Cloud.Rules().OldImage}}
		f.EditServer(spec.Server, func(s *openstacksim.ServerSettings) { s.ShowsImage = showsImage })
		for _, spec.Image = range []string{"", spec.Old.Image} {
			preview, err := plantest.EvaluateLaunch(f.driver.PreviewRoot(t.Context(), spec, map[string]string{"version": "2"}))
			require.NoError(t, err)
			assert.False(t, preview.Differs)
		}

		spec.Image = f.Cloud.Rules().NewImage
		_, err := plantest.EvaluateLaunch(f.driver.PreviewRoot(t.Context(), spec, nil))
		requireFault(t, err, fault.Invalid, "use the strategy cold or warm")
	}
}

// newRootSpecs adds a server with a local root disk, and returns the specs for a new root disk and for its rollback.
func (f fixture) newRootSpecs(state sim.ServerState) (forward, rollback cloud.RootSpec) {
	forward = cloud.RootSpec{
		Server: f.Cloud.AddServer(sim.Server{LocalRoot: true, State: state}), Token: absentID,
		Image: f.Cloud.Rules().NewImage, Old: cloud.OldRoot{Image: f.Cloud.Rules().OldImage},
	}
	rollback = forward
	rollback.Rollback = true
	return forward, rollback
}

func (f fixture) assertRoot(spec cloud.RootSpec, expected cloud.RootState) {
	f.t.Helper()
	actual, err := f.driver.GetRootState(f.t.Context(), spec)
	require.NoError(f.t, err)
	assert.Equal(f.t, expected, actual)
}

// reimageWithFailure sends a rebuild with the failure, if any, injected.
func (f fixture) reimageWithFailure(spec cloud.RootSpec, failure openstacksim.RebuildFailure) {
	f.t.Helper()
	f.EditServer(spec.Server, func(s *openstacksim.ServerSettings) { s.RebuildFailure = failure })
	require.NoError(f.t, f.sendReimage(spec))
}

// failRebuildOnHost sends a rebuild that fails on the host after the old disk has been erased.
func (f fixture) failRebuildOnHost(spec cloud.RootSpec) {
	f.t.Helper()
	f.Cloud.InjectFault(sim.Fault{Op: sim.OpReimage, Kind: sim.Revert, Times: 1})
	f.reimageWithFailure(spec, "")
}

func TestARebuildThatFailsEarlyLeavesTheRootThatWasThere(t *testing.T) {
	for _, state := range []sim.ServerState{sim.Running, sim.Stopped} {
		f := newFixture(t, sim.Options{})
		forward, rollback := f.newRootSpecs(state)
		f.reimageWithFailure(forward, openstacksim.ImageUnreadable)
		f.assertRoot(forward, cloud.RootOld)
		f.reimageWithFailure(forward, "")
		f.assertRoot(forward, cloud.RootNew)

		f.reimageWithFailure(rollback, openstacksim.ImageUnreadable)
		f.assertRoot(rollback, cloud.RootNew)
		f.reimageWithFailure(rollback, "")
		f.assertRoot(rollback, cloud.RootOld)
	}
}

func TestRebootDoesNotRecoverARootAfterAFailedRebuild(t *testing.T) {
	f := newFixture(t, sim.Options{})
	forward, rollback := f.newRootSpecs(sim.Running)
	f.failRebuildOnHost(forward)
	f.assertRoot(rollback, cloud.RootBroken)
	require.NoError(t, f.HardReboot(rollback.Server))
	f.assertRoot(rollback, cloud.RootBroken)

	f.reimageWithFailure(rollback, openstacksim.ImageUnreadable)
	f.assertRoot(rollback, cloud.RootBroken)
	f.reimageWithFailure(rollback, "")
	f.assertRoot(rollback, cloud.RootOld)
}

func TestRebuildIsBusyWithinASecondOfTheLaunch(t *testing.T) {
	f := newFixture(t, sim.Options{})
	forward, _ := f.newRootSpecs(sim.Running)
	f.EditServer(forward.Server, func(s *openstacksim.ServerSettings) { s.LaunchedAt = time.Now().Add(time.Second) })
	requireFault(t, f.sendReimage(forward), fault.Busy, "launch time")
}

func TestARootThatTheSchedulerLeftIntactIsNotRebuilt(t *testing.T) {
	f := newFixture(t, sim.Options{})
	forward, rollback := f.newRootSpecs(sim.Running)
	for range 2 {
		f.reimageWithFailure(forward, openstacksim.NoValidHost)
		f.assertRoot(forward, cloud.RootBroken)
		requireFault(t, f.sendReimage(rollback), fault.Conflict, "reboot --hard "+rollback.Server)
	}
	require.NoError(t, f.HardReboot(rollback.Server))
	f.assertRoot(rollback, cloud.RootOld)
}

func TestARollbackThatFindsNoHostCanBeTriedAgain(t *testing.T) {
	f := newFixture(t, sim.Options{})
	forward, rollback := f.newRootSpecs(sim.Running)
	f.reimageWithFailure(forward, "")
	f.reimageWithFailure(rollback, openstacksim.NoValidHost)
	f.reimageWithFailure(rollback, openstacksim.NoValidHost)
	require.NoError(t, f.HardReboot(rollback.Server))
	f.assertRoot(rollback, cloud.RootNew)
	f.reimageWithFailure(rollback, "")
	f.assertRoot(rollback, cloud.RootOld)
}

func TestVolumesThatAFailedRebuildLeftReservedAreNamed(t *testing.T) {
	f := newFixture(t, sim.Options{})
	forward, rollback := f.newRootSpecs(sim.Running)
	blocked, healthy := f.addVolumeOn(forward.Server), f.addVolumeOn(forward.Server)
	setStatus := func(status string) { f.EditVolume(blocked, func(v *openstacksim.VolumeSettings) { v.Status = status }) }
	setStatus("backing-up")
	requireFault(t, f.sendReimage(forward), fault.Busy, "status must be")

	setStatus("in-use")
	f.failRebuildOnHost(forward)
	setStatus("reserved")
	err := f.sendReimage(rollback)
	requireFault(t, err, fault.Conflict, blocked+" is reserved")
	assert.NotContains(t, err.Error(), healthy)

	setStatus("in-use")
	f.reimageWithFailure(rollback, "")
	f.assertRoot(rollback, cloud.RootOld)
}

func TestTheRebuildOfAStoppedServerLastsUntilItIsOffAgain(t *testing.T) {
	f := newFixture(t, sim.Options{})
	forward, _ := f.newRootSpecs(sim.Stopped)
	f.reimageWithFailure(forward, "")
	f.EditServer(forward.Server, func(s *openstacksim.ServerSettings) { s.Status = "ACTIVE" })
	f.assertRoot(forward, cloud.RootChanging)
	f.EditServer(forward.Server, func(s *openstacksim.ServerSettings) { s.Status = "" })
	f.assertRoot(forward, cloud.RootNew)

	require.NoError(t, f.driver.StartServer(t.Context(), forward.Server))
	f.assertRoot(forward, cloud.RootNew)
}

func TestImageOfARebuildThatFailedEarlyIsIgnored(t *testing.T) {
	f := newFixture(t, sim.Options{})
	forward, _ := f.newRootSpecs(sim.Stopped)
	imageAfter := func(failure openstacksim.RebuildFailure) string {
		f.reimageWithFailure(forward, failure)
		require.NoError(t, f.driver.RemoveTags(t.Context(), forward.Server, []string{cloud.ReimagedTag}))
		return f.getServer(forward.Server).Image
	}
	for range 2 {
		assert.Equal(t, forward.Old.Image, imageAfter(openstacksim.ImageUnreadable))
	}
	assert.Equal(t, forward.Image, imageAfter(""))
	assert.Empty(t, f.getServer(forward.Server).Tags)
}

func (f fixture) sendReimage(spec cloud.RootSpec) error {
	task, err := f.driver.ReimageServer(f.t.Context(), spec)
	assert.Nil(f.t, task, "the server's own metadata shows a rebuild")
	return err
}
