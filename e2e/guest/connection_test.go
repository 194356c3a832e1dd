//go:build e2e

package guest_test

import (
	"fmt"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/e2e/guestsuite"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/guest/ssh"
)

func TestAVolumeAtHomeIsReleasedOverSSH(t *testing.T) {
	t.Parallel()
	d := newDisk(t, "vol-a", "ext4")
	b := newGuest(t, d)
	b.RunShell(`mount "$1" /home`, d.Path)
	b.useSSHChannel(newKeys(t))

	assert.Equal(t, "/home", b.ReleaseDisks().Layout.GetMountPoint(d.ID))
}

func TestAVolumeIsReleasedOverIPv6(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skipf("this host has no IPv6 loopback address: %v", err)
	}
	require.NoError(t, listener.Close())
	b, d := newMountedGuest(t)
	k := newKeys(t)
	host := b.startSSHD(k)
	k.writeKnownHosts(t, fmt.Sprintf("[::1]:%d %s", host.port, host.readHostKey("ed25519")))
	b.Channel = newSSHChannel(t, host.newConfig(k), &loopbackCloud{address: "::1"})

	assert.Equal(t, "/data", b.ReleaseDisks().Layout.GetMountPoint(d.ID))
}

func TestSudoWithRequiretty(t *testing.T) {
	t.Parallel()
	b, _ := newMountedGuest(t)
	b.RunShell(`echo 'Defaults requiretty' >/etc/sudoers.d/tty; mkdir /dev/pts; mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts; ln -s pts/ptmx /dev/ptmx`)
	b.useSSHChannel(newKeys(t))

	require.NoError(t, b.Channel.CheckReady(t.Context(), "server"))
	b.RequireSuccess(guest.Mount, b.ReleaseDisks())
	assert.Equal(t, "precious", b.RunShell("cat /data/file"))

	b.RunShell("rm /dev/ptmx")
	require.ErrorContains(t, b.Channel.CheckReady(t.Context(), "server"), "!requiretty")
}

func TestAKeyWithAPassphraseIsUsedThroughTheAgentAndTwoBastions(t *testing.T) {
	k := newKeys(t)
	host := newGuest(t).useSSHChannel(k)
	t.Setenv("SSH_AUTH_SOCK", k.getPath("agent"))
	berthtest.StartProcess(t, nil, "ssh-agent", "-D", "-a", k.getPath("agent"))
	key, err := os.ReadFile(k.getPath("user"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(k.getPath("plain"), key, 0o600))
	guestsuite.RunOnHost(t, "timeout", "20", "sh", "-c", `until ssh-add -q "$0"; do sleep 0.05; done`, k.getPath("ca"))
	guestsuite.RunOnHost(t, "ssh-keygen", "-qp", "-a", "1", "-P", "", "-N", "passphrase", "-f", k.getPath("user"))
	config := host.newConfig(k)
	config.Bastion = &ssh.Bastion{Host: "127.0.0.1", Port: host.port, Bastion: &ssh.Bastion{Host: "127.0.0.1", Port: host.port}}
	channel := newSSHChannel(t, config, &loopbackCloud{})

	require.ErrorContains(t, channel.CheckReady(t.Context(), "server"), "add it with ssh-add")
	guestsuite.RunOnHost(t, "ssh-add", "-q", k.getPath("plain"))
	require.NoError(t, channel.CheckReady(t.Context(), "server"))
}

func TestWrongDevice_AXenDiskIsFoundByItsVirtualDeviceNumber(t *testing.T) {
	t.Parallel()
	b, disks := newGuest(t), map[string]guestsuite.Disk{}
	for letters, number := range map[string]string{"f": "51792", "g": "2144", "ba": "268448768"} {
		disks[letters] = newDisk(t, "", "ext4")
		b.AddDisks(disks[letters])
		b.RunShell(`cd "/sys/block/${1##*/}"; rm -f device; mkdir device; echo "device/vbd/$2" >device/nodename`, disks[letters].Path, number)
	}
	newRequest := func(letters string) guest.Request {
		return guest.Request{Disks: []guest.Disk{{Volume: letters, Serials: []string{"xen:" + letters}}}, Mounts: []guest.NewMount{{Volume: letters, Path: "/" + letters}}}
	}

	for letters, d := range disks {
		b.RequireSuccess(guest.Mount, newRequest(letters))
		assert.Equal(t, d.Path, b.RunShell(`findmnt -no SOURCE "/$1"`, letters))
	}
	b.RequireRejection(guest.Mount, newRequest("h"), fault.GuestUnsupported)
}
