//go:build e2e

package guest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

func newFormatRequest(filesystem, rejection string) guest.Request {
	return guest.Request{Mounts: []guest.NewMount{{Volume: "vol-a", Path: "/data", FormatIfBlank: filesystem, FormatRejection: rejection}}}
}

func TestABlankVolumeIsFormattedOnce(t *testing.T) {
	t.Parallel()
	for _, filesystem := range []string{"ext4", "xfs"} {
		t.Run(filesystem, func(t *testing.T) {
			t.Parallel()
			d := newBlankDisk(t, "vol-a")
			b := newGuest(t, d)

			b.RequireSuccess(guest.Mount, newFormatRequest(filesystem, ""))
			b.RunShell("echo precious >/data/file")
			b.ReleaseDisks()
			b.RequireSuccess(guest.Mount, newFormatRequest(filesystem, "it was created from a snapshot"))

			assert.Equal(t, "precious", b.RunShell("cat /data/file"))
			assert.Equal(t, initialFstab+"UUID="+d.ReadUUID(t)+" /data "+filesystem+" defaults,nofail 0 0\n", b.ReadFstab())
		})
	}
}

func TestAVolumeThatIsNotProvablyBlankIsUnchanged(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ setup, rejection, expected string }{
		"another filesystem":       {setup: `mkfs.xfs -q "$1"`, expected: "it holds xfs"},
		"swap":                     {setup: `mkswap -q "$1"`, expected: "it holds swap"},
		"an empty partition table": {setup: `echo 'label: dos' | sfdisk -q "$1"`, expected: "partition table"},
		"a byte in the first MiB":  {setup: `printf x | dd of="$1" bs=1 seek=1048575 conv=fsync`, expected: "not all zeros"},
		"a byte in the last MiB":   {setup: `printf x | dd of="$1" bs=1 seek=$((319 << 20)) conv=fsync`, expected: "not all zeros"},
		"named in crypttab":        {setup: `echo "plain $1 /etc/key plain" >/etc/crypttab`, expected: "crypttab names it"},
		"open in a process":        {setup: `exec 4<"$1"; sleep 1000 >/dev/null 2>&1 &`, expected: "is in use"},
		"rejected by the cloud":    {rejection: "it was created from a snapshot", expected: "created from a snapshot"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const hashEnds = `head -c 4M "$1" | sha256sum; dd if="$1" bs=1M skip=316 | sha256sum`
			d := newBlankDisk(t, "vol-a")
			b := newGuest(t, d)
			b.RunShell(c.setup, d.Path)
			before := b.RunShell(hashEnds, d.Path)

			request := newFormatRequest("ext4", c.rejection)
			// The cloud's proof replaces only the test for zeros.
			request.Mounts[0].NeverAttached = c.expected != "not all zeros"

			assert.Contains(t, b.RequireRejection(guest.Mount, request, fault.Conflict), c.expected)

			assert.Equal(t, before, b.RunShell(hashEnds, d.Path))
		})
	}
}

func TestRandomDataIsFormattedOnlyIfTheVolumeWasNeverAttached(t *testing.T) {
	t.Parallel()
	d := newBlankDisk(t, "vol-a")
	b, request := newGuest(t, d), newFormatRequest("ext4", "")
	// The bytes are fixed, because random ones could match a signature.
	b.RunShell(`yes ciphertext | head -c 1M | dd of="$1" conv=fsync`, d.Path)
	assert.Regexp(t, "never attached.*encrypted.*run mkfs.ext4", b.RequireRejection(guest.Mount, request, fault.Conflict))

	request.Mounts[0].NeverAttached = true
	if b.ExecScript("command -v wipefs").Exit != 0 {
		assert.Contains(t, b.RequireRejection(guest.Mount, request, fault.Conflict), "lacks the program wipefs")
		return
	}
	b.RequireSuccess(guest.Mount, request)
	b.RunShell("echo precious >/data/file")
	b.RequireSuccess(guest.Mount, request)
	b.ReleaseDisks()
	b.RequireSuccess(guest.Mount, request)

	assert.Equal(t, "precious", b.RunShell("cat /data/file"), "after the request was repeated")
}
