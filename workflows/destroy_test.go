package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

func listRemainingVolumes(r *testEnv) (ids []string) {
	for _, v := range r.ConsistentView().ListVolumes() {
		ids = append(ids, v.ID)
	}
	return ids
}

func TestDestroy_EveryVolumeThatIsNotNamedIsKept(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		var kept []string
		for _, state := range []sim.ServerState{sim.Running, sim.Stopped} {
			server := r.AddServer(sim.Server{State: state})
			volumes := r.AddMountedVolumes(server, 3)
			r.FlagForDeletion(server, volumes[0])
			for range 2 {
				volumes = append(volumes, r.AddVolume(sim.Volume{Local: r.Features.HasLocalVolumes, Attachments: []sim.Attachment{{Server: server}}}))
			}
			request := r.DestroyRequest(server, volumes[2], volumes[3])
			kept = append(kept, volumes[0], volumes[1], volumes[4])

			r.Run(request)

			assert.Empty(t, r.ListLiveServers())
			assert.ElementsMatch(t, kept, listRemainingVolumes(r))
			assert.Empty(t, r.Run(request).GetSteps())
		}
	})
}

func TestDestroyRefusesBeforeItChangesAnything(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server, other := r.AddRunningServer("db"), r.AddRunningServer("other")
		mistyped := r.DestroyRequest(server)
		mistyped.DeleteVolumes = []*api.VolumeRef{{Id: "absent"}}

		assert.Regexp(t, "protection|locked", r.RequireRefusal(r.DestroyRequest(r.AddServer(sim.Server{Protected: true})), api.Conflict))
		assert.Contains(t, r.RequireRefusal(r.DestroyRequest(server, r.AddMountedVolumes(other, 1)...), api.Conflict), other)
		r.RequireRefusal(mistyped, api.NotFound)
		r.RequireRefusal(r.DestroyRequest(r.AddServer(sim.Server{LocalDisks: true})), api.WouldLoseData)
	})
}

func TestKnownBeforehand_DestroyNamesTheSnapshotsThatPinAVolume(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack")
	server := r.AddRunningServer("db")
	volume := r.AddMountedVolumes(server, 1)[0]
	snapshot, err := r.CreateSnapshot(sim.Snapshot{Volume: volume})
	require.NoError(t, err)

	assert.Contains(t, r.RequireRefusal(r.DestroyRequest(server, volume), api.Conflict), snapshot)
}

func TestACancelledDestroyLeavesTheServerServing(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, server, volume string) {
		request := r.DestroyRequest(server, volume)
		request.Services = services

		operation := r.StartAndIntercept(request, sim.OpDetach, func(o *starter.Operation) { require.NoError(t, o.Cancel(r.Context())) })

		r.RequireFailure(operation, api.RolledBack)
		assertServing(t, r, server, volume)
	})
}

func TestADestroyAfterATerminatedOneDeletesTheVolumes(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server := r.AddRunningServer("db")
		volumes := r.AddMountedVolumes(server, 2)
		r.StartAndIntercept(r.DestroyRequest(server, volumes[0]), sim.OpDelete, func(o *starter.Operation) { r.TerminateWorkflow(o.ID) })

		r.Run(r.DestroyRequest(server, volumes[0]))

		assert.NotContains(t, listRemainingVolumes(r), volumes[0])
		assert.Contains(t, listRemainingVolumes(r), volumes[1])
	})
}

func TestDestroy_AnUnknownNameCountsAsDestroyedOnlyAfterADestroyResolvedIt(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server, free := r.AddRunningServer("db"), r.AddVolume(sim.Volume{})
		attached := r.AddMountedVolumes(server, 1)[0]
		assert.Contains(t, r.RequireRefusal(r.DestroyRequest("bd", free), api.NotFound), `"bd"`)
		r.RequireRefusal(r.DestroyRequest("bd"), api.NotFound)

		r.StartAndIntercept(r.DestroyRequest("db", attached), sim.OpDelete, func(o *starter.Operation) { r.TerminateWorkflow(o.ID) })
		r.WaitUntil(func() bool { return len(r.ListLiveServers()) == 0 }, "the end of the delete")
		r.WaitUntil(func() bool {
			list, err := r.Client.List(r.Context(), &api.ListRequest{Server: server})
			return err == nil && len(list.GetOperations()) > 0
		}, "Temporal's list to show the destroy")
		r.Run(r.DestroyRequest("db", attached))

		assert.NotContains(t, listRemainingVolumes(r), attached)
		assert.Contains(t, listRemainingVolumes(r), free)
		assert.Empty(t, r.Run(r.DestroyRequest("db", attached)).GetSteps())
	})
}

func TestDestroy_ADryRunDoesNotMakeANameCountAsDestroyed(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server := r.AddServer(sim.Server{Name: "db", State: sim.Stopped})
		r.Run(&api.DestroyRequest{Cloud: r.Name, Server: "db", DryRun: true})

		require.NoError(t, r.DeleteServer(server))
		r.WaitUntil(func() bool { return len(r.ListLiveServers()) == 0 }, "the end of the delete")

		r.RequireRefusal(r.DestroyRequest("db"), api.NotFound)
		assert.Empty(t, r.Run(r.DestroyRequest(server)).GetSteps(), "a deleted ID counts as destroyed")
	})
}
