//go:build e2e

package terraform_test

import (
	"context"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

// findOperation returns the operation whose ID is in the message of err.
func (f fixture) findOperation(err error) *starter.Operation {
	f.t.Helper()
	require.Error(f.t, err)
	id := regexp.MustCompile(`Operation:? (\S+)`).FindStringSubmatch(err.Error())
	require.NotNil(f.t, id, err.Error())
	return f.Client.Operation(id[1])
}

func TestTerraform_AnErrorHasBerthsMessageAndTheOperationID(t *testing.T) {
	t.Parallel()
	f := newFixture(t, berthtest.New(t, "aws"))
	server, volume := f.AddRunningServer("db"), f.AddFreeVolumes(1)[0]
	f.declareAttachment(server, volume)
	f.runApply()

	_, err := f.tryCommand("destroy")
	require.ErrorContains(t, err, f.RequireFailure(f.findOperation(err), api.NeedsStop))
	require.ErrorContains(t, err, "apply a change to them first")
	f.AssertServer(server, sim.Running, volume)

	f.declareAttachment(server, volume, "allow_stop = true")
	f.runApply()
	f.runDestroy()
	f.AssertServer(server, sim.Running)
}

func TestTerraform_AnInterruptedApplyIsJoined(t *testing.T) {
	t.Parallel()
	f := newFixture(t, berthtest.New(t, "aws", func(s *berthtest.Settings) {
		s.Sim.Attach, s.Timing.Attach = sim.NewFixedLatency(20*time.Second), time.Minute
	}))
	server, volume := f.AddRunningServer("db"), f.AddFreeVolumes(1)[0]
	f.declareAttachment(server, volume)
	f.runPlan()
	ctx, interrupt := context.WithCancel(f.Context())
	defer interrupt()
	f.InterceptCall(sim.OpAttach, interrupt)
	_, err := f.tofu.ApplyPlan(ctx)
	first := f.findOperation(err)

	assert.Equal(t, []string{"create"}, f.runApply())

	assert.NotEmpty(t, f.RequireResult(first).GetSteps(), "a second run under its ID would have had nothing to do")
	assert.Equal(t, 1, f.CountCalls(sim.OpAttach))
	f.AssertServer(server, sim.Running, volume)
}

func TestTerraform_APauseEndsTheApplyWithItsReason(t *testing.T) {
	t.Parallel()
	f := newFixture(t, berthtest.New(t, "scaleway"))
	server, volume := f.AddRunningServer("db"), f.AddVolume(sim.Volume{Local: true})
	f.declareAttachment(server, volume, "allow_stop = true")
	f.InjectFault(sim.Fault{Op: sim.OpStart, Kind: sim.Deny, Times: sim.Always})

	_, err := f.tryCommand("apply")
	paused := f.findOperation(err)
	require.ErrorContains(t, err, f.AwaitPause(paused))

	f.ClearFaults()
	require.NoError(t, paused.Resume(f.Context()))
	f.RequireResult(paused)
	f.runApply()
	f.AssertServer(server, sim.Running, volume)
}

func TestTerraform_ACloudThatCannotBeReadKeepsTheState(t *testing.T) {
	t.Parallel()
	f := newFixture(t, berthtest.New(t, "aws"))
	server, volume := f.AddRunningServer("db"), f.AddFreeVolumes(1)[0]
	f.declareAttachment(server, volume)
	f.runApply()
	f.InjectFault(sim.Fault{Op: sim.OpRead, Kind: sim.Deny, Times: sim.Always})

	_, err := f.tryCommand("apply")

	require.ErrorContains(t, err, "(Denied)")
	assert.Equal(t, volume, f.readAttachment().VolumeID)
}

func TestTerraform_ADetachThatNoAttachCouldFollowFailsThePlan(t *testing.T) {
	t.Parallel()
	f := newFixture(t, berthtest.New(t, "aws"))
	server, volume := f.AddRunningServer("db"), f.AddFreeVolumes(1)[0]
	f.declareAttachment(server, volume, "allow_stop = true")
	f.runApply()

	for argument, cause := range map[string]string{"read_only = true": "read-only", `device = "/dev/SDF"`: "/dev/SDF"} {
		f.declareAttachment(server, volume, "allow_stop = true", argument)
		_, err := f.tryCommand("apply")
		require.ErrorContains(t, err, cause)
	}
	f.declareAttachment("mistyped", volume)
	_, err := f.tryCommand("apply")
	require.ErrorContains(t, err, "does not exist")
	assert.Zero(t, f.CountChanges(sim.OpDetach))
}

func TestTerraform_AServerThatCannotTakeTheVolumeFailsThePlan(t *testing.T) {
	t.Parallel()
	f := newFixture(t, berthtest.New(t, "scaleway"))
	server, volume := f.AddRunningServer("db"), f.AddVolume(sim.Volume{Local: true})
	f.declareAttachment(server, volume, "allow_stop = true")
	f.runApply()

	// A running server takes a local volume only with a stop, which the new arguments do not allow.
	f.declareAttachment(f.AddRunningServer("other"), volume)
	_, err := f.tryCommand("apply")

	require.ErrorContains(t, err, "(NeedsStop)")
	f.AssertServer(server, sim.Running, volume)
}

func TestTerraform_BadInputFailsThePlan(t *testing.T) {
	t.Parallel()
	f := newFixture(t, berthtest.New(t, "aws"))
	for argument, cause := range map[string]string{
		`mount = "data"`:       `starts with "/"`,
		`services = ["a b"]`:   "a b",
		`services = [null]`:    "service",
		`stop_timeout = "600"`: "with its unit",
	} {
		f.declareAttachment("db", "data", argument)
		_, _, err := f.tofu.SavePlan(f.Context())
		require.ErrorContains(t, err, cause)
	}
	f.declareAttachment("db", "data")
	_, err := f.tofu.RunRaw(f.Context(), "import", "berth_attachment.data", "i-0abc")
	require.ErrorContains(t, err, "CLOUD,SERVER,VOLUME")
}

func TestTerraform_WithNoWorkerThePlanFails(t *testing.T) {
	t.Parallel()
	f := newFixture(t, berthtest.New(t, "aws", func(s *berthtest.Settings) { s.NoWorker = true }))
	f.declareAttachment("db", "data")

	_, _, err := f.tofu.SavePlan(f.Context())

	require.ErrorContains(t, err, "no worker is polling")
}
