package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
)

// newShellCommand returns a shell that runs script in a new session, which has no controlling terminal.
// In the script, berth is this test binary, and connects to r.
func newShellCommand(t *testing.T, r *berthtest.Env, script string) *exec.Cmd {
	t.Helper()
	executable, err := os.Executable()
	require.NoError(t, err)
	command := exec.CommandContext(t.Context(), "sh", "-c", script)
	command.Dir, command.SysProcAttr = t.TempDir(), &syscall.SysProcAttr{Setsid: true}
	require.NoError(t, os.Symlink(executable, filepath.Join(command.Dir, "berth")))
	command.Env = append(os.Environ(), "PATH="+command.Dir+":"+os.Getenv("PATH"),
		"TEMPORAL_CONFIG_FILE="+os.DevNull, "TEMPORAL_ADDRESS="+r.TemporalAddress, "BERTH_TASK_QUEUE="+r.Client.TaskQueue)
	return command
}

// terminalSession is a shell script that runs on a pseudo-terminal.
type terminalSession struct {
	t             *testing.T
	env           *berthtest.Env
	device        *os.File
	command       *exec.Cmd
	reading       sync.WaitGroup
	mutex         sync.Mutex
	screen        strings.Builder
	responseCount int
}

func startOnTerminal(t *testing.T, r *berthtest.Env, script string) *terminalSession {
	t.Helper()
	s := &terminalSession{t: t, env: r, command: newShellCommand(t, r, script)}
	var err error
	s.device, err = pty.Start(s.command)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.device.Close() })
	// The read fails once the script has exited.
	s.reading.Go(func() { _, _ = s.device.WriteTo(s) })
	return s
}

func (s *terminalSession) Write(p []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.screen.Write(p)
}

func (s *terminalSession) readScreen() string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.screen.String()
}

func (s *terminalSession) waitForQuestion() {
	s.t.Helper()
	s.env.WaitUntil(func() bool { return strings.Count(s.readScreen(), "[y/N]") > s.responseCount }, "a question on the terminal")
}

func (s *terminalSession) answerQuestion(response string) {
	s.t.Helper()
	s.waitForQuestion()
	s.responseCount++
	_, err := s.device.WriteString(response + "\n")
	require.NoError(s.t, err)
}

// waitForExit returns all that the terminal has shown.
func (s *terminalSession) waitForExit() string {
	s.reading.Wait()
	_ = s.command.Wait() // The status of a pipeline is that of its last command, so the tests check the cloud instead.
	return s.readScreen()
}

func TestACommandAsksOnTheTerminalHoweverItsStreamsAreRedirected(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	server := r.AddRunningServer("db")
	volume := r.AddMountedVolumes(server, 1)[0]
	for _, script := range []string{
		"berth destroy --cloud aws --server db 2>&1 | tee log",
		"echo 'server: db' | berth replace --cloud aws --file - --image " + r.Rules().NewImage,
		"berth rollout --cloud aws --servers db --skip-health --image " + r.Rules().NewImage + " </dev/null >log 2>&1; cat log",
		"yes | berth detach --cloud aws --server db --force --allow-stop " + volume,
	} {
		session := startOnTerminal(t, r, script)
		session.answerQuestion("n")
		assert.Regexp(t, `(?s)1\. .*Go ahead.*nothing was changed`, session.waitForExit(), script)
	}
	assert.Zero(t, r.CountMutatingCalls())

	session := startOnTerminal(t, r, "berth destroy --cloud aws --server db --json 2>&1 | tee log")
	session.answerQuestion("y")
	assert.Contains(t, session.waitForExit(), `"server":"`+server)
	assert.Empty(t, r.ListLiveServers())
}

func TestACommandDoesNotPromptWithoutATerminalOrWithYes(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "aws")
	r.AddServer(sim.Server{Name: "a"})
	r.AddServer(sim.Server{Name: "b"})

	output, err := newShellCommand(t, r, "berth destroy --cloud aws --server a").CombinedOutput()
	require.NoError(t, err, string(output))
	assert.NotContains(t, startOnTerminal(t, r, "berth destroy --cloud aws --server b --yes").waitForExit(), "Go ahead")

	assert.Empty(t, r.ListLiveServers())
}

func TestAPlanThatChangesAfterItWasShownNeedsAnotherConfirmation(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs a dozen operations")
	}
	t.Parallel()
	for name, script := range map[string]string{
		"destroy":                   "berth destroy --cloud aws --server db",
		"destroy with a request ID": "berth destroy --cloud aws --server db --request-id changed-plan",
		"rollout":                   "berth rollout --cloud aws --servers db --skip-health --image $IMAGE",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := berthtest.New(t, "aws")
			server := r.AddRunningServer("db")
			session := startOnTerminal(t, r, "IMAGE="+r.Rules().NewImage+"; "+script)
			session.waitForQuestion()
			volume := r.AddVolume(sim.Volume{})
			r.Run(r.AttachRequest(server, volume))
			r.FlagForDeletion(server, volume)
			callCount := r.CountMutatingCalls()

			session.answerQuestion("y")
			session.waitForQuestion()
			assert.Equal(t, callCount, r.CountMutatingCalls())
			session.answerQuestion("y")

			assert.Regexp(t, `(?s)Go ahead.*The plan has changed.*`+volume+`.*Go ahead.*Done`, session.waitForExit())
			assert.NotContains(t, r.ListLiveServers(), server)
			if strings.Contains(script, "--request-id") {
				assert.Regexp(t, `(?s)earlier outcome.*Done`, startOnTerminal(t, r, script).waitForExit())
			}
		})
	}
}
