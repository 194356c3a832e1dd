package workflows_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/worker"
)

func TestAnOperationWaitsForTheConfigurationThatARestartedWorkerLacks(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("it restarts workers")
	}
	for expectedCause, remove := range map[string]func(*worker.Config){
		`no cloud "aws"`:  func(c *worker.Config) { c.Clouds = nil },
		`no hook "drain"`: func(c *worker.Config) { c.Hooks = nil },
		`no check "up"`:   func(c *worker.Config) { c.Checks = nil },
		"set files_dir":   func(c *worker.Config) { c.FilesDir = "" },
	} {
		t.Run(expectedCause, func(t *testing.T) {
			t.Parallel()
			r := berthtest.New(t, "aws", berthtest.WithGuests, withCommands, func(s *berthtest.Settings) { s.NoWorker = true })
			server, volume := addDatabase(r)
			request := newCheckedReplaceRequest(r, server)
			request.Services, request.UserDataFrom = services, "boot"
			require.NoError(t, os.WriteFile(filepath.Join(r.Config.FilesDir, "boot"), []byte("#!/bin/sh\n"), 0o600))
			stopWorker := startAccountWorker(t, r, worker.Options{Config: r.Config})
			r.InjectFault(newPermanentFault(sim.OpTag, sim.Throttle))
			operation := r.StartOperation(request)
			r.WaitUntil(func() bool { return r.CountTriggeredFaults()[sim.Throttle] > 0 }, "the first attempt to write the record")
			stopWorker()
			r.ClearFaults()

			incomplete := r.Config
			remove(&incomplete)
			stopWorker = startAccountWorker(t, r, worker.Options{Config: incomplete})
			r.AwaitProgress(operation, func(p *api.Progress) bool { return strings.Contains(p.GetWaitingFor(), expectedCause) })
			assert.Contains(t, r.RequireFailure(r.StartOperation(request), api.InvalidRequest), expectedCause, "a new request")
			stopWorker()
			startAccountWorker(t, r, worker.Options{Config: r.Config})

			assertServing(t, r, r.RequireResult(operation).GetServer(), volume)
		})
	}
}

func TestAnOperationRollsBackIfItsCheckStaysMissing(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("it restarts workers")
	}
	r := berthtest.New(t, "aws", berthtest.WithGuests, withCommands, func(s *berthtest.Settings) { s.NoWorker = true })
	server, volume := addDatabase(r)
	request := newCheckedReplaceRequest(r, server)
	request.Services = services
	stopWorker := startAccountWorker(t, r, worker.Options{Config: r.Config})
	r.InjectFault(newPermanentFault(sim.OpTag, sim.Throttle))
	operation := r.StartOperation(request)
	r.WaitUntil(func() bool { return r.CountTriggeredFaults()[sim.Throttle] > 0 }, "the first attempt to write the record")
	stopWorker()
	r.ClearFaults()

	incomplete := r.Config
	incomplete.Checks = nil
	startAccountWorker(t, r, worker.Options{Config: incomplete, Timing: activities.Timing{Configuration: time.Second}})

	assert.Contains(t, r.RequireFailure(operation, api.RolledBack), `no check "up"`)
	assertServing(t, r, server, volume)
}

func TestDoctorNamesTheWorkersWhoseConfigurationsDiffer(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	findCheck := func() *api.Check {
		inspection, err := r.Client.Diagnose(r.Context(), &api.InspectRequest{})
		require.NoError(t, err)
		if index := slices.IndexFunc(inspection.GetChecks(), func(c *api.Check) bool { return c.GetName() == "configuration" }); index >= 0 {
			return inspection.GetChecks()[index]
		}
		return nil
	}
	assert.Nil(t, findCheck())

	other := r.Config
	other.Hooks = map[string]activities.Hook{"drain": {Run: "do-drain"}}
	startAccountWorker(t, r, worker.Options{Config: other})

	r.WaitUntil(func() bool { return findCheck() != nil }, "the second worker's first poll")
	assert.False(t, findCheck().GetOk())
	assert.Contains(t, findCheck().GetDetail(), other.ComputeDigest())
	assert.Contains(t, findCheck().GetDetail(), r.Config.ComputeDigest())
}
