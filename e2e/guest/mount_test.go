//go:build e2e

package guest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/e2e/guestsuite"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

func TestMountPointsAndServicesStayText(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "vol-a", "ext4")
	b := newGuest(t, d)
	for _, path := range []string{
		"/my data", `/it's "ours"`, "/$(touch pwned)", "/`touch pwned`;touch pwned", "/-rf", `/back\slash\040`, "/a\tb 1", "/*", "/%s%n#{{ssm:x}}", "/données",
	} {
		b.RequireSuccess(guest.Mount, guestsuite.NewMountRequest(d, path))
		b.RunShell(`mountpoint -q -- "$1"; umount -- "$1"; mount -a; mountpoint -q -- "$1"`, path)
		assert.Empty(t, b.RequireSuccess(guest.Inspect, guestsuite.NewMountRequest(d, path)).Due, path)
		assert.Equal(t, path, b.ReleaseDisks().Layout.GetMountPoint(d.ID))
		assert.Equal(t, "# Nothing yet.\n", b.ReadFstab())
	}
	// Request validation rejects these service names, so this tests a second line of defense.
	for _, service := range []string{"$(touch pwned)", "a b", "--all", "x'; touch pwned; '", "a\ntouch pwned"} {
		b.RequireRejection(guest.Release, guest.Request{Services: []string{service}}, fault.NotFound)
	}
	assert.Contains(t, b.RequireRejection(guest.Mount, guestsuite.NewMountRequest(d, "/a\ntouch pwned"), fault.Invalid), "newline")
	b.RunShell(`mkdir "$2"; mount "$1" "$2"`, d.Path, "/a\ntouch pwned")
	assert.Contains(t, b.RequireRejection(guest.Release, guest.Request{}, fault.GuestUnsupported), "newline")
	assert.NoFileExists(t, b.HostPath("/pwned"))
}

func TestWrongDevice_TheSerialIsReadFromTheDeviceInEitherForm(t *testing.T) {
	t.Parallel()
	const id = "0f4c2a1e-7b3d-4c5e-9a8b-123456789abc"
	for _, reportedSerial := range []string{id, id[:20], id + "    \n"} {
		other, d := newDisk(t, "other", "ext4"), newDisk(t, reportedSerial, "ext4")
		b := newGuest(t, other, d)
		b.RunShell(`mkdir -p /dev/disk/by-id; ln -s "$1" "/dev/disk/by-id/virtio-$2"`, other.Path, id[:20])

		b.RequireSuccess(guest.Mount, guest.Request{Disks: []guest.Disk{{Volume: id, Serials: []string{id, id[:20]}}}, Mounts: []guest.NewMount{{Volume: id, Path: "/data"}}})

		assert.Equal(t, d.Path, b.RunShell("findmnt -no SOURCE /data"))
	}
}

func TestWrongDevice_ADiskWithNoSerialIsFoundByItsUUID(t *testing.T) {
	t.Parallel()
	from, d := newMountedGuest(t)
	request := from.ReleaseDisks()
	to := newGuest(t)
	to.Disks = []guestsuite.Disk{d}
	require.NoError(t, to.Machine.PlugDisk(newDisk(t, "", "ext4")))
	require.NoError(t, to.PlugDisk(getLoopDevice(d), ""))

	assert.Contains(t, to.RequireRejection(guest.Inspect, guest.Request{}, fault.GuestUnsupported), "serial number")
	to.RequireSuccess(guest.Mount, request)

	assert.Equal(t, "precious", to.RunShell("cat /data/file"))
}

func TestWrongDevice_ACopyWithTheSameUUIDIsSelectedBySerial(t *testing.T) {
	t.Parallel()
	for _, filesystem := range []string{"ext4", "xfs"} {
		t.Run(filesystem, func(t *testing.T) {
			t.Parallel()
			original, restored := newDisk(t, "original", filesystem), newBlankDisk(t, "restored")
			guestsuite.RunOnHost(t, "dd", "if="+original.Path, "of="+restored.Path, "bs=1M", "conv=sparse,fsync")
			b := newGuest(t, original)
			b.RequireSuccess(guest.Mount, guestsuite.NewMountRequest(original, "/data"))
			fstab := b.ReadFstab()
			require.NoError(t, b.Machine.PlugDisk(restored))
			b.Disks = []guestsuite.Disk{restored}

			assert.Contains(t, guestsuite.JoinNotes(b.RequireSuccess(guest.Mount, guestsuite.NewMountRequest(restored, "/restored"))), "chosen by its serial")

			assert.Equal(t, restored.Path, b.RunShell("findmnt -no SOURCE /restored"))
			assert.Equal(t, fstab, b.ReadFstab())
			b.ReleaseDisks()
			assert.Equal(t, fstab, b.ReadFstab(), "the original keeps its line")
			assert.Len(t, b.ListMounts(), 1)
		})
	}
}

func TestMounting_AReadOnlyMountNeverReplaysTheJournal(t *testing.T) {
	t.Parallel()
	for _, filesystem := range []string{"ext4", "xfs"} {
		t.Run(filesystem, func(t *testing.T) {
			t.Parallel()
			live, crashed := newDisk(t, "live", filesystem), newBlankDisk(t, "crashed")
			source := newGuest(t, live)
			source.RunShell(`mkdir /data; mount "$1" /data; dd if=/dev/zero of=/data/file count=1 conv=fsync`, live.Path)
			guestsuite.RunOnHost(t, "dd", "if="+live.Path, "of="+crashed.Path, "bs=1M", "iflag=direct", "conv=sparse,fsync")
			source.ReleaseDisks()
			b, before := newGuest(t, crashed), crashed.ComputeChecksum(t)
			readOnly := func(d guestsuite.Disk) guest.Request {
				return guest.Request{Mounts: []guest.NewMount{{Volume: d.ID, Path: "/data", ReadOnly: true}}}
			}

			assert.Contains(t, guestsuite.JoinNotes(b.RequireSuccess(guest.Mount, readOnly(crashed))), "not unmounted cleanly")
			b.RunShell("umount /data; mount -a; mountpoint -q /data")
			b.ReleaseDisks()

			assert.Equal(t, before, crashed.ComputeChecksum(t))
			assert.Empty(t, source.RequireSuccess(guest.Mount, readOnly(live)).Notes)
		})
	}
}

func TestMounting_AServiceMustSeeTheVolumeInItsOwnNamespace(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "vol-a", "ext4")
	b := newGuest(t, d)
	b.spawnProcess(`exec unshare --mount sh -c 'echo $$ >/run/pod; ` + idleScript + `'`)
	b.startInitService("own", "exec unshare --mount sleep 1000")
	b.startInitService("pod", `exec nsenter --mount --target "$(cat /run/pod)" sleep 1000`)
	request := guestsuite.NewMountRequest(d, "/data")

	request.Services = []string{"own"}
	b.RequireSuccess(guest.Mount, request)
	b.RunShell(`test -d "/proc/$(cat /run/own.pid)/root/data/lost+found"`)

	request.Services = []string{"pod"}
	assert.Contains(t, b.RequireRejection(guest.Mount, request, fault.Failed), "does not see the volumes")
}

func TestAServiceThatStartedBeforeItsDiskHasItsFilesMovedAside(t *testing.T) {
	t.Parallel()
	const program = "mkdir -p /data; exec 4>>/data/wal; echo started >&4; exec sleep 1000"
	from, d := newMountedGuest(t)
	from.startInitService("db", program)
	request := from.ReleaseDisks("db")
	to := newGuest(t, d)
	to.RunShell(`echo "/dev/xvdf /data ext4 defaults 0 2" >>/etc/fstab`)
	to.startInitService("db", program)
	request.Displace = true

	unnamed := request
	unnamed.Services = nil
	assert.Contains(t, to.RequireRejection(guest.Mount, unnamed, fault.GuestBusy), "name its service")
	assert.Contains(t, guestsuite.JoinNotes(to.RequireSuccess(guest.Mount, request)), "now in /data.before-volume-")

	assert.Equal(t, "started", to.RunShell("cat /data.before-volume-*/wal"))
	assert.Equal(t, "started\nstarted", to.RunShell("cat /data/wal"))
	assert.Contains(t, to.ReadFstab(), "#berth# /dev/xvdf /data")
}
