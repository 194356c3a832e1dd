package aws_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"testing/synctest"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/internal/sim/simtest"
)

func (w testEnv) newRootSpec(serverID string, image ec2sim.Image) cloud.RootSpec {
	server := w.getServer(serverID)
	root, _ := server.Root()
	return cloud.RootSpec{Server: serverID, Image: w.AddImage(image), Old: cloud.OldRoot{Volume: root.Volume, Device: root.Device, Image: server.Image}}
}

func toRollback(spec cloud.RootSpec) cloud.RootSpec {
	spec.Rollback = true
	return spec
}

// getRootState uses a new driver, as a worker does after a restart.
func (w testEnv) getRootState(spec cloud.RootSpec) cloud.RootState {
	w.t.Helper()
	state, err := newDriver(w.t, w.API).GetRootState(w.t.Context(), spec)
	require.NoError(w.t, err)
	return state
}

func (w testEnv) awaitRoot(spec cloud.RootSpec, expected cloud.RootState) {
	w.t.Helper()
	driver := newDriver(w.t, w.API)
	require.Eventually(w.t, func() bool {
		state, err := driver.GetRootState(w.t.Context(), spec)
		return err == nil && state == expected
	}, time.Minute, 10*time.Millisecond)
}

func (w testEnv) sendReimage(spec cloud.RootSpec) error {
	_, err := w.driver.ReimageServer(w.t.Context(), spec)
	return err
}

// startReimage returns spec with the task that EC2 has accepted.
func (w testEnv) startReimage(spec cloud.RootSpec) cloud.RootSpec {
	w.t.Helper()
	task, err := w.driver.ReimageServer(w.t.Context(), spec)
	require.NoError(w.t, err)
	spec.LastTask = task
	return spec
}

// reimageAndWait calls startReimage, and waits until the task has ended.
func (w testEnv) reimageAndWait(spec cloud.RootSpec) cloud.RootSpec {
	w.t.Helper()
	spec = w.startReimage(spec)
	w.awaitRoot(spec, spec.DesiredState())
	return spec
}

func TestRootPreviewRejectsEncryptionThatPreventsRollback(t *testing.T) {
	for cause, byDefault := range map[string]bool{"the image is encrypted": false, "encryption by default is on": true} {
		simtest.RunInBubble(t, cause, func(t *testing.T) {
			w := newTestEnv(t)
			if byDefault {
				w.EncryptByDefault()
			}
			spec := w.newRootSpec(w.Cloud.AddServer(sim.Server{}), ec2sim.Image{Encrypted: !byDefault})
			_, err := plantest.EvaluateLaunch(w.driver.PreviewRoot(t.Context(), spec, nil))
			requireFault(t, err, fault.Invalid, cause)
			w.reimageAndWait(spec)
			requireFault(t, w.sendReimage(toRollback(spec)), fault.Invalid, "root volume is encrypted")

			spec = w.newRootSpec(spec.Server, ec2sim.Image{Encrypted: !byDefault})
			_, err = plantest.EvaluateLaunch(w.driver.PreviewRoot(t.Context(), spec, nil))
			require.NoError(t, err, "an encrypted root can come back")
			w.reimageAndWait(spec)
			w.reimageAndWait(toRollback(spec))
		})
	}
}

func TestRootPreviewPassesWhereThereIsNoEncryptionSetting(t *testing.T) {
	w := newTestEnv(t)
	driver := newDriver(t, http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		if r.FormValue("Action") == "GetEbsEncryptionByDefault" {
			writeAPIError(response, "InvalidAction", "Unknown.")
			return
		}
		w.ServeHTTP(response, r)
	}))
	_, err := plantest.EvaluateLaunch(driver.PreviewRoot(t.Context(), w.newRootSpec(w.Cloud.AddServer(sim.Server{}), ec2sim.Image{}), nil))
	require.NoError(t, err)
}

func TestRootIsChangingUntilAnAcceptedTaskIsListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newTestEnvWithOptions(t, sim.Options{Launch: sim.NewFixedLatency(300 * time.Millisecond)})
		spec := w.newRootSpec(w.Cloud.AddServer(sim.Server{}), ec2sim.Image{})
		w.SetRootTaskFaults(ec2sim.RootTaskFaults{Unlisted: true})
		require.Equal(t, cloud.RootOld, w.getRootState(spec))
		spec = w.startReimage(spec)
		assert.Equal(t, cloud.RootChanging, w.getRootState(spec))
		assert.Equal(t, cloud.RootChanging, w.getRootState(toRollback(spec)))
		w.SetRootTaskFaults(ec2sim.RootTaskFaults{})
		w.awaitRoot(spec, cloud.RootNew)
	})
}

func TestRootIsNotOldWhileTheInstanceLagsItsTask(t *testing.T) {
	w := newTestEnv(t)
	spec := w.newRootSpec(w.Cloud.AddServer(sim.Server{}), ec2sim.Image{})
	spec = w.reimageAndWait(spec)
	// Only the completion time that EC2 reports covers a task that ran for longer than reads can lag.
	spec.LastTask.AcceptedAt = time.Now().Add(-time.Hour)
	w.Cloud.InjectFault(sim.Fault{Op: sim.OpRead, Kind: sim.Stale, Skip: 1, Times: 1})
	assert.Equal(t, cloud.RootChanging, w.getRootState(spec))
	assert.Equal(t, cloud.RootNew, w.getRootState(spec))
}

func TestRootIsOldAfterAFailedTaskOrARollbackWhoseResponseWasLost(t *testing.T) {
	w := newTestEnv(t)
	spec := w.newRootSpec(w.Cloud.AddServer(sim.Server{}), ec2sim.Image{})
	w.Cloud.InjectFault(sim.Fault{Op: sim.OpReimage, Kind: sim.Revert, Times: 1})
	spec = w.startReimage(spec)
	w.awaitRoot(spec, cloud.RootOld)

	spec = w.reimageAndWait(spec)
	require.NoError(t, w.sendReimage(toRollback(spec)))
	w.awaitRoot(spec, cloud.RootOld)
}

func TestRemediationCommandsRestoreAServerWithNoRoot(t *testing.T) {
	w, ctx := newTestEnv(t), t.Context()
	spec := w.newRootSpec(w.Cloud.AddServer(sim.Server{}), ec2sim.Image{})
	w.SetRootTaskFaults(ec2sim.RootTaskFaults{Detaches: true})
	spec = w.startReimage(spec)
	w.awaitRoot(spec, cloud.RootBroken)

	err := w.sendReimage(toRollback(spec))
	for _, command := range []string{
		"stop-instances --instance-ids " + spec.Server,
		"attach-volume --instance-id " + spec.Server + " --volume-id '" + spec.Old.Volume + "' --device '/dev/xvda'",
		"start-instances --instance-ids " + spec.Server,
	} {
		requireFault(t, err, fault.Conflict, "aws ec2 "+command+" --region "+ec2sim.Region)
	}

	w.retryUntilAccepted(func() error { return w.driver.StopServer(ctx, spec.Server) })
	w.retryUntilAccepted(func() error {
		return w.driver.AttachVolume(ctx, cloud.AttachSpec{Server: spec.Server, Volume: spec.Old.Volume, Device: spec.Old.Device})
	})
	w.retryUntilAccepted(func() error { return w.driver.StartServer(ctx, spec.Server) })
	assert.Equal(t, cloud.RootOld, w.getRootState(toRollback(spec)))
}

func TestRootPreviewRefusesWhatEC2Would(t *testing.T) {
	type settings = ec2sim.InstanceSettings
	for cause, c := range map[string]struct {
		machine  string
		settings settings
		image    ec2sim.Image
	}{
		"bare metal":  {machine: ec2sim.MetalType},
		"Marketplace": {settings: settings{Marketplace: true}, image: ec2sim.Image{Marketplace: true}},
		"ENA":         {settings: settings{ENA: true}, image: ec2sim.Image{NoENA: true}},
		"sriov-net":   {settings: settings{Sriov: true}, image: ec2sim.Image{NoSriov: true}},
		"NitroTPM":    {settings: settings{TPM: true}},
	} {
		simtest.RunInBubble(t, cause, func(t *testing.T) {
			w := newTestEnv(t)
			spec := w.newRootSpec(w.addServer(sim.Server{Type: c.machine}, c.settings), c.image)
			_, err := plantest.EvaluateLaunch(w.driver.PreviewRoot(t.Context(), spec, nil))
			requireFault(t, err, fault.Invalid, cause)
			require.ErrorContains(t, err, "use the strategy cold")
			assert.Equal(t, fault.Invalid, fault.CodeOf(w.sendReimage(spec)))
		})
	}
}

func TestRootPreviewPassesAMacWithAPlainImage(t *testing.T) {
	w := newTestEnv(t)
	spec := w.newRootSpec(w.Cloud.AddServer(sim.Server{Type: ec2sim.MacType}), ec2sim.Image{NoSriov: true})
	preview, err := plantest.EvaluateLaunch(w.driver.PreviewRoot(t.Context(), spec, nil))
	require.NoError(t, err)
	assert.Empty(t, plan.ListWarnings(preview.Findings))
}

func TestRootPreviewRefusesOnlyAChangeOfBootMode(t *testing.T) {
	w := newTestEnv(t)
	preview := func(machine, now, image string) error {
		server := w.addServer(sim.Server{Type: machine}, ec2sim.InstanceSettings{BootMode: now})
		_, err := plantest.EvaluateLaunch(w.driver.PreviewRoot(t.Context(), w.newRootSpec(server, ec2sim.Image{BootMode: image}), nil))
		return err
	}
	requireFault(t, preview(ec2sim.OtherType, "legacy-bios", "uefi-preferred"), fault.Invalid, "from legacy-bios to uefi")
	requireFault(t, preview(ec2sim.OtherType, "uefi", "legacy-bios"), fault.Invalid, "from uefi to legacy-bios")
	require.NoError(t, preview(ec2sim.OtherType, "uefi", "uefi-preferred"))
	require.NoError(t, preview(ec2sim.XenType, "legacy-bios", "uefi-preferred"))
	require.NoError(t, preview(ec2sim.OtherType, "", "uefi-preferred"))
}

func TestRootPreviewWarnsOfASmallerImageAndTheTPM(t *testing.T) {
	w := newTestEnv(t)
	spec := w.newRootSpec(w.addServer(sim.Server{}, ec2sim.InstanceSettings{TPM: true}), ec2sim.Image{TPM: true})
	w.SetVolumeSettings(spec.Old.Volume, ec2sim.VolumeSettings{SizeGB: 30})
	preview, err := plantest.EvaluateLaunch(w.driver.PreviewRoot(t.Context(), spec, nil))
	require.NoError(t, err)
	require.Len(t, plan.ListWarnings(preview.Findings), 2)
	assert.Contains(t, plan.ListWarnings(preview.Findings)[0], "8 GiB, less than the server's 30 GiB")
	assert.Contains(t, plan.ListWarnings(preview.Findings)[1], "NitroTPM")
	requireFault(t, w.sendReimage(spec), fault.Invalid, "smaller")
}
