package plan_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
)

func newServerNamedDB(id, predecessorID string, state cloud.ServerState, volumeCount int) cloud.Server {
	server := cloud.Server{ID: id, Name: "db", State: state, Attachments: make([]cloud.Attachment, volumeCount), Tags: cloud.Tags{}}
	if predecessorID != "" {
		server.Tags = cloud.Tags{plan.ReplacesTag: predecessorID, plan.LaunchTag: "token"}
	}
	return server
}

func TestListLateLaunchesOffersNoServerForDeletionThatMayBeInUse(t *testing.T) {
	t.Parallel()
	recorded, kept, renamed := newServerNamedDB("old", "", cloud.Running, 1), newServerNamedDB("old", "", cloud.Stopped, 0), newServerNamedDB("a", "old", cloud.Running, 0)
	recorded.Tags[plan.RecordTag], kept.Tags[plan.ReplacedByTag], renamed.Name = "1", "a", "copy"
	a, b := newServerNamedDB("a", "old", cloud.Running, 0), newServerNamedDB("b", "old", cloud.Running, 0)
	for name, test := range map[string]struct {
		servers []cloud.Server
		// expected says for each reported server whether it has a command.
		expected map[string]bool
	}{
		"rolled back":                   {[]cloud.Server{newServerNamedDB("old", "", cloud.Running, 0), a}, map[string]bool{"a": true}},
		"only the launched one runs":    {[]cloud.Server{newServerNamedDB("old", "", cloud.Stopped, 0), a}, map[string]bool{"a": false}},
		"the launched one has the data": {[]cloud.Server{newServerNamedDB("old", "", cloud.Running, 0), newServerNamedDB("a", "old", cloud.Running, 1)}, map[string]bool{"a": false}},
		"the tag names the successor":   {[]cloud.Server{kept, a, b}, map[string]bool{"b": true}},
		"volumes show the successor":    {[]cloud.Server{newServerNamedDB("a", "old", cloud.Running, 1), b}, map[string]bool{"b": true}},
		"nothing shows the successor":   {[]cloud.Server{a, b}, map[string]bool{"a": false, "b": false}},
		"the replace is unfinished":     {[]cloud.Server{recorded, a, b}, map[string]bool{}},
		"successors of two servers":     {[]cloud.Server{a, newServerNamedDB("b", "other", cloud.Running, 1)}, map[string]bool{}},
		"a clone with another name":     {[]cloud.Server{newServerNamedDB("old", "", cloud.Running, 1), renamed}, map[string]bool{}},
	} {
		actual := map[string]bool{}
		for _, unfinished := range plan.ListLateLaunches("aws", test.servers) {
			actual[unfinished.GetServer()] = unfinished.GetCommand() != ""
		}
		assert.Equal(t, test.expected, actual, name)
	}
}

func TestTheCommandForALateLaunchKeepsItsArgumentsAsText(t *testing.T) {
	t.Parallel()
	const id = `it's $(echo a) "b"; c`
	unfinished := plan.ListLateLaunches("my cloud", []cloud.Server{newServerNamedDB("old", "", cloud.Running, 1), newServerNamedDB(id, "old", cloud.Running, 0)})
	require.Len(t, unfinished, 1)
	output, err := exec.CommandContext(t.Context(), "sh", "-c", `berth() { printf '%s|' "$@"; }; `+unfinished[0].GetCommand()).Output()
	require.NoError(t, err)
	assert.Equal(t, "destroy|--cloud|my cloud|--server|"+id+"|", string(output))
}
