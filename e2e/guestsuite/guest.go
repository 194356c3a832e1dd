//go:build e2e

// Package guestsuite is the harness for tests of the real guest script. It sends requests over any
// guest.Channel, checks their effects on any Machine, and has the cases that every kind of machine can run.
package guestsuite

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

// Machine gives a test access to a guest that does not depend on the channel under test.
type Machine interface {
	// RunScript runs script as root under `set -e`, with args as its positional parameters, and returns its trimmed standard output.
	RunScript(script string, args ...string) (string, error)
	// PlugDisk hot-plugs disk, with its ID as the serial number.
	PlugDisk(disk Disk) error
	// UnplugDisk removes a plugged disk.
	UnplugDisk(disk Disk) error
	// FindDevice returns the device path of a plugged disk in the guest.
	FindDevice(disk Disk) (string, error)
	// IsFree reports whether nothing in the guest uses a plugged disk. It does not use berth's script.
	IsFree(disk Disk) (bool, error)
}

// Guest is a machine and a channel to it. Its methods fail the test T on an unexpected error.
type Guest struct {
	T       *testing.T
	Machine Machine
	Channel guest.Channel
	// MinWaitTimeout is the lower bound of each request's WaitTimeout.
	MinWaitTimeout time.Duration
	// Disks are the subject of each request that is sent without disks of its own.
	Disks []Disk
}

// AddDisks plugs disks into the machine, and appends them to g.Disks.
func (g *Guest) AddDisks(disks ...Disk) {
	g.T.Helper()
	for _, disk := range disks {
		require.NoError(g.T, g.Machine.PlugDisk(disk))
	}
	g.Disks = append(g.Disks, disks...)
}

// RemoveDisks unplugs g.Disks from the machine, and clears that list.
func (g *Guest) RemoveDisks() {
	g.T.Helper()
	for _, disk := range g.Disks {
		require.NoError(g.T, g.Machine.UnplugDisk(disk))
	}
	g.Disks = nil
}

// RunShell is Machine.RunScript for a script that must succeed.
func (g *Guest) RunShell(script string, args ...string) string {
	g.T.Helper()
	output, err := g.Machine.RunScript(script, args...)
	require.NoError(g.T, err, script)
	return output
}

// FindDevice returns the device path of a plugged disk in the guest.
func (g *Guest) FindDevice(disk Disk) string {
	g.T.Helper()
	device, err := g.Machine.FindDevice(disk)
	require.NoError(g.T, err)
	return device
}

// IsFree reports whether nothing in the guest uses a plugged disk.
func (g *Guest) IsFree(disk Disk) bool {
	g.T.Helper()
	isFree, err := g.Machine.IsFree(disk)
	require.NoError(g.T, err)
	return isFree
}

// MountAtData mounts an ext4 disk at /data without berth, lists it in fstab, and writes "precious" to /data/file.
func (g *Guest) MountAtData(disk Disk) {
	g.T.Helper()
	g.RunShell(`mkdir /data; echo "$1 /data ext4 noatime 0 2" >>/etc/fstab; mount /data; echo precious >/data/file`, g.FindDevice(disk))
}

// ReadFile returns the exact contents of a file in the guest, or "" if it does not exist.
func (g *Guest) ReadFile(path string) string {
	g.T.Helper()
	// The delimiters protect leading and trailing white space from RunShell's trimming.
	output := g.RunShell(`printf '<'; [ ! -e "$1" ] || cat -- "$1"; printf '>'`, path)
	return output[1 : len(output)-1]
}

// ReadFstab returns the exact contents of /etc/fstab.
func (g *Guest) ReadFstab() string {
	g.T.Helper()
	return g.ReadFile("/etc/fstab")
}

// ListMounts returns "TARGET SOURCE OPTIONS" for each mount of a block device other than the root mount, in sorted order.
func (g *Guest) ListMounts() []string {
	g.T.Helper()
	output := g.RunShell(`findmnt -rn -o TARGET,SOURCE,OPTIONS | grep ' /dev/' | grep -v '^/ ' | sort`)
	return strings.FieldsFunc(output, func(r rune) bool { return r == '\n' })
}

// SendRequest runs the guest script once. Unless request.Disks is set, the request is for disks or, if there
// are none, for g.Disks. A zero request.Timestamp becomes the current time.
func (g *Guest) SendRequest(action guest.Action, request guest.Request, disks ...Disk) (guest.Response, error) {
	request.Action, request.WaitTimeout = action, max(request.WaitTimeout, g.MinWaitTimeout)
	if request.Timestamp.IsZero() {
		request.Timestamp = time.Now()
	}
	if request.Disks == nil {
		for _, disk := range g.selectDisks(disks) {
			request.Disks = append(request.Disks, guest.Disk{Volume: disk.ID, Serials: slices.Compact([]string{disk.ID, disk.ShortSerial()})})
		}
	}
	return guest.RunRequest(g.T.Context(), g.Channel, "server", request)
}

// RequireSuccess is SendRequest for a request that must succeed.
func (g *Guest) RequireSuccess(action guest.Action, request guest.Request, disks ...Disk) guest.Response {
	g.T.Helper()
	response, err := g.SendRequest(action, request, disks...)
	require.NoError(g.T, err)
	return response
}

// RequireRejection is SendRequest for a request that must fail with expectedCode and
// leave the mounts, fstab and crypttab unchanged. It returns the error's message.
func (g *Guest) RequireRejection(action guest.Action, request guest.Request, expectedCode fault.Code, disks ...Disk) string {
	g.T.Helper()
	before := g.readStorageState()
	_, err := g.SendRequest(action, request, disks...)
	var failure *fault.Error
	require.ErrorAs(g.T, err, &failure)
	require.Equal(g.T, expectedCode, failure.Code, failure.Message)
	assert.Equal(g.T, before, g.readStorageState(), "the rejected %s changed the guest", action)
	return failure.Message
}

// RequireRelease inspects and releases disks or, if there are none, g.Disks, and requires
// them to be free. It returns request with the layout that a Mount needs to restore them.
func (g *Guest) RequireRelease(request guest.Request, disks ...Disk) guest.Request {
	g.T.Helper()
	inspection := g.RequireSuccess(guest.Inspect, request, disks...)
	request.Layout, request.Facts = inspection.Layout, inspection.Facts
	request.EndedMounts, request.Facts = g.RequireSuccess(guest.Release, request, disks...).EndedMounts, ""
	for _, disk := range g.selectDisks(disks) {
		require.True(g.T, g.IsFree(disk), "disk %s is in use after its release", disk.ID)
	}
	return request
}

// ReleaseDisks is RequireRelease for g.Disks, with a request that stops services.
func (g *Guest) ReleaseDisks(services ...string) guest.Request {
	g.T.Helper()
	return g.RequireRelease(guest.Request{Services: services})
}

func (g *Guest) selectDisks(disks []Disk) []Disk {
	if len(disks) == 0 {
		return g.Disks
	}
	return disks
}

// storageState is the part of a guest that a rejected request must not change.
type storageState struct {
	mounts          []string
	fstab, crypttab string
}

func (g *Guest) readStorageState() storageState {
	g.T.Helper()
	return storageState{g.ListMounts(), g.ReadFstab(), g.ReadFile("/etc/crypttab")}
}

// NewMountRequest returns a request to mount the filesystem of disk at path.
func NewMountRequest(disk Disk, path string) guest.Request {
	return guest.Request{Mounts: []guest.NewMount{{Volume: disk.ID, Path: path}}}
}

// JoinNotes returns the notes of response as one text.
func JoinNotes(response guest.Response) string { return strings.Join(response.Notes, " ") }
