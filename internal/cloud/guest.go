package cloud

import (
	"context"
	"regexp"
	"strings"
)

// GuestLocator provides a guest's addresses and host keys, and the serial numbers by which the guest identifies its disks.
type GuestLocator interface {
	// GetAccess reads the guest's current addresses. It fails with NotFound if the server does not exist.
	GetAccess(ctx context.Context, serverID string) (Access, error)
	// GetHostKeys returns the SSH host keys that the guest has published through the
	// cloud, each as "type base64" or as its "SHA256:" fingerprint. A guest that
	// has published none, or none yet, is no error.
	GetHostKeys(ctx context.Context, serverID string) ([]string, error)
	// GetSerials returns each form that the disk's serial number may take in the guest.
	GetSerials(a Attachment) []string
}

// Access holds a guest's addresses. An address that the server lacks is empty.
type Access struct {
	PrivateAddress, PublicAddress string
	// UnsupportedReason says why berth must not run its script in this guest, if the cloud's API shows a reason.
	UnsupportedReason string
}

// RunsWindows is a value of Access.UnsupportedReason.
const RunsWindows = "it runs Windows"

var (
	hostKeyBlockPattern = regexp.MustCompile(`(?s)-----BEGIN SSH HOST KEY (?:KEYS|FINGERPRINTS)-----.*?-----END SSH HOST KEY `)
	hostKeyPattern      = regexp.MustCompile(`(?:ssh|ecdsa)-[-\w]+ AAAA[\w+/=]+|SHA256:[\w+/]{43}`)
)

// ParseConsoleHostKeys returns the host keys that cloud-init last printed on a console. It ignores keys outside
// cloud-init's host key blocks, which are users' login keys and do not authenticate the host.
func ParseConsoleHostKeys(console string) []string {
	const blocksPerBoot = 2
	blocks := hostKeyBlockPattern.FindAllString(console, -1)
	return ParseHostKeys(strings.Join(blocks[max(0, len(blocks)-blocksPerBoot):], "\n"))
}

// ParseHostKeys returns all the keys and fingerprints in a text.
func ParseHostKeys(text string) []string { return hostKeyPattern.FindAllString(text, -1) }
