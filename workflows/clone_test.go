package workflows_test

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/sim"
)

// cloneFirstLaunch has another user clone the first server that is launched, with its name and tags, once
// that server is running. The returned function waits for that, and returns the IDs of the original and the clone.
func cloneFirstLaunch(t *testing.T, r *testEnv) (getIDs func() (original, clone string)) {
	var originalID, cloneID string
	var once sync.Once
	cloned := make(chan struct{})
	r.OnCall(func(sim.Call, sim.Phase) {
		for _, server := range r.ConsistentView().ListServers() {
			if server.Launched && server.State == sim.Running {
				once.Do(func() {
					defer close(cloned)
					id, err := r.CloneServerExternally(server.ID, true)
					assert.NoError(t, err)
					originalID, cloneID = server.ID, id
				})
			}
		}
	})
	return func() (string, string) {
		select {
		case <-cloned:
		case <-r.Context().Done():
			require.FailNow(t, "no server was launched")
		}
		return originalID, cloneID
	}
}

func TestInterference_ARollbackLeavesACloneOfTheNewServer(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		old := r.AddRunningServer("db")
		volumes := r.AddMountedVolumes(old, 1)
		getIDs := cloneFirstLaunch(t, r)
		// The address moves once the new server runs.
		r.AddAddress(old)
		rejection := newSingleFault(sim.OpAddress, sim.Reject)
		if r.Features.MovesPrimaryAddress {
			// Two calls before the launch take the public and the private address from the old server.
			rejection.Skip = 2
		}
		r.InjectFault(rejection)

		r.RequireFailure(r.StartOperation(r.ReplaceRequest(old)), api.RolledBack)

		_, clone := getIDs()
		assert.ElementsMatch(t, []string{old, clone}, r.ListLiveServers())
		r.AssertServer(old, sim.Running, volumes...)
		r.AssertServer(clone, sim.Running)
		assert.Empty(t, listLeftovers(t, r, ""), "doctor must not offer to delete the clone")
	})
}

func TestInterference_ACloneOfTheNewServerIsNeitherADuplicateNorASuccessor(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		old := r.AddRunningServer("db")
		getIDs := cloneFirstLaunch(t, r)
		// Without volumes, a cloud that has no idempotency tokens launches a real duplicate.
		r.InjectFault(newSingleFault(sim.OpLaunch, sim.Repeat))
		request := r.ReplaceRequest(old)

		successor := r.Run(request).GetServer()

		_, clone := getIDs()
		assert.ElementsMatch(t, []string{successor, clone}, r.ListLiveServers())
		assert.Empty(t, listLeftovers(t, r, ""), "doctor must not offer to delete the clone")
		assert.Equal(t, successor, r.Run(request).GetServer(), "the old ID leads to the successor")

		require.NoError(t, r.DeleteServerExternally(successor))
		r.WaitUntil(func() bool { return !slices.Contains(r.ListLiveServers(), successor) }, "the delete of the successor")
		r.RequireRefusal(request, api.NotFound)
	})
}

func TestAServerOfUnknownOriginIsASuccessorOnlyAsTheSoleCandidate(t *testing.T) {
	t.Parallel()
	// On these clouds a launch of format 1 left nothing but its tags.
	for _, cloudName := range []string{"openstack", "scaleway"} {
		t.Run(cloudName, func(t *testing.T) {
			t.Parallel()
			r := berthtest.New(t, cloudName)
			old := r.AddRunningServer("db")
			require.NoError(t, r.DeleteServerExternally(old))
			r.WaitUntil(func() bool { return len(r.ListLiveServers()) == 0 }, "the delete of the old server")
			successor := r.AddServer(sim.Server{Name: "db", Tags: map[string]string{plan.ReplacesTag: old, cloud.LaunchTag: "token"}})
			request := r.ReplaceRequest(old)

			assert.Contains(t, r.RequireFailure(r.StartOperation(request), api.Conflict), "replaced by "+successor)

			clone, err := r.CloneServerExternally(successor, true)
			require.NoError(t, err)
			assert.Contains(t, r.RequireRefusal(request, api.Conflict), clone)
		})
	}
}

// startStagedDuplicate makes Scaleway launch a second server, and has another user start that one. The returned function gives its ID.
func startStagedDuplicate(t *testing.T, r *testEnv) (getID func() string) {
	var duplicateID atomic.Pointer[string]
	r.InjectFault(newSingleFault(sim.OpLaunch, sim.Repeat))
	r.OnCall(func(call sim.Call, phase sim.Phase) {
		staged := cloud.FilterSlice(r.ConsistentView().ListServers(), func(s sim.Server) bool { return strings.HasPrefix(s.Name, "berth-launch-") })
		// berth starts its new server after it has named it, so the one that is still staged is the duplicate.
		if call.Op == sim.OpStart && phase == sim.Received && len(staged) == 1 && duplicateID.CompareAndSwap(nil, &staged[0].ID) {
			assert.NoError(t, r.StartServerExternally(staged[0].ID))
		}
	})
	return func() string {
		require.NotNil(t, duplicateID.Load(), "no duplicate was launched")
		return *duplicateID.Load()
	}
}

func TestInterference_ADuplicateThatSomeoneHasStartedIsKeptAndNamed(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	t.Run("success", func(t *testing.T) {
		t.Parallel()
		r := berthtest.New(t, "scaleway")
		getDuplicateID := startStagedDuplicate(t, r)

		result := r.Run(r.ReplaceRequest(r.AddRunningServer("db")))

		assert.Contains(t, strings.Join(result.GetWarnings(), " "), getDuplicateID())
		assert.ElementsMatch(t, []string{result.GetServer(), getDuplicateID()}, r.ListLiveServers())
	})
	t.Run("rollback", func(t *testing.T) {
		t.Parallel()
		r := berthtest.New(t, "scaleway")
		getDuplicateID, old := startStagedDuplicate(t, r), r.AddRunningServer("db")
		r.AddAddress(old)
		r.InjectFault(newSingleFault(sim.OpAddress, sim.Reject))

		message := r.RequireFailure(r.StartOperation(r.ReplaceRequest(old)), api.RolledBack)

		assert.Contains(t, message, getDuplicateID())
		assert.NotContains(t, message, "Everything was rolled back")
		assert.ElementsMatch(t, []string{old, getDuplicateID()}, r.ListLiveServers())
	})
}
