package ssh

import (
	"context"
	"errors"
	"net"
	"slices"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/berth/berth/internal/fault"
)

// untrustedError is a host key that neither known_hosts nor the cloud confirms. The host may have other keys.
type untrustedError struct {
	key ssh.PublicKey
	// cause is why the cloud or the key store could not be read, if one could not.
	cause error
}

func (u *untrustedError) Error() string { return "untrusted host key " + ssh.FingerprintSHA256(u.key) }

// newHostKeyCallback trusts the keys in known_hosts and, for a server, those that it has published through the cloud.
func (c *Channel) newHostKeyCallback(ctx context.Context, serverID string) (ssh.HostKeyCallback, error) {
	var files []string
	if c.config.KnownHosts != "" {
		files = append(files, c.config.KnownHosts)
	}
	known, err := knownhosts.New(files...)
	if err != nil {
		return nil, fault.Errorf(fault.Denied, "known_hosts cannot be read: %v", err)
	}
	return func(host string, _ net.Addr, key ssh.PublicKey) error {
		// Through a bastion there is no remote address, so known_hosts is matched by the host's name alone.
		err := known(host, &net.TCPAddr{}, key)
		if _, revoked := errors.AsType[*knownhosts.RevokedError](err); revoked {
			return fault.Errorf(fault.Denied, "the host key of %s is revoked in known_hosts", host)
		}
		if err == nil {
			return nil
		}
		if _, certified := key.(*ssh.Certificate); certified || serverID == "" {
			return &untrustedError{key: key}
		}
		return c.checkPublished(ctx, serverID, key)
	}, nil
}

// excludeKeyAlgorithms returns the algorithms without those of the key's type, so that the host presents another key.
func excludeKeyAlgorithms(algorithms []string, key ssh.PublicKey) []string {
	shown := []string{key.Type()}
	switch key.Type() {
	case ssh.KeyAlgoRSA:
		shown = []string{ssh.KeyAlgoRSASHA256, ssh.KeyAlgoRSASHA512}
	case ssh.CertAlgoRSAv01:
		shown = []string{ssh.CertAlgoRSASHA256v01, ssh.CertAlgoRSASHA512v01}
	}
	return slices.DeleteFunc(slices.Clone(algorithms), func(algorithm string) bool { return slices.Contains(shown, algorithm) })
}
