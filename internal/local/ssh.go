package local

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"

	cryptossh "golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/berth/berth/internal/guest/ssh"
	"github.com/berth/berth/internal/sim/sshsim"
)

// serveSSH starts a simulated bastion for each cloud that reaches its guests over SSH, and adds
// it to that cloud's configuration. One new key serves as both the host key and the user's key.
func (c *Clouds) serveSSH() (err error) {
	if c.keyDirectory, err = os.MkdirTemp("", "berth-keys-"); err != nil {
		return err
	}
	keyFile := filepath.Join(c.keyDirectory, "key")
	key, err := GenerateKeyFile(keyFile)
	if err != nil {
		return err
	}
	for _, cloud := range c.All {
		if cloud.Features.HasCommandAPI {
			continue
		}
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		c.closers = append(c.closers, listener)
		go sshsim.Bastion{Cloud: cloud.Cloud, FindServerByPrivateIP: cloud.FindServerByPrivateIP, HostKey: key, UserKey: key.PublicKey()}.Serve(listener)

		address := listener.Addr().(*net.TCPAddr)
		config := &ssh.Config{
			User: "admin", KeyFile: keyFile,
			KnownHosts: filepath.Join(c.keyDirectory, cloud.Name), Bastion: &ssh.Bastion{Host: address.IP.String(), Port: address.Port},
		}
		known := knownhosts.Line([]string{address.String()}, key.PublicKey())
		if err := errors.Join(os.WriteFile(config.KnownHosts, []byte(known), 0o600), config.ApplyDefaults("")); err != nil {
			return err
		}
		cloud.config.SSH = config
	}
	return nil
}

// GenerateKeyFile generates an Ed25519 key, writes it to path in OpenSSH's format, and returns its signer.
func GenerateKeyFile(path string) (cryptossh.Signer, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	block, err := cryptossh.MarshalPrivateKey(key, "")
	if err == nil {
		err = os.WriteFile(path, pem.EncodeToMemory(block), 0o600)
	}
	if err != nil {
		return nil, err
	}
	return cryptossh.NewSignerFromKey(key)
}
