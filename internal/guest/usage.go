package guest

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// usage is all that depends on the request's volumes in a guest.
type usage struct {
	configuration
	// layout is the part that is carried to another server.
	layout Layout
	// active are the mounts and swap areas that exist now, in the order to create them.
	active []Entry
	// unrestorable are the mounts that berth could not create again.
	unrestorable []unrestorableMount
	// describedIndexes are the definitions that an active entry stands for.
	describedIndexes []int
}

type unrestorableMount struct{ target, reason string }

func newUsage(f *facts) *usage {
	u := &usage{configuration: newConfiguration(f)}
	u.layout.Stopped, u.layout.Dependents = f.listValues("stopped"), f.listValues("dependent")
	u.addDevices()
	for index := range f.mounts {
		u.addMount(index)
	}
	for _, area := range f.swaps {
		u.addSwap(area)
	}
	for index, d := range u.definitions {
		// A line for a device with no UUID is not carried, since it could not be told from one for another disk.
		if d.volume != "" && !slices.Contains(u.describedIndexes, index) && (d.match.device.name == "" || d.match.device.uuid != "") {
			entry := u.newConfiguredEntry(d, d.Options)
			// An idle automount is in use, although nothing is mounted at the moment.
			entry.IsInactive = !u.isAutomounted(d) || d.match.device.name == "" && !d.Options.isBind()
			u.layout.Entries = append(u.layout.Entries, entry)
		}
	}
	u.addMappings()
	return u
}

func (u *usage) addDevices() {
	for _, d := range u.devices {
		switch {
		case !d.isDiskOrPartition() && !slices.Contains(u.layout.Stacked, d.volume):
			u.layout.Stacked = append(u.layout.Stacked, d.volume)
		case d.isDiskOrPartition() && d.uuid != "":
			if u.layout.Signatures == nil {
				u.layout.Signatures = map[string][]string{}
			}
			u.layout.Signatures[d.volume] = append(u.layout.Signatures[d.volume], d.uuid)
		}
	}
}

func (u *usage) addMappings() {
	for _, r := range u.listFacts("luks") {
		u.layout.Mappings = append(u.layout.Mappings, Mapping{Volume: r[1], UUID: r[2], Name: r[3], KeyFile: r[4], Options: r[5]})
	}
	for _, m := range u.mappingLines {
		if device := m.match.device; u.isMappingOwned(m) && !u.isMappingOpen(m.name) && device.uuid != "" {
			u.layout.Mappings = append(u.layout.Mappings, Mapping{
				Volume: device.volume, UUID: device.uuid, Name: m.name, KeyFile: cmp.Or(m.keyFile, "none"), Options: cmp.Or(string(m.options), "luks"), IsInactive: true,
			})
		}
	}
}

// newConfiguredEntry also adds the definition's unit files to the layout.
func (u *usage) newConfiguredEntry(d definition, options Options) Entry {
	entry := Entry{Volume: d.volume, Source: EscapePath(d.source), Target: EscapePath(d.target), Type: d.Type, Options: EscapePath(string(options.orDefaults())), Unit: d.unit}
	if device := d.match.device; device.uuid != "" {
		entry.Source, entry.Type = "UUID="+device.uuid, device.signatureType
	}
	if d.unit == "" {
		if entry.Pass = strconv.Itoa(d.Pass); entry.formatFields() != d.line.text {
			entry.Line = d.line.text
		}
	}
	for _, file := range u.listDefinitionFiles(d) {
		if file.Volume = d.volume; !slices.Contains(u.layout.UnitFiles, file) {
			u.layout.UnitFiles = append(u.layout.UnitFiles, file)
		}
	}
	return entry
}

// takeDefinition returns the owned definition that matches. A unit overrides a line, as it does for systemd.
func (u *usage) takeDefinition(matches func(definition) bool) (definition, bool) {
	found := -1
	for index, d := range u.definitions {
		if d.volume != "" && !slices.Contains(u.describedIndexes, index) && matches(d) && (found < 0 || d.unit != "") {
			found = index
		}
	}
	if found < 0 {
		return definition{}, false
	}
	u.describedIndexes = append(u.describedIndexes, found)
	return u.definitions[found], true
}

// isFilesystemRoot reports whether the mount shows a whole filesystem or btrfs subvolume, and not one directory of it.
func (m mount) isFilesystemRoot() bool { return m.root == "/" || m.superblock.HasAny("subvol="+m.root) }

func (u *usage) addMount(index int) {
	m := u.mounts[index]
	origin := u.findBindOrigin(index)
	d, isConfigured := u.takeDefinition(func(d definition) bool {
		if d.Options.isBind() {
			return d.target == m.target && origin != ""
		}
		return d.target == m.target && d.match.device.name == m.device.name && m.isFilesystemRoot() && m.device.uuid != ""
	})
	entry := Entry{Volume: m.device.volume, Target: EscapePath(m.target)}
	switch {
	case !m.isDirectory:
		u.unrestorable = append(u.unrestorable, unrestorableMount{m.target, "is a mount of a single file, or is hidden by another mount"})
		return
	case isConfigured:
		entry = u.newConfiguredEntry(d, mergeLiveOptions(d.Options, m))
	case origin != "" && (m.device.signatureType != "btrfs" || !m.isFilesystemRoot() || origin == m.target):
		entry.Source, entry.Type, entry.Options = EscapePath(origin), "none", string(mergeLiveOptions("bind", m))
	case m.isFilesystemRoot() && m.device.uuid != "":
		options := mergeLiveOptions(m.superblock.removeFunc(kernelDefaultPattern.MatchString), m)
		entry.Source, entry.Type, entry.Options = "UUID="+m.device.uuid, m.device.signatureType, EscapePath(string(options.orDefaults()))
	default:
		u.unrestorable = append(u.unrestorable, unrestorableMount{m.target, "is only a part of volume " + m.device.volume + ", or has no UUID"})
		return
	}
	// Daemons bind a directory onto itself to control propagation, and do so again when they start.
	if isConfigured || origin != m.target && !u.isCopiedByRecursiveBind(m.target) {
		u.layout.Entries = append(u.layout.Entries, entry)
	}
	u.active = append(u.active, entry)
}

// kernelDefaultPattern matches the defaults that the kernel lists among a mount's options, and that another kernel may reject.
var kernelDefaultPattern = regexp.MustCompile(`^(r[ow]|seclabel|attr2|inode64|noquota|(logbufs|logbsize|subvolid|user_id|group_id|blksize)=.*)$`)

// mergeLiveOptions returns the configured options, followed by what the mount has that they do not ask for.
func mergeLiveOptions(options Options, m mount) Options {
	if m.flags.HasAny("rw") {
		options = options.removeOptions("ro")
	}
	if subvolumes := options.getValues("subvol"); len(subvolumes) > 0 && m.isFilesystemRoot() && path.Join("/", subvolumes[0]) != m.root {
		options = options.removeFunc(func(option string) bool { return strings.HasPrefix(option, "subvol=") }).AddMissing("subvol=" + m.root)
	}
	return options.AddMissing(m.flags.removeOptions("rw", "relatime", "idmapped").Split()...)
}

// findBindOrigin returns the path at which an earlier mount shows the root of a mount, or "". It prefers the mount's own target.
func (u *usage) findBindOrigin(index int) (origin string) {
	m := u.mounts[index]
	for _, earlier := range u.mounts[:index] {
		if earlier.device.name != m.device.name || !isBeneath(m.root, earlier.root) {
			continue
		}
		if candidate := path.Join(earlier.target, strings.TrimPrefix(m.root, earlier.root)); origin == "" || candidate == m.target {
			origin = candidate
		}
	}
	return origin
}

func (u *usage) isCopiedByRecursiveBind(target string) bool {
	return slices.ContainsFunc(u.active, func(e Entry) bool {
		return e.getOptions().HasAny("rbind") && target != e.getTarget() && isBeneath(target, e.getTarget())
	})
}

func (u *usage) addSwap(area swapArea) {
	entry := Entry{Volume: area.device.volume, Source: "UUID=" + area.device.uuid, Target: "none", Type: swapType, Options: "sw"}
	if area.path != "" {
		entry.Volume, entry.Source = u.findMountedVolume(area.path), EscapePath(area.path)
	}
	if entry.Volume == "" {
		return
	}
	d, isConfigured := u.takeDefinition(func(d definition) bool {
		return d.isSwap() && (area.path == d.source || area.path == "" && d.match.device.name == area.device.name)
	})
	if isConfigured {
		entry = u.newConfiguredEntry(d, d.Options)
	} else if area.priority >= 0 {
		entry.Options += ",pri=" + strconv.Itoa(area.priority)
	}
	u.layout.Entries, u.active = append(u.layout.Entries, entry), append(u.active, entry)
}
