package guest

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// unitDirectory has the units that an administrator has written or enabled.
const unitDirectory = "/etc/systemd/system"

// UnitFile is a file or a link that belongs to a systemd unit of the type mount, automount or swap.
type UnitFile struct {
	Volume  string `json:"v"`
	Path    string `json:"path"`
	Content string `json:"text,omitempty"`
	// Destination is set for a link, such as the one that enables a unit.
	Destination string `json:"to,omitempty"`
}

// getUnitName returns the name of the unit that the file defines, extends or enables.
func (f UnitFile) getUnitName() string {
	if name, isDropIn := strings.CutSuffix(path.Base(path.Dir(f.Path)), ".d"); isDropIn {
		return name
	}
	return path.Base(f.Path)
}

// unitNameEscapePattern matches the text that systemd.unit(5) escapes in a path: a leading dot, and all but a few characters.
var unitNameEscapePattern = regexp.MustCompile(`^\.|[^A-Za-z0-9:_./]`)

// formatMountUnitName returns the name of the unit that systemd uses for a mount at the canonical path target.
func formatMountUnitName(target string) string {
	escaped := unitNameEscapePattern.ReplaceAllStringFunc(strings.TrimPrefix(target, "/"), func(character string) string {
		var text strings.Builder
		for _, value := range []byte(character) {
			fmt.Fprintf(&text, `\x%02x`, value)
		}
		return text.String()
	})
	return strings.ReplaceAll(escaped, "/", "-") + ".mount"
}

// unitSettings are the keys of a unit that say what it mounts.
type unitSettings struct {
	what, where, filesystem string
	options                 Options
}

// parseUnitSettings applies the files of a unit in order, as systemd.syntax(7) describes.
func parseUnitSettings(files []UnitFile) (settings unitSettings) {
	for _, file := range files {
		section := ""
		for line := range strings.Lines(strings.ReplaceAll(file.Content, "\\\n", " ")) {
			line = strings.TrimSpace(line)
			if strings.HasPrefix(line, "[") {
				section = line
			}
			key, value, isAssignment := strings.Cut(line, "=")
			if !isAssignment || !slices.Contains([]string{"[Mount]", "[Automount]", "[Swap]"}, section) {
				continue
			}
			switch value = strings.TrimSpace(value); strings.TrimSpace(key) {
			case "What":
				settings.what = value
			case "Where":
				settings.where = value
			case "Type":
				settings.filesystem = value
			case "Options":
				settings.options = Options(strings.ReplaceAll(value, "%%", "%"))
			}
		}
	}
	return settings
}

var whatPattern = regexp.MustCompile(`(?m)^([ \t]*What[ \t]*=[ \t]*)(.*?)([ \t\r]*)$`)

// stabilizeUnitSource returns a unit's text with an unstable device name in What= replaced by the link for the UUID.
func stabilizeUnitSource(content, uuid string) string {
	return whatPattern.ReplaceAllStringFunc(content, func(line string) string {
		parts := whatPattern.FindStringSubmatch(line)
		if !isUnstableSource(parts[2]) {
			return line
		}
		return parts[1] + "/dev/disk/by-uuid/" + uuid + parts[3]
	})
}
