package guest

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The tables that list filesystems and LUKS mappings.
const (
	FstabPath    = "/etc/fstab"
	CrypttabPath = "/etc/crypttab"
)

// FstabLine is a line of fstab, with its fields unescaped.
type FstabLine struct {
	Source, Target, Type string
	Options              Options
	Dump, Pass           int
	// IsValid is false for a line that util-linux rejects. systemd still uses such a line, so berth does too.
	IsValid bool
}

// The indexes of the fields of an fstab line.
const (
	sourceField = iota
	targetField
	typeField
	optionsField
	dumpField
	passField
	fstabFieldCount
)

var fieldPattern = regexp.MustCompile(`[^ \t]+`)

func splitFields(line string) []string {
	return fieldPattern.FindAllString(strings.TrimSuffix(line, "\r"), -1)
}

// ParseFstabLine parses one line without its newline. It returns false for a comment or a blank line.
func ParseFstabLine(text string) (FstabLine, bool) {
	fields := splitFields(text)
	if len(fields) == 0 || fields[0][0] == '#' {
		return FstabLine{}, false
	}
	hasType := len(fields) > typeField
	fields = append(fields, make([]string, fstabFieldCount)...)
	dump, dumpErr := strconv.Atoi(cmp.Or(fields[dumpField], "0"))
	pass, passErr := strconv.Atoi(cmp.Or(fields[passField], "0"))
	return FstabLine{
		Source: UnescapePath(fields[sourceField]), Target: UnescapePath(fields[targetField]), Type: UnescapePath(fields[typeField]),
		Options: Options(UnescapePath(fields[optionsField])), Dump: dump, Pass: pass, IsValid: hasType && dumpErr == nil && passErr == nil,
	}, true
}

// setField returns the line with one field replaced, and all other bytes unchanged. It appends a field that the line lacks.
func setField(line string, index int, value string) string {
	body, hasCarriageReturn := strings.CutSuffix(line, "\r")
	spans := fieldPattern.FindAllStringIndex(body, -1)
	if index < len(spans) {
		body = body[:spans[index][0]] + EscapePath(value) + body[spans[index][1]:]
	} else {
		body += strings.Repeat(" auto", index-len(spans)) + " " + EscapePath(value)
	}
	if hasCarriageReturn {
		return body + "\r"
	}
	return body
}

// normalizeTag returns a source such as LABEL="data" without its quotes, and a link in /dev/disk as the tag that it stands for.
func normalizeTag(source string) string {
	for _, tag := range []string{"UUID", "LABEL", "PARTUUID", "PARTLABEL"} {
		if value, found := strings.CutPrefix(source, tag+"="); found {
			if len(value) >= 2 && strings.ContainsAny(value[:1], `"'`) && value[len(value)-1] == value[0] {
				value = value[1 : len(value)-1]
			}
			return tag + "=" + value
		}
		if value, found := strings.CutPrefix(source, "/dev/disk/by-"+strings.ToLower(tag)+"/"); found {
			return tag + "=" + value
		}
	}
	return source
}

// isUnstableSource reports whether a source is a device name that depends on the server or on the order of attachment.
// Tags, and the names of LVM and LUKS devices, move with the disk.
func isUnstableSource(source string) bool {
	name, isDevice := strings.CutPrefix(normalizeTag(source), "/dev/")
	directory, _, isNested := strings.Cut(name, "/")
	return strings.HasPrefix(source, "ID=") || isDevice && (!isNested || slices.Contains([]string{"disk", "md", "block"}, directory))
}

// Options is a comma-separated list of mount options, unescaped.
type Options string

// optionPattern keeps the commas of a quoted value, such as an SELinux context, inside their option.
var optionPattern = regexp.MustCompile(`(?:[^,"]|"[^"]*"|")+`)

// Split returns the options in order.
func (o Options) Split() []string { return optionPattern.FindAllString(string(o), -1) }

// HasAny reports whether the list has any of the options.
func (o Options) HasAny(options ...string) bool {
	return slices.ContainsFunc(o.Split(), func(option string) bool { return slices.Contains(options, option) })
}

// AddMissing returns the list with those of the options appended that it lacks.
func (o Options) AddMissing(options ...string) Options {
	for _, option := range options {
		if !o.HasAny(option) {
			o = Options(strings.TrimPrefix(string(o)+","+option, ","))
		}
	}
	return o
}

func (o Options) removeFunc(isRemoved func(option string) bool) Options {
	return Options(strings.Join(slices.DeleteFunc(o.Split(), isRemoved), ","))
}

func (o Options) removeOptions(options ...string) Options {
	return o.removeFunc(func(option string) bool { return slices.Contains(options, option) })
}

// getValues returns the value of each option that has one of the names.
func (o Options) getValues(names ...string) (values []string) {
	for _, option := range o.Split() {
		if name, value, hasValue := strings.Cut(option, "="); hasValue && slices.Contains(names, name) {
			values = append(values, strings.Trim(value, `"`))
		}
	}
	return values
}

func (o Options) orDefaults() Options { return cmp.Or(o, "defaults") }

func (o Options) isBind() bool { return o.HasAny("bind", "rbind") }

const automountOption = "x-systemd.automount"

func (o Options) isAutomount() bool { return o.HasAny(automountOption, "comment=systemd.automount") }

// isRequiredAtBoot reports whether a boot fails or waits if the line cannot be mounted.
func (o Options) isRequiredAtBoot() bool {
	return !o.HasAny("nofail") && (!o.HasAny("noauto") || o.isAutomount())
}

// toMountArgument drops the options that only fstab's readers use, which the mount of busybox would pass to the kernel.
func (o Options) toMountArgument() Options {
	return o.removeFunc(func(option string) bool {
		return slices.Contains([]string{"nofail", "nobootwait", "auto", "noauto", "_netdev"}, option) ||
			strings.HasPrefix(option, "x-") || strings.HasPrefix(option, "comment=")
	}).orDefaults()
}
