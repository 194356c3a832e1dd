package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
)

// commandModeVariable is the environment variable that makes the test binary run as berth-temporal, which avoids
// linking the server twice.
const commandModeVariable = "BERTH_TEMPORAL_TEST_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(commandModeVariable) != "" {
		main()
		return
	}
	m.Run()
}

// process is a running berth-temporal.
type process struct {
	announcement
	cmd    *exec.Cmd
	stdin  io.Closer
	stdout *bufio.Reader
	stderr bytes.Buffer
}

func newDBPath(t testing.TB) string {
	return filepath.Join(t.TempDir(), "temporal.db")
}

// launchProcess starts berth-temporal on free ports, unless args specify others. It does not wait for the announcement.
func launchProcess(t testing.TB, args ...string) *process {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	return launchProgram(t, self, args...)
}

func launchProgram(t testing.TB, program string, args ...string) *process {
	t.Helper()
	// The timeout kills a process that hangs, so that the test fails instead of blocking.
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	t.Cleanup(cancel)

	args = append([]string{"--port=0", "--ui-port=0", "--exit-with-stdin"}, args...)
	p := &process{cmd: exec.CommandContext(ctx, program, args...)}
	p.cmd.Env = append(os.Environ(), commandModeVariable+"=1", "TEMPORAL_VERSION_CHECK_DISABLED=1")
	p.cmd.Stderr = &p.stderr
	stdin, err := p.cmd.StdinPipe()
	require.NoError(t, err)
	p.stdin = stdin
	stdout, err := p.cmd.StdoutPipe()
	require.NoError(t, err)
	p.stdout = bufio.NewReader(stdout)
	require.NoError(t, p.cmd.Start())
	t.Cleanup(p.killProcess)
	return p
}

func startProcess(t testing.TB, args ...string) *process {
	t.Helper()
	p := launchProcess(t, args...)
	p.awaitAnnouncement(t)
	return p
}

func (p *process) awaitAnnouncement(t testing.TB) {
	t.Helper()
	line, err := p.stdout.ReadBytes('\n')
	if err != nil {
		p.killProcess()
		require.NoError(t, err, p.stderr.String())
	}
	require.NoError(t, json.Unmarshal(line, &p.announcement))
}

func (p *process) killProcess() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

// waitForExit returns the exit code, and requires that the process wrote nothing further to stdout.
func (p *process) waitForExit(t testing.TB) int {
	t.Helper()
	rest, err := io.ReadAll(p.stdout)
	require.NoError(t, err)
	require.Empty(t, string(rest))
	_ = p.cmd.Wait()
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) requireCleanExit(t testing.TB) {
	t.Helper()
	code := p.waitForExit(t)
	require.Empty(t, p.stderr.String())
	require.Zero(t, code)
}

func (p *process) requireFailure(t testing.TB, code int, substrings ...string) {
	t.Helper()
	require.Equal(t, code, p.waitForExit(t), p.stderr.String())
	message := p.stderr.String()
	require.Equal(t, 1, strings.Count(message, "\n"), message)
	for _, phrase := range substrings {
		require.Contains(t, message, phrase)
	}
}

func (p *process) dialClient(t testing.TB) client.Client {
	t.Helper()
	c, err := client.DialContext(t.Context(), client.Options{
		HostPort: p.Address,
		Logger:   log.NewStructuredLogger(slog.New(slog.DiscardHandler)),
	})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}
