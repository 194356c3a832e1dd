package workflows_test

import (
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
)

func withCommands(s *berthtest.Settings) {
	s.Checks = map[string]activities.Check{"up": {Run: "do-check"}}
	s.Hooks = map[string]activities.Hook{"drain": {Run: "do-drain", Undo: "do-undrain"}}
}

func newCheckedReplaceRequest(r *testEnv, server string) *api.ReplaceInstanceRequest {
	request := r.ReplaceRequest(server)
	request.BeforeStop, request.Health = []string{"Drain"}, []*api.HealthCheck{{Name: "up", Timeout: "1s"}}
	return request
}

func TestHooksAndChecks(t *testing.T) {
	t.Parallel()
	for failing, expected := range map[string][]string{
		"nothing":  {"do-drain on the old", "do-check on the new"},
		"do-check": {"do-drain on the old", "do-check on the new", "do-undrain on the old"},
		"do-drain": {"do-drain on the old", "do-undrain on the old"},
	} {
		t.Run(failing+" fails", func(t *testing.T) {
			t.Parallel()
			berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
				old, volume := addDatabase(r)
				address, request := r.AddAddress(old), newCheckedReplaceRequest(r, old)
				request.Services = services
				var mu sync.Mutex
				var ran []string
				r.Guests.OnCommand(func(server, line string) bool {
					mu.Lock()
					defer mu.Unlock()
					assertServing(t, r, server, volume)
					if server == old || !r.Features.MovesPrimaryAddress {
						assert.Equal(t, old, r.GetAddressServerID(address))
					} else {
						// The public address has lost the private one that it led to.
						assert.Empty(t, r.GetAddressServerID(address))
					}
					command := regexp.MustCompile(`do-\w+`).FindString(line)
					if run := command + " on the " + map[bool]string{true: "old", false: "new"}[server == old]; len(ran) == 0 || ran[len(ran)-1] != run {
						ran = append(ran, run)
					}
					return command != failing
				})

				if failing == "nothing" {
					assertServing(t, r, r.Run(request).GetServer(), volume)
				} else {
					operation := r.StartOperation(request)
					assert.Contains(t, r.RequireFailure(operation, api.RolledBack), "status 1: its output is in the worker's log")
					assert.NotContains(t, formatHistory(t, r, operation.ID), "it is not so")
					r.AssertUntouched(old, volume)
					assertServing(t, r, old, volume)
				}
				assert.Equal(t, expected, ran)
			}, berthtest.WithGuests, withCommands)
		})
	}
}

func TestCommandsThatCouldNotRunAreRefused(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws", withCommands)
	request := newCheckedReplaceRequest(r, r.AddRunningServer("db"))
	assert.Contains(t, r.RequireRefusal(request, api.InvalidRequest), "no channel")

	request.BeforeStop = []string{"reboot"}
	assert.Contains(t, r.RequireRefusal(request, api.InvalidRequest), `no hook "reboot"; under hooks it has: drain`)
}

func formatHistory(t *testing.T, r *testEnv, operationID string) string {
	t.Helper()
	var text strings.Builder
	for events := r.Client.Temporal.GetWorkflowHistory(r.Context(), operationID, "", false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		require.NoError(t, err)
		text.WriteString(event.String())
	}
	return text.String()
}

func TestIncludeOutputPutsACommandsOutputInTheFailure(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("it rolls two replaces back")
	}
	r := berthtest.New(t, "aws", berthtest.WithGuests, func(s *berthtest.Settings) {
		s.Checks = map[string]activities.Check{"up": {Run: "do-check", IncludeOutput: true}}
		s.Hooks = map[string]activities.Hook{"drain": {Run: "do-drain", IncludeOutput: true}}
	})
	server, _ := addDatabase(r)
	for _, failing := range []string{"do-drain", "do-check"} {
		r.Guests.OnCommand(func(_, line string) bool { return !strings.Contains(line, failing) })
		request := newCheckedReplaceRequest(r, server)
		request.Services = services

		assert.Contains(t, r.RequireFailure(r.StartOperation(request), api.RolledBack), "status 1: it is not so")
	}
}
