package workflows_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

func awaitNewApproval(r *testEnv, operation *starter.Operation) {
	r.AwaitProgress(operation, func(p *api.Progress) bool { return strings.HasPrefix(p.GetPauseReason(), "The plan has changed") })
}

func TestApprovalHoldsNoLocksAndCoversOnlyThePlanThatWasShown(t *testing.T) {
	skipIfShort(t)
	runWithDatabase(t, func(t *testing.T, r *testEnv, old, volume string) {
		request := newGuestReplaceRequest(r, old)
		request.RequireApproval = true
		operation := r.StartOperation(request)
		assert.Contains(t, r.AwaitPause(operation), "delete "+old)
		assert.Zero(t, r.CountMutatingCalls())

		added := r.AddVolume(sim.Volume{})
		r.Run(r.AttachRequest(old, added))
		require.NoError(t, operation.Resume(r.Context()))
		awaitNewApproval(r, operation)
		assert.Zero(t, r.CountChanges(sim.OpDetach))

		require.NoError(t, operation.Resume(r.Context()))
		r.AssertServer(r.RequireResult(operation).GetServer(), sim.Running, volume, added)
	})
}

func TestApprovalCoversTheRequestsFilesAndCanBeDenied(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, berthtest.New(t, "aws"))
	file, request := filepath.Join(db.Config.FilesDir, "boot"), db.ReplaceRequest(db.id)
	request.RequireApproval, request.UserDataFrom = true, "boot"
	require.NoError(t, os.WriteFile(file, []byte("one"), 0o600))
	operation := db.StartOperation(request)
	db.AwaitPause(operation)

	require.NoError(t, os.WriteFile(file, []byte("two"), 0o600))
	require.NoError(t, operation.Resume(db.Context()))
	awaitNewApproval(db.testEnv, operation)
	require.NoError(t, operation.Abort(db.Context()))

	assert.Contains(t, db.RequireFailure(operation, api.RolledBack), "Nothing was changed")
	assert.Zero(t, db.CountMutatingCalls())
}

func TestOnFailurePauseLeavesTheChoiceToTheOperator(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, decide := range map[string]func(*testing.T, database, *starter.Operation){
		"resume": func(t *testing.T, db database, o *starter.Operation) {
			require.NoError(t, o.Resume(db.Context()))
			db.assertReplacedBy(db.RequireResult(o).GetServer())
		},
		"abort": func(t *testing.T, db database, o *starter.Operation) {
			require.NoError(t, o.Abort(db.Context()))
			assert.Contains(t, db.RequireFailure(o, api.RolledBack), "UnauthorizedOperation")
			db.assertUnchanged()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(t, berthtest.New(t, "aws"))
			db.InjectFault(newSingleFault(sim.OpAddress, sim.Deny))
			request := db.ReplaceRequest(db.id)
			request.OnFailure = api.OnFailurePause
			operation := db.StartOperation(request)

			assert.Contains(t, db.AwaitPause(operation), "UnauthorizedOperation")
			assert.Len(t, db.ListLiveServers(), 2)
			decide(t, db, operation)
		})
	}
}
