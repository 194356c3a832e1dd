package cloudtest

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// waitTimeout is long because real services take seconds for each step.
const waitTimeout = 2 * time.Minute

func newUniqueName(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:10]) }

// getNearMisses returns strings that would match text, or fail to parse, if a driver
// took them as a prefix, a glob or a regular expression.
func getNearMisses(text string) []string {
	prefix := text[:len(text)-1]
	return []string{prefix, prefix + "*", prefix + "?", prefix + ".", "*", ".*", text + "(", text + `\`, strings.ToUpper(text)}
}

// readResult holds both results of a read, so that one expression can check the error and use the items.
type readResult[T any] struct {
	items []T
	err   error
}

func newResult[T any](items []T, err error) readResult[T] { return readResult[T]{items, err} }

func (r readResult[T]) requireItems(t *testing.T) []T {
	t.Helper()
	require.NoError(t, r.err)
	return r.items
}

func getByID[T any](t *testing.T, read func(context.Context, []string) ([]T, error), id string) T {
	t.Helper()
	found := newResult(read(t.Context(), []string{id})).requireItems(t)
	require.Len(t, found, 1, id)
	return found[0]
}

func (s suite) getServer(t *testing.T, id string) cloud.Server {
	t.Helper()
	return getByID(t, s.Driver.GetServers, id)
}

func (s suite) getVolume(t *testing.T, id string) cloud.Volume {
	t.Helper()
	return getByID(t, s.Driver.GetVolumes, id)
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(waitTimeout)
	for interval := 5 * time.Millisecond; !condition(); interval = min(2*interval, 500*time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out after %v waiting until %s", waitTimeout, description)
		time.Sleep(interval)
	}
}

func waitForDeletion[T any](t *testing.T, read func(context.Context, []string) ([]T, error), id string) {
	t.Helper()
	waitUntil(t, id+" is deleted", func() bool { return len(newResult(read(t.Context(), []string{id})).requireItems(t)) == 0 })
}

func (s suite) waitForState(t *testing.T, serverID string, expected cloud.ServerState) {
	t.Helper()
	waitUntil(t, serverID+" is "+string(expected), func() bool {
		found := newResult(s.Driver.GetServers(t.Context(), []string{serverID})).requireItems(t)
		return len(found) == 1 && found[0].State == expected
	})
}

// waitForAttachment waits until the compute and storage services agree. The empty state is no attachment.
func (s suite) waitForAttachment(t *testing.T, serverID, volumeID string, expected cloud.AttachmentState) {
	t.Helper()
	waitUntil(t, volumeID+" is stable on "+serverID, func() bool {
		volume := s.getVolume(t, volumeID)
		server := s.getServer(t, serverID)
		compute, _ := server.FindAttachment(volumeID)
		storage, _ := volume.FindAttachment(serverID)
		return compute.State == expected && storage.State == expected && volume.State == cloud.VolumeReady && server.State != cloud.Working
	})
}

// buildAttachSpec uses the best free device name from the preview.
func (s suite) buildAttachSpec(t *testing.T, serverID, volumeID string) cloud.AttachSpec {
	t.Helper()
	candidates := []cloud.Candidate{{Volume: s.getVolume(t, volumeID)}}
	preview, err := s.EvaluateAttach(t.Context(), s.Driver, s.getServer(t, serverID), candidates)
	require.NoError(t, err)
	spec := cloud.AttachSpec{Server: serverID, Volume: volumeID}
	if !s.Driver.Properties().AssignsDeviceNames {
		names := slices.Concat(preview.OwnDevices, preview.FreeDevices)
		require.NotEmpty(t, names)
		spec.Device = names[0]
	}
	return spec
}

func (s suite) attachVolume(t *testing.T, serverID, volumeID string) cloud.AttachSpec {
	t.Helper()
	spec := s.buildAttachSpec(t, serverID, volumeID)
	require.NoError(t, s.Driver.AttachVolume(t.Context(), spec))
	s.waitForAttachment(t, serverID, volumeID, cloud.Attached)
	return spec
}

func (s suite) detachVolume(t *testing.T, serverID, volumeID string) {
	t.Helper()
	require.NoError(t, s.Driver.DetachVolume(t.Context(), cloud.DetachSpec{Server: serverID, Volume: volumeID}))
	s.waitForAttachment(t, serverID, volumeID, "")
}

func (s suite) stopServer(t *testing.T, id string) {
	t.Helper()
	require.NoError(t, s.Driver.StopServer(t.Context(), id))
	s.waitForState(t, id, cloud.Stopped)
}

func (s suite) startServer(t *testing.T, id string) {
	t.Helper()
	require.NoError(t, s.Driver.StartServer(t.Context(), id))
	s.waitForState(t, id, cloud.Running)
}

func (s suite) deleteServer(t *testing.T, id string) {
	t.Helper()
	s.stopServer(t, id)
	require.NoError(t, requireCapability[cloud.ServerDeleter](t, s.Driver).DeleteServer(t.Context(), id))
	s.waitForServerDeletion(t, id)
}

// waitForServerDeletion accepts a server without a state, which only says why that server no longer exists.
func (s suite) waitForServerDeletion(t *testing.T, id string) {
	t.Helper()
	waitUntil(t, id+" is deleted", func() bool {
		found := newResult(s.Driver.GetServers(t.Context(), []string{id})).requireItems(t)
		return len(found) == 0 || found[0].State == ""
	})
}

// previewCopy returns the preview of a launch that changes nothing, which lists what the server would hand over.
func (s suite) previewCopy(t *testing.T, serverID string) cloud.LaunchPreview {
	t.Helper()
	preview, err := s.EvaluateLaunch(requireCapability[cloud.Launcher](t, s.Driver).PreviewLaunch(t.Context(), cloud.LaunchSpec{SourceServerID: serverID}))
	require.NoError(t, err)
	return preview
}

// requireCode checks that the driver has classified err with one of the codes. The empty code allows success.
func requireCode(t *testing.T, err error, codes ...fault.Code) {
	t.Helper()
	require.Contains(t, codes, fault.CodeOf(err), "error: %v", err)
	if err != nil {
		var classified *fault.Error
		require.ErrorAs(t, err, &classified)
		require.NotEmpty(t, classified.Message)
	}
}
