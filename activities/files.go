package activities

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

// MaxFileBytes limits a file of user data or metadata. It exceeds the limit of every cloud.
const MaxFileBytes = 1 << 20

// readLaunchSpec reads the change's files.
func (a *Activities) readLaunchSpec(change plan.LaunchChanges) (spec cloud.LaunchSpec, err error) {
	spec.Image, spec.Type = change.Image, change.Type
	if change.WithoutUserData {
		spec.UserData = []byte{}
	}
	if change.UserDataFrom != "" {
		if spec.UserData, err = a.readFile("user_data_from", change.UserDataFrom); err != nil {
			return spec, err
		}
		if err := validateUserData(fmt.Sprintf("user_data_from %q", change.UserDataFrom), spec.UserData); err != nil {
			return spec, err
		}
	}
	if change.MetadataFrom != "" {
		spec.Metadata, err = a.readMetadata(change.MetadataFrom)
	}
	return spec, err
}

func (a *Activities) readMetadata(name string) (map[string]string, error) {
	text, err := a.readFile("metadata_from", name)
	if err != nil {
		return nil, err
	}
	var metadata map[string]string
	// The parser's error would quote the file, which may be secret.
	switch err := document.Decode(text, MaxFileBytes, &metadata); {
	case errors.Is(err, document.ErrMultiple):
		return nil, fault.Errorf(fault.Invalid, "metadata_from %q has more than one document, or other text after the end of the first; merge them into one map", name)
	case err != nil || len(metadata) == 0:
		return nil, fault.Errorf(fault.Invalid,
			"metadata_from %q is not a YAML or JSON map of text to text, with each key once; write one `key: value` a line", name)
	}
	for key := range metadata {
		if cloud.IsOwnTag(key) || isBackup(key) {
			return nil, fault.Errorf(fault.Invalid, "metadata_from %q has the key %q, which is reserved for berth; choose another", name, key)
		}
	}
	return metadata, validateMetadataScripts(name, metadata)
}

func (a *Activities) readFile(key, name string) ([]byte, error) {
	if a.FilesDir == "" {
		return nil, fault.Errorf(fault.Unconfigured, "%s needs a directory to read from; set files_dir in the worker's berth.yaml", key)
	}
	content, err := readFileInRoot(a.FilesDir, name)
	switch {
	case err != nil:
		code := fault.Invalid
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			code = fault.Unconfigured
		}
		return nil, fault.Errorf(code, "%s %q cannot be read (%v); name a file inside the worker's files_dir", key, name, err)
	case len(content) == 0:
		return nil, fault.Errorf(fault.Invalid, "%s %q is empty; fill it, or leave the key out", key, name)
	case len(content) > MaxFileBytes:
		return nil, fault.Errorf(fault.Invalid, "%s %q is over the limit of %d bytes; shorten it", key, name, MaxFileBytes)
	}
	return content, nil
}

// readFileInRoot reads a file in dir, and rejects a path or symbolic link that leads outside dir.
func readFileInRoot(dir, name string) ([]byte, error) {
	file, err := os.OpenInRoot(dir, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, MaxFileBytes+1))
}

// computeDigest lets a repeated request be recognised from a tag. It is salted and
// slow, since the files may hold a password and tags are widely readable.
func computeDigest(spec cloud.LaunchSpec, salt string) (string, error) {
	const iterations, length = 20_000, 16
	content, err := json.Marshal(struct {
		Image    string            `json:"image"`
		Type     string            `json:"type"`
		UserData []byte            `json:"user_data"`
		Metadata map[string]string `json:"metadata"`
	}{spec.Image, spec.Type, spec.UserData, spec.Metadata})
	if err != nil {
		return "", err
	}
	sum, err := pbkdf2.Key(sha256.New, string(content), []byte(cloud.TagPrefix+salt), iterations, length)
	return hex.EncodeToString(sum), err
}
