package berthtest

import (
	"context"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/local"
	"github.com/berth/berth/internal/process"
)

var buildBerth = sync.OnceValues(func() (string, error) { return BuildProgram(".", "berth") })

// BuildBerth returns the path of an up-to-date berth program.
func BuildBerth(t *testing.T) string {
	t.Helper()
	program, err := buildBerth()
	require.NoError(t, err)
	return program
}

// StartProcess is StartCommand for a program with the environment of process.NewCommand and the settings in env.
func StartProcess(t *testing.T, env []string, program string, args ...string) *process.Process {
	t.Helper()
	return StartCommand(t, process.NewCommand(context.Background(), env, program, args...))
}

// StartCommand starts command, and passes its process to KillAtCleanup.
func StartCommand(t *testing.T, command *exec.Cmd) *process.Process {
	t.Helper()
	p, err := process.Start(command)
	require.NoError(t, err)
	KillAtCleanup(t, p)
	return p
}

// KillAtCleanup kills p when the test ends, and logs the end of its output if the test has failed.
func KillAtCleanup(t *testing.T, p *process.Process) {
	t.Cleanup(func() {
		if p.Kill(); t.Failed() {
			t.Logf("end of the output of %s:\n%s", p, p.Output())
		}
	})
}

// StartTemporal starts an up-to-date berth-temporal without its Web UI, for a test that needs a server of its own. It is stopped when the test ends.
func StartTemporal(t *testing.T, options local.TemporalOptions) *local.Temporal {
	t.Helper()
	program, err := BuildProgram("devserver", "berth-temporal")
	require.NoError(t, err)
	options.Program, options.Headless = program, true
	server, err := local.StartTemporal(options)
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	return server
}

// ListTemporalSettings returns the environment variables that connect a child process to the Temporal server and the task queue of r.
func (r *Env) ListTemporalSettings() []string {
	return []string{"TEMPORAL_ADDRESS=" + r.TemporalAddress, "BERTH_TASK_QUEUE=" + r.Client.TaskQueue}
}
