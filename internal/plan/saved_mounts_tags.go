package plan

import (
	"bytes"
	"compress/zlib"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
)

// MountsTag starts the keys of the tags that hold a server's SavedMounts. They outlive any workflow, so every later version must read them.
//
// The values of MountsTag-0, MountsTag-1 and so on join to "DIGEST.PAYLOAD.", where PAYLOAD is the JSON, compressed with zlib and in base64url.
// The digest makes the first tag change whenever any does, so that the ledger needs to track no other.
// The final period lets a shorter record overwrite a longer one in a single request.
const MountsTag = cloud.TagPrefix + "mounts"

const mountsSeparator = "."

// EncodeTags returns the record compressed, because it is permanent and some clouds allow a server only 50 tags. A record without Volumes has no tags.
func (s SavedMounts) EncodeTags() cloud.Tags {
	if len(s.Volumes) == 0 {
		return nil
	}
	var compressed bytes.Buffer
	writer := zlib.NewWriter(&compressed)
	// Plain data always encodes, and a buffer accepts every write.
	_ = json.NewEncoder(writer).Encode(s)
	_ = writer.Close()
	payload, tags := base64.RawURLEncoding.EncodeToString(compressed.Bytes()), cloud.Tags{}
	for part := range slices.Chunk([]byte(hashPayload(payload)+mountsSeparator+payload+mountsSeparator), cloud.MaxTagLength) {
		tags[getPartKey(MountsTag, len(tags))] = string(part)
	}
	return tags
}

func hashPayload(payload string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(payload))) }

// ReadSavedMounts returns the server's record, which is empty if it has none or a damaged one.
func ReadSavedMounts(server cloud.Server) (saved SavedMounts) {
	const maxDecodedBytes = 1 << 20
	var text strings.Builder
	for index := range len(server.Tags) {
		text.WriteString(server.Tags[getPartKey(MountsTag, index)])
	}
	digest, rest, _ := strings.Cut(text.String(), mountsSeparator)
	payload, _, _ := strings.Cut(rest, mountsSeparator)
	reader, err := zlib.NewReader(base64.NewDecoder(base64.RawURLEncoding, strings.NewReader(payload)))
	if err != nil || digest != hashPayload(payload) || json.NewDecoder(io.LimitReader(reader, maxDecodedBytes)).Decode(&saved) != nil {
		return SavedMounts{}
	}
	// Anyone with access to the cloud can write tags, and no record may ask for a format.
	return saved.SelectVolumes(saved.Volumes)
}

// MountsEdit is the change to a server's tags that a SaveMounts needs. Both Set and Remove are empty if there is none.
type MountsEdit struct {
	Set    cloud.Tags `json:"set,omitempty"`
	Remove []string   `json:"remove,omitempty"`
	// OutdatedKeys are all the tags of the present record, if that is wrong about a volume without this change.
	OutdatedKeys []string `json:"outdated_keys,omitempty"`
}

// ComputeEdit returns the change that merges the action into the server's record.
func (a SaveMounts) ComputeEdit(server cloud.Server) (edit MountsEdit) {
	present, keys := ReadSavedMounts(server), ListRecordKeys(MountsTag, server.Tags)
	merged := present.Merge(a.Update, a.RemovedVolumes).EncodeTags()
	// The present record is encoded again, because another release may have compressed the same content differently.
	if server.IsDeleted() || maps.Equal(merged, present.EncodeTags()) && (len(merged) > 0 || len(keys) == 0) {
		return MountsEdit{}
	}
	edit = MountsEdit{Set: merged, Remove: cloud.FilterSlice(keys, func(key string) bool { return merged[key] == "" })}
	if len(present.selectListed(slices.Concat(a.Update.Volumes, a.RemovedVolumes))) > 0 {
		edit.OutdatedKeys = keys
	}
	return edit
}
