package gce

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha1"
	"strings"
	"uuid"

	"github.com/berth/berth/internal/cloud"
)

// deriveRequestID returns the ID by which Compute Engine ignores a delayed request that arrives after its own retry.
// A worker of a later release may send that retry, so the derivation must never change.
func deriveRequestID(ctx context.Context, parts ...string) string {
	return newUUIDv5(uuid.Nil(), cmp.Or(cloud.RequestID(ctx), rand.Text())+" "+strings.Join(parts, " ")).String()
}

// newUUIDv5 returns the name-based UUID of RFC 9562, section 5.5, which the uuid package does not generate.
func newUUIDv5(namespace uuid.UUID, name string) uuid.UUID {
	digest := sha1.Sum(append(namespace[:], name...))
	id := uuid.UUID(digest[:])
	id[6] = id[6]&0x0f | 0x50 // The version is 5.
	id[8] = id[8]&0x3f | 0x80 // The variant is RFC 9562's.
	return id
}
