package ssh

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

const connectTimeout = 10 * time.Second

type dialer func(ctx context.Context, network, address string) (net.Conn, error)

// hop is one host of the route to a guest. A bastion has no server ID.
type hop struct {
	Login
	address, serverID string
}

// connectToGuest logs in to a guest. The connection lasts until ctx ends.
func (c *Channel) connectToGuest(ctx context.Context, serverID string) (*ssh.Client, error) {
	host, err := c.getHostAddress(ctx, serverID)
	if err != nil {
		return nil, err
	}
	dial, err := c.newDialer(ctx, c.config.Bastion)
	if err != nil {
		return nil, err
	}
	return c.logIn(ctx, dial, hop{Login: c.config.Login, address: net.JoinHostPort(host, strconv.Itoa(c.config.Port)), serverID: serverID})
}

// newDialer returns a dialer that connects through a chain of bastions, or directly if b is nil.
func (c *Channel) newDialer(ctx context.Context, b *Bastion) (dialer, error) {
	if b == nil {
		return new(net.Dialer).DialContext, nil
	}
	dial, err := c.newDialer(ctx, b.Bastion)
	if err != nil {
		return nil, err
	}
	client, err := c.logIn(ctx, dial, hop{Login: b.Login, address: net.JoinHostPort(b.Host, strconv.Itoa(b.Port))})
	if err != nil {
		return nil, err
	}
	return client.DialContext, nil
}

// logIn tries each of the host's keys in turn, since only one of them may be known.
func (c *Channel) logIn(ctx context.Context, dial dialer, to hop) (*ssh.Client, error) {
	method, done, err := to.getAuthMethod()
	if err != nil {
		return nil, err
	}
	defer done()
	config := &ssh.ClientConfig{User: to.User, Auth: []ssh.AuthMethod{method}, HostKeyAlgorithms: ssh.SupportedAlgorithms().HostKeys}
	if config.HostKeyCallback, err = c.newHostKeyCallback(ctx, to.serverID); err != nil {
		return nil, err
	}
	var lastUntrusted *untrustedError
	for {
		client, err := dialAndHandshake(ctx, dial, to.address, config)
		if err == nil {
			return client, nil
		}
		untrusted, ok := errors.AsType[*untrustedError](err)
		if !ok {
			return nil, classifyLoginError(to, err, lastUntrusted)
		}
		others := excludeKeyAlgorithms(config.HostKeyAlgorithms, untrusted.key)
		if lastUntrusted = untrusted; len(others) == 0 || len(others) == len(config.HostKeyAlgorithms) {
			return nil, lastUntrusted.toFault(to)
		}
		config.HostKeyAlgorithms = others
	}
}

func dialAndHandshake(ctx context.Context, dial dialer, address string, config *ssh.ClientConfig) (*ssh.Client, error) {
	connecting, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := dial(connecting, "tcp", address)
	if err != nil {
		return nil, err
	}
	// A tunnel through a bastion does not support SetDeadline, so a timeout closes the connection instead.
	disconnect := func() { _ = conn.Close() }
	context.AfterFunc(ctx, disconnect)
	defer context.AfterFunc(connecting, disconnect)()
	secured, channels, requests, err := ssh.NewClientConn(conn, address, config)
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(secured, channels, requests), nil
}

func classifyLoginError(to hop, err error, lastUntrusted *untrustedError) error {
	if own, ok := errors.AsType[*fault.Error](err); ok {
		return own
	}
	if _, exhausted := errors.AsType[*ssh.AlgorithmNegotiationError](err); exhausted && lastUntrusted != nil {
		return lastUntrusted.toFault(to)
	}
	// The library has no type for this error.
	if strings.Contains(err.Error(), "unable to authenticate") {
		return fault.Errorf(fault.Denied, "the host %s refused the SSH login of user %s; check the user and key in berth.yaml", to.address, to.User)
	}
	return fault.Errorf(fault.Busy, "no SSH connection to %s: %s", to.address, cloud.SanitizeText(err.Error()))
}

func (u *untrustedError) toFault(to hop) error {
	const remediation = "add it, or the CA that signs it, to the known_hosts of berth.yaml"
	switch {
	case to.serverID == "":
		return fault.Errorf(fault.Denied, "the bastion %s has an %v; %s", to.address, u, remediation)
	case fault.CodeOf(u.cause).IsRetryable():
		return fault.Errorf(fault.Busy, "the host key of %s cannot be verified: %v", to.address, u.cause)
	case u.cause != nil:
		return fault.Errorf(fault.Denied, "the host %s has an %v, and the cloud does not show its keys (%v); %s", to.address, u, u.cause, remediation)
	}
	return fault.Errorf(fault.Denied, "the host %s has an %v, which server %s has not published through the cloud; %s", to.address, u, to.serverID, remediation)
}
