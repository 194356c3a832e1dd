package guest

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

// Record is one line of a request or a response: its kind, then its fields.
type Record []string

// emptyField stands for a field that has no text.
const emptyField = "-"

var (
	pathEscaper = strings.NewReplacer(`\`, `\134`, " ", `\040`, "\t", `\011`, "\n", `\012`)
	// separatorEscaper leaves backslashes alone, because it is applied to fields that are escaped already.
	separatorEscaper = strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, "\r", `\015`, "\x00", `\000`)
	octalEscape      = regexp.MustCompile(`\\[0-7]{3}`)
)

// EscapePath escapes whitespace and backslashes as fstab and the kernel do.
func EscapePath(path string) string { return pathEscaper.Replace(path) }

// UnescapePath decodes every octal escape, as util-linux does. It is the inverse of EscapePath.
func UnescapePath(field string) string {
	if !strings.Contains(field, `\`) {
		return field
	}
	return octalEscape.ReplaceAllStringFunc(field, func(escape string) string {
		value, _ := strconv.ParseUint(escape[1:], 8, 16) // The pattern admits only octal digits.
		return string([]byte{byte(value)})
	})
}

// Is reports whether the record has the kind and fieldCount fields.
func (r Record) Is(kind string, fieldCount int) bool { return len(r) == 1+fieldCount && r[0] == kind }

// FormatRecords returns records as lines. It escapes separators, so that no field can end its own field or line.
func FormatRecords(records []Record) string {
	var text strings.Builder
	for _, record := range records {
		for index, field := range record {
			if index > 0 {
				text.WriteByte(' ')
			}
			text.WriteString(separatorEscaper.Replace(cmp.Or(field, emptyField)))
		}
		text.WriteByte('\n')
	}
	return text.String()
}

// ParseRecords is the inverse of FormatRecords.
func ParseRecords(text string) []Record {
	var records []Record
	for line := range strings.Lines(text) {
		records = append(records, strings.Split(strings.TrimRight(line, "\r\n"), " "))
	}
	return records
}
