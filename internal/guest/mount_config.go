package guest

import (
	"path"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
)

// disabledPrefix starts a line that berth has commented out.
const disabledPrefix = "#berth# "

// adaptLine returns a line as the user wrote it, changed only where it would otherwise be wrong on this guest or could stop a boot.
func (m *mountPlanner) adaptLine(text string, adapted adaptedEntry, addedOptions []string) string {
	parsed, _ := ParseFstabLine(text)
	source := UnescapePath(adapted.Source)
	switch tag := normalizeTag(parsed.Source); {
	case adapted.getUUID() != "" && (isUnstableSource(parsed.Source) || m.hasLabelConflict(tag)):
		text = setField(text, sourceField, source)
	case adapted.getOptions().isBind() && path.Clean(parsed.Source) != source && m.resolvePath(parsed.Source, source).canonical != source:
		text = setField(text, sourceField, source)
	}
	if target := adapted.getTarget(); !adapted.isSwap() && path.Clean(parsed.Target) != target && m.resolvePath(parsed.Target, target).canonical != target {
		text = setField(text, targetField, target)
	}
	options := parsed.Options.orDefaults()
	if len(addedOptions) > 0 {
		options = options.removeOptions("rw", "defaults").AddMissing(addedOptions...)
		// A check at boot would write to the disk too.
		if parsed.Pass != 0 {
			text = setField(text, passField, "0")
		}
	}
	if options.isRequiredAtBoot() {
		options = options.AddMissing("nofail")
	}
	if options != parsed.Options {
		text = setField(text, optionsField, string(options))
	}
	return text
}

// hasLabelConflict reports whether a label would match another disk of this guest.
func (m *mountPlanner) hasLabelConflict(tag string) bool {
	if !strings.HasPrefix(tag, "LABEL=") && !strings.HasPrefix(tag, "PARTLABEL=") {
		return false
	}
	m.program.addUnique("label", EscapePath(tag))
	m.program.expectPresence(m.facts, "label-conflict", EscapePath(tag))
	return m.hasFact("label-conflict", EscapePath(tag))
}

// planConfiguration adds to changes the edits that make the next boot mount the entries.
func (m *mountPlanner) planConfiguration(changes *program) {
	for _, adapted := range m.adaptedEntries {
		if !adapted.isUnlistable && (adapted.line != "" || adapted.Unit != "" || adapted.Source == emptyField) {
			m.planDefinition(changes, adapted)
		}
	}
	for _, file := range m.desired.UnitFiles {
		m.planUnitFile(changes, file)
	}
	for _, mapping := range m.desired.Mappings {
		m.planMapping(changes, mapping)
	}
}

func (p adaptedEntry) getKey() string {
	if p.isSwap() {
		return UnescapePath(p.Source)
	}
	return p.getTarget()
}

// isSameSource reports whether a definition mounts the entry's device or path.
func (p adaptedEntry) isSameSource(d definition) bool {
	if p.getUUID() != "" {
		return d.match.device.volume == p.Volume && d.match.device.uuid == p.getUUID()
	}
	return d.source == UnescapePath(p.Source)
}

func (m *mountPlanner) planDefinition(changes *program, adapted adaptedEntry) {
	existing := cloud.FilterSlice(m.definitions, func(d definition) bool {
		return d.getKey() == adapted.getKey() || adapted.isSwap() && d.isSwap() && adapted.isSameSource(d)
	})
	if len(existing) == 0 && !m.isCurrent {
		m.program.forbidFact("target", EscapePath(adapted.getKey()))
	}
	isListed, hasConflict := m.reconcileDefinitions(changes, adapted, existing)
	switch {
	case isListed || adapted.Unit != "":
	case adapted.Source == emptyField:
		changes.addRecord("edit", FstabPath, "generate", adapted.Volume, adapted.Target, adapted.Options+",nofail")
	case hasConflict:
		changes.addRecord("edit", FstabPath, "append", EscapePath(disabledPrefix+adapted.line))
		changes.addNote("The line for %s, which was not mounted, is commented out in %s, since this guest has its own.", adapted.getName(), FstabPath)
	default:
		changes.addRecord("edit", FstabPath, "append", EscapePath(adapted.line))
	}
}

// reconcileDefinitions keeps, updates or disables the guest's definitions for an entry's mount point.
// It reports whether one of them now stands for the entry, and whether one for another disk remains.
func (m *mountPlanner) reconcileDefinitions(changes *program, adapted adaptedEntry, existing []definition) (isListed, hasConflict bool) {
	for _, d := range existing {
		switch {
		case m.shouldKeepDefinition(d, adapted):
			isListed = isListed || d.unit == adapted.Unit && (m.request.Rollback || d.line.text == adapted.line)
		case d.unit == "" && adapted.isSameSource(d) && !isListed && (d.line.text == adapted.getLine() || m.adaptLine(d.line.text, adapted, nil) == adapted.line):
			changes.editLine(d.line, "replace", EscapePath(adapted.line))
			isListed = true
		case adapted.IsInactive:
			hasConflict = hasConflict || !adapted.isSameSource(d)
		default:
			m.disableDefinition(changes, d)
		}
	}
	return isListed, hasConflict
}

// shouldKeepDefinition reports whether an existing definition stays. A rollback keeps every one that is for the same source.
func (m *mountPlanner) shouldKeepDefinition(d definition, adapted adaptedEntry) bool {
	return adapted.isSameSource(d) && (m.request.Rollback || d.unit != "" && d.unit == adapted.Unit) ||
		slices.ContainsFunc(m.adaptedEntries, func(other adaptedEntry) bool { return d.unit == "" && other.line == d.line.text })
}

// disableDefinition keeps another definition of the same mount point from overriding the new one. Its text stays in the guest.
func (m *mountPlanner) disableDefinition(changes *program, d definition) {
	if d.unit == "" {
		changes.editLine(d.line, "disable")
		return
	}
	for _, file := range m.listDefinitionFiles(d) {
		changes.addUnique("step", "disable_file", EscapePath(file.Path))
	}
	changes.addNote("The unit %s was for another disk. Its files now have the suffix .before-berth.", d.unit)
}

func (m *mountPlanner) planUnitFile(changes *program, file UnitFile) {
	name := file.getUnitName()
	index := slices.IndexFunc(m.adaptedEntries, func(p adaptedEntry) bool { return p.Unit == name })
	if index < 0 {
		index = slices.IndexFunc(m.adaptedEntries, func(p adaptedEntry) bool { return p.Volume == file.Volume })
	}
	if index < 0 || m.adaptedEntries[index].isUnlistable {
		return
	}
	adapted := m.adaptedEntries[index]
	if m.request.Rollback && slices.ContainsFunc(m.unitFiles, func(existing UnitFile) bool { return existing.Path == file.Path }) {
		return
	}
	if adapted.IsInactive && slices.ContainsFunc(m.definitions, func(d definition) bool { return d.getKey() == adapted.getKey() && !adapted.isSameSource(d) }) {
		changes.addNote("The unit file %s, whose mount was not active, was not written, since this guest has its own mount at %s.", file.Path, adapted.getName())
		return
	}
	if file.Destination != "" {
		changes.addStep("write_link", EscapePath(file.Path), EscapePath(file.Destination))
		return
	}
	// A unit that a package provides is reported under the link that enables it, and the other server may lack the package.
	if path.Base(file.Path) == name {
		file.Path = path.Join(unitDirectory, name)
	}
	if uuid := adapted.getUUID(); uuid != "" && !adapted.isSwap() {
		file.Content = stabilizeUnitSource(file.Content, uuid)
	}
	changes.addStep("write_file", EscapePath(file.Path), EscapePath(file.Content))
}

func (m *mountPlanner) planMapping(changes *program, mapping Mapping) {
	isListed, hasConflict := false, false
	for _, existing := range m.mappingLines {
		switch {
		case existing.name != mapping.Name:
		case existing.match.device.uuid == mapping.UUID:
			isListed = true
		case mapping.IsInactive:
			hasConflict = true
		default:
			changes.editLine(existing.tableLine, "disable")
		}
	}
	// The facts of an inspection omit the lines for other disks.
	if !m.isCurrent && !isListed {
		m.program.forbidFact("target", mapping.Name)
	}
	line := strings.Join([]string{mapping.Name, "UUID=" + mapping.UUID, mapping.KeyFile, string(Options(mapping.Options).AddMissing("nofail"))}, " ")
	if hasConflict {
		line = disabledPrefix + line
	}
	if !isListed {
		changes.addRecord("edit", CrypttabPath, "append", EscapePath(line))
	}
}
