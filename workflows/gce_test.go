package workflows_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/gcesim"
	"github.com/berth/berth/starter"
)

const (
	declarationKey = "gce-container-declaration"
	declaration    = "{spec: {containers: [{image: 'app:1', volumeMounts: [{name: d}]}], volumes: [{name: d, gcePersistentDisk: {pdName: app-data}}]}}"
)

func newGCEEnv(t *testing.T) (*testEnv, *gcesim.API) {
	t.Parallel()
	r := berthtest.New(t, "gce", berthtest.WithGuests)
	return r, r.Frontend.(*gcesim.API)
}

func addContainerVM(r *testEnv, device string) (server, disk string) {
	server = r.AddServer(sim.Server{Name: "app", Tags: map[string]string{declarationKey: declaration}})
	return server, r.AddVolume(sim.Volume{Name: "app-data", Attachments: []sim.Attachment{{Server: server, Device: device, DeleteWithServer: true}}})
}

func TestContainerDisk_AMisnamedDiskIsAConflictThatTheCommandsRepair(t *testing.T) {
	r, gce := newGCEEnv(t)
	server, disk := addContainerVM(r, "additional-disk")
	request := r.AttachRequest(server, disk)

	assert.Regexp(t, "berth detach .*berth attach", r.RequireRefusal(request, api.Conflict))
	assert.Regexp(t, "berth detach .*berth attach", r.RequireRefusal(r.ReplaceRequest(server), api.Conflict))
	r.Run(r.DetachRequest(server, disk))
	request.Volumes[0].ReadOnly = true
	assert.Contains(t, r.RequireRefusal(request, api.InvalidRequest), "read-write")
	r.Run(r.AttachRequest(server, disk))

	assert.Empty(t, gce.GetContainerError(server))
}

func TestContainerDisk_ANewDeclarationKeepsTheDiskOrRollsBack(t *testing.T) {
	r, gce := newGCEEnv(t)
	old, disk := addContainerVM(r, "app-data")
	declare := func(text string) *api.ReplaceInstanceRequest {
		require.NoError(t, os.WriteFile(filepath.Join(r.Config.FilesDir, "app.yaml"), []byte(declarationKey+": |\n  "+text), 0o600))
		return &api.ReplaceInstanceRequest{Cloud: r.Name, Server: "app", MetadataFrom: "app.yaml", AllowLoss: []string{api.LossRootDisk}}
	}
	assert.Contains(t, r.RequireRefusal(declare(strings.Replace(declaration, "app-data", "other", 1)), api.Conflict), "attach it first")
	request := declare(strings.Replace(declaration, "app:1", "app:2", 1))

	gce.RejectContainers.Store(true)
	assert.Contains(t, r.RequireFailure(r.StartOperation(request), api.RolledBack), "discontinued")
	r.AssertUntouched(old, disk)
	assert.Equal(t, "app", r.GetServer(old).Name)

	gce.RejectContainers.Store(false)
	id := r.Run(request).GetServer()
	r.AssertServer(id, sim.Running, disk)
	assert.Contains(t, r.GetServer(id).Tags[declarationKey], "app:2")
	assert.Empty(t, gce.GetContainerError(id))
}

func TestGCESharesADiskAmongReadersOnly(t *testing.T) {
	r, _ := newGCEEnv(t)
	disk := r.AddFreeVolumes(1)[0]
	reading := func(server string) api.Request {
		request := r.AttachRequest(r.AddRunningServer(server), disk)
		request.Volumes[0].ReadOnly, request.Volumes[0].Mount = true, "/data"
		return request
	}

	r.RunAll(reading("a"), reading("b"))

	assert.Contains(t, r.RequireRefusal(r.AttachRequest(r.AddRunningServer("c"), disk), api.Conflict), "among readers")
	r.Run(r.MoveRequest("a", "c", disk))
	shared, _ := r.ConsistentView().GetVolume(disk)
	require.Len(t, shared.Attachments, 2)
	assert.True(t, shared.Attachments[1].ReadOnly && shared.Attachments[1].Mounted)
}

func TestARegionalDiskMovesBetweenItsZones(t *testing.T) {
	r, _ := newGCEEnv(t)
	from, to := r.AddRunningServer("a"), r.AddServer(sim.Server{Zone: r.Rules().OtherZone, Tags: map[string]string{"enable-guest-attributes": "TRUE"}})
	disk := r.AddVolume(sim.Volume{Name: "data", ReplicaZones: []string{r.Rules().OtherZone}, AutoMount: true, Attachments: []sim.Attachment{{Server: from}}})
	r.RequireRefusal(r.MoveRequest(from, r.AddServer(sim.Server{Zone: "asia-east1-a"}), "data"), api.InvalidRequest)

	r.Run(r.MoveRequest(from, to, "data"))

	r.AssertServer(to, sim.Running, disk)
}

func TestKnownBeforehand_TheNewTypeMustTakeTheDisks(t *testing.T) {
	r, _ := newGCEEnv(t)
	request := r.ReplaceRequest(r.AddRunningServer("db"))
	r.AddMountedVolumes(request.GetServer(), 3)

	request.Type = gcesim.SmallType
	assert.Contains(t, r.RequireRefusal(request, api.Conflict), "has slots for 3")
	request.Type = gcesim.HyperdiskType
	assert.Contains(t, r.RequireRefusal(request, api.InvalidRequest), "only Hyperdisk")
}

func TestAGCEReplaceCarriesSettingsAndSurvivesATerminationWithoutItsName(t *testing.T) {
	r, gce := newGCEEnv(t)
	old := r.AddRunningServer("db")
	gce.EditInstance(old, func(i *compute.Instance) {
		i.Labels, i.Tags, i.CanIpForward = map[string]string{"team": "data"}, &compute.Tags{Items: []string{"ssh"}}, true
		i.ServiceAccounts = []*compute.ServiceAccount{{Email: "db@example.com"}}
	})
	r.StartAndIntercept(r.ReplaceRequest("db"), sim.OpRename, func(o *starter.Operation) { r.TerminateWorkflow(o.ID) })
	request := r.ReplaceRequest("db")
	request.Image = "family/db"

	now := r.GetServer(r.Run(request).GetServer())

	assert.Equal(t, []string{"db", r.Rules().NewImage}, []string{now.Name, now.Image})
	gce.EditInstance(now.ID, func(i *compute.Instance) {
		assert.Equal(t, []string{"data", "ssh", "db@example.com"}, []string{i.Labels["team"], i.Tags.Items[0], i.ServiceAccounts[0].Email})
		assert.True(t, i.CanIpForward)
	})
}

func TestAnOldServerThatIsStartedByHandStillGetsItsNameBack(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, berthtest.New(t, "gce"))
	db.InjectFault(newSingleFault(sim.OpLaunch, sim.Reject))
	db.OnCall(func(call sim.Call, phase sim.Phase) {
		if call.Op == sim.OpLaunch && phase == sim.Received && assert.NoError(t, db.StartServer(db.id)) {
			assert.Eventually(t, func() bool { return db.GetServer(db.id).State == sim.Running }, time.Minute, 10*time.Millisecond)
		}
	})

	db.RequireFailure(db.StartOperation(db.ReplaceRequest(db.id)), api.RolledBack)

	db.assertUnchanged()
	assert.Equal(t, "db", db.GetServer(db.id).Name)
}

func TestARollbackRestoresTheNameThatAWarmReplaceGave(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "gce", berthtest.WithGuests)
	warm := r.ReplaceRequest(r.AddRunningServer("db"))
	warm.Strategy = api.StrategyWarm
	before := r.GetServer(r.Run(warm).GetServer())
	require.NotEqual(t, "db", before.Name)
	cold := r.ReplaceRequest(before.ID)
	cold.Image = r.Rules().OldImage
	r.InjectFault(newSingleFault(sim.OpLaunch, sim.Reject))

	r.RequireFailure(r.StartOperation(cold), api.RolledBack)

	assert.Equal(t, before.Name, r.GetServer(before.ID).Name)
}
