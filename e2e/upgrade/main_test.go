//go:build e2e

// Package upgrade_test starts operations with the programs that wrote stored
// format 1, kills those programs, and has the current build finish the operations.
//
// After the upgrade, the tests observe only what a user can: operations by their
// workflow ID, and the state of the simulated clouds and guests.
package upgrade_test

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// setupConcurrency is how many scenarios work towards their state at once. It keeps
// the released worker's calls well within their timeouts on a busy machine.
const setupConcurrency = 8

func TestUpgrade(t *testing.T) {
	h := newHarness(t, listScenarios())
	h.startReleasedBuild()
	h.setUpScenarios()

	h.released.killProcesses(t)
	for _, e := range h.environments {
		e.prepareForUpgrade()
	}
	h.current = startDev(t, getCurrentDirectory(t), h.dev)
	h.finishScenarios()
}

// scenario brings operations into one state, calls environment.waitForUpgrade, and checks how they end.
type scenario struct {
	name     string
	provider string
	// withoutGuest leaves the cloud without a channel to its guests.
	withoutGuest bool
	stage        setupStage
	run          func(*environment)
}

// setupStage orders the scenarios by how long the released worker stays in their state before it has exhausted its retries.
type setupStage int

const (
	// stableStage is for states that last at least an hour, such as a pause.
	stableStage setupStage = iota
	// heldStage is for blocked calls, whose timeouts and retries take about 10 minutes.
	heldStage
	// throttledStage is for rejected calls, which are retried for 5 minutes.
	throttledStage
)

// harness runs all scenarios against one `berth dev` of each build, on the same database.
type harness struct {
	t            *testing.T
	dev          devOptions
	environments []*environment
	// current is nil until the upgrade, and stays nil in a run that only records fixtures.
	released, current *devProcess

	// lastAdvance is when a wait of any scenario last succeeded.
	lastAdvance atomic.Pointer[time.Time]

	upgraded chan struct{}
	subtests sync.WaitGroup
	// finishScenarios unblocks environment.waitForUpgrade, and waits until every scenario has ended.
	finishScenarios func()
}

func newHarness(t *testing.T, scenarios []scenario) *harness {
	t.Helper()
	h := &harness{t: t, upgraded: make(chan struct{})}
	h.lastAdvance.Store(new(time.Now()))
	h.finishScenarios = sync.OnceFunc(func() {
		close(h.upgraded)
		h.subtests.Wait()
	})
	for i, s := range scenarios {
		h.environments = append(h.environments, newEnvironment(h, s, i))
	}
	h.dev = writeConfiguration(t, h.environments)
	return h
}

func (h *harness) startReleasedBuild() {
	h.released = startDev(h.t, getReleasedDirectory(h.t), h.dev)
}

// setUpScenarios starts a subtest for each scenario, and returns once each waits for the upgrade or has ended.
func (h *harness) setUpScenarios() {
	// If the parent test fails before the upgrade, the subtests must still end.
	h.t.Cleanup(h.finishScenarios)
	semaphore := make(chan struct{}, setupConcurrency)
	for _, stage := range []setupStage{stableStage, heldStage, throttledStage} {
		var pending sync.WaitGroup
		for _, e := range h.environments {
			if e.scenario.stage != stage {
				continue
			}
			semaphore <- struct{}{}
			pending.Add(1)
			e.reportReady = sync.OnceFunc(func() {
				<-semaphore
				pending.Done()
			})
			h.subtests.Go(func() {
				defer e.reportReady()
				h.t.Run(e.scenario.name, e.runScenario)
			})
		}
		pending.Wait()
	}
	// A scenario that has left its state while the others were set up would test nothing.
	for _, w := range h.listTrackedWorkflows() {
		assert.NoError(h.t, w.checkState(h.t.Context(), h.released.client), "state of %s before the upgrade", w.id)
	}
}

func (h *harness) listTrackedWorkflows() (workflows []trackedWorkflow) {
	for _, e := range h.environments {
		workflows = slices.Concat(workflows, e.tracked)
	}
	return workflows
}

func getReleasedDirectory(t *testing.T) string {
	t.Helper()
	directory := os.Getenv("BERTH_FORMAT_1_BIN")
	require.True(t, filepath.IsAbs(directory), "BERTH_FORMAT_1_BIN must be the absolute path of the released programs, got %q; run `make e2e-upgrade`", directory)
	return directory
}

func getCurrentDirectory(t *testing.T) string {
	t.Helper()
	directory, err := filepath.Abs("../../bin")
	require.NoError(t, err)
	return directory
}
