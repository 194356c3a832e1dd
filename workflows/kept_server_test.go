package workflows_test

import (
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
)

// replaceAndKeep replaces a server with keep_old, and returns the ID of its successor.
func replaceAndKeep(r *testEnv, server string) string {
	request := r.ReplaceRequest(server)
	request.KeepOld = true
	return r.Run(request).GetServer()
}

func TestInterference_AKeptServerIsReachedOnlyByItsID(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		kept, other, volume := r.AddRunningServer("db"), r.AddRunningServer("web"), r.AddFreeVolumes(1)[0]
		successor := replaceAndKeep(r, "db")
		assert.Equal(t, successor, r.Run(r.DestroyRequest("db")).GetServer())

		assert.Empty(t, r.Run(r.DestroyRequest("db")).GetSteps(), "a repeat of the destroy")

		// On GCE the kept server has been renamed, and its new name must not reach it either. No destroy has resolved these names.
		name := r.GetServer(kept).Name
		for _, text := range []string{name, r.GetServer(kept).Zone + "/" + name} {
			if text != "db" {
				assert.Contains(t, r.RequireRefusal(r.DestroyRequest(text), api.NotFound), kept)
			}
		}
		require.Equal(t, []string{kept, other}, r.ListLiveServers())

		rollout := newRolloutRequest(r, 1)
		rollout.Selector, rollout.Servers = nil, []string{name}
		for _, request := range []api.Request{
			r.AttachRequest(name, volume), r.DetachRequest(name, volume), r.ReplaceRequest(name),
			r.MoveRequest(name, other, volume), r.MoveRequest(other, name, volume), rollout,
		} {
			assert.Contains(t, r.RequireRefusal(request, api.NotFound), kept, "the message gives the ID")
		}
		attachment, err := r.Client.Attachment(r.Context(), &api.AttachmentRequest{Cloud: r.Name, Server: name, Volume: &api.AttachVolume{Id: volume}})
		require.NoError(t, err)
		assert.Empty(t, attachment.GetServer())

		// Where an ID starts with a zone, the rest of it is an ID too.
		assert.Equal(t, kept, r.Run(r.DestroyRequest(path.Base(kept))).GetServer())
		assert.Equal(t, []string{other}, r.ListLiveServers())
	})
}

func TestInterference_TheIDOfADeletedServerDestroysNoSuccessor(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		// The simulator takes two launched servers with one name for a leak, although one is kept on purpose.
		r.AllowViolations(sim.LeakedServer)
		first := r.AddRunningServer("db")
		second := r.Run(r.ReplaceRequest(first)).GetServer()
		assert.Contains(t, r.RequireRefusal(r.DestroyRequest(first), api.Conflict), "was replaced by "+second)

		// Once the successor is only kept, the first ID must not lead to it.
		request := r.ReplaceRequest(second)
		request.Image, request.KeepOld = r.Rules().OldImage, true
		third := r.Run(request).GetServer()
		assert.Empty(t, r.Run(r.DestroyRequest(first)).GetSteps())
		r.AssertServer(second, sim.Stopped)
		r.AssertServer(third, sim.Running)
	})
}
