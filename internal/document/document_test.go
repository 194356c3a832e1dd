package document_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/document"
)

const maxBytes = 1 << 20

func decodeMap(text string) (values map[string]string, err error) {
	err = document.Decode([]byte(text), maxBytes, &values)
	return values, err
}

func TestEmptyDocumentsAreIgnored(t *testing.T) {
	for _, text := range []string{"---\na: b", "a: b\n---", "---\n---\na: b\n---\n---\n", "--- # comment\n...\n---\na: b\n...\n"} {
		values, err := decodeMap(text)
		require.NoError(t, err, text)
		assert.Equal(t, map[string]string{"a": "b"}, values, text)
	}
	for _, text := range []string{"", "\ufeff", "---", "# comment\n---\n---\n", "null"} {
		_, err := decodeMap(text)
		assert.ErrorIs(t, err, document.ErrEmpty, text)
	}
}

func TestASecondDocumentIsRejected(t *testing.T) {
	for text, expected := range map[string]string{
		"a: b\n---\nc: d":          "begins at line 2",
		"a: b\n---\n---\nc: d":     "begins at line 3",
		"a: b\n---\n{}":            "begins at line 2",
		"a: b\n---\nc: [":          "after the end of the first",
		"a: b\n...\nc: d":          "begins at line 3",
		`{"a": "b"}` + "\n" + `{}`: "after the end of the first",
	} {
		_, err := decodeMap(text)
		require.ErrorIs(t, err, document.ErrMultiple, text)
		assert.ErrorContains(t, err, expected, text)
	}
}

func TestJSONThatIsNotValidYAMLIsRead(t *testing.T) {
	longKey := strings.Repeat("k", 2000)
	for text, expected := range map[string]map[string]string{
		`{"a\/b": "c\/d\\/"}`:             {"a/b": `c/d\/`},
		`{"a": "\ud83d\ude00"}`:           {"a": "\U0001F600"},
		"{\"a\": \"\x7f\u0085 \u2028 \"}": {"a": "\x7f\u0085 \u2028 "},
		"\t{\n\t\"a\"\n:\t\"b\"\n}\n\t":   {"a": "b"},
		`{"` + longKey + `":1.10}`:        {longKey: "1.10"},
		`{"<<": "a", "b": "\":"}`:         {"<<": "a", "b": `":`},
	} {
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		require.NoError(t, err)
		for _, encoded := range []string{text, "\ufeff" + text, utf16} {
			values, err := decodeMap(encoded)
			require.NoError(t, err, "%q", encoded)
			assert.Equal(t, expected, values)
		}
	}
}

func TestAnyJSONMapRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		expected := rapid.MapOf(rapid.String(), rapid.String()).Draw(t, "map")
		text, err := json.MarshalIndent(expected, "", "\t")
		require.NoError(t, err)
		values, err := decodeMap(strings.ReplaceAll(string(text), "/", `\/`))
		require.NoError(t, err)
		assert.Equal(t, expected, values)
	})
}

func TestErrorsInJSONHaveTheirLine(t *testing.T) {
	var target struct{ A string }
	require.ErrorContains(t, document.Decode([]byte("{\n\"a\": \"\\/\",\n\"b\": 1}"), maxBytes, &target), "line 3: b: unknown key; the keys here are a")
	_, err := decodeMap("{\"a\": \"\\/\",\n\"a\": \"b\"}")
	assert.ErrorContains(t, err, "line 2: a: the key is already given at line 1")
}
