package openstack

import (
	"context"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

const maxMetadataLength = 255

var metadataKey = regexp.MustCompile(`^[a-zA-Z0-9_:. -]{1,255}$`)

type metadataBody struct {
	Metadata cloud.Tags `json:"metadata"`
}

// GetTags implements cloud.Driver.
func (d *Driver) GetTags(ctx context.Context, serverID string) (map[string]string, error) {
	s, err := d.getNovaServer(ctx, serverID)
	return s.Metadata, err
}

// SetTags implements cloud.Driver.
func (d *Driver) SetTags(ctx context.Context, serverID string, tags cloud.Tags) error {
	if len(tags) == 0 {
		return nil
	}
	return d.nova.sendRequest(ctx, request{
		method: http.MethodPost, path: joinPath("servers", serverID, "metadata"), body: metadataBody{tags}, secrets: slices.Collect(maps.Values(selectUserMetadata(tags))),
	})
}

// RemoveTags implements cloud.Driver.
func (d *Driver) RemoveTags(ctx context.Context, serverID string, keys []string) error {
	if slices.Contains(keys, cloud.ReimagedTag) {
		if err := d.recordActualImage(ctx, serverID); err != nil {
			return err
		}
	}
	for _, key := range keys {
		err := d.nova.sendRequest(ctx, request{method: http.MethodDelete, path: joinPath("servers", serverID, "metadata", key)})
		if err != nil && !strings.Contains(err.Error(), "Metadata item was not found") {
			return err
		}
	}
	return nil
}

// selectUserMetadata returns a copy of the metadata that users own.
func selectUserMetadata(metadata map[string]string) map[string]string {
	userMetadata := map[string]string{}
	for key, value := range metadata {
		if !cloud.IsOwnTag(key) {
			userMetadata[key] = value
		}
	}
	return userMetadata
}

// buildSuccessorMetadata merges the old server's user metadata with the spec's, and validates the result. Nova's
// own validation would come only after the volumes have been detached from the old server.
func buildSuccessorMetadata(old novaServer, spec cloud.LaunchSpec) (map[string]string, error) {
	metadata := selectUserMetadata(old.Metadata)
	maps.Copy(metadata, selectUserMetadata(spec.Metadata))
	maps.Copy(metadata, spec.Tags)
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		if !metadataKey.MatchString(key) {
			return nil, fault.Errorf(fault.Invalid,
				"a metadata key is invalid for Nova; use up to %d letters, digits, spaces and _:.-", maxMetadataLength)
		}
		if utf8.RuneCountInString(metadata[key]) > maxMetadataLength {
			return nil, fault.Errorf(fault.Invalid,
				"the value of metadata key %q is longer than Nova's %d characters", key, maxMetadataLength)
		}
	}
	return metadata, nil
}
