package ssh

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sim"
)

// fakeBackend is a cloud's console and a KeyStore.
type fakeBackend struct {
	Locator
	mu        sync.Mutex
	published []string
	stored    map[string][]string
	// isDown makes the store's calls hang until their deadline.
	isDown bool
}

func (b *fakeBackend) GetHostKeys(context.Context, string) ([]string, error) { return b.published, nil }

func (b *fakeBackend) accessStore(ctx context.Context, access func()) error {
	if b.isDown {
		<-ctx.Done()
		return ctx.Err()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	access()
	return nil
}

func (b *fakeBackend) LoadFingerprints(ctx context.Context, serverID string) (fingerprints []string, err error) {
	err = b.accessStore(ctx, func() { fingerprints = slices.Clone(b.stored[serverID]) })
	return fingerprints, err
}

func (b *fakeBackend) SaveFingerprint(ctx context.Context, serverID, fingerprint string) error {
	return b.accessStore(ctx, func() { b.stored[serverID] = append(b.stored[serverID], fingerprint) })
}

func (b *fakeBackend) newChannel() *Channel { return &Channel{cloud: b, KeyStore: b} }

var (
	oldKey, newKey                 = sim.Server{Image: "old"}.HostKey().PublicKey(), sim.Server{Image: "new"}.HostKey().PublicKey()
	oldFingerprint, newFingerprint = ssh.FingerprintSHA256(oldKey), ssh.FingerprintSHA256(newKey)
)

func verifyHost(t *testing.T, channel *Channel, serverID string, key ssh.PublicKey) error {
	t.Helper()
	defer synctest.Wait()
	verify, err := channel.newHostKeyCallback(t.Context(), serverID)
	require.NoError(t, err)
	return verify("192.0.2.1:22", nil, key)
}

func TestOnlyPublishedKeysAreStoredAndOnlyForTheirServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := &fakeBackend{published: []string{oldFingerprint}, stored: map[string][]string{}}
		require.NoError(t, verifyHost(t, backend.newChannel(), "db", oldKey))
		backend.published = nil

		require.Error(t, verifyHost(t, backend.newChannel(), "db", newKey))
		require.Error(t, verifyHost(t, backend.newChannel(), "other", oldKey))
		assert.Equal(t, map[string][]string{"db": {oldFingerprint}}, backend.stored)
		require.NoError(t, verifyHost(t, backend.newChannel(), "db", oldKey))
	})
}

func TestTheOldKeyIsTrustedAfterARebuildIsRolledBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := &fakeBackend{published: []string{oldFingerprint}, stored: map[string][]string{}}
		channel := backend.newChannel()
		require.NoError(t, verifyHost(t, channel, "db", oldKey))
		backend.published = []string{newFingerprint}
		for _, key := range []ssh.PublicKey{newKey, newKey, oldKey} {
			require.NoError(t, verifyHost(t, channel, "db", key))
		}

		assert.Equal(t, []string{oldFingerprint, newFingerprint, oldFingerprint}, backend.stored["db"])
		require.NoError(t, verifyHost(t, backend.newChannel(), "db", oldKey))
	})
}

func TestARevokedKeyIsRejectedThoughStoredAndCached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		channel := (&fakeBackend{stored: map[string][]string{"db": {oldFingerprint}}}).newChannel()
		require.NoError(t, verifyHost(t, channel, "db", oldKey))

		channel.config.KnownHosts = filepath.Join(t.TempDir(), "known_hosts")
		require.NoError(t, os.WriteFile(channel.config.KnownHosts, append([]byte("@revoked * "), ssh.MarshalAuthorizedKey(oldKey)...), 0o600))

		require.ErrorContains(t, verifyHost(t, channel, "db", oldKey), "revoked")
	})
}

func TestAFailedSaveDelaysNothingAndIsRetriedAtTheNextConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := &fakeBackend{published: []string{oldFingerprint}, stored: map[string][]string{}, isDown: true}
		channel, start := backend.newChannel(), time.Now()
		require.NoError(t, verifyHost(t, channel, "db", oldKey))
		assert.Zero(t, time.Since(start))
		time.Sleep(2 * saveTimeout)
		backend.isDown, backend.published = false, nil

		require.NoError(t, verifyHost(t, channel, "db", oldKey))

		assert.Equal(t, []string{oldFingerprint}, backend.stored["db"])
	})
}

func TestAFailedLoadIsRetryableAndTrustsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := verifyHost(t, (&fakeBackend{isDown: true}).newChannel(), "db", oldKey)

		untrusted, ok := errors.AsType[*untrustedError](err)
		require.True(t, ok, err)
		assert.Equal(t, fault.Busy, fault.CodeOf(untrusted.toFault(hop{serverID: "db"})))
	})
}
