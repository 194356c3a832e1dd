package guest

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/cloud"
)

// definition is a line of fstab or a systemd unit that mounts a filesystem or enables a swap area.
type definition struct {
	FstabLine
	// line is zero for a unit, and unit is empty for a line.
	line tableLine
	unit string
	// source and target are canonical.
	source, target string
	match          sourceMatch
	// volume is the request's volume that it cannot work without, or "".
	volume string
}

func (d definition) isSwap() bool { return d.Type == swapType }

// getKey identifies what the definition provides. Two definitions with the same key conflict.
func (d definition) getKey() string {
	if d.isSwap() {
		return d.source
	}
	return d.target
}

func (d definition) describe() string {
	return cmp.Or(d.unit, "line "+strconv.Itoa(d.line.number)+" of "+FstabPath)
}

// listInputPaths returns the paths that it mounts from: the origin of a bind, a loop or swap file, or the layers of an overlay.
func (d definition) listInputPaths() []string {
	paths := []string{d.source}
	for _, value := range d.Options.getValues("lowerdir", "upperdir", "workdir") {
		paths = append(paths, strings.Split(value, ":")...)
	}
	return paths
}

// mappingLine is a line of crypttab.
type mappingLine struct {
	tableLine
	name, keyFile string
	options       Options
	match         sourceMatch
}

// configuration is what a guest is configured to do at boot, resolved against the request's devices.
type configuration struct {
	*facts
	definitions  []definition
	mappingLines []mappingLine
}

func newConfiguration(f *facts) configuration {
	c := configuration{facts: f}
	for _, line := range f.lines {
		if line.table == CrypttabPath {
			fields := append(splitFields(line.text), make([]string, 4)...)
			c.mappingLines = append(c.mappingLines, mappingLine{
				tableLine: line, name: fields[0], keyFile: fields[2], options: Options(fields[3]), match: f.sources[UnescapePath(fields[1])],
			})
		} else if parsed, isEntry := ParseFstabLine(line.text); isEntry {
			c.addDefinition(definition{FstabLine: parsed, line: line})
		}
	}
	for _, name := range c.listUnitNames(".mount", ".swap") {
		settings := parseUnitSettings(c.listUnitFiles(name))
		parsed := FstabLine{Source: settings.what, Target: settings.where, Type: cmp.Or(settings.filesystem, "auto"), Options: settings.options}
		if path.Ext(name) == ".swap" {
			parsed.Target, parsed.Type = "none", swapType
		}
		// A drop-in alone only extends the unit that systemd generates from fstab.
		if settings.what != "" {
			c.addDefinition(definition{FstabLine: parsed, unit: name})
		}
	}
	c.assignVolumes()
	return c
}

func (c *configuration) addDefinition(d definition) {
	d.source, d.target, d.match = c.getCanonicalPath(d.Source), c.getCanonicalPath(d.Target), c.sources[d.Source]
	c.definitions = append(c.definitions, d)
}

// assignVolumes repeats until nothing changes, because a bind may depend on another bind that fstab lists later.
func (c *configuration) assignVolumes() {
	for hasChanged := true; hasChanged; {
		hasChanged = false
		for index, d := range c.definitions {
			if d.volume == "" {
				c.definitions[index].volume = c.findRequiredVolume(d)
				hasChanged = hasChanged || c.definitions[index].volume != ""
			}
		}
	}
}

func (c *configuration) findRequiredVolume(d definition) string {
	hasForeignMount := c.hasFact("mounted", EscapePath(d.target))
	if matched := d.match.device; matched.volume != "" {
		// Another disk that is mounted at the target owns the line, whatever a device name or a label has come to mean.
		// Only a unique UUID outweighs that, and never for a directory that the system needs.
		isForeign := hasForeignMount && (!strings.HasPrefix(normalizeTag(d.Source), "UUID=") || isSystemDirectory(d.target))
		if !c.isInUse(d) && (d.match.isAmbiguous || isForeign) {
			return ""
		}
		return matched.volume
	}
	for _, mapping := range c.mappingLines {
		if d.Source == "/dev/mapper/"+mapping.name && c.isMappingOwned(mapping) {
			return mapping.match.device.volume
		}
	}
	for _, input := range d.listInputPaths() {
		if volume := cmp.Or(c.findMountedVolume(input), c.findConfiguredVolume(input, hasForeignMount)); volume != "" {
			return volume
		}
	}
	return ""
}

// isInUse reports whether the device that the definition names is mounted at its target, or is active as swap.
func (c *configuration) isInUse(d definition) bool {
	name := d.match.device.name
	return slices.ContainsFunc(c.mounts, func(m mount) bool { return m.device.name == name && m.target == d.target }) ||
		d.isSwap() && slices.ContainsFunc(c.swaps, func(s swapArea) bool { return s.device.name == name })
}

// isMappingOwned reports whether a line of crypttab is for one of the request's devices, and not for a copy with the same UUID.
func (c *configuration) isMappingOwned(m mappingLine) bool {
	return m.match.device.volume != "" && (!m.match.isAmbiguous || c.isMappingOpen(m.name))
}

func (f *facts) isMappingOpen(name string) bool {
	return slices.ContainsFunc(f.devices, func(d device) bool { return d.path == "/dev/mapper/"+UnescapePath(name) })
}

// findMountedVolume returns the volume that a path is on now, or "".
func (f *facts) findMountedVolume(filePath string) (volume string) {
	for _, m := range f.mounts {
		if isBeneath(filePath, m.target) {
			volume = m.device.volume
		}
	}
	return volume
}

// findConfiguredVolume returns the volume that a path will be on after the next boot, or "".
func (c *configuration) findConfiguredVolume(filePath string, isProvidedOtherwise bool) (volume string) {
	for _, d := range c.definitions {
		if !isProvidedOtherwise && d.volume != "" && !d.isSwap() && !isSystemDirectory(d.target) && isBeneath(filePath, d.target) {
			volume = d.volume
		}
	}
	return volume
}

func (c *configuration) listOwnedDefinitions() []definition {
	return cloud.FilterSlice(c.definitions, func(d definition) bool { return d.volume != "" })
}

func (f *facts) listUnitNames(suffixes ...string) (names []string) {
	for _, file := range f.unitFiles {
		if name := file.getUnitName(); slices.Contains(suffixes, path.Ext(name)) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func (f *facts) listUnitFiles(name string) []UnitFile {
	return cloud.FilterSlice(f.unitFiles, func(file UnitFile) bool { return file.getUnitName() == name })
}

// listAutomountFiles returns the files of the hand-written automount unit for a target.
func (f *facts) listAutomountFiles(target string) []UnitFile {
	for _, name := range f.listUnitNames(".automount") {
		if files := f.listUnitFiles(name); f.getCanonicalPath(parseUnitSettings(files).where) == target {
			return files
		}
	}
	return nil
}

// listDefinitionFiles returns the unit files and links that belong to a definition.
func (f *facts) listDefinitionFiles(d definition) []UnitFile {
	return slices.Concat(f.listUnitFiles(d.unit), f.listAutomountFiles(d.target))
}

// isAutomounted reports whether an access to the target mounts it.
func (f *facts) isAutomounted(d definition) bool {
	return d.Options.isAutomount() || slices.ContainsFunc(f.listAutomountFiles(d.target), func(file UnitFile) bool { return file.Destination != "" })
}

func isSystemDirectory(directory string) bool {
	return slices.Contains([]string{
		"/", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/root", "/run", "/tmp", "/var", "/var/lib", "/var/run",
		"/usr", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/local", "/usr/share",
	}, directory) || slices.ContainsFunc([]string{"/proc", "/sys", "/dev", "/boot"}, func(tree string) bool { return isBeneath(directory, tree) })
}
