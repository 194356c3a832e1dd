package workflows_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/availability"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/internal/worker"
	"github.com/berth/berth/starter"
)

// newGroupEnv returns an environment whose cloud groups servers by the tag cluster. With an empty cloudName, the test's name selects the cloud.
func newGroupEnv(t *testing.T, cloudName string, maxUnavailable int, adjust ...func(*berthtest.Settings)) *testEnv {
	t.Helper()
	if names := berthtest.SelectClouds(t.Name()); cloudName == "" {
		cloudName = names[len(t.Name())%len(names)]
	}
	var timing activities.Timing
	r := berthtest.New(t, cloudName, append(adjust, func(s *berthtest.Settings) { s.NoWorker, timing = true, s.Timing })...)
	settings := r.Config.Clouds[cloudName]
	settings.GroupBy, settings.MaxUnavailable = "cluster", &maxUnavailable
	r.Config.Clouds[cloudName] = settings
	w := worker.New(r.Client.Temporal, worker.Options{Config: r.Config, TaskQueue: r.Client.TaskQueue, Timing: timing})
	require.NoError(t, w.Start())
	t.Cleanup(w.Stop)
	return r
}

func setShortGroupTimeout(s *berthtest.Settings) { s.Timing.Group = 500 * time.Millisecond }

// countServingBrokers counts addFleet's brokers that run with a volume mounted.
func countServingBrokers(r *testEnv) int {
	return len(r.ConsistentView().FilterServers(func(s sim.Server) bool {
		return s.State == sim.Running && s.Tags["role"] == "kafka" && slices.ContainsFunc(s.Attachments, func(a sim.Attachment) bool { return !a.Root && a.Mounted })
	}))
}

// trackOutages returns the largest number of brokers that were out of service at any call so far. It replaces any other hook on calls.
func trackOutages(r *testEnv, brokerCount int) (getMaximum func() int) {
	var mu sync.Mutex
	maximum := 0
	r.OnCall(func(sim.Call, sim.Phase) {
		mu.Lock()
		defer mu.Unlock()
		maximum = max(maximum, brokerCount-countServingBrokers(r))
	})
	return func() int {
		mu.Lock()
		defer mu.Unlock()
		return maximum
	}
}

func setPower(t *testing.T, r *testEnv, serverID string, state sim.ServerState) {
	t.Helper()
	change := r.StopServerExternally
	if state == sim.Running {
		change = r.StartServerExternally
	}
	require.NoError(t, change(serverID))
	r.WaitUntil(func() bool { return r.GetServer(serverID).State == state }, "the state of "+serverID)
}

// awaitBlocker returns once the description of the operation's wait has all the texts.
func awaitBlocker(r *testEnv, operation *starter.Operation, texts ...string) {
	r.AwaitProgress(operation, func(p *api.Progress) bool {
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(p.GetWaitingFor(), text) })
	})
}

// newStoppingDetach adds a second volume to the server, and returns a detach of it that stops the server.
func newStoppingDetach(r *testEnv, serverID string) *api.DetachRequest {
	request := r.DetachRequest(serverID, r.AddMountedVolumes(serverID, 1)...)
	request.WithoutGuest = true
	return request
}

// failChecksOn makes every check fail on the server whose ID is stored in the result.
func failChecksOn(r *testEnv, serverID string) *atomic.Pointer[string] {
	var failing atomic.Pointer[string]
	failing.Store(&serverID)
	r.Guests.OnCommand(func(id, _ string) bool { return id != *failing.Load() })
	return &failing
}

func TestGroup_ConcurrentOperationsTakeOutOneBrokerAtATime(t *testing.T) {
	t.Parallel()
	r := newGroupEnv(t, "", 1, berthtest.WithGuests)
	ids := addFleet(r, 4, 1)
	first, second, detach := newRolloutRequest(r, 2), newRolloutRequest(r, 2), newStoppingDetach(r, ids[3])
	first.Selector, first.Servers, second.Selector, second.Servers = nil, ids[:1], nil, ids[1:2]
	second.Replace.Strategy = api.StrategyWarm
	getMaximum := trackOutages(r, 4)

	r.RunAll(first, second, r.ReplaceRequest(ids[2]), detach)

	assert.Equal(t, 3, countServersOnNewImage(r))
	assert.Equal(t, 1, getMaximum())
}

func TestGroup_EveryDisruptiveOperationTimesOutBehindAStoppedMember(t *testing.T) {
	t.Parallel()
	r := newGroupEnv(t, "", 1, berthtest.WithGuests, setShortGroupTimeout)
	ids, outsider := addFleet(r, 2, 1), r.AddRunningServer("web")
	setPower(t, r, ids[1], sim.Stopped)
	mounted := r.AddMountedVolumes(ids[0], 1)
	for _, request := range []api.Request{
		r.ReplaceRequest(ids[0]), r.ResizeRequest(ids[0]), r.DestroyRequest(ids[0]), newStoppingDetach(r, ids[0]),
		r.DetachRequest(ids[0], mounted...), r.MoveRequest(ids[0], outsider, mounted...),
	} {
		message := r.RequireRefusal(request, api.Conflict)
		assert.Contains(t, message, "the group cluster=0 (max_unavailable 1)")
		assert.Contains(t, message, fmt.Sprintf("broker-1 (%s) is stopped", ids[1]))
	}
}

func TestGroup_AMoveThatStopsTwoMembersIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	r := newGroupEnv(t, "scaleway", 1)
	ids := addFleet(r, 2, 1)
	volume := r.AddVolume(sim.Volume{Local: true, SizeGB: 5, Attachments: []sim.Attachment{{Server: ids[0]}}})

	assert.Contains(t, r.RequireRefusal(r.MoveRequest(ids[0], ids[1], volume), api.Conflict), "never allows")
}

func TestGroup_OperationsThatTakeNoMemberOutOfServiceDoNotWait(t *testing.T) {
	t.Parallel()
	r := newGroupEnv(t, "", 1, berthtest.WithGuests, setShortGroupTimeout)
	ids, volumes := addFleet(r, 3, 1), r.AddFreeVolumes(1)
	setPower(t, r, ids[1], sim.Stopped)
	setPower(t, r, ids[2], sim.Stopped)
	dryRun := r.ReplaceRequest(ids[0])
	dryRun.DryRun = true

	r.RunAll(dryRun, r.AttachRequest(ids[0], volumes...), r.DestroyRequest(r.AddRunningServer("untagged")), r.DestroyRequest(ids[2]))
	r.Run(r.DetachRequest(ids[0], volumes...))

	assert.Zero(t, countServersOnNewImage(r))
	assert.ElementsMatch(t, ids[:2], r.ListLiveServers())
}

func TestGroup_AFailoverNeverWaitsAndItsFencedServerIsNoMember(t *testing.T) {
	t.Parallel()
	r := newGroupEnv(t, "aws", 1, setShortGroupTimeout)
	ids := addFleet(r, 3, 1)
	setPower(t, r, ids[1], sim.Stopped)
	r.Run(r.FailoverRequest(ids[0], ""))
	require.NotEmpty(t, r.GetServer(ids[0]).Tags[plan.FencedTag])

	require.NoError(t, r.TagServerExternally(ids[1], plan.ReplacedByTag, ids[2]))
	r.Run(newStoppingDetach(r, ids[2]))
}

func TestGroup_AWaitHoldsNoLockAndEndsWhenTheGroupOrTheMemberChanges(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, endWait := range map[string]func(*testing.T, *testEnv, []string){
		"the blocker starts": func(t *testing.T, r *testEnv, ids []string) { setPower(t, r, ids[1], sim.Running) },
		"the member stops":   func(t *testing.T, r *testEnv, ids []string) { setPower(t, r, ids[0], sim.Stopped) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newGroupEnv(t, "", 1)
			ids := addFleet(r, 2, 1)
			setPower(t, r, ids[1], sim.Stopped)
			operation, cancelled := r.StartOperation(newStoppingDetach(r, ids[0])), r.StartOperation(r.DestroyRequest(ids[0]))
			awaitBlocker(r, operation, "broker-1", "is stopped")
			awaitBlocker(r, cancelled, "broker-1")
			require.NoError(t, cancelled.Cancel(r.Context()))
			assert.Contains(t, r.RequireFailure(cancelled, api.RolledBack), "Nothing was changed")
			r.Run(r.AttachRequest(ids[0], r.AddFreeVolumes(1)...))
			assert.Zero(t, r.CountChanges(sim.OpDetach))

			endWait(t, r, ids)

			r.RequireResult(operation)
			assert.Equal(t, 1, r.CountChanges(sim.OpDetach))
		})
	}
}

func TestGroup_AMemberIsUnavailableWhateverTheCause(t *testing.T) {
	t.Parallel()
	for expectedReason, test := range map[string]struct {
		cloudName string
		hasHealth bool
		breakIt   func(*testEnv, string) error
	}{
		"is failed":                     {"openstack", false, (*testEnv).FailServer},
		"a guest that does not respond": {"aws", false, (*testEnv).HangServer},
		"cannot be shown to pass":       {"aws", true, (*testEnv).HangServer},
		"does not pass TCP port 9092":   {"gce", true, func(r *testEnv, id string) error { failChecksOn(r, id); return nil }},
		"fails the check of": {"aws", false, func(r *testEnv, id string) error {
			r.EC2().AddTargetGroup(ec2sim.TargetGroup{}, id)
			return r.HangServer(id)
		}},
	} {
		t.Run(expectedReason, func(t *testing.T) {
			t.Parallel()
			r := newGroupEnv(t, test.cloudName, 1, berthtest.WithGuests, setShortGroupTimeout)
			ids := addFleet(r, 2, 1)
			require.NoError(t, test.breakIt(r, ids[1]))
			request := r.ReplaceRequest(ids[0])
			if test.hasHealth {
				request.Health = []*api.HealthCheck{{Tcp: "9092"}}
			}

			assert.Regexp(t, "broker-1 .*"+expectedReason, r.RequireRefusal(request, api.Conflict))
		})
	}
}

func TestGroup_AnOperationOnAnUnhealthyMemberNeverWaits(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := newGroupEnv(t, "", 1, berthtest.WithGuests, setShortGroupTimeout)
	ids := addFleet(r, 2, 1)
	setPower(t, r, ids[1], sim.Stopped)
	failChecksOn(r, ids[0])
	request := r.ReplaceRequest(ids[0])
	request.Health = []*api.HealthCheck{{Tcp: "9092"}}

	r.Run(request)

	assert.Equal(t, 1, countServersOnNewImage(r))
}

func TestGroup_MaxUnavailableCountsClaimedAndStoppedMembersTogether(t *testing.T) {
	t.Parallel()
	r := newGroupEnv(t, "aws", 2, setLongCallTimeout)
	ids := addFleet(r, 3, 1)
	setPower(t, r, ids[2], sim.Stopped)
	var waiting *starter.Operation
	second := newStoppingDetach(r, ids[1])

	first := r.StartAndIntercept(newStoppingDetach(r, ids[0]), sim.OpDetach, func(first *starter.Operation) {
		waiting = r.StartOperation(second)
		awaitBlocker(r, waiting, "(max_unavailable 2)", "by operation "+first.ID, "broker-2")
		assert.Equal(t, sim.Running, r.GetServer(ids[1]).State)
	})

	r.RequireResult(first)
	r.RequireResult(waiting)
}

func TestGroup_OperationsOnOneMemberStillShareAStop(t *testing.T) {
	t.Parallel()
	r := newGroupEnv(t, "aws", 1, setLongCallTimeout)
	ids := addFleet(r, 2, 1)
	var sharing *starter.Operation
	second := newStoppingDetach(r, ids[0])

	first := r.StartAndIntercept(newStoppingDetach(r, ids[0]), sim.OpDetach, func(*starter.Operation) {
		sharing = r.StartOperation(second)
		r.AwaitQueue(ids[0], 1)
	})

	r.RequireResult(first)
	r.RequireResult(sharing)
	assert.Equal(t, 1, r.CountChanges(sim.OpStop))
}

func TestGroup_AWarmReplaceChecksAgainAfterItsLaunch(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := newGroupEnv(t, "aws", 1, berthtest.WithGuests)
	ids := addFleet(r, 2, 1)
	request := r.ReplaceRequest(ids[0])
	request.Strategy = api.StrategyWarm
	operation := r.StartAndIntercept(request, sim.OpLaunch, func(*starter.Operation) { setPower(t, r, ids[1], sim.Stopped) })
	awaitBlocker(r, operation, "broker-1")

	// The member still serves despite its record, so the request that continues the replace waits too.
	r.TerminateWorkflow(operation.ID)
	operation = r.StartOperation(request)
	awaitBlocker(r, operation, "broker-1")
	assert.Zero(t, r.CountChanges(sim.OpDetach))

	setPower(t, r, ids[1], sim.Running)
	r.RequireResult(operation)
	assert.Equal(t, 1, r.CountChanges(sim.OpLaunch))
}

func TestGroup_AnUnfinishedReplaceBlocksOthersAndCanBeContinued(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := newGroupEnv(t, "aws", 1, berthtest.WithGuests)
	ids := addFleet(r, 3, 1)
	request := r.ReplaceRequest(ids[0])
	r.StartAndIntercept(request, sim.OpLaunch, func(o *starter.Operation) { r.TerminateWorkflow(o.ID) })
	waiting := r.StartOperation(newStoppingDetach(r, ids[1]))
	setPower(t, r, ids[2], sim.Stopped)
	// The claim of the terminated run is void once the wait names the state of its server instead.
	awaitBlocker(r, waiting, fmt.Sprintf("broker-0 (%s) is stopped", ids[0]))

	r.Run(request)
	setPower(t, r, ids[2], sim.Running)

	r.RequireResult(waiting)
}

func TestGroup_AnApprovalOutlastsTheWaitThatFollowsIt(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := newGroupEnv(t, "aws", 1, berthtest.WithGuests)
	ids := addFleet(r, 2, 1)
	request := r.ReplaceRequest(ids[0])
	request.RequireApproval = true
	operation := r.StartOperation(request)
	r.AwaitPause(operation)
	setPower(t, r, ids[1], sim.Stopped)
	require.NoError(t, operation.Resume(r.Context()))
	awaitBlocker(r, operation, "broker-1")

	setPower(t, r, ids[1], sim.Running)

	r.RequireResult(operation)
}

func TestGroup_AMountThatStopsAServiceWaits(t *testing.T) {
	t.Parallel()
	r := newGroupEnv(t, "", 1, berthtest.WithGuests)
	ids := addFleet(r, 2, 1)
	setPower(t, r, ids[1], sim.Stopped)

	operation := r.StartOperation(newMountRequest(r, ids[0], r.AddFreeVolumes(1)[0], "/logs"))

	awaitBlocker(r, operation, "broker-1", "is stopped")
	setPower(t, r, ids[1], sim.Running)
	r.RequireResult(operation)
}

func TestGroup_AClaimThatArrivesAfterItsRunHasClosedEndsToo(t *testing.T) {
	t.Parallel()
	r := newGroupEnv(t, "", 1, func(s *berthtest.Settings) { s.Timing.Idle = time.Hour })
	closed := r.StartOperation(r.AttachRequest(r.AddRunningServer("db"), r.AddFreeVolumes(1)...))
	r.RequireResult(closed)
	runID := r.Client.Temporal.GetWorkflow(r.Context(), closed.ID, "").GetRunID()
	claim := availability.Claim{Operation: closed.ID, RunID: runID, Number: 1, Servers: []string{"broker"}}
	options := client.StartWorkflowOptions{ID: "mutex/group/" + r.Client.TaskQueue, TaskQueue: r.Client.TaskQueue}

	// The second claim arrives after the group has seen the run close.
	for range 2 {
		_, err := r.Client.Temporal.SignalWithStartWorkflow(r.Context(), options.ID, availability.ClaimSignal, claim, options, availability.WorkflowType, availability.Claims{})
		require.NoError(t, err)
		r.WaitUntil(func() bool {
			var claims availability.Claims
			response, err := r.Client.Temporal.QueryWorkflow(r.Context(), options.ID, "", availability.ClaimsQuery)
			return err == nil && response.Get(&claims) == nil && len(claims) == 0
		}, "the end of the claim")
	}
}
