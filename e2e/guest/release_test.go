//go:build e2e

package guest_test

import (
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/e2e/guestsuite"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/guest/guesttest"
)

func TestStillInUse_EveryMountOfEveryPartitionIsFound(t *testing.T) {
	t.Parallel()
	d := newBlankDisk(t, "vol-a")
	guestsuite.RunOnHost(t, "sh", "-c", `printf ',100M\n,\n' | sfdisk -q "$0" && partx -u "$0" && mkfs.ext4 -q "$0"p1 && mkfs.ext4 -q "$0"p2`, d.Path)
	from := newGuest(t, d)
	from.RunShell(`mkdir -p /data /again /srv/www
		mount "$1"p1 /data
		mkdir /data/logs /data/www; mount "$1"p2 /data/logs; mount "$1"p1 /again; mount --bind -o ro /data/www /srv/www`, d.Path)
	before := from.ListMounts()

	request := from.ReleaseDisks()
	to := newGuest(t, d)
	to.RequireSuccess(guest.Mount, request)

	assert.Equal(t, before, to.ListMounts())
	to.ReleaseDisks()
	assert.Equal(t, "# Nothing yet.\n", to.ReadFstab())
}

func TestStillInUse_TheHolderIsReportedAndNothingChanges(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ setup, expectedPattern string }{
		"an open file":        {"exec 4>>/data/file; " + idleScript, `/data is in use by sleep \(\d+\)`},
		"a working directory": {"cd /data; " + idleScript, `/data is in use by sleep \(\d+\)`},
		"the raw device":      {`exec 4<"$1"; ` + idleScript, `open in sleep \(\d+\)`},
		"another namespace":   {"unshare --mount sh -c '" + idleScript + "'", `namespace of .*sleep \(\d+\)`},
		"a lazy unmount":      {`mkdir /lazy; mount "$1" /lazy; cd /lazy; umount -l /lazy; ` + idleScript, "lazy unmount"},
		"a mount on top":      {"mkdir /data/tmp; mount -t tmpfs tmpfs /data/tmp; " + idleScript, "mounted at /data/tmp"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, d := newMountedGuest(t)
			b.startInitService("db", "exec 4>>/data/wal; exec sleep 1000")
			b.spawnProcess(c.setup, d.Path)

			assert.Regexp(t, c.expectedPattern, b.RequireRejection(guest.Release, guest.Request{Services: []string{"db"}}, fault.GuestBusy))

			assert.True(t, b.isDatabaseRunning())
			assert.Equal(t, "2", b.RunShell("grep -lx sleep /proc/[0-9]*/comm | wc -l"), "nothing was killed")
		})
	}
}

func TestStillInUse_AServiceHasItsOwnDeadline(t *testing.T) {
	t.Parallel()
	b, _ := newMountedGuest(t)
	b.startInitService("db", `exec 4>>/data/wal
		trap 'until [ -e /run/may-exit ]; do sleep 0.05; done; echo clean >&4; exit' TERM
		while :; do sleep 0.05; done`)
	request := guest.Request{Services: []string{"db"}, StopTimeout: time.Second}

	assert.Regexp(t, `within 1 s: db runs as sh \(\d+\)`, b.RequireRejection(guest.Release, request, fault.GuestBusy))
	assert.True(t, b.isDatabaseRunning())

	b.spawnProcess("touch /run/ready; sleep 2; touch /run/may-exit")
	again := b.ReleaseDisks("db")
	again.Services = nil
	b.RequireSuccess(guest.Mount, again)
	assert.Equal(t, "clean", b.RunShell("cat /data/wal"))
}

func TestStillInUse_AProbeThatFailsProvesNothing(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"awk", "blkid", "cut", "grep", "ls", "mknod", "sed", "umount", "wipefs"} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			b, d := newMountedGuest(t)
			b.spawnProcess("cd /data; " + idleScript)
			b.RunShell(`rm -f "/usr/local/bin/$1"; printf '#!/bin/sh\nexit 1\n' >"/usr/local/bin/$1"; chmod +x "/usr/local/bin/$1"`, program)

			for _, action := range []guest.Action{guest.Release, guest.Check} {
				_, err := b.SendRequest(action, guest.Request{})
				require.Error(t, err, action)
			}
			assert.False(t, b.IsFree(d))
		})
	}
}

func TestUnsupportedHoldersAreRejectedByName(t *testing.T) {
	t.Parallel()
	t.Run("loop", func(t *testing.T) {
		d := newDisk(t, "vol-a", "ext4")
		upper, err := guesttest.NewDiskOnDevice(d.Path)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, upper.Close()) })
		b := newGuest(t, d)
		require.NoError(t, b.PlugDisk(upper, ""))

		assert.Contains(t, b.RequireRejection(guest.Release, guest.Request{}, fault.GuestUnsupported), "loop device "+upper.Name())
	})
	t.Run("btrfs", func(t *testing.T) {
		first, second := newBlankDisk(t, "vol-a"), newBlankDisk(t, "vol-b")
		guestsuite.RunOnHost(t, "mkfs.btrfs", "-q", first.Path, second.Path)
		b := newGuest(t, first, second)
		b.RunShell(`mkdir /data; mount -o "device=$2" "$1" /data`, first.Path, second.Path)

		assert.Contains(t, b.RequireRejection(guest.Inspect, guest.Request{}, fault.GuestUnsupported), "multi-device btrfs")
	})
}

func TestConcurrentDuplicateRequestsAreIdempotent(t *testing.T) {
	t.Parallel()
	b, d := newMountedGuest(t)
	b.startInitService("db", "exec 4>>/data/wal; exec sleep 1000")
	request := guest.Request{Services: []string{"db"}, WaitTimeout: time.Minute, Timestamp: time.Now()}
	request.Layout = b.RequireSuccess(guest.Inspect, request).Layout
	sendConcurrently := func(action guest.Action) {
		var all sync.WaitGroup
		for range 3 {
			all.Go(func() {
				_, err := b.SendRequest(action, request)
				assert.NoError(t, err)
			})
		}
		all.Wait()
	}

	sendConcurrently(guest.Release)
	assert.True(t, b.IsFree(d))
	assert.False(t, b.isDatabaseRunning())

	sendConcurrently(guest.Mount)
	assert.Len(t, b.ListMounts(), 1)
	assert.Equal(t, "# Nothing yet.\nUUID="+d.ReadUUID(t)+" /data ext4 noatime,nofail 0 2\n", b.ReadFstab())
	assert.Equal(t, "1", b.RunShell("grep -lx sleep /proc/[0-9]*/comm | wc -l"))
}

func TestTheReleaseCheckWritesNothing(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "vol-a", "xfs")
	b, before := newGuest(t, d), d.ComputeChecksum(t)

	b.ReleaseDisks()
	b.RequireSuccess(guest.Check, guest.Request{})
	guestsuite.RunOnHost(t, "blockdev", "--setro", d.Path)
	t.Cleanup(func() { guestsuite.RunOnHost(t, "blockdev", "--setrw", d.Path) })
	b.RequireSuccess(guest.Check, guest.Request{})

	assert.Equal(t, before, d.ComputeChecksum(t))
}

func TestBoot_FstabLosesOnlyTheVolumesLinesAndKeepsTheRestByteForByte(t *testing.T) {
	t.Parallel()
	const head, tail = "# a comment \\n 100%\r\n\n  LABEL=root\t/\text4\tdefaults 0 1  \n#/dev/old /data ext4 defaults\n", "tmpfs /tmp\\040x tmpfs defaults"
	d := newDisk(t, "vol-a", "ext4")
	guestsuite.RunOnHost(t, "e2label", d.Path, "vol-a's")
	b := newGuest(t, d)
	b.RunShell(`printf '%s%s\n%s\n%s\n%s' "$1" "UUID=\"$3\"	/data/ ext4 defaults 0 2" "/data/www /srv none bind" "LABEL=vol-a's /idle ext4 noauto" "$2" >/etc/fstab
		chmod 640 /etc/fstab; mkdir /data; mount "$4" /data`, head, tail, d.ReadUUID(t), d.Path)

	request := b.ReleaseDisks()
	assert.Equal(t, head+tail, b.ReadFstab())

	b.RequireSuccess(guest.Mount, request)
	assert.Equal(t, head+tail+"\nUUID=\""+d.ReadUUID(t)+"\"\t/data/ ext4 defaults,nofail 0 2\n/data/www /srv none bind,nofail\nLABEL=vol-a's /idle ext4 noauto\n", b.ReadFstab())
	assert.Equal(t, "640", b.RunShell("stat -c %a /etc/fstab"))
}

func TestAVolumeIsReleasedWithTheFlagsOfCoreutils822(t *testing.T) {
	t.Parallel()
	if os.Getenv("BERTH_GUEST_USERLAND") != "" {
		t.Skip("the guest has another userland already")
	}
	d := newDisk(t, "vol-a", "ext4")
	b := newGuest(t, d)
	b.RunShell(userlandScript, "legacy")
	b.MountAtData(d)

	b.RequireSuccess(guest.Mount, b.ReleaseDisks())

	assert.Equal(t, "precious", b.RunShell("cat /data/file"))
}
