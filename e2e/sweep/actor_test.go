//go:build e2e

package sweep_test

import (
	"math/rand/v2"
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/sim"
)

// externalKinds is the order in which the kinds of external action rotate.
var externalKinds = []sim.ExternalKind{
	sim.ExternalStart, sim.ExternalStop, sim.ExternalAttach, sim.ExternalDetach, sim.ExternalTag, sim.ExternalClone, sim.ExternalDelete, sim.ExternalDeleteVolume,
}

// performExternalAction performs one action of this kind or, if the cloud's state allows none, of the next kind that it allows.
func (f *fixture) performExternalAction(kind sim.ExternalKind, targetsNewServer bool, random *rand.Rand) {
	// Every server and data volume in the cloud is one that the operation is about.
	serverIDs, volumeIDs := f.ListLiveServers(), f.listDataVolumes()
	if targetsNewServer {
		serverIDs = slices.DeleteFunc(serverIDs, func(id string) bool { return !f.GetServer(id).Launched })
	}
	random.Shuffle(len(serverIDs), func(i, j int) { serverIDs[i], serverIDs[j] = serverIDs[j], serverIDs[i] })
	random.Shuffle(len(volumeIDs), func(i, j int) { volumeIDs[i], volumeIDs[j] = volumeIDs[j], volumeIDs[i] })
	index := slices.Index(externalKinds, kind)
	for _, kind := range slices.Concat(externalKinds[index:], externalKinds[:index]) {
		if kind == sim.ExternalAttach {
			// A volume of the external actor's own makes an attach possible while all the others are in use.
			volumeIDs = slices.Insert(volumeIDs, random.IntN(len(volumeIDs)+1), f.AddFreeVolumes(1)...)
		}
		for _, volumeID := range volumeIDs {
			for _, serverID := range serverIDs {
				if f.tryExternalAction(kind, serverID, volumeID, random) == nil {
					return
				}
			}
		}
	}
	// This follows the deletion of the only server.
	assert.NoError(f.t, f.DeleteVolumeExternally(f.volumeID))
}

func (f *fixture) tryExternalAction(kind sim.ExternalKind, serverID, volumeID string, random *rand.Rand) error {
	if kind == sim.ExternalAttach {
		return f.AttachVolumeExternally(serverID, volumeID, f.HasDeleteFlags())
	}
	return sim.Actor{Cloud: f.Cloud.Cloud, Random: random}.PerformAction(kind, serverID, volumeID)
}

func (f *fixture) listDataVolumes() (volumeIDs []string) {
	for _, volume := range f.ConsistentView().ListVolumes() {
		if volume.HoldsData {
			volumeIDs = append(volumeIDs, volume.ID)
		}
	}
	return volumeIDs
}

// performUnseenAction starts the server, or attaches a volume with a delete flag to it, so that the operation's first reads lack that.
func (f *fixture) performUnseenAction(kind sim.ExternalKind) {
	if kind == sim.ExternalStart && f.GetServer(f.serverID).State == sim.Running {
		require.NoError(f.t, f.StopServerExternally(f.serverID))
	}
	f.SetLag(sim.Lag{External: ec2Lag})
	require.NoError(f.t, f.tryExternalAction(kind, f.serverID, f.AddFreeVolumes(1)[0], nil))
}
