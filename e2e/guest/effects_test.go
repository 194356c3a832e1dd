//go:build e2e

package guest_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

func TestARefusedReleaseReportsItsSideEffects(t *testing.T) {
	t.Parallel()
	startScript := func(b *sandboxGuest) { b.startInitService("postgresql", "exec sleep 1000") }
	startUnits := func(b *sandboxGuest) {
		b.installPostgreSQL()
		b.startUnits(groupUnit, mainCluster)
	}
	for name, c := range map[string]struct {
		startService func(*sandboxGuest)
		setup        string
		stopTimeout  time.Duration
		expected     *fault.SideEffects
	}{
		"refused before the stop": {startService: startScript, setup: "mkdir /data/tmp; echo 'tmpfs /data/tmp tmpfs defaults' >>/etc/fstab; mount /data/tmp"},
		"a mount that the service might have owned": {
			startService: startScript, setup: "mkdir /data/tmp; mount -t tmpfs tmpfs /data/tmp", expected: &fault.SideEffects{Restarted: []string{"postgresql"}},
		},
		"an open file": {startService: startScript, setup: "cd /data", expected: &fault.SideEffects{Restarted: []string{"postgresql"}}},
		"an open device": {
			startService: startUnits, setup: `exec 4<"$1"`,
			expected: &fault.SideEffects{Restarted: []string{groupUnit, mainCluster}, Remounted: []string{"/data"}},
		},
		"a unit times out": {
			startService: startUnits, setup: "touch /run/delay-exit", stopTimeout: time.Second,
			expected: &fault.SideEffects{Restarting: []string{groupUnit, mainCluster}},
		},
		"an init script times out": {
			startService: func(b *sandboxGuest) { b.startInitService("postgresql", "trap '' TERM; exec sleep 1000") }, setup: "true", stopTimeout: time.Second,
			expected: &fault.SideEffects{LeftStopped: []string{"postgresql"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, d := newMountedGuest(t)
			c.startService(b)
			b.spawnProcess(c.setup+"; "+idleScript, d.Path)

			_, err := b.SendRequest(guest.Release, guest.Request{Services: []string{"postgresql"}, StopTimeout: c.stopTimeout})

			var rejection *fault.Error
			require.ErrorAs(t, err, &rejection)
			assert.Equal(t, fault.GuestBusy, rejection.Code)
			assert.Equal(t, c.expected, rejection.SideEffects)
		})
	}
}
