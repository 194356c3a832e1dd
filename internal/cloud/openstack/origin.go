package openstack

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
)

const maxDescriptionLength = 255

var originSuffixPattern = regexp.MustCompile(` ?\[berth [0-9a-f]{8}\]$`)

// formatOriginSuffix returns the suffix of a launched server's description. Apart from metadata and tags, that is the only field that
// a launch can set and a project member can read. The hash includes the creator, so it does not match on another user's copy.
func formatOriginSuffix(token, userID string) string {
	return "[berth " + apiclient.HashParts(8, token, userID) + "]"
}

// recordOrigin gives the new server the old one's description and, if that leaves room, the evidence for getOrigin.
func (b *launchBuilder) recordOrigin(userID string) {
	b.description = originSuffixPattern.ReplaceAllString(b.old.Description, "")
	token := b.metadata[cloud.LaunchTag]
	extended := strings.TrimPrefix(b.description+" "+formatOriginSuffix(token, userID), " ")
	if token != "" && utf8.RuneCountInString(extended) <= maxDescriptionLength {
		b.description, b.metadata[cloud.OriginTag] = extended, "description"
	}
}

func (s novaServer) getOrigin() cloud.Origin {
	switch {
	case strings.Contains(s.Description, formatOriginSuffix(s.Metadata[cloud.LaunchTag], s.UserID)):
		return cloud.OriginLaunch
	case s.Metadata[cloud.OriginTag] != "":
		return cloud.OriginClone
	}
	return cloud.OriginUnknown
}

// getUserID returns the user of the current token, whom Nova records as the creator of a server.
func getUserID(provider *gophercloud.ProviderClient) string {
	result, ok := provider.GetAuthResult().(interface {
		ExtractUser() (*tokens.User, error)
	})
	if !ok {
		return ""
	}
	user, err := result.ExtractUser()
	if err != nil || user == nil {
		return ""
	}
	return user.ID
}
