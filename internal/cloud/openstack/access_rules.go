package openstack

import (
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
)

// accessRule admits requests with an application credential. A credential that has any admits no other request.
type accessRule struct{ Service, Method, Path string }

func getAccessRules(provider *gophercloud.ProviderClient) []accessRule {
	result, ok := provider.GetAuthResult().(tokens.CreateResult)
	var token struct {
		Credential struct {
			Rules []accessRule `json:"access_rules"`
		} `json:"application_credential"`
	}
	if !ok || result.ExtractInto(&token) != nil {
		return nil
	}
	return token.Credential.Rules
}

// mayAdmit reports whether the rule can match the request, in whose path * is an ID that is not known yet.
// A proxy may remove the start of the path before the service sees it, so the rule needs to match only its end.
func (r accessRule) mayAdmit(serviceTypes []string, method, path string) bool {
	if r.Method != method || !slices.Contains(serviceTypes, r.Service) {
		return false
	}
	pattern, segments := strings.Split(strings.TrimPrefix(r.Path, "/"), "/"), strings.Split(strings.TrimPrefix(path, "/"), "/")
	for start := range segments {
		if mayMatchSegments(pattern, segments[start:]) {
			return true
		}
	}
	return false
}

// mayMatchSegments applies Keystone's wildcards: * and {name} stand for one segment, and ** for any number.
func mayMatchSegments(pattern, segments []string) bool {
	if len(pattern) == 0 || len(segments) == 0 {
		return len(pattern) == len(segments)
	}
	if strings.Contains(pattern[0], "**") && mayMatchSegments(pattern, segments[1:]) {
		return true
	}
	isMatch := pattern[0] == segments[0] || segments[0] == "*" || strings.ContainsAny(pattern[0], "*{")
	return isMatch && mayMatchSegments(pattern[1:], segments[1:])
}
