//go:build e2e

package upgrade_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/internal/sim/guestsim"
	"github.com/berth/berth/internal/sim/openstacksim"
)

const mountPoint = "/data"

// cloudState is what an operation can change in a simulated cloud and its guests.
type cloudState struct {
	servers   []sim.Server
	volumes   []sim.Volume
	snapshots []sim.Snapshot
	// changes are those that the cloud accepted, without guest commands and boots.
	changes []sim.Change
	// callCounts has the calls that change addresses, interfaces and target groups, which changes omits.
	callCounts       map[sim.Op]int
	isServiceRunning map[string]bool
	hookRuns         []hookRun
}

func (e *environment) readCloudState() cloudState {
	view := e.ConsistentView()
	state := cloudState{
		servers: view.ListServers(), volumes: view.ListVolumes(), snapshots: view.ListSnapshots(), hookRuns: e.interceptor.listHookRuns(),
		changes:    slices.DeleteFunc(e.ListChanges(), func(c sim.Change) bool { return c.Op == sim.OpCommand || c.Op == sim.OpBoot }),
		callCounts: map[sim.Op]int{}, isServiceRunning: map[string]bool{},
	}
	for _, call := range e.ListCalls() {
		if call.Op == sim.OpAddress || call.Op == sim.OpNetwork || call.Op == sim.OpTarget {
			state.callCounts[call.Op]++
		}
	}
	for _, server := range state.servers {
		state.isServiceRunning[server.ID] = e.Guests.ServiceRuns(server.ID)
	}
	return state
}

// assertNoChangeSinceUpgrade checks that the cloud has accepted no change of the kinds ops from the current build.
func (e *environment) assertNoChangeSinceUpgrade(ops ...sim.Op) {
	e.t.Helper()
	for _, change := range e.readCloudState().changes[len(e.stateAtUpgrade.changes):] {
		assert.NotContains(e.t, ops, change.Op, "a change after the upgrade: %+v", change)
	}
}

func (e *environment) addServer(name string) string {
	return e.AddServer(sim.Server{Name: name, Tags: map[string]string{"role": "database"}})
}

// addMountedVolume gives a server a volume that its service uses. Without a guest
// channel, every server that has the volume mounts it by itself.
func (e *environment) addMountedVolume(serverID string) string {
	volumeID := e.AddVolume(sim.Volume{AutoMount: e.scenario.withoutGuest, Attachments: []sim.Attachment{{Server: serverID}}})
	e.Guests.MountAt(serverID, volumeID, mountPoint)
	e.Guests.SetDisk(volumeID, guestsim.Disk{User: guestsim.Service})
	return volumeID
}

// listServices returns the services that a request may name.
func (e *environment) listServices() []string {
	if e.scenario.withoutGuest {
		return nil
	}
	return []string{guestsim.Service}
}

// addNetworkResources gives a server a public address and, where the provider has them, a second
// interface and a target group. It returns a function that checks which server has them all.
func (e *environment) addNetworkResources(serverID string) (assertOwner func(serverID string)) {
	address := e.AddAddress(serverID)
	assertProviderResources := func(string) {}
	switch frontend := e.Frontend.(type) {
	case *ec2sim.API:
		interfaceID, groupARN := frontend.AddInterface(serverID), frontend.AddTargetGroup(ec2sim.TargetGroup{}, serverID)
		assertProviderResources = func(owner string) {
			assert.Equal(e.t, owner, frontend.GetInterfaceServerID(interfaceID), "server of the interface")
			assert.Equal(e.t, []string{owner}, frontend.ListGroupMembers(groupARN), "members of the target group")
		}
	case *openstacksim.API:
		portAddress := addPreservedPort(frontend, serverID)
		assertProviderResources = func(owner string) {
			assert.Equal(e.t, owner, e.FindServerByPrivateIP(portAddress), "server of the port")
		}
	}
	return func(owner string) {
		assert.Equal(e.t, owner, e.GetAddressServerID(address), "server of the public address")
		assertProviderResources(owner)
	}
}

// addPreservedPort gives a server a second port that outlives it, on a new network, and returns the port's address.
func addPreservedPort(frontend *openstacksim.API, serverID string) (address string) {
	var network openstacksim.Network
	frontend.EditDeployment(func(deployment *openstacksim.Deployment) {
		index := len(deployment.Networks)
		network.ID = fmt.Sprintf("dddddddd-0000-4000-8000-%012d", index)
		network.Subnets = []netip.Prefix{netip.MustParsePrefix(fmt.Sprintf("10.9.%d.0/24", index))}
		deployment.Networks = append(deployment.Networks, network)
	})
	frontend.AddPort(serverID, network.ID)
	frontend.EditServer(serverID, func(settings *openstacksim.ServerSettings) {
		port := &settings.Ports[1]
		port.Name, port.Preserved, address = "storage", true, port.Addresses[0].String()
	})
	return address
}

func (e *environment) getServer(serverID string) sim.Server {
	e.t.Helper()
	server, exists := e.ConsistentView().GetServer(serverID)
	require.True(e.t, exists, "server %q does not exist", serverID)
	return server
}

// assertRunningWith checks that a server runs with exactly these data volumes
// and with its own tag, and that it has no record of an unfinished operation.
func (e *environment) assertRunningWith(serverID string, expectedVolumeIDs ...string) {
	e.t.Helper()
	server := e.getServer(serverID)
	assert.Equal(e.t, sim.Running, server.State, "state of %s", serverID)
	var volumeIDs []string
	for _, attachment := range server.Attachments {
		assert.Equal(e.t, sim.Attached, attachment.State, "attachment of %s", attachment.Volume)
		if !attachment.Root {
			volumeIDs = append(volumeIDs, attachment.Volume)
		}
	}
	assert.ElementsMatch(e.t, expectedVolumeIDs, volumeIDs, "data volumes of %s", serverID)
	assert.Equal(e.t, "database", server.Tags["role"], "tag role of %s", serverID)
	for key := range server.Tags {
		assert.False(e.t, strings.HasPrefix(key, "berth-record") || strings.HasPrefix(key, "berth-move-"), "server %s still has the tag %s", serverID, key)
	}
}

// assertServing checks that a server runs its service with one data volume, which is mounted.
func (e *environment) assertServing(serverID, volumeID string) {
	e.t.Helper()
	e.assertRunningWith(serverID, volumeID)
	assert.True(e.t, e.Guests.ServiceRuns(serverID), "the service runs on %s", serverID)
	if path := e.Guests.MountPoint(serverID, volumeID); e.scenario.withoutGuest {
		assert.NotEmpty(e.t, path, "mount point of %s", volumeID)
	} else {
		assert.Equal(e.t, mountPoint, path, "mount point of %s", volumeID)
	}
}

// assertDetached checks that a volume exists and has no attachment.
func (e *environment) assertDetached(volumeID string) {
	e.t.Helper()
	volume, exists := e.ConsistentView().GetVolume(volumeID)
	assert.True(e.t, exists, "volume %s exists", volumeID)
	assert.Empty(e.t, volume.Attachments, "attachments of %s", volumeID)
}

func checkServerState(server sim.Server, expected sim.ServerState) error {
	if server.State != expected {
		return fmt.Errorf("server %s is %s, expected %s", server.ID, server.State, expected)
	}
	return nil
}
