package guest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/sim/guestsim"
)

// simulatedGuest is a channel to a machine in memory. It runs every script twice if isRepeating, as after a lost response.
type simulatedGuest struct {
	guest.None
	*guestsim.Machine
	volumes     []string
	isRepeating bool
	// keptLines are the lines of fstab that need none of the volumes.
	keptLines []string
}

func (g *simulatedGuest) Run(_ context.Context, _, script string, _ time.Duration) (string, error) {
	if g.isRepeating {
		g.RunScript(script)
	}
	return g.RunScript(script), nil
}

func (g *simulatedGuest) sendRequest(action guest.Action, request guest.Request) (guest.Response, error) {
	request.Action, request.OperationID = action, "operation"
	for _, volumeID := range g.volumes {
		request.Disks = append(request.Disks, guest.Disk{Volume: volumeID, Serials: []string{volumeID}})
	}
	return guest.RunRequest(context.Background(), g, "server", request)
}

func (g *simulatedGuest) requireSuccess(t *rapid.T, action guest.Action, request guest.Request) guest.Response {
	response, err := g.sendRequest(action, request)
	require.NoError(t, err, g.Tables[guest.FstabPath])
	return response
}

// requireRelease returns the layout as a later operation would read it from tags.
func (g *simulatedGuest) requireRelease(t *rapid.T) (layout guest.Layout) {
	inspection := g.requireSuccess(t, guest.Inspect, guest.Request{})
	g.requireSuccess(t, guest.Release, guest.Request{Layout: inspection.Layout, Facts: inspection.Facts})
	encoded, err := json.Marshal(inspection.Layout)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(encoded, &layout))
	return layout
}

func (g *simulatedGuest) listVolumeMounts() []guestsim.Mount {
	return slices.DeleteFunc(slices.Clone(g.Mounts), func(m guestsim.Mount) bool { return !slices.Contains(g.volumes, m.Volume) })
}

// newEmptyGuest returns a guest with volumeCount volumes and another disk, whose names start with the prefix.
func newEmptyGuest(t *rapid.T, volumeCount int, namePrefix string) *simulatedGuest {
	g := &simulatedGuest{Machine: &guestsim.Machine{Tables: map[string]string{}, Symlinks: map[string]string{}}, isRepeating: rapid.Bool().Draw(t, "isRepeating")}
	for index := range volumeCount + 1 {
		id := fmt.Sprint("vol", index)
		g.Devices = append(g.Devices, guestsim.Device{Volume: id, Serial: id, Name: fmt.Sprint(namePrefix, index), Type: "ext4", UUID: "uuid-" + id})
		g.volumes = append(g.volumes, id)
	}
	g.volumes = g.volumes[:volumeCount]
	return g
}

func drawLine(t *rapid.T, source, target, filesystem string, options guest.Options) string {
	fields := []string{guest.EscapePath(source), guest.EscapePath(target), filesystem, string(options), "0", "2"}
	return strings.Join(fields[:rapid.IntRange(4, 6).Draw(t, "fieldCount")], rapid.SampledFrom([]string{" ", "\t", "   "}).Draw(t, "separator"))
}

// drawGuest returns a guest whose volumes are mounted, listed in fstab or both, with binds, symlinks and lines for other disks.
func drawGuest(t *rapid.T) *simulatedGuest {
	g := newEmptyGuest(t, rapid.IntRange(1, 4).Draw(t, "volumeCount"), "vd")
	var lines []string
	for index, d := range g.Devices {
		target := fmt.Sprint(rapid.SampledFrom([]string{"/data", "/my data", "/srv/a-b"}).Draw(t, "target"), index)
		written := target + rapid.SampledFrom([]string{"", "/"}).Draw(t, "suffix")
		if rapid.Bool().Draw(t, "hasSymlink") {
			written = fmt.Sprint("/link", index)
			g.Symlinks[written] = target
		}
		options := guest.Options(rapid.SampledFrom([]string{"defaults", "noatime,nodev", "ro", "discard,nofail", "nosuid,_netdev,x-systemd.before=db.service"}).Draw(t, "options"))
		source := rapid.SampledFrom([]string{"UUID=" + d.UUID, `UUID="` + d.UUID + `"`, "LABEL=" + d.Volume, "/dev/" + d.Name}).Draw(t, "source")
		isMounted, isListed := rapid.Bool().Draw(t, "isMounted"), rapid.Bool().Draw(t, "isListed")
		var added []string
		if isListed {
			added = append(added, drawLine(t, source, written, d.Type, options))
		}
		if isMounted {
			g.AddMount(d.Volume, "", target, options)
		}
		if export := fmt.Sprint("/export/", index); (isMounted || isListed) && rapid.Bool().Draw(t, "hasBind") {
			added = append(added, drawLine(t, written+"/www", export, "none", "bind"))
			g.AddMount("", written+"/www", export, "")
		}
		other := rapid.SampledFrom([]string{"", "# comment\r", "  tmpfs /tmp tmpfs defaults ", "#UUID=" + d.UUID + " /old ext4"}).Draw(t, "otherLine")
		if lines = append(append(lines, added...), other); !slices.Contains(g.volumes, d.Volume) {
			g.keptLines = append(g.keptLines, added...)
		}
		g.keptLines = append(g.keptLines, other)
	}
	g.Tables[guest.FstabPath] = strings.Join(rapid.Permutation(lines).Draw(t, "order"), "\n") + rapid.SampledFrom([]string{"\n", ""}).Draw(t, "lineEnd")
	return g
}

func listLines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

func TestAReleaseAndItsCompensationChangeNoByte(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		g := drawGuest(t)
		tables, mounts := maps.Clone(g.Tables), slices.Clone(g.Mounts)

		if rapid.Bool().Draw(t, "isRefused") {
			g.Devices[0].IsDeviceOpen = true
			_, err := g.sendRequest(guest.Release, guest.Request{})
			require.Equal(t, fault.GuestBusy, fault.CodeOf(err), err)
		} else {
			g.requireSuccess(t, guest.Mount, guest.Request{Layout: g.requireRelease(t), Rollback: true, Displace: true})
		}

		require.Equal(t, tables, g.Tables)
		require.ElementsMatch(t, mounts, g.Mounts)
	})
}

func TestNoRemainingLineNeedsAReleasedDisk(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		g := drawGuest(t)

		g.requireRelease(t)

		require.ElementsMatch(t, listLines(strings.Join(g.keptLines, "\n")), listLines(g.Tables[guest.FstabPath]))
		require.Empty(t, g.listVolumeMounts())
	})
}

func TestAMountElsewhereGivesTheSameMountsAndCanBeReverted(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		source := drawGuest(t)
		expected, target := source.listVolumeMounts(), newEmptyGuest(t, len(source.volumes), "nvme")
		if rapid.Bool().Draw(t, "hasSameSymlinks") {
			target.Symlinks = source.Symlinks
		}
		fstab := rapid.SampledFrom([]string{"", "# image", "/dev/xvdf /data0 xfs noexec 0 2\n"}).Draw(t, "imageFstab")
		target.Tables[guest.FstabPath] = fstab

		target.requireSuccess(t, guest.Mount, guest.Request{Layout: source.requireRelease(t)})

		require.ElementsMatch(t, expected, target.Mounts)
		for _, entry := range target.requireSuccess(t, guest.Inspect, guest.Request{}).Layout.Entries {
			require.NotEmpty(t, entry.Pass, "%s is mounted again after a boot", entry.Target)
			require.Contains(t, entry.Options, "nofail")
		}
		target.requireSuccess(t, guest.Release, guest.Request{Revert: true})
		require.Equal(t, fstab, target.Tables[guest.FstabPath])
	})
}

func TestALaterAttachGivesTheSameMounts(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		g := drawGuest(t)
		expected := slices.Clone(g.Mounts)
		var attach guest.Request
		layout := g.requireRelease(t)
		for _, volumeID := range g.volumes {
			if path := layout.GetMountPoint(volumeID); path != "" {
				attach.Mounts = append(attach.Mounts, guest.NewMount{Volume: volumeID, Path: path})
			}
		}

		g.requireSuccess(t, guest.Mount, attach)

		require.ElementsMatch(t, expected, g.Mounts)
	})
}
