// Package identity defines the identity under which a worker polls Temporal, which clients can read from the task queue.
package identity

import (
	"fmt"
	"os"
	"strings"
)

const digestPrefix = " config="

// Format returns the identity of a worker in this process whose configuration has this digest.
func Format(configDigest string) string {
	hostname, _ := os.Hostname() // The process ID still tells workers apart.
	return fmt.Sprintf("%d@%s%s%s", os.Getpid(), hostname, digestPrefix, configDigest)
}

// Parse splits a result of Format. configDigest is empty for any other identity.
func Parse(identity string) (process, configDigest string) {
	process, configDigest, _ = strings.Cut(identity, digestPrefix)
	return process, configDigest
}
