package sim

import (
	"fmt"
	"math/rand/v2"
)

// Actor performs random external actions, as another user of the account might. It is not safe for concurrent use.
type Actor struct {
	Cloud  *Cloud
	Random *rand.Rand
	// NoDeleteFlags must be set for a cloud whose attachments have no delete-on-termination flag.
	NoDeleteFlags bool
}

// actionWeights are relative frequencies. Deletes are rare, because each one takes a resource out of the test.
var actionWeights = []struct {
	kind   ExternalKind
	weight int
}{
	{ExternalStart, 20}, {ExternalAttach, 20}, {ExternalDetach, 20}, {ExternalTag, 12}, {ExternalReboot, 10},
	{ExternalStop, 6}, {ExternalClone, 4}, {ExternalDeleteVolume, 5}, {ExternalDelete, 3},
}

// PickRandomKind returns a random kind of action.
func (a Actor) PickRandomKind() ExternalKind {
	total := 0
	for _, entry := range actionWeights {
		total += entry.weight
	}
	remaining, index := a.Random.IntN(total), 0
	for ; remaining >= actionWeights[index].weight; index++ {
		remaining -= actionWeights[index].weight
	}
	return actionWeights[index].kind
}

// PerformAction performs an action of this kind on the server, the volume or both, with random options. It returns the
// model's error if their state does not allow the action.
func (a Actor) PerformAction(kind ExternalKind, serverID, volumeID string) error {
	switch kind {
	case ExternalReboot:
		return a.Cloud.RebootServerExternally(serverID)
	case ExternalStart:
		return a.Cloud.StartServerExternally(serverID)
	case ExternalStop:
		return a.Cloud.StopServerExternally(serverID)
	case ExternalHang:
		return a.Cloud.HangServer(serverID)
	case ExternalFail:
		return a.Cloud.FailServer(serverID)
	case ExternalDelete:
		return a.Cloud.DeleteServerExternally(serverID)
	case ExternalAttach:
		return a.Cloud.AttachVolumeExternally(serverID, volumeID, a.Random.IntN(2) == 0 && !a.NoDeleteFlags)
	case ExternalDetach:
		return a.Cloud.DetachVolumeExternally(serverID, volumeID)
	case ExternalDeleteVolume:
		return a.Cloud.DeleteVolumeExternally(volumeID)
	case ExternalTag:
		return a.Cloud.TagServerExternally(serverID, "cost-center", fmt.Sprint(a.Random.IntN(1000)))
	case ExternalClone:
		_, err := a.Cloud.CloneServerExternally(serverID, a.Random.IntN(2) == 0)
		return err
	}
	return fmt.Errorf("unknown kind of external action %q", kind)
}
