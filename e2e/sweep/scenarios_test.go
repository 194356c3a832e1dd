//go:build e2e

package sweep_test

import (
	"cmp"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/internal/sim/guestsim"
	"github.com/berth/berth/internal/sim/openstacksim"
)

// fixture is a running database server, with every resource that a replace carries over on its cloud.
type fixture struct {
	*berthtest.Env
	t         *testing.T
	hasGuests bool
	// original is the server before the operation.
	original                    sim.Server
	serverID, volumeID, address string
	// volumeIDs are the volumes that the server needs mounted, starting with volumeID.
	volumeIDs []string
	// interfaceID and targetGroup are set only on AWS, and port only on OpenStack.
	interfaceID, targetGroup string
	port                     openstacksim.Port
}

func newFixture(t *testing.T, s subject, now func() time.Time) *fixture {
	f := &fixture{t: t, hasGuests: s.hasGuests, Env: berthtest.New(t, s.cloudName, func(settings *berthtest.Settings) {
		settings.NoWorker, settings.Sim = true, sim.Options{Agents: s.hasGuests, Now: now}
		settings.Hooks = map[string]activities.Hook{"drain": {Run: "drain", Undo: "undrain"}, "register": {Run: "register", Undo: "deregister"}}
	})}
	f.serverID = f.AddServer(sim.Server{Name: "db", LocalRoot: s.features.ReimageNeedsLocalRoot && s.scenarioName == "in-place", Tags: map[string]string{"version": "1"}})
	f.volumeID = f.AddVolume(sim.Volume{AutoMount: !s.hasGuests, Attachments: []sim.Attachment{{Server: f.serverID}}})
	f.volumeIDs = []string{f.volumeID}
	f.Guests.MountAt(f.serverID, f.volumeID, "/data")
	f.FlagForDeletion(f.serverID, f.volumeID)
	f.address, f.original = f.AddAddress(f.serverID), f.GetServer(f.serverID)
	return f
}

func (f *fixture) listServices() []string {
	if !f.hasGuests {
		return nil
	}
	return []string{guestsim.Service}
}

func (f *fixture) assertServes(serverID string) {
	f.AssertServer(serverID, sim.Running, f.volumeIDs...)
	for _, id := range f.volumeIDs {
		assert.NotEmpty(f.t, f.Guests.MountPoint(serverID, id), "mount point of %s", id)
	}
	assert.True(f.t, f.Guests.ServiceRuns(serverID))
}

func (f *fixture) assertIdentityOn(serverID string) {
	assert.Equal(f.t, serverID, f.GetAddressServerID(f.address))
	if f.targetGroup != "" {
		assert.Equal(f.t, []string{serverID}, f.EC2().ListGroupMembers(f.targetGroup))
		assert.Equal(f.t, serverID, f.EC2().GetInterfaceServerID(f.interfaceID))
	}
	if f.port.ID != "" {
		assert.Equal(f.t, serverID, f.FindServerByPrivateIP(f.port.Addresses[0].String()))
	}
}

func (f *fixture) assertUnchanged(message string) {
	current := f.GetServer(f.serverID)
	if f.original.State == sim.Running && !f.original.IsHung {
		f.assertServes(f.serverID)
	}
	assert.Equal(f.t, f.original.State, current.State)
	f.assertIdentityOn(f.serverID)
	tags := maps.Clone(current.Tags)
	delete(tags, cloud.ImageTag)
	assert.Equal(f.t, f.original.Tags, tags)
	if snapshot, ok := f.ConsistentView().GetSnapshot(current.Image); ok && snapshot.Server == f.serverID {
		// A local root disk is restored from its snapshot.
		current.Image = f.original.Image
	}
	assert.Equal(f.t, []string{f.original.Name, f.original.Image, f.original.Type}, []string{current.Name, current.Image, current.Type})
	// A cloud that assigns device names may give a volume another one, which the message must then state.
	expected := cloud.MapSlice(f.original.Attachments, func(a sim.Attachment) sim.Attachment {
		if now, _ := current.FindAttachment(a.Volume); strings.Contains(message, a.Volume+" is now "+now.Device+",") {
			a.Device = now.Device
		}
		return a
	})
	assert.ElementsMatch(f.t, expected, current.Attachments)
	f.assertNoLeaks()
}

// assertNoLeaks fails for a leaked server or root volume.
func (f *fixture) assertNoLeaks() {
	for _, id := range f.ListLiveServers() {
		assert.False(f.t, id != f.serverID && f.GetServer(id).Launched && f.GetServer(f.serverID).State != sim.Deleted, "%s is leaked", id)
	}
	for _, v := range f.ConsistentView().ListVolumes() {
		// verify.Checker.CheckLeaks covers the copies.
		assert.True(f.t, v.HoldsData || v.SourceSnapshot+v.SourceVolume != "" || len(v.Attachments) > 0 || f.Rules().SnapshotsPinVolumes, "%s is leaked", v.ID)
	}
}

// setUpFunc returns a request, and a function that asserts its success.
type setUpFunc func(*fixture) (api.Request, func(*api.Result))

// scenario is one kind of operation.
type scenario struct {
	setUp setUpFunc
	// needsGuests limits the scenario to servers that have a channel, and needsNoGuests to those that have none.
	needsGuests, needsNoGuests bool
	// needsFailedState limits the scenario to the clouds that can report a server as failed.
	needsFailedState bool
	// isResent adds the trials that terminate the workflow and send the request again.
	isResent bool
	// isFailover adds the trials that start the old server.
	isFailover bool
	// mayLackRollback is set where the first change cannot be undone.
	mayLackRollback bool
	// needsZoneCopies limits the scenario to the clouds that can copy a volume to another zone.
	needsZoneCopies bool
	// isVolumeOperation writes a row to each mounted volume before and after each change, and requires each new volume and snapshot to be reported.
	isVolumeOperation bool
}

var scenarios = map[string]scenario{
	"attach": {setUp: func(f *fixture) (api.Request, func(*api.Result)) {
		request := f.AttachRequest(f.serverID, f.AddFreeVolumes(2)...)
		if request.AllowStop = !f.hasGuests; f.hasGuests {
			request.Volumes[0].Mount = "/logs"
		}
		return request, func(*api.Result) {
			f.AssertServer(f.serverID, sim.Running, f.volumeID, request.GetVolumes()[0].GetId(), request.GetVolumes()[1].GetId())
			assert.Equal(f.t, request.GetVolumes()[0].GetMount(), f.Guests.MountPoint(f.serverID, request.GetVolumes()[0].GetId()))
		}
	}},
	"detach": {setUp: func(f *fixture) (api.Request, func(*api.Result)) {
		request := f.DetachRequest(f.serverID, f.volumeID)
		request.Services = f.listServices()
		return request, func(*api.Result) { f.AssertServer(f.serverID, sim.Running) }
	}},
	"move": {setUp: func(f *fixture) (api.Request, func(*api.Result)) {
		request := f.MoveRequest(f.serverID, f.AddRunningServer("other"), f.volumeID)
		request.Services = f.listServices()
		return request, func(*api.Result) {
			f.AssertServer(f.serverID, sim.Running)
			f.assertServes(request.GetTo())
		}
	}},
	"destroy": {setUp: func(f *fixture) (api.Request, func(*api.Result)) {
		request := f.DestroyRequest(f.serverID)
		request.Services = f.listServices()
		return request, func(*api.Result) {
			assert.Empty(f.t, f.ListLiveServers())
			assert.Len(f.t, f.ConsistentView().ListVolumes(), 1)
		}
	}},
	"cold":     {setUp: newReplaceSetUp(api.StrategyCold, true)},
	"warm":     {setUp: newReplaceSetUp(api.StrategyWarm, true)},
	"in-place": {setUp: newReplaceSetUp(api.StrategyInPlace, true)},
	"restart":  {setUp: newReplaceSetUp(api.StrategyInPlace, false)},
	"resize": {setUp: func(f *fixture) (api.Request, func(*api.Result)) {
		request := f.ResizeRequest(f.serverID)
		request.Services, request.Health = f.listServices(), f.listHealthChecks()
		return request, func(*api.Result) {
			f.original.Type, f.original.Tags = request.GetType(), maps.Clone(f.original.Tags)
			// A replace that succeeds saves the mounts.
			for _, key := range plan.ListRecordKeys(plan.MountsTag, f.GetServer(f.serverID).Tags) {
				f.original.Tags[key] = f.GetServer(f.serverID).Tags[key]
			}
			f.assertUnchanged("")
		}
	}},
	"move-mount": {needsGuests: true, isResent: true, setUp: func(f *fixture) (api.Request, func(*api.Result)) {
		f.saveMounts()
		request := f.MoveRequest(f.serverID, f.AddRunningServer("other"), f.volumeID)
		request.Services, request.Volumes[0].Mount = f.listServices(), "/srv"
		return request, func(*api.Result) {
			f.AssertServer(f.serverID, sim.Running)
			f.assertServes(request.GetTo())
			assert.Equal(f.t, "/srv", f.Guests.MountPoint(request.GetTo(), f.volumeID))
		}
	}},
	// With several volumes, the attaches begin during the detaches.
	"move-several": {needsGuests: true, setUp: func(f *fixture) (api.Request, func(*api.Result)) {
		request := f.MoveRequest(f.serverID, f.AddRunningServer("other"), f.addSecondVolume()...)
		request.Services = f.listServices()
		return request, func(*api.Result) {
			f.AssertServer(f.serverID, sim.Running)
			f.assertServes(request.GetTo())
		}
	}},
	"warm-several": {needsGuests: true, setUp: func(f *fixture) (api.Request, func(*api.Result)) {
		f.addSecondVolume()
		request := f.ReplaceRequest(f.serverID)
		request.Strategy, request.Services = api.StrategyWarm, f.listServices()
		return request, func(result *api.Result) {
			assert.Equal(f.t, []string{result.GetServer()}, f.ListLiveServers())
			f.assertServes(result.GetServer())
			f.assertNoLeaks()
		}
	}},
	"save-mounts": {needsGuests: true, isResent: true, setUp: func(f *fixture) (api.Request, func(*api.Result)) {
		return &api.SaveMountsRequest{Cloud: f.Name, Server: f.serverID}, func(*api.Result) {
			f.assertServes(f.serverID)
			assert.Equal(f.t, []string{f.volumeID}, f.listSavedVolumes(f.serverID))
		}
	}},
	"modify-volumes":   {mayLackRollback: true, isResent: true, isVolumeOperation: true, setUp: setUpModification},
	"snapshot-volumes": {isResent: true, isVolumeOperation: true, setUp: setUpSnapshots},
	"restore-volumes":  {isResent: true, isVolumeOperation: true, setUp: setUpRestore},
	"replace-volumes":  {isResent: true, isVolumeOperation: true, setUp: setUpVolumeReplace},
	"relocate-volumes": {needsZoneCopies: true, isResent: true, isVolumeOperation: true, setUp: setUpZoneMove},
	"failover-standby": {isResent: true, isFailover: true, setUp: newFailoverSetUp(sim.ExternalHang, sim.Running)},
	"failover-new":     {isResent: true, isFailover: true, setUp: newFailoverSetUp(sim.ExternalHang, "")},
	"failover-stopped": {needsGuests: true, isResent: true, isFailover: true, setUp: newFailoverSetUp(sim.ExternalStop, sim.Stopped)},
	"failover-failed":  {needsNoGuests: true, needsFailedState: true, isResent: true, isFailover: true, setUp: newFailoverSetUp(sim.ExternalFail, "")},
}

func newReplaceSetUp(strategy string, hasNewImage bool) setUpFunc {
	return func(f *fixture) (api.Request, func(*api.Result)) {
		f.addIdentity()
		require.NoError(f.t, os.WriteFile(filepath.Join(f.Config.FilesDir, "tags"), []byte("{version: '2', added: x}"), 0o600))
		request := f.ReplaceRequest(f.serverID)
		request.Strategy, request.Services, request.MetadataFrom = strategy, f.listServices(), "tags"
		request.AllowLoss = []string{api.LossSecondaryInterfaces}
		request.SkipSnapshot = strategy == api.StrategyInPlace && f.Features.ReimagesWhileRunning && !f.hasGuests
		if !hasNewImage {
			request.Image = ""
		}
		if f.hasGuests {
			request.AfterStart = []string{"register"}
			request.BeforeStop, request.Health = []string{"drain"}, f.listHealthChecks()
		}
		return request, func(result *api.Result) {
			current := f.GetServer(result.GetServer())
			assert.Equal(f.t, strategy == api.StrategyInPlace, current.ID == f.serverID)
			assert.Equal(f.t, []string{current.ID}, f.ListLiveServers())
			assert.Equal(f.t, cmp.Or(request.GetImage(), f.original.Image), current.Image)
			tags := maps.Clone(current.Tags)
			maps.DeleteFunc(tags, func(key, _ string) bool { return cloud.IsOwnTag(key) && !strings.HasPrefix(key, plan.RecordTag) })
			expected := map[string]string{"version": "2", "added": "x"}
			// On GCE a launch adds this key, and the plan says so.
			if key := "enable-guest-attributes"; strings.Contains(berthtest.JoinWarnings(result), "gets the metadata "+key) {
				expected[key] = "TRUE"
			}
			assert.Equal(f.t, expected, tags)
			f.assertServes(current.ID)
			f.assertIdentityOn(current.ID)
			f.assertNoLeaks()
		}
	}
}

func (f *fixture) addIdentity() {
	switch frontend := f.Frontend.(type) {
	case *ec2sim.API:
		f.interfaceID, f.targetGroup = frontend.AddInterface(f.serverID), frontend.AddTargetGroup(ec2sim.TargetGroup{}, f.serverID)
	case *openstacksim.API:
		var network string
		frontend.EditDeployment(func(site *openstacksim.Deployment) {
			storage := openstacksim.Network{ID: "cccccccc-0000-4000-8000-000000000002", Subnets: []netip.Prefix{netip.MustParsePrefix("10.9.0.0/24")}}
			site.Networks, network = append(site.Networks, storage), storage.ID
		})
		frontend.AddPort(f.serverID, network)
		frontend.EditServer(f.serverID, func(settings *openstacksim.ServerSettings) {
			settings.Ports[1].Name, settings.Ports[1].Preserved = "storage", true
			f.port = settings.Ports[1]
		})
	}
}
