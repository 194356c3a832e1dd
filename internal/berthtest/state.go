package berthtest

import (
	"maps"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
)

// AddRunningServer adds a running server.
func (r *Env) AddRunningServer(name string) string { return r.AddServer(sim.Server{Name: name}) }

// AddFreeVolumes adds volumes that no server has.
func (r *Env) AddFreeVolumes(n int) []string { return r.addVolumes(n, sim.Volume{}) }

// AddMountedVolumes adds volumes to a server, which any running guest mounts at once.
func (r *Env) AddMountedVolumes(server string, n int) []string {
	return r.addVolumes(n, sim.Volume{AutoMount: true, Attachments: []sim.Attachment{{Server: server}}})
}

func (r *Env) addVolumes(n int, template sim.Volume) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = r.AddVolume(template)
	}
	return ids
}

// GetServer returns a server as it really is.
func (r *Env) GetServer(id string) sim.Server {
	r.t.Helper()
	server, ok := r.ConsistentView().GetServer(id)
	require.True(r.t, ok, "server %s exists", id)
	return server
}

// GetDevices returns a server's data volumes and their devices.
func (r *Env) GetDevices(serverID string) map[string]string {
	r.t.Helper()
	devices := map[string]string{}
	for _, a := range r.GetServer(serverID).Attachments {
		if !a.Root {
			devices[a.Volume] = a.Device
		}
	}
	return devices
}

// AssertServer checks a server's state, and that it has just these data volumes, at rest.
func (r *Env) AssertServer(id string, state sim.ServerState, volumes ...string) {
	r.t.Helper()
	server := r.GetServer(id)
	assert.Equal(r.t, state, server.State, "state of %s", id)
	assert.ElementsMatch(r.t, volumes, slices.Collect(maps.Keys(r.GetDevices(id))), "volumes of %s", id)
	for _, a := range server.Attachments {
		assert.Equal(r.t, sim.Attached, a.State, "attachment of %s", a.Volume)
	}
}

// AssertUntouched checks that a server is the only one, runs with these volumes, and has none of berth's tags but its saved mounts.
func (r *Env) AssertUntouched(id string, volumes ...string) {
	r.t.Helper()
	r.AssertServer(id, sim.Running, volumes...)
	assert.Equal(r.t, []string{id}, r.ListLiveServers())
	for key := range r.GetServer(id).Tags {
		assert.False(r.t, cloud.IsOwnTag(key) && !strings.HasPrefix(key, plan.MountsTag), "tag %s", key)
	}
}

// EC2 returns the front end of an environment on aws.
func (r *Env) EC2() *ec2sim.API {
	r.t.Helper()
	api, ok := r.Frontend.(*ec2sim.API)
	require.True(r.t, ok, "the environment is on aws")
	return api
}

// FlagForDeletion marks a volume to be deleted with its server, where the cloud has such a flag.
func (r *Env) FlagForDeletion(serverID, volumeID string) {
	r.t.Helper()
	require.NoError(r.t, r.SetDeleteFlag(serverID, volumeID, r.HasDeleteFlags()))
}

// HasDeleteFlags is false on Scaleway.
func (r *Env) HasDeleteFlags() bool { return r.Name != "scaleway" }

// SkipWithoutSharedVolumes skips the test on a cloud that has no shared volumes.
func (r *Env) SkipWithoutSharedVolumes() {
	if r.Name == "scaleway" {
		r.t.Skip("this cloud has no shared volumes")
	}
}
