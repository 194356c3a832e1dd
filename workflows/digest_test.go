package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

// getFailed waits for an operation to fail, and returns it as Get does.
func getFailed(t *testing.T, r *testEnv, operation *starter.Operation) *api.Operation {
	t.Helper()
	_, err := operation.Wait(r.Context())
	require.Error(t, err)
	described, err := operation.Get(r.Context())
	require.NoError(t, err)
	require.Equal(t, api.StateFailed, described.GetState())
	return described
}

func assertFailed(t *testing.T, operation *api.Operation, ending string, errorType, causeType api.ErrorType) {
	t.Helper()
	failure := operation.GetFailure()
	assert.Equal(t, []string{ending, string(errorType), string(causeType)},
		[]string{operation.GetEnding(), failure.GetType(), failure.GetCauseType()}, failure.GetMessage())
}

func TestARequestWithAPlanDigestIsRefusedIfThePlanHasChanged(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, berthtest.New(t, "aws"))
	request := db.DestroyRequest(db.id)
	request.DryRun = true
	request.PlanDigest, request.DryRun = db.Run(request).GetPlanDigest(), false
	db.AddMountedVolumes(db.id, 1)

	assertFailed(t, getFailed(t, db.testEnv, db.StartOperation(request)), api.EndingRefused, api.Conflict, api.PlanChanged)
	assert.Zero(t, db.CountMutatingCalls())
}

func TestARolloutWithAPlanDigestReplacesOnlyTheConfirmedServers(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs two replaces and eleven dry runs on each cloud")
	}
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		request := newRolloutRequest(r, 1)
		dryRun := proto.CloneOf(request)
		dryRun.DryRun = true
		addFleet(r, 1, 1)
		request.PlanDigest = r.Run(dryRun).GetPlanDigest()
		r.AddServer(sim.Server{Name: "added", Tags: map[string]string{"role": "kafka"}})

		assertFailed(t, getFailed(t, r, r.StartOperation(request)), api.EndingRefused, api.Conflict, api.PlanChanged)
		assert.Zero(t, r.CountMutatingCalls())

		request.PlanDigest = r.Run(dryRun).GetPlanDigest()
		r.Run(request)
		assert.Equal(t, 2, countServersOnNewImage(r))
		assert.Empty(t, r.Run(request).GetSteps(), "a repeat finds nothing to do")
	}, berthtest.WithGuests)
}
