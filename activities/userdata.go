package activities

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/berth/berth/internal/fault"
)

// cloudInitHeaders begin the text formats that cloud-init recognises by their first bytes. Compressed
// data, MIME multipart and the Windows formats have none of them, and so are not checked.
var cloudInitHeaders = []string{"#!", "#cloud-config", "#cloud-boothook", "#include", "#part-handler", "## template:"}

// misplacedHeader matches a cloud-config whose header comes after comments or a YAML document marker.
var misplacedHeader = regexp.MustCompile(`^((---|#).*\n\s*)+#cloud-config\s*\n`)

// validateUserData rejects a script or cloud-config that was saved in a Windows text format, or whose header is not its first line.
// The source names the data in the error, which never quotes the data, since that may be secret.
func validateUserData(source string, data []byte) error {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // The decoders replace invalid input, and do not fail.
	start := strings.ToLower(string(bytes.TrimSpace(text)))
	switch {
	case strings.HasPrefix(start, "#cloud-config"):
		// It is YAML, which allows CRLF.
		return validateScript(source, bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")))
	case slices.ContainsFunc(cloudInitHeaders, func(header string) bool { return strings.HasPrefix(start, header) }):
		return validateScript(source, data)
	case misplacedHeader.MatchString(start):
		return fault.Errorf(fault.Invalid, "%s has other lines before #cloud-config, so cloud-init would ignore it; make #cloud-config the first line", source)
	}
	return nil
}

// validateScript rejects a byte-order mark and line endings other than LF.
func validateScript(source string, script []byte) error {
	const remediation = "save it as UTF-8 without a byte-order mark, with LF line endings"
	for encoding, marks := range map[string][]string{"UTF-8": {"\xef\xbb\xbf"}, "UTF-16": {"\xff\xfe", "\xfe\xff"}} {
		if slices.ContainsFunc(marks, func(mark string) bool { return bytes.HasPrefix(script, []byte(mark)) }) {
			return fault.Errorf(fault.Invalid, "%s begins with a %s byte-order mark, so the server would not run it; %s", source, encoding, remediation)
		}
	}
	if firstLine, _, _ := bytes.Cut(script, []byte("\n")); bytes.Contains(bytes.TrimSuffix(firstLine, []byte("\r")), []byte("\r")) {
		return fault.Errorf(fault.Invalid, "%s has CR line endings, with which a script does not run on Linux; %s", source, remediation)
	}
	before, _, hasCRLF := bytes.Cut(script, []byte("\r\n"))
	lineNumber := bytes.Count(before, []byte("\n")) + 1
	// A self-extracting script ends with a binary payload, in which any bytes may occur.
	isBinary := !utf8.Valid(script) || bytes.Contains(script, []byte{0})
	if hasCRLF && (lineNumber == 1 || !isBinary) {
		return fault.Errorf(fault.Invalid, "%s has CRLF (Windows) line endings, first at line %d, with which a script does not run on Linux; %s", source, lineNumber, remediation)
	}
	return nil
}

// validateMetadataScripts checks the metadata keys through which GCE passes user data and scripts to a Linux guest.
func validateMetadataScripts(fileName string, metadata map[string]string) error {
	describeKey := func(key string) string { return fmt.Sprintf("the key %q of metadata_from %q", key, fileName) }
	// The guest agent runs these two with a shell, even if they have no #! line.
	for _, key := range []string{"startup-script", "shutdown-script"} {
		if err := validateScript(describeKey(key), []byte(metadata[key])); err != nil {
			return err
		}
	}
	return validateUserData(describeKey("user-data"), []byte(metadata["user-data"]))
}
