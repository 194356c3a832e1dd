//go:build e2e

package real_test

import (
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
)

// hostKeysMarker ends the host keys that cloud-init prints on the console, late in the first boot.
const hostKeysMarker = "-----END SSH HOST KEY KEYS-----"

// guests runs the test's own scripts over SSH. It shares no host keys with berth.
type guests struct {
	project *project
	signer  ssh.Signer
	// consoleLogs accumulates what has been read of each server's console, because a reboot erases the host keys there.
	consoleLogs map[string]string
}

func newGuests(t *testing.T, p *project) *guests {
	t.Helper()
	key, err := os.ReadFile(p.keyFile)
	require.NoError(t, err)
	signer, err := ssh.ParsePrivateKey(key)
	require.NoError(t, err, "LAB_KEY_FILE must be a private key with no passphrase")
	return &guests{project: p, signer: signer, consoleLogs: map[string]string{}}
}

func (g *guests) waitForFirstBoot(t *testing.T, serverID string) {
	t.Helper()
	g.project.waitUntilActive(t, serverID)
	waitUntil(g.project.ctx, t, 2*apiPollInterval, "the console log of server "+serverID+" has host keys", func() bool {
		return g.readConsoleLog(t, serverID)
	})
}

// readConsoleLog stores the server's current console log, and reports whether it has host keys.
func (g *guests) readConsoleLog(t *testing.T, serverID string) (hasHostKeys bool) {
	t.Helper()
	log, err := g.project.getConsoleLog(serverID)
	require.NoError(t, err)
	if hasHostKeys = strings.Contains(log, hostKeysMarker); hasHostKeys {
		g.consoleLogs[serverID] += log
	}
	return hasHostKeys
}

// runScript runs script as root with args as its positional parameters, and returns its output.
func (g *guests) runScript(t *testing.T, serverID, script string, args ...string) string {
	t.Helper()
	client := g.logIn(t, serverID)
	defer client.Close()
	output, err := executeScript(client, script, args...)
	require.NoError(t, err, "the script on server %s printed:\n%s", serverID, output)
	return output
}

// triggerPanic returns once the server's console shows a kernel panic.
func (g *guests) triggerPanic(t *testing.T, serverID string) {
	t.Helper()
	client := g.logIn(t, serverID)
	defer client.Close()
	// Unless the script fails, its session hangs until the client is closed.
	failures := make(chan string, 1)
	go func() {
		output, err := executeScript(client, panicScript)
		failures <- fmt.Sprintf("%v: %s", err, output)
	}()
	waitUntil(g.project.ctx, t, apiPollInterval, "the console log of server "+serverID+" shows a kernel panic", func() bool {
		if g.hasConsoleText(t, serverID, "Kernel panic") {
			return true
		}
		if len(failures) > 0 {
			require.FailNow(t, "the script has ended without a kernel panic", <-failures)
		}
		return false
	})
}

func (g *guests) hasConsoleText(t *testing.T, serverID, text string) bool {
	t.Helper()
	log, err := g.project.getConsoleLog(serverID)
	require.NoError(t, err)
	return strings.Contains(log, text)
}

func (g *guests) logIn(t *testing.T, serverID string) *ssh.Client {
	t.Helper()
	g.readConsoleLog(t, serverID)
	client, err := g.dialSSH(serverID)
	require.NoError(t, err)
	return client
}

func executeScript(client *ssh.Client, script string, args ...string) (string, error) {
	defer time.AfterFunc(waitTimeout, func() { client.Close() }).Stop()
	session, err := client.NewSession()
	if err != nil {
		return "", err
	}

	var parameters strings.Builder
	for _, arg := range args {
		parameters.WriteString(" '" + strings.ReplaceAll(arg, "'", `'\''`) + "'")
	}
	// The braces make the shell read the whole script before any of its commands can read standard input.
	session.Stdin = strings.NewReader(fmt.Sprintf("set -eu --%s\n{\n%s\n} </dev/null\n", &parameters, script))
	output, err := session.CombinedOutput("sudo -n sh")
	return string(output), err
}

// waitForSSH waits until a rebooted guest has finished its boot, after which it admits users other than root.
func (g *guests) waitForSSH(t *testing.T, serverID string) {
	t.Helper()
	waitUntil(g.project.ctx, t, 2*apiPollInterval, "server "+serverID+" accepts a login", func() bool {
		require.False(t, g.hasConsoleText(t, serverID, "You are in emergency mode"), "server %s has booted into emergency mode", serverID)
		client, err := g.dialSSH(serverID)
		return err == nil && client.Close() == nil
	})
}

func (g *guests) dialSSH(serverID string) (*ssh.Client, error) {
	address, err := g.project.getAddress(serverID)
	if err != nil {
		return nil, err
	}
	return ssh.Dial("tcp", net.JoinHostPort(address, "22"), &ssh.ClientConfig{
		User: g.project.user, Auth: []ssh.AuthMethod{ssh.PublicKeys(g.signer)}, Timeout: time.Minute,
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			if !strings.Contains(g.consoleLogs[serverID], base64.StdEncoding.EncodeToString(key.Marshal())) {
				return fmt.Errorf("host key %s is not in the console log of server %s", ssh.FingerprintSHA256(key), serverID)
			}
			return nil
		},
	})
}
