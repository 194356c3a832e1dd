//go:build e2e

package service_test

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestComposeHasNoDefaultPassword(t *testing.T) {
	// Compose treats an empty variable as an unset one, and prefers it to a value in the file .env.
	t.Setenv("POSTGRES_PASSWORD", "")
	passwordVariablePattern := regexp.MustCompile(`(PASSWORD|PWD)$`)
	services := readComposeServices(t)
	require.Contains(t, services, "postgres")

	for name, s := range services {
		for variable, value := range s.Environment {
			if passwordVariablePattern.MatchString(variable) {
				assert.Empty(t, value, "%s of the service %s", variable, name)
			}
		}
	}
}
