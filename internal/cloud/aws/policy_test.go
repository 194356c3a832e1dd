package aws_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// indirectPermissions are those that EC2 needs from the caller in order to serve other requests.
var indirectPermissions = []string{"iam:PassRole", "kms:CreateGrant", "kms:Decrypt", "kms:GenerateDataKeyWithoutPlaintext", "kms:ReEncrypt*"}

// stringList is a member of a policy's statement, which is a string or a list of them.
type stringList []string

func (l *stringList) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]string)(l))
}

// readDocumentedPolicy returns the resources on which the manual's policy allows each action.
func readDocumentedPolicy(t *testing.T) map[string][]string {
	page, err := os.ReadFile("../../../docs/aws.md")
	require.NoError(t, err)
	_, text, _ := strings.Cut(string(page), "```json")
	text, _, _ = strings.Cut(text, "```")
	var policy struct {
		Statement []struct{ Action, Resource stringList }
	}
	require.NoError(t, json.Unmarshal([]byte(text), &policy))
	resources := map[string][]string{}
	for _, statement := range policy.Statement {
		for _, action := range statement.Action {
			resources[action] = append(resources[action], statement.Resource...)
		}
	}
	return resources
}

// listRequestedActions finds each request by its input type, so that it includes the requests that no test reaches.
func listRequestedActions(t *testing.T) []string {
	inputPattern := regexp.MustCompile(`\b([a-z0-9]+)\.([A-Z]\w+)Input\b`)
	actions := map[string]bool{}
	for _, pattern := range []string{"*.go", "../../guest/ssm/*.go"} {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			for _, match := range inputPattern.FindAllStringSubmatch(string(source), -1) {
				if match[1] != "middleware" {
					actions[strings.Replace(match[1], "elb", "elasticloadbalancing", 1)+":"+match[2]] = true
				}
			}
		}
	}
	delete(actions, "sts:GetCallerIdentity") // It needs no permission.
	return slices.Collect(maps.Keys(actions))
}

func TestTheDocumentedPolicyHasExactlyTheDriversActions(t *testing.T) {
	policy := readDocumentedPolicy(t)

	assert.ElementsMatch(t, append(listRequestedActions(t), indirectPermissions...), slices.Collect(maps.Keys(policy)))
	assert.Contains(t, policy["ec2:StartInstances"], "arn:aws:license-manager:*:*:license-configuration:*")
}
