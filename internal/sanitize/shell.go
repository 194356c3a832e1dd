package sanitize

import "strings"

// QuoteShell returns text as one printable word of a shell command.
func QuoteShell(text string) string {
	return "'" + strings.ReplaceAll(Text(text), "'", `'\''`) + "'"
}
