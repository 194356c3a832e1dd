package process_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/process"
)

func newShellCommand(t *testing.T, script string, env ...string) *exec.Cmd {
	return process.NewCommand(t.Context(), env, "sh", "-c", script)
}

func TestAChildInheritsNoCredentials(t *testing.T) {
	for _, name := range []string{"AWS_SECRET_ACCESS_KEY", "OS_PASSWORD", "SCW_SECRET_KEY", "GOOGLE_APPLICATION_CREDENTIALS", "TEMPORAL_API_KEY", "PGPASSWORD", "TF_TOKEN_x"} {
		t.Setenv(name, "inherited-secret")
	}
	t.Setenv("UNRELATED", "kept")

	output, err := process.Run(newShellCommand(t, "env", "OS_USERNAME=explicit", "BERTH_CONFIG=overridden"))

	require.NoError(t, err)
	assert.NotContains(t, output, "inherited-secret")
	assert.Subset(t, strings.Split(output, "\n"), []string{"UNRELATED=kept", "OS_USERNAME=explicit", "BERTH_CONFIG=overridden", "AWS_EC2_METADATA_DISABLED=true"})
}

func TestRunReturnsBothStreamsOfAFailure(t *testing.T) {
	output, err := process.Run(newShellCommand(t, "echo partial; echo $((6 * 7)) >&2; exit 3"))

	assert.Equal(t, "partial\n", output)
	require.ErrorContains(t, err, "exit status 3: 42")
	_, isExitError := errors.AsType[*exec.ExitError](err)
	assert.True(t, isExitError)
}

func TestAProcessRunsFromItsReadyLineUntilStdinCloses(t *testing.T) {
	p, address, err := process.StartAndAwaitLine(newShellCommand(t, "echo starting; echo 'Address: first'; echo 'Address: second'; echo 'Address: third'; cat; echo stopped"), "Address: ")
	require.NoError(t, err)
	assert.Equal(t, "first", address)

	if runtime.GOOS == "linux" {
		byteCount, err := p.ReadPeakMemory()
		require.NoError(t, err)
		assert.Greater(t, byteCount, int64(4096))
	}
	assert.NotContains(t, p.Output(), "stopped")
	require.NoError(t, p.CloseStdin())
	assert.Contains(t, p.Output(), "stopped")
}

func TestAnEarlyExitIsReportedWithTheOutput(t *testing.T) {
	const script, expected = "echo port in use >&2; exit 1", "sh did not start: exit status 1\nport in use"
	_, _, err := process.StartAndAwaitLine(newShellCommand(t, script), "Address: ")
	require.EqualError(t, err, expected)

	p, err := process.Start(newShellCommand(t, script))
	require.NoError(t, err)
	require.EqualError(t, p.WaitUntilReady(t.Context(), func() error { return os.ErrNotExist }), expected)

	_, err = process.Start(process.NewCommand(t.Context(), nil, filepath.Join(t.TempDir(), "missing")))
	require.ErrorContains(t, err, "start missing: ")
}

func TestWaitUntilReadyRepeatsTheProbeUntilTheContextEnds(t *testing.T) {
	p, err := process.Start(process.NewCommand(t.Context(), nil, "cat"))
	require.NoError(t, err)
	defer p.Kill()
	ctx, cancel := context.WithCancel(t.Context())

	results := []error{os.ErrNotExist, nil}
	require.NoError(t, p.WaitUntilReady(ctx, func() (err error) {
		err, results = results[0], results[1:]
		return err
	}))
	assert.Empty(t, results)

	cancel()
	require.ErrorIs(t, p.WaitUntilReady(ctx, func() error { return os.ErrNotExist }), os.ErrNotExist)
}

func TestStopAndKillWaitForTheExit(t *testing.T) {
	const script = "trap 'echo terminated; exit 0' TERM; echo ready; while :; do sleep 0.01; done"
	stopped, _, err := process.StartAndAwaitLine(newShellCommand(t, script), "ready")
	require.NoError(t, err)
	require.NoError(t, stopped.Stop(syscall.SIGTERM))
	assert.Equal(t, "ready\nterminated\n", stopped.Output())

	killed, _, err := process.StartAndAwaitLine(newShellCommand(t, script), "ready")
	require.NoError(t, err)
	killed.Kill()
	killed.Kill()
	require.EqualError(t, killed.Wait(), "signal: killed")
}

func TestOnlyTheEndOfTheOutputIsKept(t *testing.T) {
	p, err := process.Start(newShellCommand(t, "head -c 100000 /dev/zero; printf end"))
	require.NoError(t, err)
	require.NoError(t, p.Wait())

	assert.Equal(t, strings.Repeat("\x00", 3997)+"end", p.Output())
}

func TestLinesDoNotDependOnTheSizeOfTheWrites(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`[ab\n]*`).Draw(t, "text")
		actual := []string{}
		writer := process.NewLineWriter(func(line string) { actual = append(actual, line) })

		for chunk := range slices.Chunk([]byte(text), rapid.IntRange(1, 8).Draw(t, "chunkSize")) {
			_, err := writer.Write(chunk)
			require.NoError(t, err)
		}

		expected := strings.Split(text, "\n")
		assert.Equal(t, expected[:len(expected)-1], actual)
	})
}
