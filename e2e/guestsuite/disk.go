//go:build e2e

package guestsuite

import (
	"crypto/sha256"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/guest/guesttest"
)

// Disk is a volume that a test has created.
type Disk struct {
	// ID is both the volume's ID and its serial number.
	ID string
	// Path is the loop device or the file that has the disk's contents on the host.
	Path string
}

// ShortSerial returns the ID cut to the 20 bytes that virtio and NVMe allow for a serial number.
func (d Disk) ShortSerial() string { return d.ID[:min(len(d.ID), 20)] }

// CreateFilesystem formats the disk from the host.
func (d Disk) CreateFilesystem(t *testing.T, filesystem string) {
	t.Helper()
	RunOnHost(t, "mkfs."+filesystem, "-q", d.Path)
}

// ReadUUID returns the UUID of the disk's filesystem.
func (d Disk) ReadUUID(t *testing.T) string {
	t.Helper()
	return RunOnHost(t, "blkid", "-p", "-o", "value", "-s", "UUID", d.Path)
}

// ComputeChecksum returns the SHA-256 of the disk's contents.
func (d Disk) ComputeChecksum(t *testing.T) []byte {
	t.Helper()
	file, err := os.Open(d.Path)
	require.NoError(t, err)
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	require.NoError(t, err)
	return sum.Sum(nil)
}

// RunOnHost runs a program outside any guest, requires it to succeed, and returns its trimmed standard output.
func RunOnHost(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := guesttest.RunOnHost(program, args...)
	require.NoError(t, err)
	return output
}
