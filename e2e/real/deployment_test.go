//go:build e2e

package real_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/local"
	"github.com/berth/berth/internal/process"
)

// configTemplate has no known_hosts, so berth must get every host key from the cloud.
const configTemplate = `clouds:
  openstack:
    openstack: {}
    ssh: {user: %q, key_file: %q}
`

// deployment is berth as a user runs it: a Temporal server, a worker process, and a process for each command.
type deployment struct {
	// owner is the top-level test, whose end stops the worker.
	owner      *testing.T
	ctx        context.Context
	program    string
	configFile string
	address    string
	worker     *process.Process
}

func startDeployment(ctx context.Context, t *testing.T, s settings) *deployment {
	d := &deployment{owner: t, ctx: ctx, program: berthtest.BuildBerth(t), configFile: filepath.Join(t.TempDir(), "berth.yaml")}
	keyFile, err := filepath.Abs(s.keyFile)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(d.configFile, fmt.Appendf(nil, configTemplate, s.user, keyFile), 0o600))

	d.address = berthtest.StartTemporal(t, local.TemporalOptions{}).Address

	d.startWorker()
	startContext, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	require.NoError(t, d.worker.WaitUntilReady(startContext, func() error { return d.newCommand(startContext, "doctor").Run() }))
	return d
}

// startWorker gives each worker an empty home directory, so that it inherits no file from an earlier one.
func (d *deployment) startWorker() {
	env := append(listOpenStackVariables(), "TEMPORAL_ADDRESS="+d.address, "HOME="+d.owner.TempDir())
	d.worker = berthtest.StartProcess(d.owner, env, d.program, "worker", "--config", d.configFile)
}

func listOpenStackVariables() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool { return !strings.HasPrefix(variable, "OS_") })
}

func (d *deployment) newCommand(ctx context.Context, args ...string) *exec.Cmd {
	return process.NewCommand(ctx, []string{"TEMPORAL_ADDRESS=" + d.address}, d.program, args...)
}

// outcome is the part of a command's --json output that the cases check.
type outcome struct {
	Server         string
	PreviousServer string `json:"previous_server"`
	Addresses      []string
	Volumes        []volumeResult
	Snapshots      []struct{ ID, Volume string }
	Error          api.Error
}

type volumeResult struct {
	ID, Mount      string
	PreviousID     string `json:"previous_id"`
	FilesystemSize string `json:"filesystem_size"`
}

// operation is a running berth command.
type operation struct {
	deployment *deployment
	id         string
	process    *process.Process
	stdout     bytes.Buffer
}

// startOperation starts the command `berth verb --server serverID args...`.
func (d *deployment) startOperation(t *testing.T, verb, serverID string, args ...string) *operation {
	t.Helper()
	o := &operation{deployment: d, id: verb + "-" + rand.Text()}
	args = append([]string{verb, "--cloud", "openstack", "--server", serverID, "--request-id", o.id, "--json", "--yes"}, args...)
	t.Log("berth", strings.Join(args, " "))
	ctx, cancel := context.WithTimeout(d.ctx, 2*waitTimeout)
	command := d.newCommand(ctx, args...)
	t.Cleanup(cancel)
	command.Stdout = &o.stdout
	var err error
	o.process, err = process.Start(command)
	require.NoError(t, err)
	t.Cleanup(func() {
		o.process.Kill()
		t.Logf("end of the output of berth %s:\n%s", verb, o.process.Output())
	})
	return o
}

// runOperation runs a command that must succeed.
func (d *deployment) runOperation(t *testing.T, verb, serverID string, args ...string) outcome {
	t.Helper()
	return d.startOperation(t, verb, serverID, args...).requireSuccess(t)
}

func (o *operation) requireSuccess(t *testing.T) outcome {
	t.Helper()
	result := o.waitForOutcome(t)
	require.NoError(t, o.process.Wait(), "%s: %s", result.Error.Type, result.Error.Message)
	return result
}

func (o *operation) requireFailure(t *testing.T, expected api.ErrorType) (message string) {
	t.Helper()
	result := o.waitForOutcome(t)
	require.Equal(t, expected, result.Error.Type, "the command printed: %s", &o.stdout)
	require.Error(t, o.process.Wait())
	return result.Error.Message
}

func (o *operation) hasExited() bool {
	select {
	case <-o.process.Exited():
		return true
	default:
		return false
	}
}

func (o *operation) waitForOutcome(t *testing.T) (result outcome) {
	t.Helper()
	const pauseCheckInterval = 30 * time.Second
	for !o.hasExited() {
		select {
		case <-o.process.Exited():
		case <-time.After(pauseCheckInterval):
			o.requireNotPaused(t)
		}
	}
	require.NoError(t, json.Unmarshal(o.stdout.Bytes(), &result), "the command ended with %v, and printed: %s", o.process.Wait(), &o.stdout)
	return result
}

// requireNotPaused ends a case early, since the command of a paused operation waits for an operator.
func (o *operation) requireNotPaused(t *testing.T) {
	t.Helper()
	var status struct{ State string }
	output, err := o.deployment.newCommand(o.deployment.ctx, "status", o.id, "--json").Output()
	if err == nil && json.Unmarshal(output, &status) == nil {
		require.NotEqual(t, api.StatePaused, status.State, "`berth status` printed: %s", output)
	}
}
