package guest

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// addNewMount adds the entries for a requested mount. It prefers what the guest has configured or mounted
// for this volume at the path, then what a release of this volume has saved, and then the default options.
func (m *mountPlanner) addNewMount(requested NewMount) error {
	target := m.resolvePath(requested.Path, requested.Path).canonical
	if !m.hasDeviceFacts && (requested.ReadOnly || requested.FormatIfBlank != "" || slices.Contains(m.request.Shared, requested.Volume)) {
		// Each of these depends on the filesystem's type.
		return errNeedsFacts
	}
	entry := Entry{Volume: requested.Volume, Source: emptyField, Target: EscapePath(target), Type: emptyField, Options: "defaults"}
	if requested.FormatIfBlank != "" {
		if isBlank, err := m.needsFormat(requested); err != nil {
			return err
		} else if isBlank {
			m.formats, m.desired.Entries = append(m.formats, requested), append(m.desired.Entries, entry)
			return nil
		}
	}
	for _, existing := range m.layout.Entries {
		if existing.Volume == requested.Volume && existing.Target == entry.Target && !existing.isSwap() {
			existing.IsInactive = false
			m.desired.Entries = append(m.desired.Entries, existing)
			return nil
		}
	}
	if m.addSavedLayout(requested, entry.Target) {
		return nil
	}
	if m.hasDeviceFacts {
		filesystem, err := m.getOnlyFilesystem(requested.Volume)
		if err != nil {
			return err
		}
		entry.Source, entry.Type = "UUID="+filesystem.uuid, filesystem.signatureType
	} else {
		m.program.expectFact("filesystem-count", requested.Volume, "1")
	}
	m.desired.Entries = append(m.desired.Entries, entry)
	return nil
}

func (f *facts) listFilesystems(volumeID string) (filesystems []device) {
	for _, d := range f.devices {
		if d.volume == volumeID && d.hasFilesystem() && !slices.Contains(filesystems, d) {
			filesystems = append(filesystems, d)
		}
	}
	return filesystems
}

func (f *facts) getOnlyFilesystem(volumeID string) (device, error) {
	switch filesystems := f.listFilesystems(volumeID); len(filesystems) {
	case 0:
		return device{}, newRefusal(fault.Conflict,
			"volume %s has no filesystem that can be mounted, and berth never formats without format_if_blank; set that, or attach it without mount and make one", volumeID)
	case 1:
		return filesystems[0], nil
	}
	return device{}, newRefusal(fault.Conflict, "volume %s has several filesystems; attach it without mount, and mount them yourself", volumeID)
}

// needsFormat decides on format_if_blank. It is true only on positive proof that the volume is blank,
// and false only if the volume has the requested filesystem.
func (c *configuration) needsFormat(requested NewMount) (bool, error) {
	filesystems := c.listFilesystems(requested.Volume)
	if len(filesystems) > 0 && !slices.ContainsFunc(filesystems, func(d device) bool { return d.signatureType != requested.FormatIfBlank }) {
		return false, nil
	}
	signed, hasSignature := c.findDevice(func(d device) bool { return d.volume == requested.Volume && d.signatureType != "" })
	var reason string
	switch {
	case hasSignature:
		reason = "it holds " + signed.signatureType
	case requested.FormatRejection != "":
		reason = requested.FormatRejection
	case slices.ContainsFunc(c.mappingLines, func(m mappingLine) bool { return m.match.device.volume == requested.Volume }):
		reason = CrypttabPath + " names it"
	case slices.ContainsFunc(c.devices, func(d device) bool {
		return d.volume == requested.Volume && (d.kind != "disk" || c.hasFact("read-only", d.name))
	}):
		reason = "it is partitioned, in use or read-only"
	case c.hasFact("nonzero", requested.Volume) && requested.NeverAttached:
		reason = "its first or last MiB is not all zeros, and the guest lacks the program wipefs, which could rule out a partition table or a signature"
	case c.hasFact("nonzero", requested.Volume):
		return false, newRefusal(fault.Conflict, "volume %s has no %s filesystem, and was not formatted because its first or last MiB is not all zeros "+
			"and the cloud does not prove that it was never attached; a new encrypted volume can read as random data, "+
			"so if you are sure that it holds no data, attach it without mount, run mkfs.%[2]s on it, and repeat this request",
			requested.Volume, requested.FormatIfBlank)
	case !c.hasFact("blank", requested.Volume):
		reason = "it has a partition table or a signature"
	default:
		return true, nil
	}
	return false, newRefusal(fault.Conflict, "volume %s has no %s filesystem, and was not formatted because %s; leave format_if_blank out, or format it yourself",
		requested.Volume, requested.FormatIfBlank, reason)
}

// addSavedLayout adds what the last release of the volume on this guest has saved, if that is about the same filesystems.
func (m *mountPlanner) addSavedLayout(requested NewMount, target string) bool {
	m.program.expectRecords(m.facts, "saved-layout", requested.Volume)
	saved, isValid := m.getSavedLayout(requested.Volume)
	if !isValid {
		return false
	}
	index := slices.IndexFunc(saved.Entries, func(e Entry) bool { return e.Target == target && !e.isSwap() })
	if index < 0 {
		// At another path, only the options of the volume's one filesystem can be kept.
		filesystems := cloud.FilterSlice(saved.Entries, func(e Entry) bool { return e.getUUID() != "" && !e.isSwap() })
		if len(filesystems) != 1 {
			return false
		}
		saved.Entries, saved.UnitFiles, index = []Entry{filesystems[0].withTarget(target)}, nil, 0
	}
	saved.Entries[index].IsInactive = false
	for _, entry := range saved.Entries {
		isRequestedAlready := slices.ContainsFunc(m.desired.Entries, func(e Entry) bool { return e.Source == entry.Source && e.Target == entry.Target })
		if !isRequestedAlready {
			m.desired.Entries = append(m.desired.Entries, removeReadOnlyOptions(entry))
		}
	}
	m.desired.Mappings, m.desired.UnitFiles = append(m.desired.Mappings, saved.Mappings...), append(m.desired.UnitFiles, saved.UnitFiles...)
	// The facts cannot show what is inside a LUKS device that only this program will open.
	if slices.ContainsFunc(saved.Mappings, func(mapping Mapping) bool { return !mapping.IsInactive && !m.isMappingOpen(mapping.Name) }) {
		m.hasDeviceFacts = false
	}
	return true
}

func (m *mountPlanner) getSavedLayout(volumeID string) (saved Layout, isValid bool) {
	records := m.listFacts("saved-layout", volumeID)
	if len(records) == 0 || json.Unmarshal([]byte(UnescapePath(records[0][2])), &saved) != nil {
		return saved, false
	}
	saved = upgradeLayout(saved.selectVolume(volumeID))
	uuids := slices.Clone(saved.Signatures[volumeID])
	for _, entry := range saved.Entries {
		if entry.getUUID() != "" && !entry.IsInactive && len(saved.Mappings) == 0 {
			uuids = append(uuids, entry.getUUID())
		}
	}
	for _, uuid := range uuids {
		if !m.hasDeviceFacts {
			m.program.expectFact("uuid", volumeID, uuid)
		} else if _, isFound := m.findDevice(func(d device) bool { return d.volume == volumeID && d.uuid == uuid }); !isFound {
			return saved, false
		}
	}
	return saved, true
}

// removeReadOnlyOptions undoes what berth added for a read-only attachment, since the next one may be writable.
func removeReadOnlyOptions(entry Entry) Entry {
	replayOption := replayOptions[entry.Type]
	if !entry.getOptions().HasAny("ro") || !entry.getOptions().HasAny(replayOption) || !strings.Contains(entry.getLine(), "ro,"+replayOption) {
		return entry
	}
	entry.Options = EscapePath(string(entry.getOptions().removeOptions("ro", replayOption).orDefaults()))
	if parsed, isEntry := ParseFstabLine(entry.Line); isEntry {
		entry.Line = setField(entry.Line, optionsField, string(parsed.Options.removeOptions("ro", replayOption).orDefaults()))
	}
	return entry
}
