package worker_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/availability"
	"github.com/berth/berth/internal/worker"
)

func loadConfigText(t *testing.T, text string) (worker.Config, error) {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "files"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "berth.yaml"), []byte(text), 0o600))
	return worker.LoadConfig(filepath.Join(dir, "berth.yaml"))
}

func TestConfigAcceptsCommonFileVariations(t *testing.T) {
	t.Parallel()
	const clean = "files_dir: files\nclouds:\n  prod:\n    aws: {region: eu-west-1}\n"
	for _, text := range []string{
		clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", " \r\n\r\n"), "---\n" + clean + "---\n",
		strings.TrimSpace(clean), strings.ReplaceAll(clean, "prod", "Prod"), "---\n---\n" + clean,
		`{"files_dir": ".\/files", "clouds": {"prod": {"aws": {"region": "eu-west-1"}}}}`,
	} {
		config, err := loadConfigText(t, text)
		require.NoError(t, err, text)
		assert.Equal(t, "eu-west-1", config.Clouds["prod"].AWS.Region)
		assert.Len(t, config.Clouds, 1, "a file that lists clouds serves only those")
		assert.DirExists(t, config.FilesDir)
	}
}

func TestHooksAndChecksAreIndexedByLowerCaseName(t *testing.T) {
	t.Parallel()
	config, err := loadConfigText(t, "hooks: {Drain: {run: a, undo: b, timeout: 1m}}\nchecks: {Up: {run: c}}")
	require.NoError(t, err)
	assert.Equal(t, activities.Hook{Run: "a", Undo: "b", Timeout: time.Minute}, config.Hooks["drain"])
	assert.Equal(t, "c", config.Checks["up"].Run)
}

func TestAnEmptyConfigIsTheDefault(t *testing.T) {
	t.Parallel()
	config, err := loadConfigText(t, "# nothing yet\n")
	require.NoError(t, err)
	assert.Equal(t, worker.DefaultConfig(), config)
	for _, path := range []string{"../../deploy/worker/berth.yaml", "../../deploy/kubernetes/berth.yaml"} {
		config, err := worker.LoadConfig(path)
		require.NoError(t, err)
		assert.Equal(t, worker.DefaultConfig(), config)
	}
}

func TestABadConfigNamesTheCause(t *testing.T) {
	t.Parallel()
	for text, expectedMessage := range map[string]string{
		"clouds: {prod: {aws: {regoin: x}}}":                         "regoin",
		"clouds: {}":                                                 "line 1: clouds: it lists no cloud",
		"clouds:\n  # prod: {aws: {}}\n":                             "line 1: clouds: it lists no cloud",
		"clouds: {prod: {}}":                                         "exactly one",
		"clouds: {me@prod: {aws: {}}}":                               "contains @",
		"clouds: {prod: {aws: {}, openstack: {}}}":                   "exactly one",
		"clouds: {a: {aws: {}}, A: {aws: {}}}":                       "same name",
		"clouds: {a: {openstack: {}, guest: ssm}}":                   "only AWS",
		"clouds: {a: {aws: {}, guest: ssh}}":                         "needs the key ssh",
		"clouds: {a: {aws: {}, guest: no}}":                          "choose one of",
		"clouds: {a: {aws: {}, ssh: {user: u, key_file: absent}}}":   "absent",
		"clouds: {a: {aws: {}, ssh: {user: u, bastion: {host: h}}}}": "known_hosts",
		"clouds: {a: {aws: {}, max_unavailable: 2}}":                 "max_unavailable needs group_by",
		"clouds: {a: {aws: {}, group_by: c, max_unavailable: 0}}":    "max_unavailable is 0",
		"clouds: {a: {aws: {}, group_by: c, max_unavailable: 201}}":  "give 1 to 200",
		"clouds: {a: {aws: {}, group_by: c, max_unavailable: 1.5}}":  "expected a whole number",
		"clouds: {a: {aws: {}, group_by: zone}}":                     "only the servers of one rollout",
		"clouds: {a: {aws: {}, group_by: berth-name}}":               "does not copy tags",
		"clouds: {a: {aws: {}, group_by: 'c '}}":                     "surrounding spaces",
		"hooks: {h: {undo: x}}":                                      "needs the key run",
		"hooks: {h: {run: x, timeout: 30}}":                          `line 1: hooks.h.timeout: expected a duration with its unit, such as 60s or 10m, got "30"`,
		"clouds:\n  a: {aws: {}, rate_share: \"0.5\"}":               `line 2: clouds.a.rate_share: expected a number without quotes, such as 0.5, got the quoted text "0.5"`,
		"clouds: {a: {aws: {}, ssh: {port: 22.5}}}":                  "line 1: clouds.a.ssh.port: expected a whole number",
		"clouds: {a: {aws: {}, ssh: {usr: u}}}":                      "line 1: clouds.a.ssh.usr: unknown key; the keys here are user, key_file, port,",
		"clouds: {a: {aws: eu-west-1}}":                              `line 1: clouds.a.aws: expected a map, as in {key: value}, got "eu-west-1"`,
		"clouds:\n  a:\n  \u00a0\u00a0aws: {}":                       "line 3: aws: it has a non-breaking",
		"checks: {c: {run: x}, C: {run: y}}":                         "same name",
		"files_dir: files\n---\n---\nclouds: {}":                     "more than one",
		"files_dir: absent":                                          "not a directory",
		"files_dir: files\n---\nclouds: {}":                          "more than one",
	} {
		_, err := loadConfigText(t, text)
		require.ErrorContains(t, err, expectedMessage)
		assert.ErrorContains(t, err, "berth.yaml")
	}
}

func TestGroupSettingsReachTheSimulatedCloudsAndTheDigest(t *testing.T) {
	t.Parallel()
	config, err := loadConfigText(t, "clouds: {AWS: {aws: {}, group_by: Cluster, max_unavailable: 2}, prod: {gce: {}, group_by: shard}}")
	require.NoError(t, err)

	config.SubstituteClouds(worker.DefaultConfig().Clouds)

	policies := config.NewActivities(nil, activities.DefaultTiming()).GroupPolicies
	assert.Equal(t, availability.Policy{Key: "Cluster", MaxUnavailable: 2}, policies["aws"])
	assert.Empty(t, policies["gce"].Key)
	assert.NotContains(t, policies, "prod")
	assert.NotEqual(t, worker.DefaultConfig().ComputeDigest(), config.ComputeDigest())
}
