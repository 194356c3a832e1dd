package plan

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// EncodeTags returns the record of a replace, as tags.
func (r Record) EncodeTags() cloud.Tags {
	tags := r.EncodeTagsAt(RecordTag)
	if r.Name != "" {
		tags[cloud.OriginalNameTag] = r.Name
	}
	return tags
}

// EncodeTagsAt returns the record as JSON, split into tags named key-0, key-1 and so on. The tag named key has their count.
func (r Record) EncodeTagsAt(key string) cloud.Tags {
	text, _ := json.Marshal(r) // Strings and booleans always encode.
	tags := cloud.Tags{}
	// Spaces and non-ASCII characters are escaped, because a cloud may trim the spaces around a tag's value, or limit its length in bytes.
	for part := range slices.Chunk(escapeNonASCII(text), cloud.MaxTagLength) {
		tags[getPartKey(key, len(tags))] = string(part)
	}
	tags[key] = strconv.Itoa(len(tags))
	return tags
}

// escapeNonASCII escapes all but printable ASCII in compact JSON, where such characters occur only within strings.
func escapeNonASCII(text []byte) (escaped []byte) {
	for _, unit := range utf16.Encode([]rune(string(text))) {
		if unit > ' ' && unit <= '~' {
			escaped = append(escaped, byte(unit))
		} else {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}

// ListRecordKeys returns the tag keys that start with key, sorted. The tag with the count comes first, so
// that an interrupted removal never leaves a count whose parts are missing.
func ListRecordKeys(key string, tagSets ...cloud.Tags) []string {
	var keys []string
	for _, tags := range tagSets {
		keys = slices.AppendSeq(keys, maps.Keys(tags))
	}
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(other string) bool { return !strings.HasPrefix(other, key) })
}

// HasRecord reports whether a replace of the server has begun and not ended.
func HasRecord(server cloud.Server) bool { return server.Tags[RecordTag] != "" }

// ReadRecord returns the record of the server's replace, which is empty if it has none.
func ReadRecord(server cloud.Server) (Record, error) {
	r, ok := readRecordAt(RecordTag, server)
	if !ok && HasRecord(server) {
		return r, fault.Errorf(fault.Conflict, "the record of an unfinished replace of server %s is damaged; %s", server.ID, DropRecordRemediation)
	}
	return r, nil
}

func readRecordAt(key string, server cloud.Server) (r Record, ok bool) {
	parts, _ := strconv.Atoi(server.Tags[key])
	var text strings.Builder
	for i := range min(parts, len(server.Tags)) {
		text.WriteString(server.Tags[getPartKey(key, i)])
	}
	if json.Unmarshal([]byte(text.String()), &r) != nil || r.Token == "" {
		return Record{}, false
	}
	return r, true
}

// DropRecordRemediation is the remediation for a record that berth can neither finish nor roll back.
const DropRecordRemediation = "attach the server's volumes again yourself, then remove its tags that start with " + RecordTag

func getPartKey(key string, i int) string { return key + "-" + strconv.Itoa(i) }
