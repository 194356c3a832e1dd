//go:build e2e

// Package real_test runs berth's programs on an OpenStack with real guests, while a client commits rows to
// a PostgreSQL cluster on the volume that berth moves. docs/real-guests.md lists its variables and cases.
package real_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/e2e/openstack/testproject"
)

// testCase starts and ends with the database running on the fixture's primary server, so any subset of the cases can run.
type testCase struct {
	name         string
	run          func(*fixture, *testing.T)
	needsStandby bool
	// variables are the environment variables that only some cases need.
	variables []string
}

// allCases is in the order of execution. The cases that need a standby precede those that launch a
// server, which keeps the number of running guests at two or fewer. The resizes come last,
// because they erase the console log, and a server cannot return to a flavor with a smaller disk.
var allCases = []testCase{
	{name: "attach", run: (*fixture).testAttach},
	{name: "busy-detach", run: (*fixture).testBusyDetach},
	{name: "noisy-login", run: (*fixture).testNoisyLogin},
	{name: "slow-stop", run: (*fixture).testSlowStop},
	{name: "expand-ext4", run: (*fixture).testExpandExt4},
	{name: "expand-xfs-lvm", run: (*fixture).testExpandXFSOnLVM},
	{name: "freeze-kill", run: (*fixture).testFreezeKill},
	{name: "restore", run: (*fixture).testRestore},
	{name: "replace-volumes", run: (*fixture).testReplaceVolumes},
	{name: "move", run: (*fixture).testMove, needsStandby: true},
	{name: "opentofu", run: (*fixture).testBesideOpenTofu},
	{name: "destroy", run: (*fixture).testDestroy, needsStandby: true},
	{name: "failover-standby", run: (*fixture).testFailoverToStandby, needsStandby: true},
	{name: "failover-new", run: (*fixture).testFailoverToNewServer},
	{name: "snapshot-quota", run: (*fixture).testSnapshotQuota, variables: []string{adminUserVariable, adminPasswordVariable, adminProjectVariable}},
	{name: "replace-cold", run: (*fixture).testColdReplace},
	{name: "replace-warm", run: (*fixture).testWarmReplace},
	{name: "replace-in-place", run: (*fixture).testInPlaceReplace},
	{name: "rollback", run: (*fixture).testRollback},
	{name: "worker-kill", run: (*fixture).testWorkerKill},
	{name: "reboot", run: (*fixture).testReboot},
	{name: "resize-revert", run: (*fixture).testResizeRevert, variables: []string{largerFlavorVariable}},
	{name: "resize", run: (*fixture).testResize, variables: []string{largerFlavorVariable}},
}

func TestRealGuests(t *testing.T) {
	cases, err := selectCases(os.Getenv("BERTH_REAL_CASES"))
	require.NoError(t, err)
	for _, c := range cases {
		for _, name := range c.variables {
			testproject.RequireEnv(t, name)
		}
	}
	f := newFixture(t, needStandby(cases))

	var report strings.Builder
	table := tabwriter.NewWriter(&report, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "case\tduration\tlongest gap between commits\trows verified")
	for i, c := range cases {
		passed := t.Run(c.name, func(t *testing.T) {
			if f.standby != "" && !needStandby(cases[i:]) {
				f.project.deleteServer(t, f.standby)
				f.standby = ""
			}
			if f.standby == "" && c.needsStandby {
				// An earlier case has made the first standby the primary.
				f.standby = f.project.createServer(t, "3", "")
				f.prepareStandby(t)
			}
			start := f.writer.waitForCommit(t, f.primary)
			c.run(f, t)
			end := f.writer.waitForCommit(t, f.primary)
			rowCount := f.verifyRows(t)
			longestInterval := findLongestCommitInterval(f.writer.getCommits(), start, end)
			t.Logf("the longest gap between commits was %.1f s, and all %d acknowledged rows are present", longestInterval.Seconds(), rowCount)
			fmt.Fprintf(table, "%s\t%.0f s\t%.1f s\t%d\n", c.name, end.Sub(start).Seconds(), longestInterval.Seconds(), rowCount)
		})
		if !passed {
			t.Logf("skipping the remaining %d cases, because the state of the shared servers is unknown", len(cases)-i-1)
			break
		}
	}
	require.NoError(t, table.Flush())
	t.Logf("results:\n%s", &report)
}

func needStandby(cases []testCase) bool {
	return slices.ContainsFunc(cases, func(c testCase) bool { return c.needsStandby })
}

// selectCases returns the cases in selection, which is separated by spaces or commas, or all cases if it names none.
func selectCases(selection string) ([]testCase, error) {
	names := strings.FieldsFunc(selection, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	for _, name := range names {
		if knownNames := getNames(allCases); !slices.Contains(knownNames, name) {
			return nil, fmt.Errorf("unknown case %q; the cases are %s", name, strings.Join(knownNames, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(allCases), func(c testCase) bool { return len(names) > 0 && !slices.Contains(names, c.name) }), nil
}

func getNames(cases []testCase) (names []string) {
	for _, c := range cases {
		names = append(names, c.name)
	}
	return names
}

func TestSelectCases(t *testing.T) {
	cases, err := selectCases(" reboot,move  attach,")
	require.NoError(t, err)
	assert.Equal(t, []string{"attach", "move", "reboot"}, getNames(cases))

	cases, err = selectCases("")
	require.NoError(t, err)
	assert.Len(t, cases, len(allCases))

	_, err = selectCases("attach,replace")
	assert.ErrorContains(t, err, `unknown case "replace"`)
}

func TestFindLongestCommitInterval(t *testing.T) {
	var commits []commit
	for _, second := range []int64{0, 50, 51, 58, 60, 200} {
		commits = append(commits, commit{time: time.Unix(second, 0)})
	}
	assert.Equal(t, 7*time.Second, findLongestCommitInterval(commits, time.Unix(50, 0), time.Unix(60, 0)))
}
