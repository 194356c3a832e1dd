package requestflags

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
)

func TestFileIsReadWithTheTextAsTyped(t *testing.T) {
	for fileText, expected := range map[string]string{
		`{"replace": {"health": [{"http": "80\/ready"}, {"tcp": 5432}]}}`:    `{"replace": {"health": [{"http": "80/ready"}, {"tcp": "5432"}]}}`,
		"replace:\n  health:\n  - tcp: 5432\n  keep_old: true":               `{"replace": {"health": [{"tcp": "5432"}], "keep_old": true}}`,
		"replace: {image: 2024-01-01, type: 1.10, userDataFrom: 0755}":       `{"replace": {"image": "2024-01-01", "type": "1.10", "user_data_from": "0755"}}`,
		"servers: [007, 1e3, 0x1F, 12345678901234567890123, .inf]":           `{"servers": ["007", "1e3", "0x1F", "12345678901234567890123", ".inf"]}`,
		"selector: {prod: True, 80: 1_000}\ncanary: 2\ncloud: null":          `{"selector": {"prod": "True", "80": "1_000"}, "canary": 2}`,
		"dry_run: &a true\nselector: {a: *a}":                                `{"dry_run": true, "selector": {"a": "true"}}`,
		"replace: {health: [&a {tcp: 1}, {<<: [*a, {timeout: 0}]}]}":         `{"replace": {"health": [{"tcp": "1"}, {"tcp": "1", "timeout": "0"}]}}`,
		"selector: {a: null, b: no, c: ~, d: 0x10, e: 2027-01-06, null: ''}": `{"selector": {"a": "null", "b": "no", "c": "~", "d": "0x10", "e": "2027-01-06", "null": ""}}`,
		"servers: [null, no, \"“a”\", it’s]":                                 `{"servers": ["null", "no", "“a”", "it’s"]}`,
		`{"canary": 2.0, "max_in_flight": "3", "cloud": null}`:               `{"canary": 2, "max_in_flight": 3}`,
		"{<<: [{cloud: a, canary: 1}, {canary: 2, group_by: g}], cloud: b}":  `{"cloud": "b", "canary": 1, "group_by": "g"}`,
		"---\n---\ncloud: aws\n---\n":                                        `{"cloud": "aws"}`,
	} {
		request := &api.RolloutRequest{}
		_, err := readRequest(strings.NewReader(fileText), request.ProtoReflect())
		require.NoError(t, err, fileText)
		actual, err := api.Marshal(request)
		require.NoError(t, err)
		assert.JSONEq(t, expected, string(actual))
	}
}

func TestABadFileIsRejectedWithItsCause(t *testing.T) {
	for fileText, expectedCause := range map[string]string{
		"cloud: aws\n---\ndry_run: true":          "more than one document",
		"cloud: aws\n---\n---\ndry_run: true":     "more than one document",
		"---\n":                                   "it is empty",
		"dry_run: 1":                              `line 1: dry_run: expected true or false, without quotes, got "1"`,
		"\ncloud: [aws]":                          "line 2: cloud: expected text, got a list",
		"5432: a":                                 "line 1: 5432: unknown key; the keys here are cloud, dry_run,",
		"&a {<<: *a}":                             "line 1: an alias contains itself",
		"replace:\n  health:\n  - port: 1":        "line 3: replace.health[0].port: unknown key; the keys here are http, tcp,",
		"servers: a":                              `line 1: servers: expected a list, as in [a, b], got "a"`,
		"canary: 1.5":                             `line 1: canary: expected a whole number, got "1.5"`,
		"canary: 99999999999":                     "line 1: canary: expected a smaller number",
		"selector:\n  a:":                         "line 2: selector.a: expected text, got no value",
		`{"servers": [null]}`:                     "line 1: servers[0]: expected text, got no value",
		"dry_run: true\ndryRun: false":            "line 2: dryRun: the key is already given at line 1",
		"cloud:\u00a0aws\ncanary: 1":              "line 1: cloud: it has a non-breaking or invisible space (U+00A0)",
		"canary: 1\ncloud:\u00a0aws":              "line 2: cloud: it has a non-breaking or invisible space (U+00A0)",
		"replace:\n\u00a0\u00a0image: i":          "line 2: image: it has a non-breaking",
		"{\n\"cloud\":\u00a0\"aws\"}":             "line 2: cloud: it has a non-breaking",
		"{\n\u00a0 \"cloud\": \"aws\"}":           "line 2: cloud: it has a non-breaking",
		"{\n“cloud”: “aws”}":                      "line 2: cloud: it has a typographic quote",
		"selector: {role: “db”}":                  "line 1: selector.role: it has a typographic quote",
		"replace:\n\timage: i":                    "line 2: image: it is indented with a tab",
		"{\n\"servers\": [\"a\", // old\n\"b\"]}": "line 2: servers: JSON has no comments",
		"```yaml\ncloud: aws\n```":                "line 1: it is a Markdown code fence",
		"/* a */\n{}":                             "line 1: JSON has no comments",
		"{\"cloud\": \"aws\"}\n// a":              "line 2: JSON has no comments",
		"{\n\"cloud\": \"aws\"\n\"canary\": 1}":   "line 3: canary: invalid YAML or JSON at column 1: did not find expected ',' or '}'",
		"canary: 1\ncloud: caf\xe9\n":             "line 2: cloud: it is not valid UTF-8",
	} {
		_, err := readRequest(strings.NewReader(fileText), (&api.RolloutRequest{}).ProtoReflect())
		assert.ErrorContains(t, err, expectedCause, fileText)
	}
}

// The test bounds allocations, which unlike time do not depend on the machine's load. It is not parallel, since they are counted per process.
func TestAFileOfAnyShapeTakesBoundedMemory(t *testing.T) {
	var bomb, manyKeys strings.Builder
	bomb.WriteString("selector: {<<: [&a0 {k: v}")
	for i := range 20 {
		fmt.Fprintf(&bomb, ", &a%d {<<: [%s]}", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	for i := range 20_000 {
		fmt.Fprintf(&manyKeys, "  k%d: v\n", i)
	}
	for _, c := range []struct{ fileText, expectedCause string }{
		{"servers: [&a " + strings.Repeat("x", 120_000) + strings.Repeat(",*a", 40_000) + "]", "with its aliases expanded"},
		{bomb.String() + "]}", "with its aliases expanded"},
		{strings.Repeat("[", 200_000), "nested more than 32 deep"},
		{strings.Repeat("- ", 100_000), "nested more than 32 deep"},
		{"%TAG !a! " + strings.Repeat("x", 120_000) + "\n---\nservers: [" + strings.Repeat("!a!b c,", 18_000) + "]", "line 1: the directive %TAG"},
		{"selector:\n" + strings.Repeat("  k: v\n", 30_000), "line 3: selector.k: the key is already given at line 2"},
		{"selector:\n" + manyKeys.String() + "other: 1", "line 20002: other: unknown key"},
		{"canary: " + strings.Repeat("9", 200_000), "expected a smaller number"},
		{strings.Repeat(" ", 1<<20), "larger than the limit of 262144 bytes"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := readRequest(strings.NewReader(c.fileText), (&api.RolloutRequest{}).ProtoReflect())
		runtime.ReadMemStats(&after)
		require.ErrorContains(t, err, c.expectedCause)
		assert.Less(t, len(err.Error()), 400)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(100<<20), c.expectedCause)
	}
}
