//go:build e2e

package terraform_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/tools/tofu"
)

// onEachCloud runs test on each cloud, with the IDs of a server named db and of a detached volume.
func onEachCloud(t *testing.T, test func(t *testing.T, f fixture, server, volume string)) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *berthtest.Env) {
		test(t, newFixture(t, r), r.AddRunningServer("db"), r.AddFreeVolumes(1)[0])
	}, berthtest.WithGuests)
}

func TestTerraform_DriftIsDetectedAndCorrected(t *testing.T) {
	onEachCloud(t, func(t *testing.T, f fixture, server, volume string) {
		f.declareAttachment(server, volume, `mount = " /data/ "`)
		f.runApply()
		assert.Equal(t, f.GetDevices(server)[volume], f.readAttachment().Device)

		f.Run(f.DetachRequest(server, volume))
		assert.Equal(t, []string{"create"}, f.runApply())

		f.Run(f.DetachRequest(server, volume))
		f.Run(f.AttachRequest(server, volume))
		assert.Equal(t, []string{"update"}, f.runApply())
		assert.Equal(t, "/data", f.Guests.MountPoint(server, volume))

		f.runDestroy()
		f.AssertServer(server, sim.Running)
		assert.Zero(t, f.CountChanges(sim.OpStop))
	})
}

func TestTerraform_OnlyARealChangeDetaches(t *testing.T) {
	onEachCloud(t, func(t *testing.T, f fixture, server, volume string) {
		f.declareAttachment(server, volume)
		f.runApply()
		f.declareAttachment("db", volume, `mount = "/data"`, `services = ["postgresql"]`, "allow_stop = true", fmt.Sprintf("device = %q", f.readAttachment().Device))
		assert.Equal(t, []string{"update"}, f.runApply())
		assert.Equal(t, "/data", f.Guests.MountPoint(server, volume))
		assert.Zero(t, f.CountChanges(sim.OpDetach))

		f.declareAttachment("db", volume, `mount = "/srv"`)
		assert.Equal(t, []string{"replace"}, f.runApply())
		other := f.AddRunningServer("other")
		f.declareAttachment("other", volume, `mount = "/srv"`)
		assert.Equal(t, []string{"replace"}, f.runApply())
		assert.Equal(t, "/srv", f.Guests.MountPoint(other, volume))
		f.AssertServer(server, sim.Running)
	})
}

func TestTerraform_AnImportLeavesAnEmptyPlan(t *testing.T) {
	onEachCloud(t, func(t *testing.T, f fixture, server, volume string) {
		f.declareAttachment(server, volume, `mount = "/data"`)
		id := strings.Join([]string{f.Name, server, volume}, ",")
		_, err := f.tofu.RunRaw(f.Context(), "import", "berth_attachment.data", id)
		require.ErrorContains(t, err, "non-existent")

		request := f.AttachRequest(server, volume)
		request.Volumes[0].Mount = "/data"
		f.Run(request)
		f.runCommand("import", "berth_attachment.data", id)
		assert.Empty(t, f.runPlan().Actions())
		assert.Equal(t, attachmentState{server, volume, f.GetDevices(server)[volume], "/data"}, f.readAttachment())
	})
}

func TestTerraform_ADeletedResourceCountsAsDetached(t *testing.T) {
	onEachCloud(t, func(t *testing.T, f fixture, server, volume string) {
		f.declareAttachment(server, volume)
		f.runApply()
		f.runPlan("-destroy")
		f.Run(f.DestroyRequest(server))
		_, err := f.tofu.ApplyPlan(f.Context())
		require.NoError(t, err, "the server was deleted after the plan was saved")

		server = f.AddRunningServer("second")
		f.declareAttachment(server, volume)
		f.runApply()
		f.Run(f.DetachRequest(server, volume))
		f.AllowVolumeDeletion(volume)
		require.NoError(t, f.DeleteVolume(volume))
		f.WaitUntil(func() bool { _, exists := f.ConsistentView().GetVolume(volume); return !exists }, "the volume is deleted")
		assert.Equal(t, []string{"create"}, f.runPlan().Actions())
		_, err = f.tryCommand("destroy", "-refresh=false")
		require.NoError(t, err)
		assert.Empty(t, f.runCommand("state", "list"))
	})
}

func TestTerraform_AServerThatBerthReplacedIsNamedAndLeftAlone(t *testing.T) {
	onEachCloud(t, func(t *testing.T, f fixture, server, volume string) {
		f.declareAttachment(server, volume, `mount = "/data"`)
		f.runApply()
		successor := f.Run(f.ReplaceRequest(server)).GetServer()
		again := f.ReplaceRequest(successor)
		again.Image = f.Rules().OldImage
		successor = f.Run(again).GetServer()

		_, _, err := f.tofu.SavePlan(f.Context())
		require.ErrorContains(t, err, "is on "+successor)
		require.ErrorContains(t, err, fmt.Sprintf("id = %q", successor))

		// A destroy begins with a normal plan, unless it does not refresh.
		_, err = f.tryCommand("destroy", "-refresh=false")
		require.NoError(t, err)
		f.AssertServer(successor, sim.Running, volume)
	})
}

func TestTerraform_ADeposedObjectLeavesItsSuccessorsVolume(t *testing.T) {
	t.Parallel()
	f := newFixture(t, berthtest.New(t, "aws", berthtest.WithGuests))
	server, volume := f.AddRunningServer("db"), f.AddFreeVolumes(1)[0]
	configuration := tofu.RequireBerth + f.formatResource("data", server, volume, `mount = "/data"`, "lifecycle { create_before_destroy = true }")
	f.writeConfiguration(configuration)
	f.runApply()
	// The deposed object is destroyed only after the dependents of its successor, so this failure leaves it in the state.
	f.writeConfiguration(configuration + `resource "terraform_data" "dependent" {
  input = berth_attachment.data.id
  provisioner "local-exec" { command = "exit 1" }
}`)
	_, err := f.tryCommand("apply", "-replace=berth_attachment.data")
	require.Error(t, err)
	require.Contains(t, string(f.runCommand("state", "pull")), `"deposed"`)
	f.WaitUntil(func() bool {
		list, err := f.Client.List(f.Context(), &api.ListRequest{Volume: volume})
		require.NoError(t, err)
		return len(list.GetOperations()) == 2 && list.GetOperations()[0].GetState() == api.StateDone
	}, "the list has both attaches")

	f.writeConfiguration(configuration)
	f.runApply()
	assert.Zero(t, f.CountChanges(sim.OpDetach))
	f.runDestroy()
	f.AssertServer(server, sim.Running)
}

func TestTerraform_DestroyingADuplicateKeepsTheNewAttachment(t *testing.T) {
	t.Parallel()
	f := newFixture(t, berthtest.New(t, "aws", berthtest.WithGuests))
	server, volume := f.AddRunningServer("db"), f.AddFreeVolumes(1)[0]
	f.declareAttachment(server, volume, `mount = "/data"`, "lifecycle { create_before_destroy = true }")
	f.runApply()

	_, err := f.tryCommand("apply", "-replace=berth_attachment.data")
	require.NoError(t, err)
	assert.Zero(t, f.CountChanges(sim.OpDetach))

	for _, name := range []string{"a", "b", "c"} {
		f.writeConfiguration(tofu.RequireBerth + f.formatResource(name, server, volume, `mount = "/data"`))
		assert.ElementsMatch(t, []string{"create", "delete"}, f.runApply())
		assert.Equal(t, "/data", f.Guests.MountPoint(server, volume))
	}
}

func TestTerraform_EmptyAndUnknownValuesConverge(t *testing.T) {
	t.Parallel()
	f := newFixture(t, berthtest.New(t, "aws", berthtest.WithGuests))
	server, volume := f.AddRunningServer("db"), f.AddFreeVolumes(1)[0]
	const late = `resource "terraform_data" "late" { input = "postgresql" }
`
	f.writeConfiguration(tofu.RequireBerth + late + f.formatResource("data", server, volume,
		`device = ""`, `mount = "/data"`, "services = [terraform_data.late.output]"))
	f.runApply()

	// These arguments are the documented remediation for a guest that cannot be reached.
	f.declareAttachment(server, volume, "without_guest = true", "allow_stop = true")
	assert.ElementsMatch(t, []string{"update", "delete"}, f.runApply())
	f.runDestroy()
	assert.Equal(t, []int{1, 1}, []int{f.CountChanges(sim.OpAttach), f.CountChanges(sim.OpStop)})
}

func TestPowerCycle_ThreeAttachmentsCostOne(t *testing.T) {
	t.Parallel()
	f := newFixture(t, berthtest.New(t, "scaleway", func(s *berthtest.Settings) { s.Sim.Stop = sim.NewFixedLatency(5 * time.Second) }))
	server, volumes := f.AddRunningServer("db"), make([]string, 3)
	for i := range volumes {
		volumes[i] = f.AddVolume(sim.Volume{Local: true})
	}
	f.writeConfiguration(tofu.RequireBerth + fmt.Sprintf(`resource "berth_attachment" "data" {
  count      = 3
  cloud      = "scaleway"
  server     = %q
  volume     = split(",", %q)[count.index]
  allow_stop = true
}`, server, strings.Join(volumes, ",")))

	f.runApply()

	f.AssertServer(server, sim.Running, volumes...)
	assert.Equal(t, []int{1, 1}, []int{f.CountChanges(sim.OpStop), f.CountChanges(sim.OpStart)})
}
