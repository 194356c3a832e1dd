package apiclient_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/cloud/apiclient"
)

func TestRedactSecrets(t *testing.T) {
	for name, c := range map[string]struct {
		message  string
		secrets  []string
		expected string
	}{
		"every occurrence":           {"bad hunter2, hunter2", []string{"hunter2"}, "bad [redacted], [redacted]"},
		"one secret inside another":  {"bad password-123", []string{"password", "password-123"}, "bad [redacted]"},
		"overlapping secrets":        {"bad ABCDEFGH", []string{"ABCDE", "DEFGH"}, "bad [redacted]"},
		"collapsed whitespace":       {"bad two lines", []string{"two\n  lines\n"}, "bad [redacted]"},
		"part of the placeholder":    {"bad hunter2", []string{"hunter2", "redact"}, "bad [redacted]"},
		"values too short to redact": {"bad value", []string{"", "a", "bad"}, "bad value"},
	} {
		assert.Equal(t, c.expected, apiclient.RedactSecrets(c.message, c.secrets), name)
	}
}

func TestNoPartOfAQuotedSecretRemains(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secrets := rapid.SliceOfN(rapid.StringMatching(`[XY]{4,8}`), 1, 5).Draw(t, "secrets")
		message := "invalid: " + strings.Join(secrets, rapid.SampledFrom([]string{"", ", "}).Draw(t, "separator"))

		assert.Regexp(t, `^invalid: \[redacted](, \[redacted])*$`, apiclient.RedactSecrets(message, secrets))
	})
}
