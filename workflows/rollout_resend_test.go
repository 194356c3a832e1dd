package workflows_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

// startRolloutWithID starts a rollout as the temporal CLI does, which allows the ID of a closed workflow.
func startRolloutWithID(t *testing.T, r *testEnv, id string, request *api.RolloutRequest) *starter.Operation {
	t.Helper()
	input, err := api.Encode(request)
	require.NoError(t, err)
	_, err = r.Client.Temporal.ExecuteWorkflow(r.Context(), client.StartWorkflowOptions{ID: id, TaskQueue: r.Client.TaskQueue}, api.RolloutWorkflow, input)
	require.NoError(t, err)
	return r.Client.Operation(id)
}

// terminatePausedRollout returns the ID of a terminated rollout of three servers. The replace of the
// first has completed, that of the second is paused at its detach, and that of the third has not begun.
func terminatePausedRollout(r *testEnv) (id string, request *api.RolloutRequest) {
	addFleet(r, 3, 1)
	request = newRolloutRequest(r, 1)
	request.Replace.OnFailure = api.OnFailurePause
	r.InjectFault(sim.Fault{Op: sim.OpDetach, Kind: sim.Reject, Skip: 1, Times: 1})
	operation := r.StartOperation(request)
	r.AwaitPause(operation)
	r.TerminateWorkflow(operation.ID)
	return operation.ID, request
}

func TestInterference_ATerminatedRolloutThatIsSentAgainUnderItsIDGoesOn(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, resend := range map[string]func(*testing.T, *testEnv, string, *api.RolloutRequest) *starter.Operation{
		"its child is open": func(t *testing.T, r *testEnv, id string, request *api.RolloutRequest) *starter.Operation {
			operation := startRolloutWithID(t, r, id, request)
			assert.Contains(t, r.AwaitPause(operation), id+"-2")
			assert.Equal(t, 1, r.CountChanges(sim.OpLaunch), "no other server is begun meanwhile")
			require.NoError(t, operation.Resume(r.Context()))
			return operation
		},
		"its child has completed": func(t *testing.T, r *testEnv, id string, request *api.RolloutRequest) *starter.Operation {
			child := r.Client.Operation(id + "-2")
			require.NoError(t, child.Resume(r.Context()))
			r.RequireResult(child)
			return startRolloutWithID(t, r, id, request)
		},
		"its child was terminated": func(t *testing.T, r *testEnv, id string, request *api.RolloutRequest) *starter.Operation {
			r.TerminateWorkflow(id + "-2")
			return startRolloutWithID(t, r, id, request)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := berthtest.New(t, "aws", berthtest.WithGuests)
			id, request := terminatePausedRollout(r)
			r.RequireResult(resend(t, r, id, request))
			assert.Equal(t, 3, countServersOnNewImage(r))
			assert.Equal(t, 3, r.CountChanges(sim.OpLaunch))
			assert.Len(t, r.ListLiveServers(), 3)
		})
	}
}

func TestInterference_CancellingARolloutThatWasSentAgainRollsBackItsOpenChild(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests)
	id, request := terminatePausedRollout(r)
	operation := startRolloutWithID(t, r, id, request)
	r.AwaitPause(operation)
	require.NoError(t, operation.Cancel(r.Context()))

	message := r.RequireFailure(operation, api.RolledBack)
	assert.Contains(t, message, id+"-2")
	assert.NotContains(t, message, "Nothing was changed")
	assert.Equal(t, 1, countServersOnNewImage(r))
	for _, server := range r.ListLiveServers() {
		assert.Equal(t, sim.Running, r.GetServer(server).State)
		assert.Len(t, r.GetDevices(server), 1)
	}
}

func TestFleet_AnUnrelatedOperationWithAChildsIDIsAConflict(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", berthtest.WithGuests)
	addFleet(r, 1, 1)
	id := strings.ToLower(r.Client.TaskQueue)
	unrelated := r.ReplaceRequest(r.AddRunningServer("web"))
	unrelated.RequestId, unrelated.RequireApproval = id+"-1", true
	r.AwaitPause(r.StartOperation(unrelated))

	message := r.RequireFailure(startRolloutWithID(t, r, id, newRolloutRequest(r, 1)), api.Conflict)
	assert.Contains(t, message, id+"-1")
	assert.Contains(t, message, "Nothing was changed")
	assert.Zero(t, r.CountMutatingCalls())
}
