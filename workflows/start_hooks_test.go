package workflows_test

import (
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
)

func withStartHooks(s *berthtest.Settings) {
	const arguments = ` "$BERTH_OLD_SERVER" "$BERTH_NEW_SERVER" "$BERTH_OLD_ADDRESS" "$BERTH_NEW_ADDRESS" "$BERTH_NEW_ADDRESSES"`
	s.Hooks = map[string]activities.Hook{
		"dns":  {Run: "printf '%s\\n' run" + arguments, Undo: "printf '%s\\n' undo" + arguments},
		"fail": {Run: "false"},
	}
}

// hookRun is one run of the hook dns, with the variables that it has printed.
type hookRun struct {
	serverID, command, oldID, newID, oldAddress, newAddress, newAddresses string
}

// recordHookRuns executes each hook in a shell. succeeds can make a run fail.
func recordHookRuns(t *testing.T, r *testEnv, succeeds func(hookRun) bool) (listRuns func() []hookRun) {
	var mutex sync.Mutex
	var runs []hookRun
	r.Guests.OnCommand(func(serverID, words string) bool {
		// The words are the runner's arguments, of which the second is the command.
		output, err := exec.CommandContext(t.Context(), "sh", "-c", "set -- "+words+"\neval \"$2\"").Output()
		if err != nil {
			return false
		}
		lines := strings.Split(string(output), "\n")
		run := hookRun{serverID, lines[0], lines[1], lines[2], lines[3], lines[4], lines[5]}
		mutex.Lock()
		defer mutex.Unlock()
		runs = append(runs, run)
		return succeeds(run)
	})
	return func() []hookRun {
		mutex.Lock()
		defer mutex.Unlock()
		return runs
	}
}

func TestAfterStart_TheHookGetsBothServersOnceTheAddressesHaveMoved(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		old, _ := addDatabase(r)
		address, request := r.AddAddress(old), newGuestReplaceRequest(r, old)
		request.AfterStart = []string{"dns"}
		listRuns := recordHookRuns(t, r, func(hookRun) bool { return true })

		result := r.Run(request)

		require.Len(t, listRuns(), 1)
		run, addresses := listRuns()[0], result.GetAddresses()
		require.Contains(t, addresses, address)
		assert.Equal(t, hookRun{result.GetServer(), "run", old, result.GetServer(), run.oldAddress, addresses[0], strings.Join(addresses, " ")}, run)
		assert.NotEmpty(t, run.oldAddress)
	}, berthtest.WithGuests, withStartHooks)
}

func TestAfterStart_TheUndoRunsOnTheOldServerOnlyIfItFailsOnTheNewOne(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, failsOnNew := range map[string]bool{"it succeeds": false, "it fails": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
				old, volume := addDatabase(r)
				request := newGuestReplaceRequest(r, old)
				request.AfterStart = []string{"dns", "fail"}
				listRuns := recordHookRuns(t, r, func(run hookRun) bool { return !failsOnNew || run.command == "run" || run.serverID == old })

				assert.Contains(t, r.RequireFailure(r.StartOperation(request), api.RolledBack), "The hook fail has no undo")

				require.NotEmpty(t, listRuns())
				undo := listRuns()[0]
				undo.command = "undo"
				expected := []hookRun{listRuns()[0], undo}
				if undo.serverID = old; failsOnNew {
					expected = append(expected, undo)
				}
				assert.Equal(t, expected, listRuns())
				assertServing(t, r, old, volume)
			}, berthtest.WithGuests, withStartHooks)
		})
	}
}

func TestAfterStart_NothingIsUndoneIfTheHookHasNotBegun(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "gce", berthtest.WithGuests, withStartHooks, func(s *berthtest.Settings) { s.Checks = map[string]activities.Check{"down": {Run: "false"}} })
	old, _ := addDatabase(r)
	request := newGuestReplaceRequest(r, old)
	request.AfterStart, request.Health = []string{"dns"}, []*api.HealthCheck{{Name: "down", Timeout: "1s"}}
	listRuns := recordHookRuns(t, r, func(hookRun) bool { return true })

	r.RequireFailure(r.StartOperation(request), api.RolledBack)

	assert.Empty(t, listRuns())
}
