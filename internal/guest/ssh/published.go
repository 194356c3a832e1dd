package ssh

import (
	"context"
	"encoding/base64"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/berth/berth/internal/fault"
)

// KeyStore persists, for all workers, the fingerprints of host keys that the cloud has published.
// A console log shows a key only until the server is rebooted or resized.
type KeyStore interface {
	// LoadFingerprints returns those that were saved for the server. It is no error if there are none.
	LoadFingerprints(ctx context.Context, serverID string) ([]string, error)
	// SaveFingerprint adds one. A store that is full evicts the one that was saved least recently.
	SaveFingerprint(ctx context.Context, serverID, fingerprint string) error
}

const (
	// loadTimeout leaves the rest of connectTimeout to the cloud and the handshake.
	loadTimeout = connectTimeout / 2
	saveTimeout = 30 * time.Second
)

// verifiedKeys is what a channel has cached about one server.
type verifiedKeys struct {
	mu           sync.Mutex
	fingerprints []string
	// lastSaved is the fingerprint of the latest save, unless that has failed.
	lastSaved string
}

// checkPublished accepts a key that the cloud publishes for the server now, or did when any worker connected to it.
func (c *Channel) checkPublished(ctx context.Context, serverID string, key ssh.PublicKey) error {
	entry, _ := c.verified.LoadOrStore(serverID, &verifiedKeys{})
	cached, _ := entry.(*verifiedKeys)
	fingerprint := ssh.FingerprintSHA256(key)
	cached.mu.Lock()
	isCached := slices.Contains(cached.fingerprints, fingerprint)
	cached.mu.Unlock()
	if !isCached {
		if err := c.verifyKey(ctx, serverID, key); err != nil {
			return err
		}
	}

	cached.mu.Lock()
	defer cached.mu.Unlock()
	if !slices.Contains(cached.fingerprints, fingerprint) {
		cached.fingerprints = append(cached.fingerprints, fingerprint)
	}
	// A key that returns after a rollback is saved again, so that the store evicts it last.
	if c.KeyStore != nil && cached.lastSaved != fingerprint {
		cached.lastSaved = fingerprint
		go c.saveFingerprint(context.WithoutCancel(ctx), serverID, fingerprint, cached)
	}
	return nil
}

func (c *Channel) verifyKey(ctx context.Context, serverID string, key ssh.PublicKey) error {
	fingerprint := ssh.FingerprintSHA256(key)
	published, cause := c.cloud.GetHostKeys(ctx, serverID)
	if slices.Contains(published, fingerprint) || slices.Contains(published, key.Type()+" "+base64.StdEncoding.EncodeToString(key.Marshal())) {
		return nil
	}
	if c.KeyStore != nil {
		ctx, cancel := context.WithTimeout(ctx, loadTimeout)
		defer cancel()
		stored, err := c.KeyStore.LoadFingerprints(ctx, serverID)
		if err != nil {
			cause = fault.Errorf(fault.Busy, "the stored host keys of server %s cannot be read: %v", serverID, err)
		} else if slices.Contains(stored, fingerprint) {
			return nil
		}
	}
	return &untrustedError{key: key, cause: cause}
}

// saveFingerprint runs beside the connection, which it neither delays nor fails. After an error, the next connection saves again.
func (c *Channel) saveFingerprint(ctx context.Context, serverID, fingerprint string, cached *verifiedKeys) {
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	if c.KeyStore.SaveFingerprint(ctx, serverID, fingerprint) != nil {
		cached.mu.Lock()
		defer cached.mu.Unlock()
		cached.lastSaved = ""
	}
}
