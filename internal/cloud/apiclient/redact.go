package apiclient

import "strings"

// minSecretLength is the length of the shortest value that is redacted. A shorter
// one would match unrelated text, and the gaps in that text would reveal the value.
const minSecretLength = 4

// RedactSecrets replaces each occurrence of a secret in message with "[redacted]". It also matches a secret whose whitespace
// was collapsed to single spaces. Occurrences that overlap are replaced together, so that no part of either remains.
func RedactSecrets(message string, secrets []string) string {
	isSecret := make([]bool, len(message))
	for _, secret := range secrets {
		for _, form := range []string{secret, strings.Join(strings.Fields(secret), " ")} {
			for start := 0; len(form) >= minSecretLength && start < len(message); start++ {
				if strings.HasPrefix(message[start:], form) {
					for offset := range len(form) {
						isSecret[start+offset] = true
					}
				}
			}
		}
	}
	var redacted strings.Builder
	for i := range len(message) {
		switch {
		case !isSecret[i]:
			redacted.WriteByte(message[i])
		case i == 0 || !isSecret[i-1]:
			redacted.WriteString("[redacted]")
		}
	}
	return redacted.String()
}
