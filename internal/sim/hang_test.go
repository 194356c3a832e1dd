package sim_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/sim"
)

// newMountedServer returns a cloud with a server that has mounted a volume, and a standby.
func newMountedServer(volume sim.Volume) (c *sim.Cloud, serverID, standbyID, volumeID string) {
	serial := 0
	c = sim.New(sim.Rules{MountsBlockDetach: true, Devices: []string{"b", "c"}, NewID: func(kind sim.Resource) string {
		serial++
		return fmt.Sprint(kind, "-", serial)
	}}, sim.Options{})
	serverID, standbyID = c.AddServer(sim.Server{}), c.AddServer(sim.Server{})
	volume.AutoMount, volume.Attachments = true, []sim.Attachment{{Server: serverID}}
	return c, serverID, standbyID, c.AddVolume(volume)
}

func TestAHungGuestIsAWriterUntilItIsOff(t *testing.T) {
	for name, test := range map[string]struct {
		isShared, isFenced bool
		expected           []sim.ViolationKind
	}{
		"forced detach":        {expected: []sim.ViolationKind{sim.DetachUnderMount, sim.TwoWriters}},
		"shared volume":        {isShared: true, expected: []sim.ViolationKind{sim.TwoWriters}},
		"fence":                {isFenced: true},
		"fence, shared volume": {isShared: true, isFenced: true},
	} {
		t.Run(name, func(t *testing.T) {
			c, serverID, standbyID, volumeID := newMountedServer(sim.Volume{Shared: test.isShared})
			require.NoError(t, c.HangServer(serverID))
			if test.isFenced {
				require.NoError(t, c.ForceStopServer(serverID))
			}
			if !test.isShared {
				require.NoError(t, c.DetachVolume(serverID, volumeID, true))
			}

			_, err := c.AttachVolume(sim.Attachment{Server: standbyID, Volume: volumeID})

			require.NoError(t, err)
			var kinds []sim.ViolationKind
			for _, violation := range c.ListViolations() {
				kinds = append(kinds, violation.Kind)
			}
			assert.Equal(t, test.expected, kinds)
		})
	}
}

func TestAForcedStopFinishesAHangingDetachWithoutACollision(t *testing.T) {
	c, serverID, _, volumeID := newMountedServer(sim.Volume{})
	c.InjectFault(sim.Fault{Op: sim.OpAttach, Kind: sim.Hang, Times: 1})
	_, err := c.AttachVolume(sim.Attachment{Server: serverID, Volume: c.AddVolume(sim.Volume{})})
	require.NoError(t, err)
	c.SetMounted(serverID, volumeID, false)
	require.NoError(t, c.HangServer(serverID))
	require.NoError(t, c.DetachVolume(serverID, volumeID, false))
	volume, _ := c.ConsistentView().GetVolume(volumeID)
	require.Len(t, volume.Attachments, 1)

	require.NoError(t, c.ForceStopServer(serverID))

	volume, _ = c.ConsistentView().GetVolume(volumeID)
	assert.Empty(t, volume.Attachments)
	assert.Empty(t, c.ListViolations())
}
