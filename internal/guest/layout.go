package guest

import (
	"cmp"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
)

// Layout describes how a guest uses some volumes, in enough detail to set up the same on another server.
// It is stored in tags, so its JSON keys are short, and every key that format 1 wrote keeps its meaning.
type Layout struct {
	// Signatures are the UUIDs on each volume and its partitions.
	Signatures map[string][]string `json:"sig,omitempty"`
	// Stacked are the volumes with LVM, LUKS or RAID active on them.
	Stacked  []string  `json:"stacked,omitempty"`
	Mappings []Mapping `json:"luks,omitempty"`
	// Entries are in the order to mount them.
	Entries   []Entry    `json:"use,omitempty"`
	UnitFiles []UnitFile `json:"units,omitempty"`
	// Stopped are those of the named services that were not running, and the
	// systemd units that were not running although starting a service would start them.
	Stopped []string `json:"stopped,omitempty"`
	// Dependents are the other systemd units that were running, and that stop when the named services do.
	Dependents []string `json:"deps,omitempty"`
}

// Entry is a mount or a swap area. Source, Target and Options are escaped as in fstab.
type Entry struct {
	Volume string `json:"v"`
	// Source is "UUID=…", or the canonical path of a bind mount's origin or of a swap file.
	Source string `json:"src"`
	// Target is canonical.
	Target string `json:"at"`
	Type   string `json:"fs"`
	// Options are those to mount with: the configured ones, and the flags that the mount has gained since.
	Options string `json:"o"`
	// Pass is empty if fstab has no line for it.
	Pass string `json:"p,omitempty"`
	// Line is its line in fstab as the user wrote it, unless formatting the fields above gives the same text.
	Line string `json:"line,omitempty"`
	// Unit is the name of the systemd unit that defines it in place of a line.
	Unit string `json:"unit,omitempty"`
	// IsInactive means that it is configured and not mounted.
	IsInactive bool `json:"off,omitempty"`
}

const swapType = "swap"

func (e Entry) isSwap() bool        { return e.Type == swapType }
func (e Entry) isConfigured() bool  { return e.Pass != "" || e.Unit != "" }
func (e Entry) isActiveMount() bool { return !e.IsInactive && !e.isSwap() }
func (e Entry) getTarget() string   { return UnescapePath(e.Target) }
func (e Entry) getOptions() Options { return Options(UnescapePath(e.Options)) }

// getUUID returns "" for an entry whose source is a path.
func (e Entry) getUUID() string {
	if uuid, found := strings.CutPrefix(e.Source, "UUID="); found {
		return uuid
	}
	return ""
}

// isUnconfiguredBind reports whether a service may have created the mount, and may remove it when it stops.
func (e Entry) isUnconfiguredBind() bool { return !e.isConfigured() && e.getOptions().isBind() }

func (e Entry) formatFields() string {
	return strings.Join([]string{e.Source, e.Target, e.Type, e.Options, "0", cmp.Or(e.Pass, "0")}, " ")
}

func (e Entry) getLine() string { return cmp.Or(e.Line, e.formatFields()) }

// Mapping is a LUKS device, as the fields of a crypttab line.
type Mapping struct {
	Volume  string `json:"v"`
	UUID    string `json:"uuid"`
	Name    string `json:"name"`
	KeyFile string `json:"key"`
	Options string `json:"o"`
	// IsInactive means that crypttab lists it and it is not open.
	IsInactive bool `json:"off,omitempty"`
}

// ListUses names what the guest uses the volumes for, or has configured them for.
func (l Layout) ListUses() []string {
	uses := l.ListActiveUses()
	for _, entry := range l.Entries {
		if entry.IsInactive {
			uses = append(uses, "the configuration of "+entry.getName())
		}
	}
	if len(uses) == 0 && len(l.Mappings) > 0 {
		return []string{"the configuration of LUKS"}
	}
	return uses
}

// ListActiveUses names the mounts, swap areas or layers that keep the volumes in use.
func (l Layout) ListActiveUses() (uses []string) {
	for _, entry := range l.Entries {
		if !entry.IsInactive {
			uses = append(uses, entry.getName())
		}
	}
	if len(uses) == 0 && len(l.Stacked) > 0 {
		return []string{"LVM, LUKS or RAID"}
	}
	return uses
}

func (e Entry) getName() string {
	if e.isSwap() {
		return swapType
	}
	return e.getTarget()
}

// Mounts returns the filesystems that are mounted, as requests to mount them.
func (l Layout) Mounts() (mounts []NewMount) {
	for _, entry := range l.Entries {
		if entry.isActiveMount() {
			mounts = append(mounts, NewMount{Volume: entry.Volume, Path: entry.getTarget()})
		}
	}
	return mounts
}

// GetMountPaths returns where the volume is mounted.
func (l Layout) GetMountPaths(volumeID string) (paths []string) {
	for _, mount := range l.Mounts() {
		if mount.Volume == volumeID {
			paths = append(paths, mount.Path)
		}
	}
	return paths
}

// GetMountPoint returns where the volume is first mounted, or "".
func (l Layout) GetMountPoint(volumeID string) string { return cmp.Or(l.GetMountPaths(volumeID)...) }

// KeyFiles returns the paths of the keys that its open LUKS devices need.
func (l Layout) KeyFiles() (paths []string) {
	for _, mapping := range l.Mappings {
		if !mapping.IsInactive {
			paths = append(paths, mapping.KeyFile)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(paths)))
}

// selectVolume returns the part of the layout that concerns one volume's storage.
func (l Layout) selectVolume(volumeID string) Layout {
	return Layout{
		Signatures: map[string][]string{volumeID: l.Signatures[volumeID]},
		Mappings:   cloud.FilterSlice(l.Mappings, func(m Mapping) bool { return m.Volume == volumeID }),
		Entries:    cloud.FilterSlice(l.Entries, func(e Entry) bool { return e.Volume == volumeID }),
		UnitFiles:  cloud.FilterSlice(l.UnitFiles, func(f UnitFile) bool { return f.Volume == volumeID }),
	}
}
