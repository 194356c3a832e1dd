//go:build e2e

package guest_test

import (
	"cmp"
	"context"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/e2e/guestsuite"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/guest/ssh"
)

// loopbackCloud is a cloud with one guest on loopback, whose published host keys are those in consoleOutput.
type loopbackCloud struct {
	consoleOutput string
	// address defaults to 127.0.0.1.
	address string
}

func (c *loopbackCloud) GetAccess(context.Context, string) (cloud.Access, error) {
	return cloud.Access{PrivateAddress: cmp.Or(c.address, "127.0.0.1")}, nil
}

func (c *loopbackCloud) GetHostKeys(context.Context, string) ([]string, error) {
	return cloud.ParseConsoleHostKeys(c.consoleOutput), nil
}

// keyDirectory is a directory with a user's key and a host CA.
type keyDirectory string

func newKeys(t *testing.T) keyDirectory {
	t.Helper()
	k := keyDirectory(t.TempDir())
	for _, name := range []string{"user", "ca"} {
		guestsuite.RunOnHost(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", k.getPath(name))
	}
	k.writeKnownHosts(t, "")
	return k
}

func (k keyDirectory) getPath(name string) string { return filepath.Join(string(k), name) }

func (k keyDirectory) writeKnownHosts(t *testing.T, knownHosts string) {
	t.Helper()
	require.NoError(t, os.WriteFile(k.getPath("known_hosts"), []byte(knownHosts), 0o600))
}

// sshd is OpenSSH in a sandbox, with three host keys, the last of them certified.
type sshd struct {
	*sandboxGuest
	port int
}

func (b *sandboxGuest) startSSHD(k keyDirectory) sshd {
	b.T.Helper()
	_, port, _ := net.SplitHostPort(berthtest.GetClosedAddress(b.T))
	b.RunShell(`useradd -m -p '*' -s /bin/sh operator-$1; useradd -m -p '*' -s /bin/sh visitor-$1
		echo "operator-$1 ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/operator
		echo "127.0.0.1 $(uname -n)" >/etc/hosts
		echo "$2" >/etc/authorized
		mkdir -p /run/sshd /etc/keys; cd /etc/keys
		for type in ecdsa rsa ed25519; do ssh-keygen -q -t $type -N '' -f $type; done
		(umask 077; echo "$3" >ca); ssh-keygen -q -s ca -I guest -h -n 127.0.0.1 ed25519.pub
		cat >sshd_config <<END
ListenAddress 127.0.0.1:$1
ListenAddress [::1]:$1
HostKey /etc/keys/ecdsa
HostKey /etc/keys/rsa
HostKey /etc/keys/ed25519
HostCertificate /etc/keys/ed25519-cert.pub
AuthorizedKeysFile /etc/authorized
PasswordAuthentication no
END
		/usr/sbin/sshd -f /etc/keys/sshd_config </dev/null >/dev/null 2>&1
		timeout 20 sh -c 'until [ -s /run/sshd.pid ]; do sleep 0.02; done'`,
		port, guestsuite.RunOnHost(b.T, "cat", k.getPath("user.pub")), guestsuite.RunOnHost(b.T, "cat", k.getPath("ca")))
	number, _ := strconv.Atoi(port)
	return sshd{b, number}
}

func (s sshd) newLogin(k keyDirectory) ssh.Login {
	return ssh.Login{User: "operator-" + strconv.Itoa(s.port), KeyFile: k.getPath("user")}
}

func (s sshd) newConfig(k keyDirectory) ssh.Config {
	return ssh.Config{Login: s.newLogin(k), Port: s.port, KnownHosts: k.getPath("known_hosts")}
}

func (s sshd) readHostKey(keyType string) string {
	return s.RunShell(`cat "/etc/keys/$1.pub"`, keyType)
}

func (s sshd) formatHostPattern() string { return "[127.0.0.1]:" + strconv.Itoa(s.port) + " " }

func newSSHChannel(t *testing.T, config ssh.Config, c *loopbackCloud) guest.Channel {
	t.Helper()
	require.NoError(t, config.ApplyDefaults(""))
	return ssh.New(config, c)
}

// useSSHChannel starts OpenSSH in the guest, and sends all later requests through it.
func (b *sandboxGuest) useSSHChannel(k keyDirectory) sshd {
	b.T.Helper()
	host := b.startSSHD(k)
	k.writeKnownHosts(b.T, host.formatHostPattern()+host.readHostKey("ed25519"))
	b.Channel = newSSHChannel(b.T, host.newConfig(k), &loopbackCloud{})
	return host
}

func TestAVolumeIsReleasedAndMountedThroughOpenSSH(t *testing.T) {
	t.Parallel()
	for name, throughBastion := range map[string]bool{"direct": false, "bastion": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := newKeys(t)
			b, _ := newMountedGuest(t)
			b.startInitService("db", "exec 4>>/data/wal; exec sleep 1000")
			host := b.startSSHD(k)
			config, known := host.newConfig(k), host.formatHostPattern()+host.readHostKey("rsa")+"\n"
			if throughBastion {
				bastion := newGuest(t).startSSHD(k)
				config.Bastion = &ssh.Bastion{Login: bastion.newLogin(k), Host: "127.0.0.1", Port: bastion.port}
				k.writeKnownHosts(t, known)
				require.ErrorContains(t, newSSHChannel(t, config, &loopbackCloud{}).CheckReady(t.Context(), "server"), "the bastion")
				known += bastion.formatHostPattern() + bastion.readHostKey("ed25519")
			}
			k.writeKnownHosts(t, known)
			b.Channel = newSSHChannel(t, config, &loopbackCloud{})

			request := b.ReleaseDisks("db")
			assert.False(t, b.isDatabaseRunning())
			b.RequireSuccess(guest.Mount, request)

			assert.Equal(t, "precious", b.RunShell("cat /data/file"))
			assert.True(t, b.isDatabaseRunning())
		})
	}
}

func TestPower_AHostKeyIsAlwaysVerified(t *testing.T) {
	t.Parallel()
	k := newKeys(t)
	host := newGuest(t).startSSHD(k)
	formatConsoleBlock := func(kind, text string) string {
		return "boot\r\n-----BEGIN SSH HOST KEY " + kind + "-----\r\n" + text + "\r\n-----END SSH HOST KEY " + kind + "-----\r\n"
	}
	unrelatedKey, ca := guestsuite.RunOnHost(t, "cat", k.getPath("user.pub")), guestsuite.RunOnHost(t, "cat", k.getPath("ca.pub"))
	fingerprint := host.RunShell("ssh-keygen -lf /etc/keys/ed25519.pub")
	for name, c := range map[string]struct {
		knownHosts, console string
		rejection           fault.Code
	}{
		"unknown key":              {rejection: fault.Denied},
		"known as another":         {knownHosts: host.formatHostPattern() + unrelatedKey, rejection: fault.Denied},
		"signed by another CA":     {knownHosts: "@cert-authority " + host.formatHostPattern() + unrelatedKey, rejection: fault.Denied},
		"another is published":     {console: formatConsoleBlock("KEYS", unrelatedKey), rejection: fault.Denied},
		"printed outside a block":  {console: host.readHostKey("ed25519"), rejection: fault.Denied},
		"revoked":                  {knownHosts: "@revoked * " + host.readHostKey("ed25519"), console: formatConsoleBlock("KEYS", host.readHostKey("ed25519")), rejection: fault.Denied},
		"signed by the CA":         {knownHosts: "@cert-authority " + host.formatHostPattern() + ca},
		"published":                {console: formatConsoleBlock("KEYS", host.readHostKey("ecdsa"))},
		"published as fingerprint": {console: formatConsoleBlock("FINGERPRINTS", "<14>cloud-init: "+fingerprint)},
		// The guest has generated a new key, or another server had its address before.
		"known as another, and published": {knownHosts: host.formatHostPattern() + unrelatedKey, console: formatConsoleBlock("KEYS", host.readHostKey("ed25519"))},
	} {
		k.writeKnownHosts(t, c.knownHosts)
		err := newSSHChannel(t, host.newConfig(k), &loopbackCloud{consoleOutput: c.console}).CheckReady(t.Context(), "server")
		assert.Equal(t, c.rejection, fault.CodeOf(err), "%s: %v", name, err)
	}
}

func TestAFailedLoginReportsItsCause(t *testing.T) {
	k := newKeys(t)
	host := newGuest(t).startSSHD(k)
	k.writeKnownHosts(t, host.formatHostPattern()+host.readHostKey("ed25519"))
	tryLogin := func(change func(*ssh.Config)) error {
		config := host.newConfig(k)
		change(&config)
		host.Channel = newSSHChannel(t, config, &loopbackCloud{})
		_, err := host.SendRequest(guest.Inspect, guest.Request{})
		return err
	}
	useAgent := func(c *ssh.Config) { c.KeyFile = "" }

	t.Setenv("SSH_AUTH_SOCK", k.getPath("agent"))
	require.ErrorContains(t, tryLogin(useAgent), "no SSH agent")
	require.ErrorContains(t, tryLogin(func(c *ssh.Config) { c.KeyFile = k.getPath("ca") }), "refused the SSH login")
	require.ErrorContains(t, tryLogin(func(c *ssh.Config) { c.User = "visitor-" + strconv.Itoa(c.Port) }), "sudo with no password")
	require.ErrorContains(t, tryLogin(func(c *ssh.Config) { c.Sudo = new(false) }), "not root")

	berthtest.StartProcess(t, nil, "ssh-agent", "-D", "-a", k.getPath("agent"))
	guestsuite.RunOnHost(t, "timeout", "20", "sh", "-c", `until ssh-add -q "$0"; do sleep 0.05; done`, k.getPath("user"))
	require.NoError(t, tryLogin(useAgent))
}
