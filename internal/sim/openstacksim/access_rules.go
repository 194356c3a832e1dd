package openstacksim

import (
	"net/http"
	"regexp"
	"strings"
)

// AccessRule admits requests with the application credential. In Path, * and {name} stand for one segment, and ** for any number.
type AccessRule struct {
	Service string `json:"service"`
	Method  string `json:"method"`
	Path    string `json:"path"`
}

// serviceRoots has the path of each service's endpoint, by its type in the catalog.
var serviceRoots = map[string]string{"compute": novaRoot, "volumev3": cinderRoot, "image": glanceRoot, "network": neutronRoot, "orchestration": heatRoot}

var pathWildcard = regexp.MustCompile(`\*\*|\*|\{[^}]*\}`)

// MatchesRequest reports whether the rule admits the request.
func (rule AccessRule) MatchesRequest(r *http.Request) bool {
	if root, exists := serviceRoots[rule.Service]; !exists || rule.Method != r.Method || !strings.HasPrefix(r.URL.Path, root) {
		return false
	}
	pattern := pathWildcard.ReplaceAllStringFunc(rule.Path, func(wildcard string) string {
		if wildcard == "**" {
			return ".*"
		}
		return "[^/]+"
	})
	isMatch, _ := regexp.MatchString("^"+pattern+"$", r.URL.Path)
	return isMatch
}
