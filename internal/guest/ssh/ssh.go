// Package ssh reaches the guests of any cloud through SSH. It never connects to a host that it cannot verify.
package ssh

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

// Locator is the part of a driver that knows where guests are.
type Locator interface {
	GetAccess(ctx context.Context, serverID string) (cloud.Access, error)
	GetHostKeys(ctx context.Context, serverID string) ([]string, error)
}

// Channel implements guest.Channel.
type Channel struct {
	// KeyStore may be set before the first use. Without one, verified host keys last only as long as the channel.
	KeyStore KeyStore

	config Config
	cloud  Locator
	// verified maps a server's ID to its *verifiedKeys.
	verified sync.Map
}

// New returns a channel. The caller has called config.ApplyDefaults.
func New(config Config, locator Locator) *Channel { return &Channel{config: config, cloud: locator} }

// CheckPresent implements guest.Channel.
func (c *Channel) CheckPresent(ctx context.Context, serverID string) error {
	_, err := c.getHostAddress(ctx, serverID)
	return err
}

func (c *Channel) getHostAddress(ctx context.Context, serverID string) (string, error) {
	access, err := c.cloud.GetAccess(ctx, serverID)
	host := access.PrivateAddress
	if c.config.Address == publicAddress {
		host = access.PublicAddress
	}
	switch {
	case fault.CodeOf(err) == fault.Unavailable, fault.CodeOf(err) == fault.NotFound:
		return "", fault.Errorf(fault.Busy, "%v", err)
	case err != nil:
		return "", err
	case access.UnsupportedReason != "":
		return "", guest.NewNoChannelError(access.UnsupportedReason)
	case host == "":
		return "", fault.Errorf(fault.Busy, "server %s has no %s address for SSH", serverID, c.config.Address)
	}
	return host, nil
}

// CheckReady implements guest.Channel. It runs a command, since a booting guest may accept the login and still reject commands.
func (c *Channel) CheckReady(ctx context.Context, serverID string) error {
	_, err := c.Run(ctx, serverID, "", connectTimeout)
	return err
}

// Run implements guest.Channel. The script goes on standard input, so no user's text is in a command line.
func (c *Channel) Run(ctx context.Context, serverID, script string, timeout time.Duration) (string, error) {
	ctx, disconnect := context.WithTimeout(ctx, 2*connectTimeout+timeout)
	defer disconnect()
	client, err := c.connectToGuest(ctx, serverID)
	if err != nil {
		return "", err
	}
	go keepAlive(ctx, client, disconnect)
	// The login shell leaves the home directory, so that berth's own login does not keep a volume at /home busy.
	if !*c.config.Sudo {
		return c.runSession(client, serverID, "cd / && sh -s", script, false)
	}
	stdout, err := c.runSession(client, serverID, "cd / && sudo -n sh -s", script, false)
	if fault.CodeOf(err) != fault.Denied || !strings.Contains(err.Error(), "must have a tty") {
		return stdout, err
	}
	// sudo has requiretty. A terminal signals no end of input, so the script is read by its length, before sudo can read from the terminal too.
	command := fmt.Sprintf(`cd / && sh -c 'script=$(head -c %d) && printf "%%s\n" "$script" | sudo -n sh -s'`, len(script))
	return c.runSession(client, serverID, command, script, true)
}

// rawTerminalModes make a terminal pass every byte unchanged.
var rawTerminalModes = ssh.TerminalModes{
	ssh.ECHO: 0, ssh.ICANON: 0, ssh.ISIG: 0, ssh.IEXTEN: 0, ssh.IXON: 0, ssh.IXOFF: 0, ssh.ICRNL: 0, ssh.INLCR: 0, ssh.ISTRIP: 0, ssh.OPOST: 0,
}

func (c *Channel) runSession(client *ssh.Client, serverID, command, script string, needsTerminal bool) (string, error) {
	session, err := client.NewSession()
	if err != nil {
		return "", fault.Errorf(fault.Busy, "server %s opened no SSH session: %s", serverID, cloud.SanitizeText(err.Error()))
	}
	defer session.Close()
	var stdout, stderr guest.OutputBuffer
	session.Stdin, session.Stdout, session.Stderr = strings.NewReader(script), &stdout, &stderr
	errorOutput := &stderr
	if needsTerminal {
		if session.RequestPty("dumb", 24, 80, rawTerminalModes) != nil {
			return "", fault.Errorf(fault.Denied, "sudo on server %s has requiretty, and its SSH server allows no terminal; add Defaults:%s !requiretty to sudoers", serverID, c.config.User)
		}
		errorOutput = &stdout
	}
	if err = session.Run(command); err == nil {
		return stdout.String(), nil
	}
	// A login script's output comes first, so the cause is at the end.
	const maxDetailBytes = 400
	detail := guest.RemoveChunks(errorOutput.String())
	detail = cloud.SanitizeText(detail[max(0, len(detail)-maxDetailBytes):])
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok && isSudoFailure(exit.ExitStatus(), detail) {
		return "", fault.Errorf(fault.Denied, "user %s cannot become root on server %s: %s; allow it sudo with no password", c.config.User, serverID, detail)
	}
	return "", fault.Errorf(fault.Unavailable, "the script on server %s did not finish: %s", serverID, strings.TrimSuffix(cloud.SanitizeText(err.Error())+": "+detail, ": "))
}

// isSudoFailure reports whether sudo rejected the user or is not installed.
// A script that has begun its work exits with neither status, since its outcome is in its response.
func isSudoFailure(exitStatus int, stderr string) bool {
	const rejected, commandNotFound = 1, 127
	return (exitStatus == rejected || exitStatus == commandNotFound) && strings.Contains(stderr, "sudo")
}

// keepAlive disconnects from a guest that has stopped responding. TCP keepalives would only reach the bastion.
func keepAlive(ctx context.Context, client *ssh.Client, disconnect func()) {
	const interval, responseTimeout = 15 * time.Second, time.Minute
	for ticks := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			timer := time.AfterFunc(responseTimeout, disconnect)
			_, _, _ = client.SendRequest("keepalive@openssh.com", true, nil) // A rejection proves that the guest responds too.
			timer.Stop()
		}
	}
}
