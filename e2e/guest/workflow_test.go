//go:build e2e

package guest_test

import (
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/e2e/guestsuite"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
)

// fleet gives each simulated server a sandbox, and one volume a real disk.
type fleet struct {
	t      *testing.T
	r      *berthtest.Env
	volume string
	disk   guestsuite.Disk
	// onBoot runs once in each new guest, and stands for what its image starts.
	onBoot func(*sandboxGuest)

	mu     sync.Mutex
	guests map[string]*sandboxGuest
}

// onEachCloud runs test on each cloud, with the ID of a server named "db". The fleet's volume is not attached yet.
func onEachCloud(t *testing.T, test func(*testing.T, *berthtest.Env, *fleet, string)) {
	berthtest.OnEachCloud(t, func(t *testing.T, r *berthtest.Env) {
		volume := r.AddVolume(sim.Volume{Name: "data", SizeGB: 500})
		f := &fleet{t: t, r: r, volume: volume, disk: newDisk(t, "", "ext4"), guests: map[string]*sandboxGuest{}, onBoot: func(*sandboxGuest) {}}
		r.SetGuests(f)
		r.OnCall(func(call sim.Call, phase sim.Phase) {
			if call.Op == sim.OpDetach && phase == sim.Received {
				assert.True(t, getLoopDevice(f.disk).IsFree(), "the disk is free when its detach is sent")
			}
		})
		test(t, r, f, r.AddRunningServer("db"))
	}, berthtest.WithGuests, func(s *berthtest.Settings) { s.Timing.Call, s.Timing.Connect = 20*time.Second, 15*time.Second })
}

// getGuest returns a server's sandbox, with the disk plugged in if the cloud has it attached.
func (f *fleet) getGuest(serverID string) *sandboxGuest {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.guests[serverID] == nil {
		f.guests[serverID] = newGuest(f.t)
		f.onBoot(f.guests[serverID])
	}
	b := f.guests[serverID]
	a, attached := f.r.GetServer(serverID).FindAttachment(f.volume)
	if _, err := os.Stat(b.HostPath(f.disk.Path)); attached && err != nil {
		require.NoError(f.t, b.PlugDisk(getLoopDevice(f.disk), f.r.Rules().Serial(a)))
	} else if !attached {
		require.NoError(f.t, b.UnplugDisk(getLoopDevice(f.disk)))
	}
	return b
}

// Run implements sim.Guests.
func (f *fleet) Run(serverID, script string) sim.Output {
	b := f.getGuest(serverID)
	output := b.ExecScript(script)
	f.r.SetMounted(serverID, f.volume, len(b.ListMounts()) > 0)
	return sim.Output(output)
}

// writerProgram counts upwards, and acknowledges each number once it is on the disk.
const writerProgram = `trap exit TERM
	[ -d /data/lost+found ] || { mkdir -p /data; echo early >/data/log; while :; do sleep 0.05; done; }
	exec 4>>/data/log
	n=$(tail -n 1 /data/log)
	while n=$((n + 1)); do echo $n >&4 && sync /data/log && echo $n >>/var/acknowledged; done`

func (f *fleet) newAttachRequest(server string) *api.AttachRequest {
	return &api.AttachRequest{Cloud: f.r.Name, Server: server, Volumes: []*api.AttachVolume{{Id: "data", Mount: "/data"}}, Services: []string{"db"}}
}

func (f *fleet) awaitWrites(serverID string) {
	f.getGuest(serverID).RunShell(`timeout 60 sh -c 'until [ "$(wc -l </var/acknowledged)" -ge 20 ]; do sleep 0.05; done' 2>/dev/null`)
}

// assertNoWriteLost detaches the volume from its last server, and reads it.
func (f *fleet) assertNoWriteLost(serverID string) {
	f.r.Run(&api.DetachRequest{Cloud: f.r.Name, Server: serverID, Volumes: []*api.VolumeRef{{Id: "data"}}, Services: []string{"db"}})
	guestsuite.RunOnHost(f.t, "e2fsck", "-fn", f.disk.Path)
	written := strings.Fields(newGuest(f.t, f.disk).RunShell(`mount -o ro "$1" /mnt; cat /mnt/log; umount /mnt`, f.disk.Path))
	var acknowledged []string
	for _, b := range f.guests {
		// A server that was rolled back before it got the volume has no such file.
		acknowledged = append(acknowledged, strings.Fields(b.ReadFile("/var/acknowledged"))...)
	}
	assert.NotEmpty(f.t, acknowledged)
	assert.Subset(f.t, written, acknowledged)
}

func TestNewImage(t *testing.T) { testNewImage(t, api.StrategyCold) }

func TestWarmReplaceLosesNoWrite(t *testing.T) { testNewImage(t, api.StrategyWarm) }

func testNewImage(t *testing.T, strategy string) {
	t.Parallel()
	onEachCloud(t, func(t *testing.T, r *berthtest.Env, f *fleet, old string) {
		f.onBoot = func(b *sandboxGuest) { b.startInitService("db", writerProgram) }
		f.getGuest(old).RunShell("rm /data/log")
		r.Run(f.newAttachRequest(old))
		f.awaitWrites(old)
		devices, request := r.GetDevices(old), r.ReplaceRequest(old)
		request.Strategy = strategy
		assert.Regexp(t, `/data is in use by .*sh \(\d+\)`, r.RequireFailure(r.StartOperation(request), api.GuestBusy))
		request.Services = []string{"db"}

		result := r.Run(request)

		f.awaitWrites(result.GetServer())
		assert.Equal(t, devices, r.GetDevices(result.GetServer()))
		assert.Equal(t, "/data", result.GetVolumes()[0].GetMount())
		assert.Contains(t, berthtest.JoinWarnings(result), "/data.before-volume-")
		f.assertNoWriteLost(result.GetServer())
	})
}

func TestAReplaceThatFailsLeavesTheServiceOnTheOldServer(t *testing.T) {
	t.Parallel()
	onEachCloud(t, func(t *testing.T, r *berthtest.Env, f *fleet, old string) {
		f.getGuest(old).startInitService("db", writerProgram)
		f.getGuest(old).RunShell("rm /data/log")
		r.Run(f.newAttachRequest(old))
		request := r.ReplaceRequest(old)
		request.Services = []string{"db"}

		assert.Contains(t, r.RequireFailure(r.StartOperation(request), api.RolledBack), "no service db")

		r.AssertUntouched(old, f.volume)
		f.getGuest(old).RunShell(": >/var/acknowledged")
		f.awaitWrites(old)
	})
}

// A rollback restores the files in its journal, so a shared journal would let a failed attach undo an earlier one.
func TestAttachesThatShareAWorkflowIDHaveSeparateJournals(t *testing.T) {
	t.Parallel()
	onEachCloud(t, func(t *testing.T, r *berthtest.Env, f *fleet, server string) {
		request := f.newAttachRequest(server)
		request.Services = nil
		for range 2 {
			operation, err := r.Client.Join(r.Context(), request)
			require.NoError(t, err)
			r.RequireResult(operation)
			r.Run(&api.DetachRequest{Cloud: r.Name, Server: server, Volumes: []*api.VolumeRef{{Id: "data"}}})
		}

		assert.Len(t, strings.Fields(f.getGuest(server).RunShell("ls -d /var/lib/berth-guest/journals/mount-*")), 2)
	})
}
