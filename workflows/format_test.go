package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/guestsim"
)

func TestFormatIfBlankFormatsOnlyABlankVolume(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, server, _ string) {
		newRequest := func(volume, mount string) *api.AttachRequest {
			return &api.AttachRequest{Cloud: r.Name, Server: server, Volumes: []*api.AttachVolume{{Id: volume, Mount: mount, FormatIfBlank: "xfs"}}}
		}
		blank, ext4 := r.AddVolume(sim.Volume{}), r.AddVolume(sim.Volume{})
		r.Guests.SetDisk(blank, guestsim.Disk{Blank: true})

		assert.Contains(t, berthtest.JoinWarnings(r.Run(newRequest(blank, "/new"))), "formatted as xfs")
		assert.Equal(t, "/new", r.Guests.MountPoint(server, blank))
		assert.Empty(t, r.Run(newRequest(blank, "/new")).GetWarnings())
		assert.Contains(t, r.RequireFailure(r.StartOperation(newRequest(ext4, "/other")), api.RolledBack), "it holds ext4")
	})
}

func TestFormatIfBlankAcceptsRandomDataOnlyOnAVolumeThatWasNeverAttached(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, server, _ string) {
		newRequest := func(volume, mount string) *api.AttachRequest {
			r.Guests.SetDisk(volume, guestsim.Disk{Blank: true, ReadsAsRandom: true})
			return &api.AttachRequest{Cloud: r.Name, Server: server, Volumes: []*api.AttachVolume{{Id: volume, Mount: mount, FormatIfBlank: "xfs"}}}
		}
		const expectedRefusal = "does not prove that it was never attached"
		used, unused := r.AddVolume(sim.Volume{WasAttached: true}), r.AddVolume(sim.Volume{})

		assert.Contains(t, r.RequireFailure(r.StartOperation(newRequest(used, "/used")), api.RolledBack), expectedRefusal)
		if r.Name == "gce" {
			assert.Contains(t, berthtest.JoinWarnings(r.Run(newRequest(unused, "/new"))), "formatted as xfs")
		} else {
			assert.Contains(t, r.RequireFailure(r.StartOperation(newRequest(unused, "/new")), api.RolledBack), expectedRefusal)
		}
	})
}
