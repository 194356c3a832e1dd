package guest_test

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/sim/guestsim"
)

const dataLine = "UUID=uuid-a /data ext4 defaults,nofail 0 2\n"

// newGuestWithTables returns a guest that has the volume "a", and the disk "other" that no request names. Neither is mounted.
func newGuestWithTables(fstab, crypttab string) *simulatedGuest {
	return &simulatedGuest{volumes: []string{"a"}, Machine: &guestsim.Machine{
		Tables: map[string]string{guest.FstabPath: fstab, guest.CrypttabPath: crypttab},
		Devices: []guestsim.Device{
			{Volume: "a", Serial: "a", Name: "vda", Type: "ext4", UUID: "uuid-a"},
			{Volume: "other", Serial: "other", Name: "vdb", Type: "ext4", UUID: "uuid-other"},
		},
	}}
}

func (g *simulatedGuest) requireResponse(t *testing.T, action guest.Action, request guest.Request) guest.Response {
	t.Helper()
	response, err := g.sendRequest(action, request)
	require.NoError(t, err)
	return response
}

func TestARollbackRestoresTheLineThatFormat1Removed(t *testing.T) {
	t.Parallel()
	layout := guest.Layout{Entries: []guest.Entry{{Volume: "a", Source: "UUID=uuid-a", Target: "/data", Type: "ext4", Options: "defaults,nofail", Pass: "2"}}}
	for _, remainingLine := range []string{"", "UUID=uuid-a /backup ext4 noauto 0 0\n"} {
		g := newGuestWithTables(remainingLine, "")

		g.requireResponse(t, guest.Release, guest.Request{Layout: layout})
		g.requireResponse(t, guest.Mount, guest.Request{Layout: layout, Rollback: true})

		assert.Contains(t, g.Tables[guest.FstabPath], dataLine)
	}
}

func TestARevertKeepsTheGuestsOwnLines(t *testing.T) {
	t.Parallel()
	for _, fstab := range []string{dataLine, "LABEL=a /data ext4 defaults\n"} {
		for _, hasMountRun := range []bool{false, true} {
			g, request := newGuestWithTables(fstab, ""), guest.Request{Mounts: []guest.NewMount{{Volume: "a", Path: "/data"}}}
			expected := maps.Clone(g.Tables)
			g.AddMount("a", "", "/data", "")
			if hasMountRun {
				g.requireResponse(t, guest.Mount, request)
			}

			request.Revert = true
			g.requireResponse(t, guest.Release, request)

			assert.Equal(t, expected, g.Tables, "hasMountRun=%t", hasMountRun)
			assert.Empty(t, g.Mounts)
		}
	}
}

func TestFactsOmitTheConfigurationOfOtherDisks(t *testing.T) {
	t.Parallel()
	for _, target := range []string{"/net", "/data"} {
		g := newGuestWithTables("//private/share "+target+" cifs noauto 0 0\n", "private UUID=uuid-other /private.key luks\n")
		request := guest.Request{Mounts: []guest.NewMount{{Volume: "a", Path: "/data"}}}

		request.Facts = g.requireResponse(t, guest.Inspect, request).Facts

		assert.NotContains(t, request.Facts, "private")
		request.Layout.Mappings = []guest.Mapping{{Volume: "a", UUID: "uuid-a", Name: "private", KeyFile: "/a.key", Options: "luks"}}
		g.requireResponse(t, guest.Mount, request)
		assert.Contains(t, g.Tables[guest.CrypttabPath], "#berth# private UUID=uuid-other", "the mount still finds the conflicting line")
	}
}

func TestARepeatedReleaseRemovesALineWhoseDeviceIsDeactivated(t *testing.T) {
	t.Parallel()
	const line = "/dev/vg/data /data ext4 defaults 0 2"
	layout := guest.Layout{Entries: []guest.Entry{{Volume: "a", Source: "UUID=inner", Target: "/data", Type: "ext4", Options: "defaults", Pass: "2", Line: line}}}
	for hasOtherMount, expected := range map[bool]string{false: "", true: line + "\n"} {
		g := newGuestWithTables(line+"\n", "")
		if hasOtherMount {
			g.AddMount("other", "", "/data", "")
		}

		g.requireResponse(t, guest.Release, guest.Request{Layout: layout})

		assert.Equal(t, expected, g.Tables[guest.FstabPath], "hasOtherMount=%t", hasOtherMount)
	}
}

func TestAResumedRevertRemovesTheLineOfTheEarlierMount(t *testing.T) {
	t.Parallel()
	g, request := newGuestWithTables(dataLine, ""), guest.Request{Mounts: []guest.NewMount{{Volume: "a", Path: "/data"}}, IsResumed: true}
	g.AddMount("a", "", "/data", "")
	g.requireResponse(t, guest.Mount, request)

	request.Revert = true
	g.requireResponse(t, guest.Release, request)

	assert.Empty(t, g.Tables[guest.FstabPath])
}
