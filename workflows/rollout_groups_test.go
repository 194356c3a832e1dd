package workflows_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/starter"
)

// listReplacedServers returns the IDs of the servers that have been replaced, in the order of their successors' launches.
func listReplacedServers(r *testEnv) (ids []string) {
	for _, server := range r.ConsistentView().ListServers() {
		if id := server.Tags[plan.ReplacesTag]; id != "" {
			ids = append(ids, id)
		}
	}
	return ids
}

func withPrimaryCheck(s *berthtest.Settings) {
	s.Checks = map[string]activities.Check{"primary": {Run: "is-primary"}, "role": {Run: "true"}}
}

func TestRolloutGroups_AMemberOutsideTheRequestBlocksOnlyItsOwnGroup(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests)
	ids, request := addFleet(r, 3, 2), newRolloutRequest(r, 1)
	request.Selector, request.Servers, request.GroupBy = nil, ids[:2], "cluster"
	failing := failChecksOn(r, ids[2])
	operation := r.StartOperation(request)

	r.AwaitProgress(operation, func(p *api.Progress) bool { return api.Tally(p.GetServers()) == "1 done, 1 waiting" })
	awaitBlocker(r, operation, "cluster=0", "broker-2", "does not pass TCP port 9092")
	failing.Store(new(""))

	r.RequireResult(operation)
	assert.Equal(t, []string{ids[1], ids[0]}, listReplacedServers(r))
}

func TestRolloutGroups_AnUnavailableMemberGoesFirstAndAWaitEndsAsConflict(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for _, groupBy := range []string{"cluster", api.GroupByZone} {
		t.Run(groupBy, func(t *testing.T) {
			t.Parallel()
			r := berthtest.New(t, "aws", berthtest.WithGuests, setShortGroupTimeout)
			ids, request := addFleet(r, 2, 1), newRolloutRequest(r, 2)
			request.GroupBy, request.Replace.AllowLoss = groupBy, api.Losses
			setPower(t, r, ids[1], sim.Stopped)

			// The successor of a stopped server stays stopped.
			assert.Regexp(t, `broker-1 \S+ is stopped.*1 done, 1 waiting`, r.RequireFailure(r.StartOperation(request), api.Conflict))
			assert.Equal(t, ids[1:], listReplacedServers(r))
		})
	}
}

func TestRolloutGroups_AZoneHasOnlyTheRolloutsOwnServers(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests, setShortGroupTimeout)
	ids, request := addFleet(r, 2, 1), newRolloutRequest(r, 1)
	request.Selector, request.Servers, request.GroupBy = nil, ids[:1], api.GroupByZone
	setPower(t, r, ids[1], sim.Stopped)

	r.Run(request)

	assert.Equal(t, ids[:1], listReplacedServers(r))
}

func TestRolloutGroups_MaxUnavailableLetsThatManyMembersBegin(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := newGroupEnv(t, "aws", 2, berthtest.WithGuests, setLongCallTimeout)
	addFleet(r, 3, 1)
	request := newRolloutRequest(r, 3)
	request.Canary, request.MaxUnavailable = new(int32(0)), new(int32(3))

	operation := r.StartAndIntercept(request, sim.OpLaunch, func(o *starter.Operation) {
		r.WaitUntil(func() bool { return countServingBrokers(r) < 2 }, "a second outage")
		assert.Equal(t, "2 running, 1 waiting", api.Tally(r.AwaitProgress(o, func(p *api.Progress) bool { return p != nil }).GetServers()))
	})

	assert.Contains(t, berthtest.JoinWarnings(r.RequireResult(operation)), "the cloud's limit of 2 applies")
	assert.Equal(t, 3, countServersOnNewImage(r))
}

func TestRolloutGroups_WithoutGroupingAReplacedServerBlocksUnlessItWasFoundStopped(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests, setLongCallTimeout)
	ids, request := addFleet(r, 3, 1), newRolloutRequest(r, 1)
	request.Replace.AllowLoss = api.Losses
	setPower(t, r, ids[0], sim.Stopped)
	var checkCount atomic.Int64
	// The second server passes the check of its own replace, and then fails until the test resets the count.
	r.Guests.OnCommand(func(id, _ string) bool {
		return r.GetServer(id).Tags[plan.ReplacesTag] != ids[1] || checkCount.Add(1) <= 1
	})
	operation := r.StartOperation(request)

	awaitBlocker(r, operation, "the servers that this rollout has replaced: broker-1", "does not pass")
	assert.Equal(t, ids[:2], listReplacedServers(r))
	checkCount.Store(-1000)

	r.RequireResult(operation)
	assert.Equal(t, ids, listReplacedServers(r))
}

func TestRolloutOrder_APrimaryGoesLastEvenIfItMoves(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests, withPrimaryCheck)
	ids, request := addFleet(r, 3, 1), newRolloutRequest(r, 1)
	request.OrderBy = "Primary"
	var primary atomic.Pointer[string]
	primary.Store(&ids[0])
	r.Guests.OnCommand(func(id, line string) bool { return !strings.Contains(line, "is-primary") || id == *primary.Load() })
	r.InterceptCall(sim.OpLaunch, func() { primary.Store(&ids[2]) })

	r.Run(request)

	assert.Equal(t, []string{ids[1], ids[0], ids[2]}, listReplacedServers(r))
}

func TestRolloutOrder_ADryRunShowsTheOrderAndAnUnclearKeyIsRefused(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests, withPrimaryCheck)
	ids, request := addFleet(r, 2, 1), newRolloutRequest(r, 1)
	require.NoError(t, r.TagServerExternally(ids[0], "state", "primary"))
	require.NoError(t, r.TagServerExternally(ids[1], "state", "replica"))
	request.OrderBy, request.DryRun = "state", true
	assert.Equal(t, []string{ids[1], ids[0]}, cloud.MapSlice(r.Run(request).GetServers(), (*api.Result).GetPreviousServer))

	request.OrderBy = "role"
	assert.Contains(t, r.RequireRefusal(request, api.InvalidRequest), "both a tag")
	request.OrderBy = "stat"
	assert.Contains(t, r.RequireRefusal(request, api.InvalidRequest), "neither a tag")
}

func TestRolloutDeadline_NoServerBeginsAfterItAndTheRestCanFollow(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests, setLongCallTimeout)
	ids, request := addFleet(r, 2, 1), newRolloutRequest(r, 1)
	request.StartDeadline = "2001-01-01T00:00:00Z"
	assert.Regexp(t, "not begun: broker-0 .*, broker-1", r.RequireRefusal(request, api.Conflict))

	// On a slow machine, a short deadline passes before the first server, so it is doubled until that server begins.
	request.Replace.RequireApproval = true
	var operation *starter.Operation
	for deadline, state := 2*time.Second, ""; state != api.StatePaused; deadline *= 2 {
		request.StartDeadline = deadline.String()
		operation = r.StartOperation(request)
		state = r.AwaitProgress(operation, func(p *api.Progress) bool { return p.GetState() == api.StatePaused || p.GetState() == api.StateFailed }).GetState()
	}
	time.Sleep(api.Duration(request.GetStartDeadline()))
	require.NoError(t, operation.Resume(r.Context()))
	assert.Regexp(t, "not begun: broker-1 .*1 done, 1 waiting", r.RequireFailure(operation, api.Conflict))
	assert.Equal(t, ids[:1], listReplacedServers(r))

	request.StartDeadline, request.Replace.RequireApproval = "1h", false
	r.Run(request)
	assert.Equal(t, ids, listReplacedServers(r))
	request.StartDeadline = "2001-01-01T00:00:00Z"
	assert.Empty(t, r.Run(request).GetSteps())
}

func TestRolloutDeadline_EndsTheWaitOfAReplaceForTheCloudsGroup(t *testing.T) {
	t.Parallel()
	r := newGroupEnv(t, "aws", 1, berthtest.WithGuests)
	ids, request := addFleet(r, 2, 1), newRolloutRequest(r, 1)
	request.Selector, request.Servers, request.GroupBy, request.StartDeadline = nil, ids[:1], api.GroupByZone, "4s"
	setPower(t, r, ids[1], sim.Stopped)

	assert.Contains(t, r.RequireRefusal(request, api.Conflict), "not begun: broker-0")
}

func TestRolloutGroups_WithoutGroupingAServerOfAnEarlierRunBlocksToo(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests, setLongCallTimeout)
	ids := addFleet(r, 2, 1)
	failing := failChecksOn(r, r.Run(r.ReplaceRequest(ids[0])).GetServer())

	operation := r.StartOperation(newRolloutRequest(r, 1))

	awaitBlocker(r, operation, "broker-0", "does not pass")
	failing.Store(new(""))
	r.RequireResult(operation)
}

func TestRolloutGroups_WithoutGroupingASkippedServerMayFailItsLoadBalancersCheck(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests, setLongCallTimeout, setShortGroupTimeout)
	ids := addFleet(r, 2, 1)
	r.EC2().AddTargetGroup(ec2sim.TargetGroup{HasOnlyStandbys: true}, r.Run(r.ReplaceRequest(ids[0])).GetServer())

	r.Run(newRolloutRequest(r, 1))

	assert.Equal(t, ids, listReplacedServers(r))
}
