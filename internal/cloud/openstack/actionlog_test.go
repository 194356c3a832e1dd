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

// requireReason takes the results of one of the driver's Get...Failure methods.
func (f fixture) requireReason(reason string, err error) string {
	f.t.Helper()
	require.NoError(f.t, err)
	return reason
}

func (f fixture) setFailingAction(serverID, action string) {
	f.EditServer(serverID, func(s *openstacksim.ServerSettings) { s.FailingAction = action })
}

func TestAFailedActionIsDescribedWithWhatThePolicyReveals(t *testing.T) {
	f := newFixture(t, sim.Options{})
	server := f.Cloud.AddServer(sim.Server{})
	f.Cloud.InjectFault(sim.Fault{Op: sim.OpDetach, Kind: sim.Revert, Times: 1})
	require.NoError(t, f.driver.DetachVolume(t.Context(), cloud.DetachSpec{Server: server, Volume: f.addVolumeOn(server)}))

	assert.Regexp(t, `^Nova's action detach_volume \(req-\S+\) failed in compute_detach_volume, .*openstack server event show `+server+" req-",
		f.requireReason(f.driver.GetDetachFailure(t.Context(), server)))

	f.EditDeployment(func(s *openstacksim.Deployment) { s.ShowsAdminFields = true })
	assert.Contains(t, f.requireReason(f.driver.GetDetachFailure(t.Context(), server))+".", "compute_detach_volume: "+openstacksim.FailureDetails)
}

func TestFailedActionIsNotAttributedToAnotherChange(t *testing.T) {
	f := newFixture(t, sim.Options{Detach: sim.NewFixedLatency(time.Hour)})
	server := f.Cloud.AddServer(sim.Server{})
	detach := cloud.DetachSpec{Server: server, Volume: f.addVolumeOn(server)}
	assert.Empty(t, f.requireReason(f.driver.GetLatestFailure(t.Context(), server)), "an empty log")

	f.setFailingAction(server, "detach_volume")
	require.NoError(t, f.driver.DetachVolume(t.Context(), detach))
	assert.Empty(t, f.requireReason(f.driver.GetAttachFailure(t.Context(), server)), "another kind of change")

	require.NoError(t, f.HardReboot(server))
	assert.NotEmpty(t, f.requireReason(f.driver.GetDetachFailure(t.Context(), server)), "an unrelated action must not hide the failure")
	assert.Empty(t, f.requireReason(f.driver.GetLatestFailure(t.Context(), server)), "the reboot has succeeded")

	f.setFailingAction(server, "")
	require.NoError(t, f.driver.DetachVolume(t.Context(), detach))
	assert.Empty(t, f.requireReason(f.driver.GetDetachFailure(t.Context(), server)), "a newer detach is in progress")
}

func TestFailedStartIsNotReportedAfterALaterStop(t *testing.T) {
	f := newFixture(t, sim.Options{})
	server := f.Cloud.AddServer(sim.Server{State: sim.Stopped})
	f.Cloud.InjectFault(sim.Fault{Op: sim.OpStart, Kind: sim.Revert, Times: 1})
	require.NoError(t, f.driver.StartServer(t.Context(), server))
	assert.Contains(t, f.requireReason(f.driver.GetStateFailure(t.Context(), server, cloud.Running)), "compute_start_instance")

	require.NoError(t, f.HardReboot(server))
	require.NoError(t, f.driver.StopServer(t.Context(), server))
	assert.Empty(t, f.requireReason(f.driver.GetStateFailure(t.Context(), server, cloud.Running)))
}

func TestAFailedRebuildIsInTheActionLog(t *testing.T) {
	f := newFixture(t, sim.Options{})
	spec, _ := f.newRootSpecs(sim.Running)
	f.reimageWithFailure(spec, openstacksim.ImageUnreadable)
	assert.Contains(t, f.requireReason(f.driver.GetReimageFailure(t.Context(), spec.Server)), "compute_rebuild_instance")

	f.reimageWithFailure(spec, "")
	assert.Empty(t, f.requireReason(f.driver.GetReimageFailure(t.Context(), spec.Server)))
}

func TestAFailedInterfaceChangeIsInTheActionLog(t *testing.T) {
	f := newFixture(t, sim.Options{})
	server := f.Cloud.AddServer(sim.Server{})
	f.EditServer(server, func(s *openstacksim.ServerSettings) { s.Ports[0].Name, s.Ports[0].Preserved = "db", true })
	preview, err := plantest.EvaluateLaunch(f.driver.PreviewLaunch(t.Context(), cloud.LaunchSpec{SourceServerID: server}))
	require.NoError(t, err)
	require.Len(t, preview.Interfaces, 1)
	port := preview.Interfaces[0]

	f.setFailingAction(server, "detach_interface")
	require.NoError(t, f.driver.DetachInterface(t.Context(), port, server))
	assert.Contains(t, f.requireReason(f.driver.GetInterfaceFailure(t.Context(), server, false)), "compute_detach_interface")

	f.setFailingAction(server, "attach_interface")
	require.NoError(t, f.driver.DetachInterface(t.Context(), port, server))
	assert.Empty(t, f.requireReason(f.driver.GetInterfaceFailure(t.Context(), server, false)))
	requireFault(t, f.driver.AttachInterface(t.Context(), port, server), fault.Unavailable, "Failed to attach network adapter")
	assert.Contains(t, f.requireReason(f.driver.GetInterfaceFailure(t.Context(), server, true)), "compute_attach_interface")
}
