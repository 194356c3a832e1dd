package activities

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

var (
	userDataChange = plan.LaunchChanges{UserDataFrom: "file"}
	metadataChange = plan.LaunchChanges{MetadataFrom: "file"}
)

func readSpecWithFile(t *testing.T, change plan.LaunchChanges, content string) (cloud.LaunchSpec, error) {
	t.Helper()
	a := &Activities{FilesDir: t.TempDir()}
	require.NoError(t, os.WriteFile(filepath.Join(a.FilesDir, "file"), []byte(content), 0o600))
	return a.readLaunchSpec(change)
}

func assertFileIsRejected(t *testing.T, change plan.LaunchChanges, content, expectedCause string) {
	t.Helper()
	_, err := readSpecWithFile(t, change, content)
	require.ErrorContains(t, err, expectedCause, "%q", content)
	assert.Equal(t, fault.Invalid, fault.CodeOf(err))
	assert.NotContains(t, err.Error(), "SECRET")
}

func encodeUTF16(t *testing.T, endianness unicode.Endianness, text string) string {
	t.Helper()
	encoded, err := unicode.UTF16(endianness, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func TestUserDataInAWindowsTextFormatIsRejected(t *testing.T) {
	t.Parallel()
	for _, header := range []string{"#!/bin/sh", "#cloud-config", "## template: jinja", "#cloud-boothook"} {
		text := header + "\nSECRET\n"
		for content, expectedCause := range map[string]string{
			"\ufeff" + text: "UTF-8 byte-order mark",
			encodeUTF16(t, unicode.LittleEndian, text): "UTF-16 byte-order mark",
			encodeUTF16(t, unicode.BigEndian, text):    "UTF-16 byte-order mark",
			header + "\r\nSECRET\r\n":                  "CRLF (Windows) line endings, first at line 1",
			header + "\r\nSECRET caf\xe9\r\n":          "CRLF (Windows) line endings, first at line 1",
			header + "\rSECRET\r":                      "CR line endings",
			text + "SECRET\r\n":                        "CRLF (Windows) line endings, first at line 3",
		} {
			if header != "#cloud-config" || !strings.HasPrefix(expectedCause, "CRLF") {
				assertFileIsRejected(t, userDataChange, content, expectedCause)
			}
		}
	}
}

func TestACloudConfigMustBeginWithItsHeader(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{"---\n", "# SECRET\n\n", "---\r\n# SECRET\r\n"} {
		assertFileIsRejected(t, userDataChange, prefix+"#cloud-config\nruncmd: [SECRET]\n", "other lines before #cloud-config")
	}
}

func TestOtherUserDataIsPassedUnchanged(t *testing.T) {
	t.Parallel()
	for name, content := range map[string]string{
		"script":                 "#!/bin/sh\nprintf 'a\\r\\n'\n",
		"self-extracting script": "#!/bin/sh\nexit\n\x1f\x8b\x08\x00\r\n",
		"cloud-config with CRLF": "#cloud-config\r\nruncmd: []\r\n",
		"template":               "## template: jinja\n#cloud-config\nruncmd: []\n",
		"gzip":                   "\x1f\x8b\x08\x00\r\n#!",
		"binary":                 "\xff\xfe\x00\xd8\r\n\x01",
		"MIME multipart":         "Content-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n\r\n#!/bin/sh\r\n--b--\r\n",
		"PowerShell":             "\ufeff<powershell>\r\ndir\r\n</powershell>\r\n",
		"UTF-16 PowerShell":      encodeUTF16(t, unicode.LittleEndian, "<powershell>\r\ndir\r\n</powershell>"),
		"batch file":             "<script>\r\ndir\r\n</script>\r\n",
		"cloudbase-init":         "#ps1_sysnative\r\ndir\r\n",
		"Ignition":               "{\r\n\"ignition\": {}\r\n}",
	} {
		spec, err := readSpecWithFile(t, userDataChange, content)
		require.NoError(t, err, name)
		assert.Equal(t, content, string(spec.UserData), name)
	}
}

func TestBadMetadataIsRejectedWithItsCause(t *testing.T) {
	t.Parallel()
	for content, expectedCause := range map[string]string{
		"a: SECRET\n---\nb: SECRET":                  "more than one document",
		"a: b\n---\n---\nb: *SECRET":                 "more than one document",
		"a: [SECRET]":                                "not a YAML or JSON map",
		"---\n":                                      "not a YAML or JSON map",
		`{"user-data": "#!/bin/sh\r\nSECRET"}`:       `"user-data" of metadata_from "file" has CRLF`,
		`{"startup-script": "SECRET\r\n"}`:           `"startup-script" of metadata_from "file" has CRLF`,
		`{"shutdown-script": "\ufeff#!/bin/SECRET"}`: "byte-order mark",
	} {
		assertFileIsRejected(t, metadataChange, content, expectedCause)
	}
}

func TestMetadataKeepsTheTextAsTyped(t *testing.T) {
	t.Parallel()
	for content, expected := range map[string]map[string]string{
		"---\n---\nmode: 0755\nversion: 1.10\n80: True\n---\n": {"mode": "0755", "version": "1.10", "80": "True"},
		`{"url": "http:\/\/a", "version": 1.10}`:               {"url": "http://a", "version": "1.10"},
		// YAML itself turns the file's line endings into LF.
		"startup-script: |\r\n  #!/bin/sh\r\n  true\r\n": {"startup-script": "#!/bin/sh\ntrue\n"},
		`{"windows-startup-script-ps1": "dir\r\n"}`:      {"windows-startup-script-ps1": "dir\r\n"},
	} {
		spec, err := readSpecWithFile(t, metadataChange, content)
		require.NoError(t, err, content)
		assert.Equal(t, expected, spec.Metadata)
	}
}
