//go:build e2e

package upgrade_test

import (
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/sim"
)

// operation is a request, with the checks of its two possible outcomes.
type operation struct {
	request          api.Request
	assertDone       func(*api.Result)
	assertRolledBack func()
}

// operationFactory adds the resources that an operation needs to a cloud, and returns the operation.
type operationFactory func(*environment) operation

func newAttach(e *environment) operation {
	serverID := e.addServer("db")
	// A local volume is attached only to a stopped server, so this attach has a stop and a start.
	volumeID := e.AddVolume(sim.Volume{AutoMount: e.scenario.withoutGuest, Local: e.scenario.withoutGuest && e.Features.HasLocalVolumes})
	request := &api.AttachRequest{Cloud: e.cloudName, Server: serverID, Volumes: []*api.AttachVolume{{Id: volumeID}}, Services: e.listServices(), AllowStop: e.scenario.withoutGuest}
	if !e.scenario.withoutGuest {
		request.Volumes[0].Mount = mountPoint
	}
	return operation{
		request: request,
		assertDone: func(result *api.Result) {
			e.assertResultHasMountedVolume(result, serverID, volumeID)
			e.assertServing(serverID, volumeID)
		},
		assertRolledBack: func() {
			e.assertRunningWith(serverID)
			e.assertDetached(volumeID)
		},
	}
}

func newDetach(e *environment) operation {
	serverID := e.addServer("db")
	volumeID := e.addMountedVolume(serverID)
	return operation{
		request: &api.DetachRequest{Cloud: e.cloudName, Server: serverID, Volumes: []*api.VolumeRef{{Id: volumeID}}, Services: e.listServices(), AllowStop: e.scenario.withoutGuest},
		assertDone: func(result *api.Result) {
			assert.Equal(e.t, serverID, result.GetServer())
			assert.Equal(e.t, []string{volumeID}, listVolumeIDs(result))
			e.assertRunningWith(serverID)
			e.assertDetached(volumeID)
			assert.Equal(e.t, e.scenario.withoutGuest, e.Guests.ServiceRuns(serverID), "the service runs")
		},
		assertRolledBack: func() { e.assertServing(serverID, volumeID) },
	}
}

func newMove(e *environment) operation {
	sourceID, targetID := e.addServer("db"), e.addServer("standby")
	volumeID := e.addMountedVolume(sourceID)
	return operation{
		request: &api.MoveRequest{Cloud: e.cloudName, Server: sourceID, To: targetID, Volumes: []*api.VolumeRef{{Id: volumeID}}, Services: e.listServices(), AllowStop: e.scenario.withoutGuest},
		assertDone: func(result *api.Result) {
			e.assertResultHasMountedVolume(result, targetID, volumeID)
			assert.Equal(e.t, sourceID, result.GetPreviousServer())
			e.assertServing(targetID, volumeID)
			e.assertRunningWith(sourceID)
			assert.Equal(e.t, e.scenario.withoutGuest, e.Guests.ServiceRuns(sourceID), "the service runs on the source")
		},
		assertRolledBack: func() {
			e.assertServing(sourceID, volumeID)
			e.assertRunningWith(targetID)
		},
	}
}

// newDestroy returns a destroy that keeps one of the server's two data volumes and deletes the other.
func newDestroy(e *environment) operation {
	serverID := e.addServer("db")
	keptID, deletedID := e.addMountedVolume(serverID), e.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: serverID}}})
	e.AllowVolumeDeletion(deletedID)
	return operation{
		request: &api.DestroyRequest{Cloud: e.cloudName, Server: serverID, DeleteVolumes: []*api.VolumeRef{{Id: deletedID}}, Services: e.listServices()},
		assertDone: func(result *api.Result) {
			assert.Equal(e.t, serverID, result.GetServer())
			assert.Subset(e.t, listVolumeIDs(result), []string{keptID})
			assert.Empty(e.t, e.ListLiveServers())
			e.assertDetached(keptID)
			_, exists := e.ConsistentView().GetVolume(deletedID)
			assert.False(e.t, exists, "volume %s in delete_volumes still exists", deletedID)
		},
		assertRolledBack: func() {
			e.assertRunningWith(serverID, keptID, deletedID)
			assert.NotEmpty(e.t, e.Guests.MountPoint(serverID, keptID), "mount point of %s", keptID)
			assert.True(e.t, e.Guests.ServiceRuns(serverID), "the service runs")
		},
	}
}

// replaceOption changes the request of a replace.
type replaceOption func(*api.ReplaceInstanceRequest)

func requireApproval(request *api.ReplaceInstanceRequest) { request.RequireApproval = true }

func pauseOnFailure(request *api.ReplaceInstanceRequest) { request.OnFailure = api.OnFailurePause }

// shortenHealthTimeout turns failHealthChecks from a wait into a failure.
func shortenHealthTimeout(request *api.ReplaceInstanceRequest) { request.Health[0].Timeout = "2s" }

func newReplace(strategy string, options ...replaceOption) operationFactory {
	return func(e *environment) operation {
		server := e.addReplaceableServer("db", strategy)
		request := e.newReplaceRequest(strategy, options...)
		if request.Cloud, request.Server = e.cloudName, server.id; request.GetRequireApproval() {
			// Today's plan shows this name where the approved one had the ID, which must not count as a change.
			request.Server = "db"
		}
		return operation{
			request: request,
			assertDone: func(result *api.Result) {
				server.assertReplaced(result)
				assert.Equal(e.t, []string{result.GetServer()}, e.ListLiveServers())
				if strategy == api.StrategyInPlace {
					e.assertNoDetachedRootVolume()
				}
			},
			assertRolledBack: func() {
				server.assertRestored()
				assert.Equal(e.t, []string{server.id}, e.ListLiveServers())
				if strategy == api.StrategyInPlace {
					e.assertNoDetachedRootVolume()
				}
			},
		}
	}
}

// newReplaceRequest returns a request without a cloud and a server. Given a guest channel, it has a hook and two health checks.
func (e *environment) newReplaceRequest(strategy string, options ...replaceOption) *api.ReplaceInstanceRequest {
	request := &api.ReplaceInstanceRequest{Strategy: strategy, Image: e.Rules().NewImage, Services: e.listServices(), WithoutUserData: e.Features.HidesUserData}
	if !e.scenario.withoutGuest {
		request.BeforeStop = []string{hookName}
		request.Health = []*api.HealthCheck{{Name: checkName, Timeout: "1h"}, {Tcp: "5432"}}
	}
	for _, apply := range options {
		apply(request)
	}
	return request
}

// replaceableServer is a server with everything that a replace carries over.
type replaceableServer struct {
	e                      *environment
	id, volumeID, strategy string
	assertNetworkOwner     func(serverID string)
}

func (e *environment) addReplaceableServer(name, strategy string) replaceableServer {
	id := e.AddServer(sim.Server{Name: name, Tags: map[string]string{"role": "database"}, LocalRoot: e.Features.ReimageNeedsLocalRoot && strategy == api.StrategyInPlace})
	return replaceableServer{e: e, id: id, strategy: strategy, volumeID: e.addMountedVolume(id), assertNetworkOwner: e.addNetworkResources(id)}
}

func (s replaceableServer) assertReplaced(result *api.Result) {
	e, newID := s.e, result.GetServer()
	assert.Equal(e.t, s.id, result.GetPreviousServer())
	assert.Equal(e.t, s.strategy == api.StrategyInPlace, newID == s.id, "the server keeps its ID")
	e.assertResultHasMountedVolume(result, newID, s.volumeID)
	e.assertServing(newID, s.volumeID)
	s.assertNetworkOwner(newID)
	assert.Equal(e.t, e.Rules().NewImage, e.getServer(newID).Image)

	index := slices.IndexFunc(result.GetSnapshots(), func(snapshot *api.Snapshot) bool { return snapshot.GetVolume() == s.volumeID })
	assert.NotEqual(e.t, -1, index, "the result has no snapshot of %s: %v", s.volumeID, result)
	if !e.scenario.withoutGuest {
		assert.Equal(e.t, []hookRun{{serverID: s.id}}, s.listHookRuns(), "the hook has run, and its undo has not")
	}
}

func (s replaceableServer) assertRestored() {
	e := s.e
	e.assertServing(s.id, s.volumeID)
	s.assertNetworkOwner(s.id)
	// A local root disk is restored from its snapshot, which then is the server's image.
	image := e.getServer(s.id).Image
	if snapshot, exists := e.ConsistentView().GetSnapshot(image); !exists || snapshot.Server != s.id {
		assert.Equal(e.t, e.Rules().OldImage, image)
	}
	if runs := s.listHookRuns(); len(runs) > 0 {
		assert.True(e.t, runs[len(runs)-1].isUndo, "the hook has run on %s, and its undo has not run since", s.id)
	}
}

// listHookRuns omits consecutive repeats, since hooks are idempotent.
func (s replaceableServer) listHookRuns() []hookRun {
	return slices.Compact(slices.DeleteFunc(s.e.interceptor.listHookRuns(), func(run hookRun) bool { return run.serverID != s.id }))
}

// assertNoDetachedRootVolume checks that an in-place replace has left neither the old nor the new root volume behind.
func (e *environment) assertNoDetachedRootVolume() {
	e.t.Helper()
	for _, volume := range e.ConsistentView().ListVolumes() {
		if isRoot := volume.Image != ""; isRoot {
			assert.NotEmpty(e.t, volume.Attachments, "attachments of the root volume %s", volume.ID)
		}
	}
}

func (e *environment) assertResultHasMountedVolume(result *api.Result, serverID, volumeID string) {
	e.t.Helper()
	assert.Equal(e.t, serverID, result.GetServer())
	require.Equal(e.t, []string{volumeID}, listVolumeIDs(result))
	if !e.scenario.withoutGuest {
		assert.Equal(e.t, mountPoint, result.GetVolumes()[0].GetMount())
	}
}

func listVolumeIDs(result *api.Result) (volumeIDs []string) {
	for _, volume := range result.GetVolumes() {
		volumeIDs = append(volumeIDs, volume.GetId())
	}
	return volumeIDs
}
