package workflows_test

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/testsuite"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/openstacksim"
)

// withoutWaitTimeouts leaves Nova's action log as the only way for a wait to detect a failed change within the test.
func withoutWaitTimeouts(s *berthtest.Settings) {
	s.Timing.Revert, s.Timing.Attach, s.Timing.Detach, s.Timing.Power = time.Hour, time.Hour, time.Hour, time.Hour
}

func setFailingAction(r *testEnv, server, action string) {
	r.Frontend.(*openstacksim.API).EditServer(server, func(s *openstacksim.ServerSettings) { s.FailingAction = action })
}

// runUntilFailure returns the request's error message or, if the operation pauses, the reason for the pause.
func runUntilFailure(t *testing.T, r *testEnv, request api.Request) string {
	t.Helper()
	operation := r.StartOperation(request)
	progress := r.AwaitProgress(operation, func(p *api.Progress) bool { return p.GetState() == api.StatePaused || p.GetState() == api.StateFailed })
	if progress.GetState() == api.StatePaused {
		return progress.GetPauseReason()
	}
	_, err := operation.Wait(r.Context())
	require.Error(t, err)
	return err.Error()
}

func countActionLogReads(r *testEnv) int {
	return len(slices.DeleteFunc(r.ListCalls(), func(call sim.Call) bool { return !strings.Contains(call.Name, "os-instance-actions") }))
}

func TestOpenStack_ASilentlyRevertedChangeIsReportedFromTheActionLog(t *testing.T) {
	t.Parallel()
	attach := func(r *testEnv, server string) api.Request { return r.AttachRequest(server, r.AddFreeVolumes(1)...) }
	detach := func(r *testEnv, server string) api.Request {
		return r.DetachRequest(server, r.AddMountedVolumes(server, 1)...)
	}
	destroy := func(r *testEnv, server string) api.Request { return r.DestroyRequest(server) }
	for action, newRequest := range map[string]func(*testEnv, string) api.Request{
		"attach_volume": attach, "detach_volume": detach, "stop": detach, "start": detach, "delete": destroy,
	} {
		t.Run(action, func(t *testing.T) {
			t.Parallel()
			r := berthtest.New(t, "openstack", withoutWaitTimeouts)
			server := r.AddRunningServer("db")
			setFailingAction(r, server, action)
			assert.Regexp(t, "Nova's action "+action+` \(req-\S+\) failed in compute_`, runUntilFailure(t, r, newRequest(r, server)))
		})
	}
}

func TestOpenStack_AFailedRebuildIsReportedFromTheActionLog(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack", berthtest.WithGuests, withoutWaitTimeouts)
	server := r.AddServer(sim.Server{Name: "db", LocalRoot: true})
	r.Frontend.(*openstacksim.API).EditServer(server, func(s *openstacksim.ServerSettings) { s.RebuildFailure = openstacksim.ImageUnreadable })
	assert.Contains(t, runUntilFailure(t, r, newInPlaceRequest(r, server)), "Nova's action rebuild")
}

func TestOpenStack_AFailedInterfaceDetachIsReportedFromTheActionLog(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack", func(s *berthtest.Settings) { s.Timing.Detach = time.Hour })
	server := r.AddRunningServer("db")
	r.Frontend.(*openstacksim.API).EditServer(server, func(s *openstacksim.ServerSettings) {
		s.Ports[0].Name, s.Ports[0].Preserved, s.FailingAction = "db", true, "detach_interface"
	})
	assert.Contains(t, runUntilFailure(t, r, r.ReplaceRequest(server)), "Nova's action detach_interface")
}

func TestOpenStack_ASuccessfulChangeDoesNotReadTheActionLog(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack", withoutWaitTimeouts)
	server, volumes := r.AddRunningServer("db"), r.AddFreeVolumes(1)
	r.Run(r.AttachRequest(server, volumes...))
	r.Run(r.DetachRequest(server, volumes...))
	r.Run(r.DestroyRequest(server))
	assert.Zero(t, countActionLogReads(r))
}

func TestOpenStack_AnOlderFailureIsNotReportedWhenStaleReadsHideANewChange(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack", withoutWaitTimeouts)
	server, volumes := r.AddRunningServer("db"), r.AddFreeVolumes(1)
	setFailingAction(r, server, "attach_volume")
	require.Contains(t, runUntilFailure(t, r, r.AttachRequest(server, volumes...)), "attach_volume")

	setFailingAction(r, server, "")
	r.InterceptCall(sim.OpAttach, func() { r.InjectFault(sim.Fault{Op: sim.OpRead, Kind: sim.Stale, Times: sim.Always}) })
	r.Run(r.AttachRequest(server, volumes...))
	r.AssertServer(server, sim.Running, volumes...)
}

// singleCloud serves one driver under every name.
type singleCloud struct {
	activities.Clouds
	driver cloud.Driver
}

func (c singleCloud) GetDriver(context.Context, string) (cloud.Driver, error) { return c.driver, nil }

func TestOpenStack_AnotherUsersFailedResizeIsLoggedAndEndsTheWait(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack", func(s *berthtest.Settings) { s.NoWorker = true })
	server := r.AddRunningServer("db")
	driver, err := r.Config.Clouds["openstack"].Open(t.Context())
	require.NoError(t, err)

	failResize := r.Frontend.(*openstacksim.API).BeginResize(server)
	var readCount atomic.Int32
	r.OnCall(func(call sim.Call, phase sim.Phase) {
		// The first read of the server shows the resize in progress, and the second shows its revert.
		if phase == sim.Received && strings.HasSuffix(call.Name, "/servers/{server}") && readCount.Add(1) == 2 {
			failResize()
		}
	})
	var output bytes.Buffer
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(log.NewStructuredLogger(slog.New(slog.NewTextHandler(&output, nil))))
	steps := &activities.Activities{Clouds: singleCloud{driver: driver}, Timing: activities.DefaultTiming()}
	environment := suite.NewTestActivityEnvironment()
	environment.RegisterActivity(steps.AwaitStable)

	_, err = environment.ExecuteActivity(steps.AwaitStable, activities.StableWait{Cloud: r.Name, Servers: []string{server}})

	require.NoError(t, err)
	assert.Contains(t, output.String(), "Nova's action resize")
}

func TestOpenStack_ARebuildEndsIfSomeoneStartsTheServerJustBeforeIt(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack")
	server := r.AddServer(sim.Server{Name: "db", LocalRoot: true})
	r.OnCall(func(call sim.Call, phase sim.Phase) {
		if call.Op == sim.OpReimage && phase == sim.Received && assert.NoError(t, r.StartServerExternally(server)) {
			assert.Eventually(t, func() bool { return r.GetServer(server).State == sim.Running }, time.Minute, 10*time.Millisecond)
		}
	})
	request := r.ReplaceRequest(server)
	request.Strategy = api.StrategyInPlace

	r.Run(request)

	r.AssertServer(server, sim.Running)
	assert.Equal(t, r.Rules().NewImage, r.GetServer(server).Image)
}
