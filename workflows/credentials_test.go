package workflows_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
)

// setLongRetries keeps an operation retrying for as long as a test needs, with intervals that start short.
func setLongRetries(s *berthtest.Settings) { s.Timing.Retry = 5 * time.Minute }

func TestInterference_CredentialsThatExpireAtTheLaunchAreRetried(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		const rejectionCount = 4
		old := r.AddRunningServer("db")
		volumes := r.AddMountedVolumes(old, 1)
		r.InjectFault(sim.Fault{Op: sim.OpLaunch, Kind: sim.Expire, Times: 1})
		r.InterceptCall(sim.OpLaunch, func() {
			for _, op := range []sim.Op{sim.OpLogin, sim.OpRead, sim.AnyChange} {
				r.InjectFault(sim.Fault{Op: op, Kind: sim.Expire, Times: rejectionCount})
			}
		})

		operation := r.StartOperation(r.ReplaceRequest(old))

		progress := r.AwaitProgress(operation, func(p *api.Progress) bool {
			return slices.Contains([]string{api.StateDone, api.StatePaused, api.StateRollingBack}, p.GetState())
		})
		require.Equal(t, api.StateDone, progress.GetState(), progress.GetPauseReason())
		successor := r.RequireResult(operation).GetServer()
		assert.NotEqual(t, old, successor)
		assert.Equal(t, []string{successor}, r.ListLiveServers())
		r.AssertServer(successor, sim.Running, volumes...)
	}, setLongRetries)
}

func TestExpiredCredentialsAreReportedBeforeTheFirstChange(t *testing.T) {
	t.Parallel()
	berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
		request := r.AttachRequest(r.AddRunningServer("db"), r.AddFreeVolumes(1)...)
		isHealthy := func() bool {
			inspection, err := r.Client.Inspect(r.Context(), &api.InspectRequest{Cloud: r.Name})
			require.NoError(t, err)
			return !slices.ContainsFunc(inspection.GetChecks(), func(check *api.Check) bool { return !check.GetOk() })
		}
		require.True(t, isHealthy())
		r.InjectFault(newPermanentFault(sim.OpRead, sim.Expire))

		assert.Contains(t, r.RequireRefusal(request, api.Denied), "renew")
		assert.Less(t, r.CountTriggeredFaults()[sim.Expire], 100, "the operation must give up after a few attempts")
		assert.False(t, isHealthy())

		r.ClearFaults()
		assert.True(t, isHealthy())
		r.Run(request)
	}, func(s *berthtest.Settings) { s.Timing.Retry = time.Hour })
}
