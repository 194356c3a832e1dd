package workflows_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/local"
	"github.com/berth/berth/internal/sim"
)

// uncheckableCalls are those whose denial each cloud cannot report early. Each cloud's page lists them.
var uncheckableCalls = map[string][]string{}

func withoutLatency(s *berthtest.Settings) { s.Sim = sim.Options{Agents: true} }

func listCallNames(calls []sim.Call, matches func(sim.Call) bool) []string {
	names := cloud.MapSlice(cloud.FilterSlice(calls, matches), func(call sim.Call) string { return call.Name })
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func TestDenyingAnyOneCallRefusesTheOperationBeforeAnyChange(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("it sends a request for each call of each operation")
	}
	for name, newRequest := range operationScenarios {
		for _, cloudName := range local.ListCloudNames() {
			t.Run(name+"/"+cloudName, func(t *testing.T) {
				t.Parallel()
				setUp := func() (*testEnv, api.Request) {
					r := berthtest.New(t, cloudName, withoutLatency)
					return r, newRequest(addScenarioServer(r, name))
				}
				r, request := setUp()
				r.Run(request)
				names := listCallNames(r.ListCalls(), func(call sim.Call) bool {
					// Without these, a worker cannot start, and a guest has no channel.
					isPrecondition := call.Op == sim.OpLogin || call.Op == sim.OpCommand || call.Op == sim.OpAgent
					return !isPrecondition && call.Op != sim.OpCheck && !slices.Contains(uncheckableCalls[cloudName], call.Name)
				})
				require.NotEmpty(t, names)

				r, request = setUp()
				for _, denied := range names {
					r.ClearFaults()
					r.DenyCall(denied)
					earlierCount, operation := len(r.ListCalls()), r.StartOperation(request)
					progress := r.AwaitProgress(operation, func(p *api.Progress) bool {
						return slices.Contains([]string{api.StateDone, api.StateFailed, api.StatePaused}, p.GetState())
					})
					changes := listCallNames(r.ListCalls()[earlierCount:], func(call sim.Call) bool { return call.Op.IsMutating() && call.Name != denied })
					// An operation may also do without the call.
					if progress.GetState() != api.StateDone && assert.Empty(t, changes, "%s is denied", denied) {
						r.RequireFailure(operation, api.Denied)
					} else {
						r, request = setUp()
					}
				}
			})
		}
	}
}

func countChecks(r *testEnv, name string) int {
	return len(cloud.FilterSlice(r.ListCalls(), func(call sim.Call) bool { return call.Op == sim.OpCheck && strings.HasPrefix(call.Name, name) }))
}

func TestAPlainAttachIsCheckedOnlyInADryRun(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	request := r.AttachRequest(r.AddRunningServer("db"), r.AddFreeVolumes(1)...)
	r.DenyCall("DetachVolume")

	request.DryRun = true
	assert.Contains(t, r.RequireRefusal(request, api.Denied), "ec2:DetachVolume")

	checkCount := countChecks(r, "")
	request.DryRun = false
	r.Run(request)
	assert.Equal(t, checkCount, countChecks(r, ""))
}

func TestARefusalAndDoctorNameEveryMissingPermission(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	server := r.AddRunningServer("db")
	r.AddMountedVolumes(server, 3)
	r.DenyCall("AttachVolume")
	r.DenyCall("RunInstances")

	message := r.RequireRefusal(r.ReplaceRequest(server), api.Denied)
	inspection, err := r.Client.Diagnose(r.Context(), &api.InspectRequest{Cloud: r.Name, Server: server})

	require.NoError(t, err)
	failed := cloud.FilterSlice(inspection.GetChecks(), func(check *api.Check) bool { return !check.GetOk() })
	require.Len(t, failed, 1)
	for _, text := range []string{message, failed[0].GetDetail()} {
		assert.Equal(t, 1, strings.Count(text, "permission ec2:AttachVolume"), text)
		assert.Contains(t, text, "ec2:RunInstances")
	}
	assert.Zero(t, r.CountMutatingCalls())
}

func TestARolloutChecksEachDistinctLaunchOnce(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", withoutLatency)
	request := &api.RolloutRequest{Cloud: r.Name, Replace: &api.ReplaceInstanceRequest{Image: r.Rules().NewImage}, SkipHealth: true, MaxInFlight: new(int32(3))}
	for index, machineType := range []string{r.Rules().Type, r.Rules().Type, r.Rules().OtherType} {
		request.Servers = append(request.Servers, r.AddServer(sim.Server{Name: "db-" + strconv.Itoa(index), Type: machineType}))
	}

	r.Run(request)

	assert.Equal(t, 2, countChecks(r, "RunInstances"))
}
