//go:build e2e

package guest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

// containerDaemon makes the kinds of mounts that Docker does while it runs.
const containerDaemon = `PATH=/usr/bin; mkdir -p /data/docker /run/pod; mount --bind /data/docker /data/docker; mount --make-private /data/docker
	cd /data/docker; mkdir -p lower upper work merged shm
	mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay merged; mount -t tmpfs shm shm; mount --bind upper /run/pod
	trap 'cd /; umount /run/pod /data/docker/shm /data/docker/merged /data/docker; rm /run/daemon-ready; exit' TERM
	cd /; touch /run/daemon-ready; while :; do sleep 0.1; done`

func TestAServicesOwnMountsAreReleasedAndNotCarried(t *testing.T) {
	t.Parallel()
	const awaitDaemon = `timeout 30 sh -c 'until [ -e /run/daemon-ready ]; do sleep 0.05; done'`
	source, d := newMountedGuest(t)
	source.RunShell("mount --make-private /data")
	source.startInitService("db", containerDaemon)
	source.RunShell(awaitDaemon + "; echo kept >/data/docker/merged/file")
	assert.Contains(t, source.RequireRejection(guest.Inspect, guest.Request{}, fault.GuestBusy), "mounted at /data/docker/")

	request := source.ReleaseDisks("db")
	assert.Equal(t, request.EndedMounts, source.RequireSuccess(guest.Release, request).EndedMounts, "a repeated release")
	target := newGuest(t, d)
	request.Services = nil
	target.RequireSuccess(guest.Mount, request)

	assert.Equal(t, initialFstab+"UUID="+d.ReadUUID(t)+" /data ext4 noatime,nofail 0 2\n", target.ReadFstab())
	assert.Equal(t, "kept", target.RunShell("cat /data/docker/upper/file"))
	assert.Len(t, target.ListMounts(), 1)
}

func TestABindOfADirectoryOntoItselfIsNotCarried(t *testing.T) {
	t.Parallel()
	source, d := newMountedGuest(t)
	source.RunShell("mount --make-private /data; mkdir /data/docker; mount --bind /data/docker /data/docker")
	target := newGuest(t, d)

	target.RequireSuccess(guest.Mount, source.ReleaseDisks())

	assert.Equal(t, initialFstab+"UUID="+d.ReadUUID(t)+" /data ext4 noatime,nofail 0 2\n", target.ReadFstab())
}

func TestKernelHoldersAreNamed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		setup, expected string
		code            fault.Code
	}{
		"an NFS export": {`mkdir -p /var/lib/nfs; printf '/data\t*(rw)\n' >/var/lib/nfs/etab`, "/data is an NFS export", fault.GuestBusy},
		"an overlay elsewhere": {
			"mkdir /data/upper /data/work /lower /merged; mount -t overlay -o lowerdir=/lower,upperdir=/data/upper,workdir=/data/work overlay /merged",
			"the overlay at /merged", fault.GuestBusy,
		},
		"a bind of one file": {"touch /file; mount --bind /data/file /file", "/file is a mount of a single file", fault.GuestUnsupported},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, _ := newMountedGuest(t)
			b.RunShell(c.setup)

			assert.Contains(t, b.RequireRejection(guest.Release, guest.Request{}, c.code), c.expected)
		})
	}
}

// A stand-in for quotaon records its calls, because the kernel that runs the tests may have no quota format.
func TestQuotaOptionsAreCarriedAndQuotasAreTurnedOn(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "vol-a", "ext4")
	source, target := newGuest(t, d), newGuest(t, d)
	line := source.appendFstab(d, "UUID=$UUID /data ext4 usrquota,grpquota,nofail 0 2\n")
	source.RunShell("mkdir /data; mount /data")
	target.RunShell(`cd /usr/local/bin; printf '#!/bin/sh\nmountpoint -q "$1" && echo "$1" >>/run/quotaon-calls\n' >quotaon; chmod +x quotaon`)

	target.RequireSuccess(guest.Mount, source.ReleaseDisks())

	assert.Equal(t, initialFstab+line, target.ReadFstab())
	assert.Contains(t, target.ListMounts()[0], "usrquota,grpquota")
	assert.Equal(t, "/data\n", target.ReadFile("/run/quotaon-calls"))
}
