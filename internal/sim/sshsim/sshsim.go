// Package sshsim serves a simulated cloud's guests over SSH. They have no
// network, so one bastion on loopback serves all their connections.
package sshsim

import (
	"bytes"
	"errors"
	"io"
	"net"

	"golang.org/x/crypto/ssh"

	"github.com/berth/berth/internal/sim"
)

// Bastion is the jump host for the guests of one cloud.
type Bastion struct {
	Cloud *sim.Cloud
	// FindServerByPrivateIP returns the ID of the server with an address.
	FindServerByPrivateIP func(address string) string
	HostKey               ssh.Signer
	// UserKey logs in to the bastion and to every guest.
	UserKey ssh.PublicKey
}

// Serve returns when the listener is closed.
func (b Bastion) Serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go b.serveConnection(conn, b.HostKey, b.forwardChannel)
	}
}

func (b Bastion) serveConnection(conn net.Conn, key ssh.Signer, serve func(ssh.NewChannel)) {
	defer conn.Close()
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, offered ssh.PublicKey) (*ssh.Permissions, error) {
		if !bytes.Equal(offered.Marshal(), b.UserKey.Marshal()) {
			return nil, errors.New("unknown key")
		}
		return &ssh.Permissions{}, nil
	}}
	config.AddHostKey(key)
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for channel := range channels {
		go serve(channel)
	}
}

func (b Bastion) forwardChannel(request ssh.NewChannel) {
	var to struct {
		Host string
		Rest []byte `ssh:"rest"`
	}
	_ = ssh.Unmarshal(request.ExtraData(), &to) // No server has the empty address.
	server, _ := b.Cloud.ConsistentView().GetServer(b.FindServerByPrivateIP(to.Host))
	if !server.AcceptsScripts() {
		_ = request.Reject(ssh.ConnectionFailed, "Connection refused")
		return
	}
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	b.serveConnection(tunnel{Channel: channel}, server.HostKey(), func(session ssh.NewChannel) { b.runSession(server.ID, session) })
}

// runSession treats any command as a shell that reads its script from standard input.
func (b Bastion) runSession(serverID string, request ssh.NewChannel) {
	session, requests, err := request.Accept()
	if err != nil {
		return
	}
	defer session.Close()
	command, ok := <-requests
	if !ok || command.Reply(command.Type == "exec", nil) != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	script, err := io.ReadAll(session)
	var output sim.Output
	if err != nil || len(script) > 0 && !b.runScript(serverID, string(script), &output) {
		return
	}
	// The writes fail if the client has disconnected, which needs no handling.
	_, _ = io.WriteString(session, output.Stdout)
	_, _ = io.WriteString(session.Stderr(), output.Stderr)
	_, _ = session.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(output.Exit)}))
}

// runScript applies the cloud's faults, and reports whether the client gets a response.
func (b Bastion) runScript(serverID, script string, output *sim.Output) (hasResponse bool) {
	return b.Cloud.ExecuteCall(sim.Call{Op: sim.OpCommand, Name: "ssh"}, func(fault sim.FaultKind) {
		switch fault {
		case "":
			*output = b.Cloud.RunScript(serverID, script)
		case sim.Deny, sim.Expire:
			*output = sim.Output{Stderr: "sudo: a password is required", Exit: 1}
		default:
			*output = sim.Output{Stderr: "sh: Cannot fork", Exit: 2}
		}
	})
}

// tunnel is a forwarded channel, as the connection of the guest's own server.
type tunnel struct {
	ssh.Channel
	deadlines
}

// deadlines completes the interface; an SSH server sets none.
type deadlines struct{ net.Conn }

func (tunnel) LocalAddr() net.Addr  { return &net.TCPAddr{} }
func (tunnel) RemoteAddr() net.Addr { return &net.TCPAddr{} }
