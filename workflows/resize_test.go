package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/starter"
)

func newCheckedResizeRequest(r *testEnv, server string) *api.ReplaceInstanceRequest {
	request := r.ResizeRequest(server)
	request.Services, request.Health = services, []*api.HealthCheck{{Tcp: "5432", Timeout: "1s"}}
	return request
}

// assertType checks that the server differs from the original in nothing but its type, and that no resize is unconfirmed.
func assertType(t *testing.T, r *testEnv, original sim.Server, expected string) {
	t.Helper()
	current := r.GetServer(original.ID)
	assert.Equal(t, expected, current.Type)
	assert.Empty(t, current.UnconfirmedResizeFrom)
	assert.Equal(t, original.RootAttachment(), current.RootAttachment())
	assert.Equal(t, original.State, current.State)
	assert.Equal(t, []string{original.ID}, r.ListLiveServers())
}

func TestResize_AnUnhealthyServerGetsItsOldTypeBackAndAHealthyOneKeepsTheNew(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, server, volume string) {
		address, original, request := r.AddAddress(server), r.GetServer(server), newCheckedResizeRequest(r, server)
		r.Guests.OnCommand(func(string, string) bool {
			assert.Equal(t, r.Rules().ConfirmsResizes, r.GetServer(server).UnconfirmedResizeFrom != "", "unconfirmed during the health check")
			return false
		})
		r.RequireFailure(r.StartOperation(request), api.RolledBack)
		assertType(t, r, original, original.Type)
		assertServing(t, r, server, volume)

		r.Guests.OnCommand(func(string, string) bool { return true })
		result := r.Run(request)
		assertType(t, r, original, r.Rules().OtherType)
		assertServing(t, r, server, volume)
		r.AssertUntouched(server, volume)
		assert.Equal(t, server, result.GetServer())
		assert.Contains(t, result.GetAddresses(), address)
		assert.Empty(t, r.Run(request).GetSteps())
	})
}

func TestResize_NeedsNoChannelAndIsRolledBackIfTheServerDoesNotStart(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		server := r.AddRunningServer("db")
		volume, original := r.AddMountedVolumes(server, 1)[0], r.GetServer(server)
		if r.Rules().ConfirmsResizes {
			r.InjectFault(newSingleFault(sim.OpResize, sim.Revert))
		} else {
			r.InjectFault(newSingleFault(sim.OpStart, sim.Revert))
		}

		r.RequireFailure(r.StartOperation(r.ResizeRequest(server)), api.RolledBack)
		assertType(t, r, original, original.Type)

		r.Run(r.ResizeRequest(server))
		assertType(t, r, original, r.Rules().OtherType)
		r.AssertUntouched(server, volume)
	})
}

func TestResize_AStoppedServerIsNeverStarted(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		original := r.GetServer(r.AddServer(sim.Server{Name: "db", State: sim.Stopped}))

		r.Run(r.ResizeRequest(original.ID))

		assertType(t, r, original, r.Rules().OtherType)
		assert.Zero(t, r.CountChanges(sim.OpStart))
	}, berthtest.WithGuests)
}

func TestResize_ResumesAfterATerminationInEitherDirection(t *testing.T) {
	for name, isHealthy := range map[string]bool{"forward": true, "rollback": false} {
		t.Run(name, func(t *testing.T) {
			runWithDatabase(t, func(t *testing.T, r *testEnv, server, volume string) {
				original, request := r.GetServer(server), newCheckedResizeRequest(r, server)
				r.StartAndIntercept(request, sim.OpResize, func(o *starter.Operation) { r.TerminateWorkflow(o.ID) })
				r.Guests.OnCommand(func(string, string) bool { return isHealthy })

				if isHealthy {
					r.Run(request)
					assertType(t, r, original, r.Rules().OtherType)
				} else {
					r.RequireFailure(r.StartOperation(request), api.RolledBack)
					assertType(t, r, original, original.Type)
				}
				assertServing(t, r, server, volume)
				r.AssertUntouched(server, volume)
			})
		})
	}
}

func TestResize_WithANewImageChangesBothOrNeither(t *testing.T) {
	runWithSwappableRoot(t, func(t *testing.T, r *testEnv, server, volume string) {
		oldType, request := r.GetServer(server).Type, newInPlaceRequest(r, server)
		request.Type = r.Rules().OtherType
		r.Guests.OnCommand(func(string, string) bool { return false })
		r.RequireFailure(r.StartOperation(request), api.RolledBack)
		assertOldRoot(t, r, server)
		require.Equal(t, oldType, r.GetServer(server).Type)
		assertServing(t, r, server, volume)

		r.Guests.OnCommand(func(string, string) bool { return true })
		r.Run(request)
		current := r.GetServer(server)
		assert.Equal(t, []string{request.GetImage(), request.GetType()}, []string{current.Image, current.Type})
		assertServing(t, r, server, volume)
	})
}

func TestResize_ALaunchForANewTypeNeedsConsentToLoseTheRootDisk(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	request := r.ResizeRequest(r.AddRunningServer("db"))
	request.Strategy = api.StrategyCold
	assert.Contains(t, r.RequireRefusal(request, api.Conflict), "put root_disk in allow_loss")

	request.AllowLoss = []string{" Root_Disk"}
	result := r.Run(request)

	assert.NotEqual(t, request.GetServer(), result.GetServer())
	assert.Contains(t, berthtest.JoinWarnings(result), "the files on the root disk")
}
