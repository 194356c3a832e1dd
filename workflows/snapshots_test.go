package workflows_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
)

func pruneSnapshots(t *testing.T, r *testEnv, ids ...string) map[string]*api.StoredSnapshot {
	t.Helper()
	list, err := r.Client.Snapshots(r.Context(), &api.SnapshotsRequest{Cloud: r.Name, Prune: true, Ids: ids})
	require.NoError(t, err)
	byID := map[string]*api.StoredSnapshot{}
	for _, s := range list.GetSnapshots() {
		byID[s.GetId()] = s
	}
	return byID
}

func TestOnlyExpiredSnapshotsOfBerthsOwnWithTheirVolumesArePruned(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		db := newDatabase(t, r)
		foreign, err := r.CreateSnapshot(sim.Snapshot{Volume: db.volumes[0], Tags: map[string]string{cloud.ExpiresTag: cloud.FormatExpiry(time.Time{})}})
		require.NoError(t, err)
		request := r.ReplaceRequest(db.id)
		request.KeepSnapshots = "1s"
		r.InjectFault(newSingleFault(sim.OpLaunch, sim.Reject))
		failed := r.StartOperation(request)
		r.RequireFailure(failed, api.RolledBack)
		unexpiring := pruneSnapshots(t, r)
		require.Len(t, unexpiring, 3)
		for _, s := range unexpiring {
			assert.Equal(t, failed.ID, s.GetOperation())
			assert.Contains(t, s.GetKeptBecause(), "did not succeed")
		}

		result := r.Run(request)
		if r.Rules().SnapshotsPinVolumes {
			db.volumes[1] = ""
		} else {
			r.Run(r.DestroyRequest(result.GetServer(), db.volumes[1]))
		}
		time.Sleep(time.Second)
		pruned := pruneSnapshots(t, r)
		for _, made := range result.GetSnapshots() {
			_, kept := r.ConsistentView().GetSnapshot(made.GetId())
			assert.Equal(t, made.GetVolume() == db.volumes[1], kept, "%v", pruned[made.GetId()])
			assert.NotEqual(t, kept, pruned[made.GetId()].GetDeleted())
		}
		for id, s := range pruneSnapshots(t, r, slices.Collect(maps.Keys(unexpiring))...) {
			_, kept := r.ConsistentView().GetSnapshot(id)
			assert.Equal(t, s.GetVolume() == db.volumes[1], kept, "%v", s)
		}
		_, err = r.Client.Snapshots(r.Context(), &api.SnapshotsRequest{Cloud: r.Name, Prune: true, Ids: []string{foreign}})
		assert.Equal(t, api.NotFound, api.TypeOf(err))
	})
}
