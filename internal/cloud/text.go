package cloud

import (
	"github.com/berth/berth/internal/sanitize"
)

// SanitizeText makes untrusted text safe to show in a message. It replaces control characters, including newlines, with spaces.
func SanitizeText(text string) string { return sanitize.Text(text) }
