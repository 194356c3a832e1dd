//go:build e2e

package guest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/e2e/guestsuite"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

// TestRestoringFromASnapshot follows both procedures of docs/snapshots.md, after a first-boot script has formatted the volume.
func TestRestoringFromASnapshot(t *testing.T) {
	t.Parallel()
	onEachCloud(t, func(t *testing.T, r *berthtest.Env, f *fleet, old string) {
		f.onBoot = func(b *sandboxGuest) { b.startInitService("db", writerProgram) }
		f.getGuest(old).RunShell("rm /data/log")
		r.Run(f.newAttachRequest(old))
		f.awaitWrites(old)
		snapshot, request := newDisk(t, "", "ext4"), r.ReplaceRequest(old)
		request.Services = []string{"db"}
		operation := r.StartAndIntercept(request, sim.OpLaunch, func(*starter.Operation) {
			guestsuite.RunOnHost(t, "dd", "if="+f.disk.Path, "of="+snapshot.Path, "bs=4M", "conv=fsync")
			guestsuite.RunOnHost(t, "mkfs.ext4", "-qF", f.disk.Path)
		})

		assert.Contains(t, r.AwaitPause(operation), "These snapshots are kept")
		guestsuite.RunOnHost(t, "dd", "if="+snapshot.Path, "of="+f.disk.Path, "bs=4M", "conv=fsync")
		require.NoError(t, operation.Resume(r.Context()))
		server := r.RequireResult(operation).GetServer()
		f.awaitWrites(server)
		f.assertNoWriteLost(server)

		f.getGuest(server).RunShell(": >/var/acknowledged")
		f.volume, f.disk = r.AddVolume(sim.Volume{}), snapshot
		restored := f.newAttachRequest(server)
		restored.Volumes[0].Id = f.volume
		r.Run(restored)
		f.awaitWrites(server)
		assert.Subset(t, strings.Fields(f.getGuest(server).RunShell("cat /data/log")), strings.Fields(f.getGuest(old).RunShell("cat /var/acknowledged")))
	})
}
