package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/worker"
)

func TestTheCommandWorksWithAWorkerInAnotherProgram(t *testing.T) {
	r := berthtest.New(t, "aws", func(s *berthtest.Settings) { s.NoWorker = true })
	server, volume := r.AddRunningServer("db"), r.AddVolume(sim.Volume{Name: "data"})
	// A configuration has no credentials, so the SDK reads the simulator's from the environment.
	for _, variable := range r.Env {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	configText, err := yaml.Marshal(r.Config)
	require.NoError(t, err)
	config, err := worker.ParseConfig(configText, t.TempDir())
	require.NoError(t, err)
	embedded := worker.New(r.Client.Temporal, worker.Options{Config: config, TaskQueue: r.Client.TaskQueue})
	require.NoError(t, embedded.Start())
	defer embedded.Stop()

	attach := runBerth(t.Context(), r, "attach --cloud aws --server db data")

	assert.Equal(t, 0, attach.code, attach.stderr)
	r.AssertServer(server, sim.Running, volume)
}
