package guest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var fstabLines = rapid.Custom(func(t *rapid.T) string {
	line := rapid.SampledFrom([]string{"", "", " ", "\t", "#", " # "}).Draw(t, "prefix")
	for _, choices := range [][]string{
		{"UUID=12-ab", `LABEL="a\040b"`, "/dev/vdb", `/a\134b`, "tmpfs", "a#b"},
		{"/data", "/data/", `/my\040data`, `/a\011b`, `/\050x\051`, `/a\9`, "none", "/é"},
		{"ext4", "none", "swap", "auto"},
		{"defaults", "ro,nofail", `context="a,b",noatime`, `subvol=my\040data`},
		{"0", "1", "-1", "x", "#"},
		{"0", "2", "02", "2x", "#"},
		{"# comment", "extra"},
	}[:rapid.IntRange(0, 7).Draw(t, "fieldCount")] {
		line += rapid.SampledFrom(choices).Draw(t, "field") + rapid.SampledFrom([]string{" ", "\t", "  \t "}).Draw(t, "separator")
	}
	if rapid.Bool().Draw(t, "isTrimmed") {
		line = strings.TrimRight(line, " \t")
	}
	return line + rapid.SampledFrom([]string{"", "", "\r"}).Draw(t, "lineEnd")
})

func TestTheParserAgreesWithFindmnt(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("findmnt"); err != nil {
		t.Skip(err)
	}
	type filesystem struct {
		Source, Target, Fstype, Options string
		Freq, Passno                    int
	}
	file := filepath.Join(t.TempDir(), "fstab")
	rapid.Check(t, func(t *rapid.T) {
		lines := append(rapid.SliceOfN(fstabLines, 1, 20).Draw(t, "lines"), "proc /proc proc defaults")
		require.NoError(t, os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
		output, err := exec.Command("findmnt", "--fstab", "--tab-file", file, "--json", "--list", "-o", "SOURCE,TARGET,FSTYPE,OPTIONS,FREQ,PASSNO").Output()
		require.NoError(t, err)
		var expected struct{ Filesystems []filesystem }
		require.NoError(t, json.Unmarshal(output, &expected))

		var actual []filesystem
		for _, text := range lines {
			if line, _ := ParseFstabLine(text); line.IsValid {
				actual = append(actual, filesystem{line.Source, line.Target, line.Type, string(line.Options), line.Dump, line.Pass})
			}
		}

		require.Equal(t, expected.Filesystems, actual)
	})
}

func FuzzParseFstabLine(f *testing.F) {
	f.Add("UUID=1\t/my\\040data  ext4 context=\"a,b\" 0 2\r", "ro,x=a b")
	f.Add("/data /srv none", "bind")
	f.Fuzz(func(t *testing.T, text, options string) {
		expected, isEntry := ParseFstabLine(text)
		if !isEntry || !expected.IsValid || options == "" || strings.Contains(options, "\r") || strings.Count(text, "\r") > 1 {
			return
		}
		expected.Options = Options(options)

		actual, _ := ParseFstabLine(setField(text, optionsField, options))

		assert.Equal(t, expected, actual)
	})
}
