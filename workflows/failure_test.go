package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

// listRemaining returns the failure's resources of one kind, each as "ID state".
func listRemaining(failure *api.Failure, kind string) (resources []string) {
	for _, resource := range failure.GetRemainingResources() {
		if resource.GetKind() == kind {
			resources = append(resources, resource.GetId()+" "+resource.GetState())
		}
	}
	return resources
}

func listCreatedSnapshots(r *testEnv) []string {
	return cloud.MapSlice(r.ConsistentView().ListSnapshots(), func(s sim.Snapshot) string { return s.ID + " " + api.ResourceCreated })
}

func TestARollbackNamesItsCauseItsStepAndItsSnapshots(t *testing.T) {
	t.Parallel()
	for name, newRequest := range map[string]func(*testEnv, string) api.Request{
		"replace": func(r *testEnv, server string) api.Request { return r.ReplaceRequest(server) },
		"rollout": func(r *testEnv, server string) api.Request {
			return &api.RolloutRequest{Cloud: r.Name, Servers: []string{server}, SkipHealth: true, Replace: &api.ReplaceInstanceRequest{Image: r.Rules().NewImage}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			if testing.Short() && name == "rollout" {
				t.Skip("the replace covers the same fields")
			}
			t.Parallel()
			db := newDatabase(t, berthtest.New(t, "aws"))
			db.InjectFault(newSingleFault(sim.OpAddress, sim.Deny))

			failed := getFailed(t, db.testEnv, db.StartOperation(newRequest(db.testEnv, db.id)))

			assertFailed(t, failed, api.EndingRolledBack, api.RolledBack, api.Denied)
			assert.Regexp(t, "^move ", failed.GetFailure().GetFailedStep())
			require.NotEmpty(t, listCreatedSnapshots(db.testEnv))
			assert.ElementsMatch(t, listCreatedSnapshots(db.testEnv), listRemaining(failed.GetFailure(), api.ResourceSnapshot))
			assert.Empty(t, listRemaining(failed.GetFailure(), api.ResourceServer))
		})
	}
}

func TestACancelOrAbortIsPendingDuringAStepAndThenNamesTheEnding(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		action, ending string
		causeType      api.ErrorType
	}{{api.PendingCancel, api.EndingCancelled, api.Cancelled}, {api.PendingAbort, api.EndingAborted, api.Aborted}} {
		t.Run(c.action, func(t *testing.T) {
			t.Parallel()
			r := berthtest.New(t, "aws")
			server := r.AddRunningServer("db")
			volumes := r.AddMountedVolumes(server, 1)
			operation := r.StartAndIntercept(r.DetachRequest(server, volumes...), sim.OpStop, func(o *starter.Operation) {
				send := o.Cancel
				if c.action == api.PendingAbort {
					send = o.Abort
				}
				require.NoError(t, send(r.Context()))
				progress := r.AwaitProgress(o, func(p *api.Progress) bool { return p.GetPendingAction() == c.action })
				assert.Equal(t, api.StateRunning, progress.GetState())
			})

			assertFailed(t, getFailed(t, r, operation), c.ending, api.RolledBack, c.causeType)
			r.AssertServer(server, sim.Running, volumes...)
		})
	}
}

func TestAnAbortedRollbackListsTheServersAndVolumesThatItLeaves(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs most of a replace and of its rollback")
	}
	t.Parallel()
	db := newDatabase(t, berthtest.New(t, "aws"))
	db.InjectFault(newSingleFault(sim.OpAddress, sim.Deny))
	// The rollback must stop the new server before it can take the volumes back.
	operation := db.StartAndIntercept(db.ReplaceRequest(db.id), sim.OpLaunch, func(*starter.Operation) {
		db.InjectFault(newPermanentFault(sim.OpStop, sim.Deny))
	})
	db.AwaitPause(operation)
	require.NoError(t, operation.Abort(db.Context()))

	failed := getFailed(t, db.testEnv, operation)

	assertFailed(t, failed, api.EndingAborted, api.Stuck, api.Denied)
	newID := cloud.FilterSlice(db.ListLiveServers(), func(id string) bool { return id != db.id })[0]
	assert.ElementsMatch(t, []string{db.id + " stopped", newID + " created"}, listRemaining(failed.GetFailure(), api.ResourceServer))
	assert.ElementsMatch(t, []string{db.volumes[0] + " attached", db.volumes[1] + " attached"}, listRemaining(failed.GetFailure(), api.ResourceVolume))
}

func TestAnOperationThatCannotReadTheCloudEndsAsRefused(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	request := r.AttachRequest(r.AddRunningServer("db"), r.AddFreeVolumes(1)...)
	r.InjectFault(newPermanentFault(sim.OpRead, sim.Throttle))

	assertFailed(t, getFailed(t, r, r.StartOperation(request)), api.EndingRefused, api.Stuck, api.StepFailed)
	assert.Zero(t, r.CountMutatingCalls())
}
