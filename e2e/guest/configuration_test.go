//go:build e2e

package guest_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/e2e/guestsuite"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

const initialFstab = "# Nothing yet.\n"

// appendFstab adds lines in which $UUID stands for the disk's.
func (b *sandboxGuest) appendFstab(d guestsuite.Disk, lines string) string {
	b.T.Helper()
	lines = strings.ReplaceAll(lines, "$UUID", d.ReadUUID(b.T))
	b.RunShell(`printf %s "$1" >>/etc/fstab`, lines)
	return lines
}

// newSubvolumeDisk returns a btrfs disk with the subvolumes @data and @archive, each with a file that holds its name.
func newSubvolumeDisk(t *testing.T) guestsuite.Disk {
	t.Helper()
	d := newDisk(t, "vol-a", "btrfs")
	newGuest(t, d).RunShell(`mount "$1" /mnt
		for name in data archive; do btrfs -q subvolume create /mnt/@$name; echo $name >/mnt/@$name/file; done
		umount /mnt`, d.Path)
	return d
}

func (b *sandboxGuest) rollBack(release guest.Request) {
	b.T.Helper()
	release.Rollback, release.Displace = true, true
	b.RequireSuccess(guest.Mount, release)
}

// hashConfiguration covers the names, modes and contents of the files that berth may change.
func (b *sandboxGuest) hashConfiguration() string {
	return b.RunShell(`find /etc/fstab /etc/init.d /etc/systemd/system ! -type d -printf '%p %m %l\n' -type f -exec sha256sum {} + | sort`)
}

func TestAttachUsesTheUsersLine(t *testing.T) {
	t.Parallel()
	d := newSubvolumeDisk(t)
	b := newGuest(t, d)
	line := b.appendFstab(d, "UUID=$UUID\t/data\tbtrfs\tsubvol=@data,compress=zstd,nosuid,nodev\t0 0\n")
	before, request := b.ReadFstab(), guestsuite.NewMountRequest(d, "/data")

	b.RequireSuccess(guest.Mount, request)

	assert.Equal(t, "data", b.RunShell("cat /data/file"))
	assert.Regexp(t, "nosuid,nodev.*compress=zstd", b.ListMounts()[0])
	assert.Equal(t, initialFstab+strings.Replace(line, "nodev", "nodev,nofail", 1), b.ReadFstab())
	for range 2 {
		request.Revert = true
		b.RequireSuccess(guest.Release, request)
		assert.Equal(t, before, b.ReadFstab(), "after a rollback")
	}
}

func TestOptionsReturnAfterADetachOnlyForTheSameFilesystem(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "vol-a", "xfs")
	b := newGuest(t, d)
	b.appendFstab(d, "UUID=$UUID  /data  xfs  nosuid,nodev,nofail  0 2\n/data/www /srv/www none bind,nofail\n")
	b.RunShell("mkdir -p /data /srv/www; mount /data; mkdir /data/www; mount /srv/www")
	mounts, fstab := b.ListMounts(), b.ReadFstab()

	b.ReleaseDisks()
	assert.Equal(t, initialFstab, b.ReadFstab())
	b.RequireSuccess(guest.Mount, guestsuite.NewMountRequest(d, "/data"))
	assert.Equal(t, mounts, b.ListMounts())
	assert.Equal(t, fstab, b.ReadFstab())

	b.ReleaseDisks()
	guestsuite.RunOnHost(t, "mkfs.xfs", "-qf", d.Path)
	b.RequireSuccess(guest.Mount, guestsuite.NewMountRequest(d, "/data"))
	assert.Equal(t, initialFstab+"UUID="+d.ReadUUID(t)+" /data xfs defaults,nofail 0 0\n", b.ReadFstab())
}

func TestAReadOnlyAttachmentDoesNotOutlastItsDetach(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "vol-a", "ext4")
	b, request := newGuest(t, d), guestsuite.NewMountRequest(d, "/data")
	request.Mounts[0].ReadOnly = true
	b.RequireSuccess(guest.Mount, request)
	b.ReleaseDisks()

	b.RequireSuccess(guest.Mount, guestsuite.NewMountRequest(d, "/data"))

	b.RunShell("touch /data/file")
}

func TestALineForAnotherDiskIsNotApplied(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "vol-a", "ext4")
	b := newGuest(t, d)
	b.appendFstab(d, "UUID=0000-other /data btrfs subvol=@other,noexec 0 0\n")

	b.RequireSuccess(guest.Mount, guestsuite.NewMountRequest(d, "/data"))

	assert.Equal(t, initialFstab+"#berth# UUID=0000-other /data btrfs subvol=@other,noexec 0 0\nUUID="+d.ReadUUID(t)+" /data ext4 defaults,nofail 0 0\n", b.ReadFstab())
}

func TestALabelThatAnotherDiskHasBecomesAUUID(t *testing.T) {
	t.Parallel()
	d, other := newDisk(t, "vol-a", "ext4"), newDisk(t, "other", "ext4")
	guestsuite.RunOnHost(t, "e2label", d.Path, "data")
	guestsuite.RunOnHost(t, "e2label", other.Path, "data")
	source, target := newGuest(t, d), newGuest(t, other)
	source.RunShell("echo 'LABEL=data /data ext4 nofail' >>/etc/fstab; mkdir /data; mount $1 /data", d.Path)
	request := source.ReleaseDisks()
	target.Disks = nil
	target.AddDisks(d)

	target.RequireSuccess(guest.Mount, request)

	assert.Equal(t, initialFstab+"UUID="+d.ReadUUID(t)+" /data ext4 nofail\n", target.ReadFstab())
}

func TestLinesAreRolledBackByteForByteAndMovedAsWritten(t *testing.T) {
	t.Parallel()
	const symlink = "mkdir -p /var/srv/data; ln -s var/srv/data /data"
	for name, c := range map[string]struct{ filesystem, imageSetup, lines, check string }{
		"a bind on btrfs": {
			filesystem: "btrfs", lines: "UUID=$UUID /data btrfs nofail 0 0\n/data /export/data none bind,nofail\n",
			check: "touch /data/new; test -e /export/data/new",
		},
		"a read-only subvolume first": {
			lines: "UUID=$UUID /archive btrfs subvol=@archive,ro,nofail\nUUID=$UUID /data btrfs subvol=@data,nofail\n",
			check: "touch /data/new; grep -q archive /archive/file",
		},
		"read-only XFS": {filesystem: "xfs", lines: "UUID=$UUID /data xfs ro,nofail 0 0\n", check: "mount -o remount,rw /data; touch /data/new"},
		"a target behind a symlink": {
			filesystem: "ext4", imageSetup: symlink, lines: "UUID=$UUID /data ext4 noatime,_netdev,x-systemd.before=db.service,nofail 0 2\n",
			check: "test -d /var/srv/data/lost+found",
		},
		"a line that is not mounted": {filesystem: "ext4", lines: "UUID=$UUID   /backup ext4 noauto\n", check: "mkdir -p /backup; mount /backup"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var d guestsuite.Disk
			if c.filesystem == "" {
				d = newSubvolumeDisk(t)
			} else {
				d = newDisk(t, "vol-a", c.filesystem)
			}
			source, target := newGuest(t, d), newGuest(t, d)
			source.RunShell(c.imageSetup)
			target.RunShell(c.imageSetup)
			lines := source.appendFstab(d, c.lines)
			source.RunShell(`mkdir -p /data/ /archive /export/data; for path in $(awk '/nofail/ { print $2 }' /etc/fstab); do mount $path; done
				printf 'tmpfs /scratch tmpfs noauto' >>/etc/fstab`)
			mounts, fstab := source.ListMounts(), source.ReadFstab()

			request := source.ReleaseDisks()
			assert.Equal(t, initialFstab+"tmpfs /scratch tmpfs noauto", source.ReadFstab())
			source.rollBack(request)
			assert.Equal(t, fstab, source.ReadFstab())
			assert.Equal(t, mounts, source.ListMounts())

			target.RequireSuccess(guest.Mount, source.ReleaseDisks())
			assert.Equal(t, initialFstab+lines, target.ReadFstab())
			assert.Equal(t, mounts, target.ListMounts())
			target.RunShell(c.check)
		})
	}
}

func TestARollbackKeepsAnEditThatWasMadeMeanwhile(t *testing.T) {
	t.Parallel()
	b, d := newMountedGuest(t)
	request := b.ReleaseDisks()
	b.appendFstab(d, "tmpfs /scratch tmpfs noauto\n")

	b.rollBack(request)
	b.rollBack(request)

	assert.Equal(t, initialFstab+"tmpfs /scratch tmpfs noauto\n"+d.Path+" /data ext4 noatime 0 2\n", b.ReadFstab())
}

func TestAMountUnitIsDisabledAndCarried(t *testing.T) {
	t.Parallel()
	const unit = "[Mount]\nWhat=%s\nWhere=/data\nOptions=noatime\n\n[Install]\nRequiredBy=local-fs.target\n"
	const link = "/etc/systemd/system/local-fs.target.requires/data.mount"
	d := newDisk(t, "vol-a", "ext4")
	source, target := newGuest(t, d), newGuest(t, d)
	source.RunShell(`printf %s "$1" >/etc/systemd/system/data.mount; mkdir -p /data "${2%/*}"; ln -s ../data.mount "$2"; mount -o noatime "$3" /data`,
		fmt.Sprintf(unit, d.Path), link, d.Path)
	mounts, configuration := source.ListMounts(), source.hashConfiguration()

	request := source.ReleaseDisks()
	assert.Empty(t, source.RunShell("find /etc/systemd/system -name 'data.mount*'"))
	source.rollBack(request)
	assert.Equal(t, configuration, source.hashConfiguration())

	target.RequireSuccess(guest.Mount, source.ReleaseDisks())
	assert.Equal(t, mounts, target.ListMounts())
	assert.Equal(t, fmt.Sprintf(unit, "/dev/disk/by-uuid/"+d.ReadUUID(t)), target.ReadFile(link))
	assert.Equal(t, initialFstab, target.ReadFstab())
}

func TestALineThatWouldStopTheBootIsNamed(t *testing.T) {
	t.Parallel()
	b, d := newMountedGuest(t)
	b.appendFstab(d, "/data /srv/my-données+logs none bind,noauto\n")
	fstab := b.ReadFstab()
	for _, requirement := range []string{"data.mount", "/data/", d.Path, "/dev/disk/by-uuid/" + d.ReadUUID(t), `srv-my\x2ddonn\xc3\xa9es\x2blogs.mount`} {
		b.RunShell(`printf '%stmpfs /cache tmpfs x-systemd.requires=%s\n' "$1" "$2" >/etc/fstab`, fstab, requirement)

		assert.Contains(t, b.RequireRejection(guest.Release, guest.Request{}, fault.Conflict), "line 4 of /etc/fstab requires "+requirement)
	}
}

func TestAnInitScriptDoesNotStartWithoutItsVolume(t *testing.T) {
	t.Parallel()
	b, _ := newMountedGuest(t)
	b.startInitService("db", "exec 4>>/data/wal; exec sleep 1000")
	configuration := b.hashConfiguration()

	request := b.ReleaseDisks("db")
	assert.Contains(t, b.ExecScript("service db start").Stderr, "/data is not mounted")
	assert.Empty(t, b.RunShell("ls /data"))

	b.rollBack(request)
	assert.True(t, b.isDatabaseRunning())
	assert.Equal(t, configuration, b.hashConfiguration())
}

func TestALayoutOfFormat1IsMountedAndRolledBack(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "vol-a", "btrfs")
	b, source := newGuest(t, d), "UUID="+d.ReadUUID(t)
	request := guest.Request{Layout: guest.Layout{Entries: []guest.Entry{
		{Volume: d.ID, Source: source, Target: "/data", Type: "btrfs", Options: "noatime", Pass: "0"},
		{Volume: d.ID, Source: source, Target: "/export/data", Type: "btrfs", Options: "bind,noatime", Pass: "0"},
	}}}

	b.rollBack(request)

	assert.Len(t, b.ListMounts(), 2)
	assert.Equal(t, initialFstab+source+" /data btrfs noatime,nofail 0 0\n/data /export/data none bind,noatime,nofail 0 0\n", b.ReadFstab())
	b.RequireSuccess(guest.Release, guest.Request{Revert: true, IsResumed: true})
	assert.Equal(t, initialFstab, b.ReadFstab())
}

// ssmLimitChannel counts the runs, and truncates their output as SSM does.
type ssmLimitChannel struct {
	guest.Channel
	runCount int
}

func (c *ssmLimitChannel) Run(ctx context.Context, serverID, script string, timeout time.Duration) (string, error) {
	c.runCount++
	output, err := c.Channel.Run(ctx, serverID, script, timeout)
	return output[:min(len(output), 24_000)], err
}

func (b *sandboxGuest) countRuns(action guest.Action, request guest.Request) int {
	b.T.Helper()
	channel := &ssmLimitChannel{Channel: b.Sandbox}
	b.Channel = channel
	b.RequireSuccess(action, request)
	return channel.runCount
}

func TestManyVolumesTakeOneRoundTripWithinTheLimitOfSSM(t *testing.T) {
	t.Parallel()
	var disks []guestsuite.Disk
	var attach guest.Request
	for index := range 24 {
		disks = append(disks, newDisk(t, fmt.Sprintf("vol0123456789abcde%02d", index), "ext4"))
		attach.Mounts = append(attach.Mounts, guest.NewMount{Volume: disks[index].ID, Path: fmt.Sprintf("/var/lib/postgresql/tablespaces/%02d", index)})
	}
	source, target := newGuest(t, disks...), newGuest(t, disks...)
	source.RunShell(`seq -f 'files.example.com:/exports/projects/%g /net nfs4 noauto,username=me,password=hunter2,rsize=1048576,wsize=1048576' 200 >>/etc/fstab`)
	release := func(b *sandboxGuest) guest.Layout {
		inspection := b.RequireSuccess(guest.Inspect, guest.Request{})
		assert.NotContains(t, inspection.Facts, "files.example.com")
		assert.Equal(t, 1, b.countRuns(guest.Release, guest.Request{Layout: inspection.Layout, Facts: inspection.Facts}), "release")
		return inspection.Layout
	}

	assert.Equal(t, 1, source.countRuns(guest.Mount, attach), "attach")
	assert.Equal(t, 1, target.countRuns(guest.Mount, guest.Request{Layout: release(source), Displace: true}), "mount on a new server")
	require.Len(t, target.ListMounts(), len(disks))
	release(target)
	attach.Facts = source.RequireSuccess(guest.Inspect, guest.Request{Mounts: attach.Mounts, Disks: []guest.Disk{}}).Facts
	assert.Equal(t, 1, source.countRuns(guest.Mount, attach), "attach after a detach")
}

func TestAReleaseIsPlannedAgainIfItsFactsHaveChanged(t *testing.T) {
	t.Parallel()
	b, d := newMountedGuest(t)
	inspection := b.RequireSuccess(guest.Inspect, guest.Request{})
	b.RunShell(`sed -i '1i tmpfs /scratch tmpfs noauto' /etc/fstab`)
	b.appendFstab(d, "UUID=$UUID /backup ext4 defaults\n")

	assert.Equal(t, 2, b.countRuns(guest.Release, guest.Request{Layout: inspection.Layout, Facts: inspection.Facts}))

	assert.Equal(t, "tmpfs /scratch tmpfs noauto\n"+initialFstab, b.ReadFstab())
}

func TestALineThatAnotherDiskIsMountedByStays(t *testing.T) {
	t.Parallel()
	d, other := newDisk(t, "vol-a", "ext4"), newDisk(t, "other", "ext4")
	guestsuite.RunOnHost(t, "e2label", d.Path, "system")
	guestsuite.RunOnHost(t, "e2label", other.Path, "system")
	b := newGuest(t, d, other)
	b.RunShell(`mount "$1" /srv; printf '%s /srv ext4 defaults\n' LABEL=system "$2" >>/etc/fstab`, other.Path, d.Path)
	expected := b.ReadFstab()

	b.RequireRelease(guest.Request{}, d)

	assert.Equal(t, expected, b.ReadFstab())
}

func TestASecretInTheConfigurationIsRefusedAndNotQuoted(t *testing.T) {
	t.Parallel()
	b, d := newMountedGuest(t)
	fstab := b.ReadFstab()
	for _, option := range []string{"password=", "username=bob%", "token=", "key=", "x-uri=pkcs11:id=1?pin-value=", "Environment=PASSWORD="} {
		b.RunShell(`printf '%s\n' "$1" >/etc/fstab`, fstab)
		b.appendFstab(d, "UUID=$UUID /backup ext4 noauto,"+option+"hunter2\n")

		message := b.RequireRejection(guest.Inspect, guest.Request{}, fault.GuestUnsupported)

		assert.Contains(t, message, "has a password", option)
		assert.NotContains(t, message, "hunter2", option)
	}
}
