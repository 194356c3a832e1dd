package openstack

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"go.yaml.in/yaml/v4"
)

func readLoginFile(name string) (loginSettings, error) {
	l, err := parseClouds("entry "+name+" of clouds.yaml", clouds.WithCloudName(name))
	// The clouds.yaml that Horizon generates has no password.
	if l.auth.ApplicationCredentialSecret == "" && l.auth.TokenID == "" {
		l.auth.Password = cmp.Or(l.auth.Password, os.Getenv("OS_PASSWORD"))
	}
	if err == nil && l.endpoint.Region == "" {
		l.endpoint.Region = readFirstRegion(name)
	}
	return l, err
}

// parseWithOptionalProfile is clouds.Parse for an entry whose vendor profile may be one that only the openstack
// command has built in. The SDK then fails for want of a clouds-public.yaml, although the entry may be complete.
func (l *loginSettings) parseWithOptionalProfile(options ...clouds.ParseOption) (err error) {
	l.auth, l.endpoint, l.tls, err = clouds.Parse(options...)
	if _, isMissing := errors.AsType[clouds.ErrFileNotFound](err); isMissing && strings.HasPrefix(err.Error(), "clouds-public.yaml") {
		l.source += ", whose profile is in no clouds-public.yaml"
		l.auth, l.endpoint, l.tls, err = clouds.Parse(append(options, clouds.WithCloudsPublicYAML(strings.NewReader("public-clouds: {}")))...)
	}
	return err
}

// readFirstRegion returns the first of the entry's regions, which is the openstack command's
// default, or "". The SDK ignores that list, and does not say which file it has read.
func readFirstRegion(name string) string {
	paths := []string{os.Getenv("OS_CLIENT_CONFIG_FILE")}
	if paths[0] == "" {
		home, _ := os.UserHomeDir() // Without a home directory, the SDK has failed already.
		userDirectory := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config"))
		paths = []string{"clouds.yaml", filepath.Join(userDirectory, "openstack", "clouds.yaml"), "/etc/openstack/clouds.yaml"}
	}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			continue
		}
		var file struct {
			Clouds map[string]struct{ Regions []clouds.Region }
		}
		if yaml.Unmarshal(content, &file) != nil || len(file.Clouds[name].Regions) == 0 {
			return ""
		}
		return file.Clouds[name].Regions[0].Name
	}
	return ""
}
