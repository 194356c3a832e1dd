package workflows_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/guestsim"
	"github.com/berth/berth/starter"
)

func newGuestReplaceRequest(r *testEnv, server string) *api.ReplaceInstanceRequest {
	request := r.ReplaceRequest(server)
	request.Services = services
	return request
}

func TestReplaceRestoresTheMountsUnasked(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, old, volume string) {
		r.Guests.SetDisk(volume, guestsim.Disk{})

		result := r.Run(r.ReplaceRequest(old))

		assertServing(t, r, result.GetServer(), volume)
		assert.Equal(t, []string{result.GetServer()}, r.ListLiveServers())
	})
}

func TestReplaceThroughTheGuestRollsBackToAServingServer(t *testing.T) {
	skipIfShort(t)
	for _, fault := range []sim.Fault{
		newSingleFault(sim.OpSnapshot, sim.Deny), newSingleFault(sim.OpDetach, sim.Deny), newSingleFault(sim.OpStop, sim.Deny),
		newPermanentFault(sim.OpLaunch, sim.Deny), newSingleFault(sim.OpLaunch, sim.Revert), newSingleFault(sim.OpAddress, sim.Deny),
		{Op: sim.OpCommand, Kind: sim.Deny, Skip: 2, Times: 1},
	} {
		t.Run(string(fault.Op)+" "+string(fault.Kind), func(t *testing.T) {
			runWithDatabase(t, func(t *testing.T, r *testEnv, old, volume string) {
				address := r.AddAddress(old)
				r.InjectFault(fault)

				r.RequireFailure(r.StartOperation(newGuestReplaceRequest(r, old)), api.RolledBack)

				r.AssertUntouched(old, volume)
				assertServing(t, r, old, volume)
				assert.Equal(t, old, r.GetAddressServerID(address))
			})
		})
	}
}

func TestReplace_TheNewServerIsNotHealthyWithoutItsMount(t *testing.T) {
	skipIfShort(t)
	runWithDatabase(t, func(t *testing.T, r *testEnv, old, volume string) {
		operation := r.StartAndIntercept(newGuestReplaceRequest(r, old), sim.OpLaunch, func(*starter.Operation) {
			require.NoError(t, r.UpdateServer(r.ListLiveServers()[1], func(s *sim.Server) { s.Agent = sim.AgentOffline }))
		})

		assert.Contains(t, r.RequireFailure(operation, api.RolledBack), "has not answered")

		r.AssertUntouched(old, volume)
		assertServing(t, r, old, volume)
	})
}

func TestReplace_AFormattedVolumePausesAndNamesTheSnapshot(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, old, volume string) {
		operation := r.StartAndIntercept(newGuestReplaceRequest(r, old), sim.OpLaunch, func(*starter.Operation) {
			r.Guests.SetDisk(volume, guestsim.Disk{Formats: 1})
		})

		reason := r.AwaitPause(operation)

		for _, snapshot := range r.ConsistentView().ListSnapshots() {
			assert.Contains(t, reason, snapshot.ID)
		}
		assert.Contains(t, r.ListLiveServers(), old)
		r.Guests.SetDisk(volume, guestsim.Disk{})
		require.NoError(t, operation.Resume(r.Context()))
		assertServing(t, r, r.RequireResult(operation).GetServer(), volume)
	})
}

func TestReplace_AKeyOnTheOldRootDiskIsRefusedBeforeTheRelease(t *testing.T) {
	runWithDatabase(t, func(t *testing.T, r *testEnv, old, volume string) {
		r.Guests.SetDisk(volume, guestsim.Disk{KeyFile: "/etc/data.key"})
		request := newGuestReplaceRequest(r, old)

		assert.Contains(t, r.RequireRefusal(request, api.Conflict), "/etc/data.key")

		request.ImageHasKeys = true
		assertServing(t, r, r.Run(request).GetServer(), volume)
	})
}

func TestAReplaceAfterATerminatedOneStillKnowsTheMounts(t *testing.T) {
	skipIfShort(t)
	for _, op := range []sim.Op{sim.OpSnapshot, sim.OpDetach, sim.OpLaunch} {
		t.Run(string(op), func(t *testing.T) {
			runWithDatabase(t, func(t *testing.T, r *testEnv, old, volume string) {
				r.StartAndIntercept(newGuestReplaceRequest(r, old), op, func(o *starter.Operation) { r.TerminateWorkflow(o.ID) })

				result := r.Run(newGuestReplaceRequest(r, old))

				assertServing(t, r, result.GetServer(), volume)
				assert.Equal(t, []string{result.GetServer()}, r.ListLiveServers())
			})
		})
	}
}
