//go:build e2e

package guestsuite

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"errors"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

// Platform supplies one kind of machine and channel to the portable cases.
type Platform struct {
	// NewGuest returns a guest that has no data disk and no /data. A case calls it at most twice. It changes
	// nothing in a guest but fstab, berth's own state and what is beneath /data, so a platform can reuse its machines.
	NewGuest func(t *testing.T) *Guest
	// NewDisk returns a blank disk of at least 320 MiB.
	NewDisk func(t *testing.T, id string) Disk
	// Filesystems are the types that the guests can mount. They include ext4 and XFS.
	Filesystems []string
	// IsParallel lets the cases run concurrently.
	IsParallel bool
}

// RunCases runs each portable case as a subtest of t.
func (p Platform) RunCases(t *testing.T) {
	runCase := func(name string, test func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			if p.IsParallel {
				t.Parallel()
			}
			test(t)
		})
	}
	for _, filesystem := range p.Filesystems {
		runCase("a mount moves with its options and data on "+filesystem, func(t *testing.T) { p.testMove(t, filesystem) })
	}
	runCase("a mount waits for its disk, and is then no longer pending", p.testHotPlug)
	runCase("a mount never formats a disk or hides files", p.testInvalidMounts)
	runCase("Mounting_only a cluster filesystem is mounted from a shared volume", p.testSharedVolume)
	runCase("Replace_a formatted volume is not mounted", p.testFormattedVolume)
	runCase("LateOrRepeatedCalls_a release after its compensation is rejected", p.testLateRelease)
}

func (p Platform) newFormattedDisk(t *testing.T, filesystem string) Disk {
	t.Helper()
	disk := p.NewDisk(t, "vol-a")
	disk.CreateFilesystem(t, filesystem)
	return disk
}

func (p Platform) newGuestWithDisks(t *testing.T, disks ...Disk) *Guest {
	t.Helper()
	g := p.NewGuest(t)
	g.AddDisks(disks...)
	return g
}

func (p Platform) testMove(t *testing.T, filesystem string) {
	disk := p.newFormattedDisk(t, filesystem)
	source := p.newGuestWithDisks(t, disk)
	sourceDevice := source.FindDevice(disk)
	source.RunShell(`mkdir /data; mount -o noatime,nodev,discard "$1" /data; echo precious >/data/file`, sourceDevice)
	sourceMounts := strings.Join(source.ListMounts(), "\n")

	request := source.ReleaseDisks()
	source.RemoveDisks()
	target := p.newGuestWithDisks(t, disk)
	target.RequireSuccess(guest.Mount, request)

	assert.Empty(t, source.ListMounts())
	assert.Equal(t, []string{strings.Replace(sourceMounts, sourceDevice, target.FindDevice(disk), 1)}, target.ListMounts())
	assert.Equal(t, "precious", target.RunShell("cat /data/file"))
	assert.Regexp(t, "\nUUID="+disk.ReadUUID(t)+" /data "+filesystem+` \S*noatime,nofail 0 0\n$`, target.ReadFstab())
	target.RunShell("umount /data; mount -a; test -e /data/file")
}

func (p Platform) testHotPlug(t *testing.T) {
	disk := p.newFormattedDisk(t, "xfs")
	g, request := p.NewGuest(t), NewMountRequest(disk, "/data/new/directory")
	assert.Equal(t, []string{disk.ID}, g.RequireSuccess(guest.Inspect, request).Due)
	g.Disks, request.WaitTimeout = []Disk{disk}, time.Minute
	plugResult := make(chan error, 1)
	time.AfterFunc(time.Second, func() { plugResult <- g.Machine.PlugDisk(disk) })

	_, err := g.SendRequest(guest.Mount, request)

	require.NoError(t, errors.Join(<-plugResult, err))
	assert.Empty(t, g.RequireSuccess(guest.Inspect, request).Due)
	assert.Contains(t, g.RequireRejection(guest.Inspect, NewMountRequest(disk, "/data/other"), fault.Conflict), "mounted at /data/new/directory already")
}

func (p Platform) testInvalidMounts(t *testing.T) {
	blank, disk := p.NewDisk(t, "blank"), p.newFormattedDisk(t, "ext4")
	g, blankChecksum := p.newGuestWithDisks(t, blank, disk), blank.ComputeChecksum(t)
	g.RunShell("mkdir -p /data/full/deep /data/taken; cd /data; touch full/deep/file plain; ln -s /etc link; mount -t tmpfs tmpfs taken")

	assert.Contains(t, g.RequireRejection(guest.Mount, NewMountRequest(blank, "/data/new"), fault.Conflict), "never formats")
	assert.Equal(t, blankChecksum, blank.ComputeChecksum(t))
	for _, action := range []guest.Action{guest.Inspect, guest.Mount} {
		for _, path := range []string{"/", "/etc", "/usr/lib", "/var", "/proc/x", "/data/link"} {
			assert.Contains(t, g.RequireRejection(action, NewMountRequest(disk, path), fault.Invalid), "system directory")
		}
		assert.Contains(t, g.RequireRejection(action, NewMountRequest(disk, "/data/full"), fault.Conflict), "has files")
		assert.Contains(t, g.RequireRejection(action, NewMountRequest(disk, "/data/plain"), fault.Conflict), "not a directory")
		assert.Contains(t, g.RequireRejection(action, NewMountRequest(disk, "/data/taken"), fault.Conflict), "another filesystem")
	}
}

func (p Platform) testSharedVolume(t *testing.T) {
	disk := p.newFormattedDisk(t, "ext4")
	request := NewMountRequest(disk, "/data")
	request.Shared = []string{disk.ID}

	assert.Contains(t, p.newGuestWithDisks(t, disk).RequireRejection(guest.Mount, request, fault.Conflict), "no cluster filesystem")
}

func (p Platform) testFormattedVolume(t *testing.T) {
	disk := p.newFormattedDisk(t, "ext4")
	g := p.newGuestWithDisks(t, disk)
	g.MountAtData(disk)
	request := g.ReleaseDisks()
	g.RunShell(`mkfs.ext4 -qF "$1"`, g.FindDevice(disk))

	assert.Contains(t, g.RequireRejection(guest.Mount, request, fault.Mismatch), "something has formatted it")
}

func (p Platform) testLateRelease(t *testing.T) {
	disk := p.newFormattedDisk(t, "ext4")
	g := p.newGuestWithDisks(t, disk)
	g.MountAtData(disk)
	release := guest.Request{Timestamp: time.Now()}

	g.RequireSuccess(guest.Mount, guest.Request{Layout: g.RequireSuccess(guest.Inspect, release).Layout, Timestamp: release.Timestamp.Add(time.Second)})

	g.RequireRejection(guest.Release, release, fault.Busy)
}
