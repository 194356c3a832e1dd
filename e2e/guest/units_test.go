//go:build e2e

package guest_test

import (
	_ "embed"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/e2e/guestsuite"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

//go:embed testdata/systemctl.sh
var fakeSystemctl string

const (
	groupUnit   = "postgresql.service"
	mainCluster = "postgresql@15-main.service"
	// manualCluster is not wanted by its group, and has a name that systemctl quotes.
	manualCluster  = `postgresql@15-by\x2dhand.service`
	stoppedCluster = "postgresql@15-stopped.service"

	// clusterProgram keeps a file open on /data, and after SIGTERM exits only once /run/delay-exit is gone.
	clusterProgram = `ExecStart=exec 4>>/data/wal
		trap 'sleep 2; while [ -e /run/delay-exit ]; do sleep 0.1; done; echo clean >&4; exit' TERM
		touch "${0%/*}/ready"; while :; do sleep 0.2 4>&-; done`
	idleProgram = `ExecStart=touch "${0%/*}/ready"; exec sleep 1000`
)

// addUnit defines an inactive unit for the fake systemctl. Each property is NAME=VALUE.
func (b *sandboxGuest) addUnit(id string, properties ...string) {
	b.T.Helper()
	b.RunShell(`mkdir -p "/run/units/$1"; cd "/run/units/$1"; shift
		for property in ActiveState=inactive CanStop=yes CanStart=yes "$@"; do printf '%s\n' "${property#*=}" >"${property%%=*}"; done`,
		append([]string{id}, properties...)...)
}

// installPostgreSQL defines units like Debian's: a group with no process, and a cluster that is part of it.
func (b *sandboxGuest) installPostgreSQL() {
	b.T.Helper()
	b.RunShell(`mkdir -p /run/systemd/system; cd /usr/local/bin
		printf %s "$1" >systemctl
		printf '#!/bin/sh\necho "${4#/}.mount"\n' >systemd-escape
		chmod +x systemctl systemd-escape`, fakeSystemctl)
	b.addUnit(groupUnit, "Wants="+mainCluster)
	b.addUnit(mainCluster, "PartOf="+groupUnit, clusterProgram)
}

func (b *sandboxGuest) startUnits(ids ...string) {
	b.T.Helper()
	b.RunShell(`/usr/local/bin/systemctl start --job-mode=ignore-requirements -- "$@"`, ids...)
}

func (b *sandboxGuest) listActiveUnits() []string {
	return strings.Fields(b.RunShell(`cd /run/units; grep -lx active */ActiveState | cut -d/ -f1`))
}

func newPostgreSQLRequest() guest.Request { return guest.Request{Services: []string{"postgresql"}} }

func TestStillInUse_AReleaseWaitsForEveryUnitThatItsStopPropagatesTo(t *testing.T) {
	t.Parallel()
	b, _ := newMountedGuest(t)
	b.installPostgreSQL()
	b.addUnit(groupUnit, "PropagatesStopTo=pool.target")
	b.addUnit("pool.target")
	b.addUnit("pool.service", "BindsTo=pool.target", clusterProgram)
	b.addUnit("app.service", "Requires="+mainCluster, clusterProgram, "CanStop=no")
	b.addUnit("unrelated.service", idleProgram)
	expected := []string{groupUnit, mainCluster, "pool.target", "pool.service", "app.service", "unrelated.service"}
	b.startUnits(expected...)

	request := b.ReleaseDisks("postgresql")
	assert.Equal(t, []string{"unrelated.service"}, b.listActiveUnits())
	assert.Equal(t, []string{"pool.service.d", groupUnit + ".d", mainCluster + ".d"},
		strings.Fields(b.RunShell(`cd /etc/systemd/system; ls */berth-data.mount.conf | cut -d/ -f1`)))

	b.RequireSuccess(guest.Mount, request)
	assert.ElementsMatch(t, expected, b.listActiveUnits())
	assert.Equal(t, "clean\nclean\nclean", b.RunShell("cat /data/wal"), "no process was killed")
	assert.Empty(t, b.RunShell("find /run/systemd/system -type f"))
}

func TestExactlyTheUnitsThatWereRunningAreRestarted(t *testing.T) {
	t.Parallel()
	for name, expected := range map[string][]string{
		"active group":   {groupUnit, mainCluster, manualCluster},
		"inactive group": {manualCluster},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, _ := newMountedGuest(t)
			b.installPostgreSQL()
			b.addUnit(groupUnit, "Wants="+mainCluster+" "+stoppedCluster)
			b.addUnit(manualCluster, "PartOf="+groupUnit, clusterProgram)
			b.addUnit(stoppedCluster, "PartOf="+groupUnit, "ExecStart=touch /run/started-wrongly")
			b.startUnits(expected...)
			b.spawnProcess("cd /data; echo $(sh -c 'echo $PPID') >/run/holder; " + idleScript)

			b.RequireRejection(guest.Release, newPostgreSQLRequest(), fault.GuestBusy)
			assert.ElementsMatch(t, expected, b.listActiveUnits(), "after a refused release")

			b.RunShell("kill $(cat /run/holder)")
			b.RequireSuccess(guest.Mount, b.ReleaseDisks("postgresql"))
			assert.ElementsMatch(t, expected, b.listActiveUnits(), "after a rollback")
			assert.NoFileExists(t, b.HostPath("/run/started-wrongly"))
		})
	}
}

func TestAMemberThatExceedsTheStopTimeoutIsNotKilled(t *testing.T) {
	t.Parallel()
	b, _ := newMountedGuest(t)
	b.installPostgreSQL()
	b.startUnits(groupUnit, mainCluster)
	b.RunShell("touch /run/delay-exit")
	request := newPostgreSQLRequest()
	request.StopTimeout = 5 * time.Second

	assert.Contains(t, b.RequireRejection(guest.Release, request, fault.GuestBusy), mainCluster+" runs as sh")

	b.RunShell("rm /run/delay-exit")
	require.Eventually(t, func() bool { return len(b.listActiveUnits()) == 2 }, time.Minute, 200*time.Millisecond)
	assert.Equal(t, "clean", b.RunShell("cat /data/wal"))
}

func TestAMountOnAnotherServerCoversTheMembers(t *testing.T) {
	t.Parallel()
	source, d := newMountedGuest(t)
	source.installPostgreSQL()
	source.addUnit(manualCluster, "PartOf="+groupUnit, idleProgram)
	source.addUnit("app.service", "Requires="+groupUnit, idleProgram)
	source.startUnits(groupUnit, mainCluster, manualCluster, "app.service")
	request := source.ReleaseDisks("postgresql")
	target := newGuest(t, d)
	target.installPostgreSQL()
	target.addUnit(manualCluster, "PartOf="+groupUnit, idleProgram)
	target.addUnit("local.service", "Requires="+groupUnit, idleProgram)
	target.startUnits(groupUnit, "local.service")
	revert := guestsuite.NewMountRequest(d, "/data")
	revert.Revert, revert.Services = true, request.Services
	revert.Layout = target.RequireSuccess(guest.Inspect, newPostgreSQLRequest()).Layout

	assert.Contains(t, guestsuite.JoinNotes(target.RequireSuccess(guest.Mount, request)), "app.service was running")

	assert.ElementsMatch(t, []string{groupUnit, mainCluster, manualCluster, "local.service"}, target.listActiveUnits())
	assert.FileExists(t, target.HostPath("/etc/systemd/system/"+manualCluster+".d/berth-data.mount.conf"))

	target.RequireSuccess(guest.Release, revert)
	assert.ElementsMatch(t, []string{groupUnit, "local.service"}, target.listActiveUnits(), "after a rollback")
}

func TestPrepareStopsOnlyServicesThatTheMountStartsAgain(t *testing.T) {
	t.Parallel()
	source, d := newMountedGuest(t)
	source.installPostgreSQL()
	source.startUnits(groupUnit, mainCluster)
	request := source.ReleaseDisks("postgresql")
	target := newGuest(t, d)
	target.installPostgreSQL()
	target.addUnit(mainCluster, idleProgram)
	target.addUnit("local.service", "Requires="+groupUnit, idleProgram)
	target.startUnits(groupUnit, mainCluster, "local.service")
	// The request of a Prepare names no disk.
	withoutDisks := *target.Guest
	withoutDisks.Disks = nil

	withoutDisks.RequireSuccess(guest.Prepare, request)
	assert.Len(t, target.listActiveUnits(), 3, "the mount would not know of local.service")

	target.RunShell("/usr/local/bin/systemctl stop -- local.service")
	withoutDisks.RequireSuccess(guest.Prepare, request)
	assert.Empty(t, target.listActiveUnits())
	assert.Empty(t, target.RunShell("find /run/systemd/system -type f"))

	target.RequireSuccess(guest.Mount, request)
	withoutDisks.RequireSuccess(guest.Prepare, request)
	assert.ElementsMatch(t, []string{groupUnit, mainCluster}, target.listActiveUnits(), "a late request stops nothing")
}

func TestAMountFailsUnlessItsMembersRunOnTheVolume(t *testing.T) {
	t.Parallel()
	for expected, property := range map[string]string{
		"could not start " + mainCluster: "fails=yes",
		"does not see the volumes":       `ExecStart=exec unshare --mount sh -c 'umount /data; touch "${0%/*}/ready"; exec sleep 1000' "$0"`,
	} {
		t.Run(expected, func(t *testing.T) {
			t.Parallel()
			d := newDisk(t, "vol-a", "ext4")
			b := newGuest(t, d)
			b.installPostgreSQL()
			b.addUnit(mainCluster, property)
			request := guestsuite.NewMountRequest(d, "/data")
			request.Services = []string{"postgresql"}

			_, err := b.SendRequest(guest.Mount, request)

			require.ErrorContains(t, err, expected)
		})
	}
}
