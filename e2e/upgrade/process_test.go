//go:build e2e

package upgrade_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/local"
	"github.com/berth/berth/internal/process"
	"github.com/berth/berth/starter"
)

// devOptions are the settings of `berth dev` that both builds share.
type devOptions struct {
	databasePath, configPath string
	env                      []string
}

// devProcess is a running `berth dev`.
type devProcess struct {
	// directory holds the programs of its build.
	directory string
	address   string
	client    *starter.Client

	// worker is `berth dev` itself. Its berth-temporal inherits its standard error, so a wait for it also waits for that process.
	worker *process.Process
}

// startDev runs the `berth dev` in directory, and returns once its Temporal server is ready.
func startDev(t *testing.T, directory string, options devOptions) *devProcess {
	t.Helper()
	command := process.NewCommand(context.Background(), options.env, filepath.Join(directory, "berth"), "dev",
		"--db", options.databasePath, "--config", options.configPath, "--port", "0", "--ui-port", "0")
	worker, address, err := process.StartAndAwaitLine(command, "Temporal: ")
	require.NoError(t, err)
	berthtest.KillAtCleanup(t, worker)
	return &devProcess{directory: directory, address: address, client: dialTemporal(t, address), worker: worker}
}

func dialTemporal(t *testing.T, address string) *starter.Client {
	t.Helper()
	temporal, err := (&local.Temporal{Address: address}).Dial(t.Context(), zap.NewNop())
	require.NoError(t, err)
	t.Cleanup(temporal.Close)
	return starter.New(temporal)
}

// killProcesses sends SIGKILL to `berth dev` and its berth-temporal, which leaves the database with a write-ahead log.
// On a system without /proc, berth-temporal instead shuts down cleanly when its parent exits.
func (p *devProcess) killProcesses(t *testing.T) {
	t.Helper()
	childLists, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", p.worker.PID()))
	require.NoError(t, err)
	for _, path := range childLists {
		children, _ := os.ReadFile(path) // The thread may have exited.
		for child := range strings.FieldsSeq(string(children)) {
			pid, err := strconv.Atoi(child)
			require.NoError(t, err)
			require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
		}
	}
	p.worker.Kill()
}
