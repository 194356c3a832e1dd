package workflows_test

import (
	"testing"
	"time"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
)

func TestMain(m *testing.M) { berthtest.Suite{ServerCount: 4, Defaults: setDefaultTiming}.RunTests(m) }

// setDefaultTiming keeps timers from firing only because the machine is slow. Each one that fires
// costs further workflow tasks, which would slow the other tests down in turn.
func setDefaultTiming(s *berthtest.Settings) {
	// Tests wait for Call after a termination or a lost response, so it cannot be longer.
	s.Timing.Call = 6 * time.Second
	s.Timing.LockRetry, s.Timing.Idle = time.Minute, time.Minute
	s.Timing.Boot = time.Minute
	s.Timing.Lock, s.Timing.SharedOutage = time.Hour, time.Hour
}

// skipIfShort keeps the tests that replace servers several times over, or wait for a terminated run, out of `make test`.
func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it takes several whole operations")
	}
}

type testEnv = berthtest.Env

func newPermanentFault(op sim.Op, kind sim.FaultKind) sim.Fault {
	return sim.Fault{Op: op, Kind: kind, Times: sim.Always}
}

func newSingleFault(op sim.Op, kind sim.FaultKind) sim.Fault {
	return sim.Fault{Op: op, Kind: kind, Times: 1}
}

// setShortWaits makes an attach or detach that hangs time out after a second.
func setShortWaits(s *berthtest.Settings) {
	s.Timing.Attach, s.Timing.Detach = time.Second, time.Second
}

func isWaiting(p *api.Progress) bool { return p.GetWaitingFor() != "" }
