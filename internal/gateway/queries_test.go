package gateway_test

import (
	"encoding/base64"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/starter"
)

const secretUserData = "password=a-secret-in-user-data"

func assertNoSecret(t *testing.T, responses ...proto.Message) {
	t.Helper()
	for _, response := range responses {
		text, err := api.Marshal(response)
		require.NoError(t, err)
		for _, secret := range []string{secretUserData, base64.StdEncoding.EncodeToString([]byte(secretUserData)), ec2sim.SecretAccessKey} {
			assert.NotContains(t, string(text), secret)
		}
	}
}

func TestQueriesReadTheCloudAndChangeNothing(t *testing.T) {
	r, berth, ctx := newTestEnv(t)
	server := r.AddServer(sim.Server{Name: "db", UserData: secretUserData})
	volume := r.AddMountedVolumes(server, 1)[0]

	_, err := berth.CheckWorkers(ctx, &api.CheckWorkersRequest{})
	require.NoError(t, err)
	inspection, err := berth.Inspect(ctx, &api.InspectRequest{Cloud: "AWS", Server: "db"})
	require.NoError(t, err)
	assert.Equal(t, server, inspection.GetServer())
	assert.True(t, slices.ContainsFunc(inspection.GetVolumes(), func(v *api.AttachedVolume) bool { return v.GetId() == volume }))
	attachment, err := berth.Attachment(ctx, &api.AttachmentRequest{Cloud: "aws", Server: "db", Volume: &api.AttachVolume{Id: volume}})
	require.NoError(t, err)
	assert.True(t, attachment.GetAttached())
	report, err := berth.Diagnose(ctx, &api.InspectRequest{Cloud: "aws", Server: "absent"})
	require.NoError(t, err)
	var results []string
	for _, check := range report.GetChecks() {
		results = append(results, fmt.Sprint(check.GetName(), " ", check.GetOk()))
	}
	assert.Equal(t, []string{"Temporal true", "workers true", "credentials true", "read the server false"}, results)

	_, err = berth.Snapshots(ctx, &api.SnapshotsRequest{Cloud: "aws", Prune: true, Ids: []string{"snap-absent"}})
	assert.Equal(t, codes.NotFound, status.Code(err))
	_, err = berth.Snapshots(ctx, &api.SnapshotsRequest{Cloud: "absent"})
	assert.Equal(t, codes.InvalidArgument, status.Code(err))
	assert.Zero(t, r.CountMutatingCalls())
	assertNoSecret(t, inspection, attachment, report)
}

func TestLocksAndSnapshotsOfAReplace(t *testing.T) {
	r, berth, ctx := newTestEnv(t)
	server := r.AddServer(sim.Server{Name: "db", UserData: secretUserData})
	operation := r.StartAndIntercept(r.ReplaceRequest(server), sim.OpLaunch, func(o *starter.Operation) {
		var locks *api.LockList
		var index int
		r.WaitUntil(func() bool {
			var err error
			locks, err = berth.ListLocks(ctx, &api.ListLocksRequest{})
			require.NoError(t, err)
			index = slices.IndexFunc(locks.GetLocks(), func(lock *api.Lock) bool { return lock.GetId() == "mutex/aws/server/"+server })
			return index >= 0
		}, "the server's lock")
		holder := locks.GetLocks()[index].GetHolder()
		assert.Equal(t, []string{o.ID, "aws"}, []string{holder.GetWorkflowId(), holder.GetCloud()})
		assertNoSecret(t, locks)
	})
	snapshotID := r.RequireResult(operation).GetSnapshots()[0].GetId()

	for _, shouldPrune := range []bool{false, true} {
		list, err := berth.Snapshots(ctx, &api.SnapshotsRequest{Cloud: "aws", Prune: shouldPrune, Ids: []string{snapshotID}})
		require.NoError(t, err)
		require.Len(t, list.GetSnapshots(), 1)
		assert.Equal(t, shouldPrune, list.GetSnapshots()[0].GetDeleted())
		assertNoSecret(t, list)
	}
}

func TestJoinReturnsTheOpenOperationOfAnEqualRequest(t *testing.T) {
	r, berth, ctx := newTestEnv(t)
	replace := r.ReplaceRequest(r.AddRunningServer("db"))
	replace.RequireApproval = true
	request := &api.JoinRequest{Request: &api.JoinRequest_ReplaceInstance{ReplaceInstance: replace}}

	first, err := berth.Join(ctx, request)
	require.NoError(t, err)
	r.AwaitPause(r.Client.Operation(first.GetId()))
	second, err := berth.Join(ctx, request)
	require.NoError(t, err)

	assert.Equal(t, []string{first.GetId(), api.ReplaceInstanceWorkflow}, []string{second.GetId(), second.GetType()})
	_, err = berth.Abort(ctx, &api.OperationRef{Id: first.GetId()})
	require.NoError(t, err)
	r.RequireFailure(r.Client.Operation(first.GetId()), api.RolledBack)
}
