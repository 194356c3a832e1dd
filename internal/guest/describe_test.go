package guest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/sim/guestsim"
)

func TestADescriptionNotesWhatWouldStopABootWithoutTheVolumes(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ fstab, crypttab, expected string }{
		{fstab: dataLine, expected: "^$"},
		{fstab: "UUID=uuid-a /data ext4 defaults 0 2\n", expected: "^The entry for /data on line 1 of /etc/fstab lacks nofail"},
		{fstab: dataLine, crypttab: "crypt UUID=uuid-a /key luks\n", expected: "^The entry for crypt in /etc/crypttab lacks nofail"},
		// This one would make an inspection for a release fail.
		{fstab: dataLine + "UUID=uuid-other /other ext4 x-systemd.requires=/data 0 2\n", expected: "^After a failover, line 2 of /etc/fstab requires /data"},
	} {
		g := newGuestWithTables(c.fstab, c.crypttab)
		g.AddMount("a", "", "/data", "")

		response := g.requireResponse(t, guest.Inspect, guest.Request{OnlyDescribes: true})

		assert.Equal(t, "/data", response.Layout.GetMountPoint("a"))
		assert.Regexp(t, c.expected, strings.Join(response.Notes, " "))
		assert.Equal(t, c.fstab, g.Tables[guest.FstabPath])
	}
}

func TestANewMountPrecedesTheLayoutsEntryInsideIt(t *testing.T) {
	t.Parallel()
	for _, displaces := range []bool{false, true} {
		g := newGuestWithTables("", "")
		g.volumes = []string{"a", "other"}
		inner := guest.Entry{Volume: "a", Source: "UUID=uuid-a", Target: "/data/wal", Type: "ext4", Options: "noatime", Pass: "2"}

		g.requireResponse(t, guest.Mount, guest.Request{
			Layout: guest.Layout{Entries: []guest.Entry{inner}}, Mounts: []guest.NewMount{{Volume: "other", Path: "/data"}}, Displace: displaces,
		})

		require.Equal(t, []guestsim.Mount{{Volume: "other", Target: "/data", Root: "/"}, {Volume: "a", Target: "/data/wal", Root: "/", Options: "noatime"}}, g.Mounts)
		assert.Equal(t, "UUID=uuid-other /data ext4 defaults,nofail 0 0\nUUID=uuid-a /data/wal ext4 noatime,nofail 0 2\n", g.Tables[guest.FstabPath])
	}
}
