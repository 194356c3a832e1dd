package gcesim_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/gcesim"
)

// Response bodies need no check here, because the simulator encodes the SDK types that are generated from the same
// document.
func TestRoutesAndStatusesAreThoseOfTheDiscoveryDocument(t *testing.T) {
	t.Parallel()
	dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", "google.golang.org/api/compute/v1").Output()
	require.NoError(t, err)
	text, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "compute-api.json"))
	require.NoError(t, err)
	var document struct {
		Resources map[string]struct {
			Methods map[string]struct{ HTTPMethod, Path string }
		}
		Schemas map[string]struct {
			Properties map[string]struct{ Enum []string }
		}
	}
	require.NoError(t, json.Unmarshal(text, &document))
	normalizeRoute := func(route string) string { return regexp.MustCompile(`\{\w+\}`).ReplaceAllString(route, "*") }
	documented := map[string]bool{}
	for _, resource := range document.Resources {
		for _, method := range resource.Methods {
			documented[normalizeRoute(method.HTTPMethod+" "+strings.TrimPrefix(method.Path, "projects/{project}"))] = true
		}
	}

	for _, route := range gcesim.New(sim.Options{}).Routes {
		assert.True(t, documented[normalizeRoute(route)], route)
	}
	for _, status := range gcesim.Statuses {
		assert.Contains(t, document.Schemas["Instance"].Properties["status"].Enum, status)
	}
	for _, status := range gcesim.SnapshotStatuses {
		assert.Contains(t, document.Schemas["Snapshot"].Properties["status"].Enum, status)
	}
}
