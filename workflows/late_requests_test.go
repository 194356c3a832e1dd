package workflows_test

import (
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/process"
	"github.com/berth/berth/internal/sim"
)

// delayNextCall keeps the cloud from receiving the next call of a kind until deliver is called, which
// returns once the call is applied. Its sender times out meanwhile. onDelay runs when the call is intercepted.
func delayNextCall(t *testing.T, r *testEnv, op sim.Op, onDelay func()) (deliver func()) {
	released, applied := make(chan struct{}), make(chan struct{})
	release, signalApplied := sync.OnceFunc(func() { close(released) }), sync.OnceFunc(func() { close(applied) })
	var isIntercepted, isDelivered atomic.Bool
	r.OnCall(func(call sim.Call, phase sim.Phase) {
		switch {
		case call.Op != op:
		case phase == sim.Received && isIntercepted.CompareAndSwap(false, true):
			onDelay()
			<-released
			isDelivered.Store(true)
		case phase == sim.Applied && isDelivered.Load():
			signalApplied()
		}
	})
	t.Cleanup(release)
	return func() {
		require.True(t, isIntercepted.Load(), "no call of kind %s was sent", op)
		release()
		<-applied
	}
}

// runShell runs a script in which berth is the command line, connected to the test's worker.
func runShell(t *testing.T, r *testEnv, script string) (output string, err error) {
	env := append(r.ListTemporalSettings(), "BERTH_DIRECTORY="+filepath.Dir(berthtest.BuildBerth(t)))
	command := process.NewCommand(r.Context(), env, "sh", "-c", `PATH="$BERTH_DIRECTORY:$PATH"; `+script)
	text, err := command.CombinedOutput()
	return string(text), err
}

func listLeftovers(t *testing.T, r *testEnv, server string) []*api.Leftover {
	inspection, err := r.Client.Inspect(r.Context(), &api.InspectRequest{Cloud: r.Name, Server: server})
	require.NoError(t, err)
	for _, check := range inspection.GetChecks() {
		assert.True(t, check.GetOk(), "%s: %s", check.GetName(), check.GetDetail())
	}
	return inspection.GetLeftovers()
}

func awaitState(r *testEnv, server string, states ...sim.ServerState) {
	r.WaitUntil(func() bool { return slices.Contains(states, r.GetServer(server).State) }, "the state of "+server)
}

func TestInterference_DoctorNamesALaunchThatArrivedLate(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	// Each function does what follows the rollback, and returns the server that is then in use.
	for name, proceed := range map[string]func(*testEnv, string) string{
		"rolled back": func(_ *testEnv, old string) string { return old },
		"finished":    func(r *testEnv, old string) string { return r.Run(r.ReplaceRequest(old)).GetServer() },
		"old is kept": replaceAndKeep,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
				old := r.AddRunningServer("db")
				volumes := r.AddMountedVolumes(old, 1)
				deliver := delayNextCall(t, r, sim.OpLaunch, func() { r.InjectFault(newPermanentFault(sim.OpLaunch, sim.Reject)) })
				request := r.ReplaceRequest(old)
				request.Strategy = api.StrategyWarm
				r.RequireFailure(r.StartOperation(request), api.RolledBack)
				r.ClearFaults()
				serving := proceed(r, old)
				expectedServers := r.ListLiveServers()
				assert.Empty(t, listLeftovers(t, r, ""))

				deliver()
				require.Len(t, r.ListLiveServers(), len(expectedServers)+1)
				late := r.ListLiveServers()[len(expectedServers)]
				awaitState(r, late, sim.Running, sim.Stopped)
				for _, server := range []string{"", serving, late, old} {
					leftovers := listLeftovers(t, r, server)
					require.Len(t, leftovers, 1, "with server %q", server)
					assert.Equal(t, late, leftovers[0].GetServer())
				}

				report, err := runShell(t, r, "berth doctor --cloud "+r.Name+" --server db")
				require.Error(t, err, report)
				assert.Regexp(t, `read the server +ok`, report)
				assert.Contains(t, report, "cloned")
				output, err := runShell(t, r, regexp.MustCompile(`berth destroy --cloud .*`).FindString(report))
				require.NoError(t, err, output)
				assert.Equal(t, expectedServers, r.ListLiveServers(), report)
				r.AssertServer(serving, sim.Running, volumes...)
				assert.Empty(t, listLeftovers(t, r, "db"))
			})
		})
	}
}

func TestInterference_DoctorNamesAStopThatArrivedLate(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, run := range map[string]func(r *testEnv, server, volume string){
		"detach": func(r *testEnv, server, volume string) { r.Run(r.DetachRequest(server, volume)) },
		"rolled back replace": func(r *testEnv, server, _ string) {
			r.InjectFault(newPermanentFault(sim.OpLaunch, sim.Reject))
			r.RequireFailure(r.StartOperation(r.ReplaceRequest(server)), api.RolledBack)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			berthtest.OnEachCloud(t, func(t *testing.T, r *testEnv) {
				server, other := r.AddRunningServer("db"), r.AddRunningServer("web")
				// A server that someone stops after an ordinary operation is no finding.
				r.Run(r.DetachRequest(other, r.AddMountedVolumes(other, 1)...))
				require.NoError(t, r.StopServer(other))
				deliver := delayNextCall(t, r, sim.OpStop, func() {})
				run(r, server, r.AddMountedVolumes(server, 1)[0])
				assert.Empty(t, listLeftovers(t, r, ""))

				if deliver(); r.GetServer(server).State == sim.Running {
					// GCE recognises the request ID of the attempt that it has applied, and ignores the late one.
					require.Equal(t, "gce", r.Name)
					require.NoError(t, r.StopServer(server))
				}
				awaitState(r, server, sim.Stopped)
				// Temporal's list shows the end of an operation after a delay.
				r.WaitUntil(func() bool { return len(listLeftovers(t, r, "")) > 0 }, "a finding")
				leftovers := listLeftovers(t, r, "db")
				require.Len(t, leftovers, 1)
				assert.Len(t, listLeftovers(t, r, ""), 1)
				assert.Empty(t, listLeftovers(t, r, "web"))
				assert.Equal(t, server, leftovers[0].GetServer())

				zone := r.GetServer(server).Zone
				assert.Contains(t, strings.ReplaceAll(leftovers[0].GetCommand(), "'", ""), map[string]string{
					"aws": "aws ec2 start-instances --instance-ids " + server + " --region " + zone[:len(zone)-1], "openstack": "openstack server start " + server,
					"gce": "gcloud compute instances start db --zone " + zone, "scaleway": "scw instance server start " + path.Base(server) + " zone=" + zone,
				}[r.Name])
				require.NoError(t, r.StartServer(server))
				assert.Empty(t, listLeftovers(t, r, ""))
			}, func(s *berthtest.Settings) { s.Timing.Call = 4 * time.Second })
		})
	}
}
