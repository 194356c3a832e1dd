// Package tofu runs OpenTofu, with berth's provider and the real ones for AWS and OpenStack, for tests and benchmarks.
package tofu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/berth/berth/internal/local"
	"github.com/berth/berth/internal/process"
	"github.com/berth/berth/internal/sim/ec2sim"
)

const (
	planFile     = "saved.plan"
	settingsFile = "tofurc"
	// settings is the CLI configuration. dev_overrides needs no `tofu init`, and as the only installation method it keeps OpenTofu from contacting a registry.
	settings = `provider_installation {
  dev_overrides {
    "hashicorp/aws"       = %q
    "hashicorp/openstack" = %q
    "berth/berth" = %q
  }
}
`
	simulatedAWS = `provider "aws" {
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
  skip_region_validation      = true
  endpoints { ec2 = %q }
}
`
)

// RequireBerth is the first block of a configuration that uses only berth's provider.
const RequireBerth = `terraform {
  required_providers {
    berth = { source = "berth/berth" }
  }
}
`

// Workspace is a working directory with its own state. It runs one command at a time.
type Workspace struct {
	program, dir string
	env          []string
}

// NewWorkspace creates a temporary working directory. prefix is the conda prefix that holds tofu and the clouds' providers, and
// berth's provider must be on the PATH. env has additional environment variables, such as TEMPORAL_ADDRESS.
func NewWorkspace(prefix string, env ...string) (*Workspace, error) {
	// The path must be absolute, because commands run in the working directory.
	prefix, err := filepath.Abs(prefix)
	if err != nil {
		return nil, err
	}
	program, err := exec.LookPath(filepath.Join(prefix, "bin", "tofu"))
	aws, openstack := findProviderDirectory(prefix, "aws"), findProviderDirectory(prefix, "openstack")
	if err != nil || aws == "" || openstack == "" {
		return nil, fmt.Errorf("%s lacks OpenTofu, or its provider for AWS or OpenStack; run `make peers`", prefix)
	}
	berth, err := exec.LookPath("terraform-provider-berth")
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "berth-tofu-")
	if err != nil {
		return nil, err
	}
	w := &Workspace{program: program, dir: dir, env: append([]string{"TF_CLI_CONFIG_FILE=" + filepath.Join(dir, settingsFile), "CHECKPOINT_DISABLE=1"}, env...)}
	return w, w.WriteFile(settingsFile, fmt.Sprintf(settings, aws, openstack, filepath.Dir(berth)))
}

// findProviderDirectory returns "" if the conda prefix lacks the provider.
func findProviderDirectory(prefix, name string) string {
	programs, _ := filepath.Glob(filepath.Join(prefix, "plugins/*/hashicorp", name, "*/*/terraform-provider-*")) // A malformed pattern matches nothing.
	if len(programs) == 0 {
		return ""
	}
	return filepath.Dir(programs[0])
}

// Close removes the working directory, and leaves the resources as they are.
func (w *Workspace) Close() {
	_ = os.RemoveAll(w.dir) // It is a temporary directory.
}

// WriteFile puts a file in the working directory.
func (w *Workspace) WriteFile(name, content string) error {
	return os.WriteFile(filepath.Join(w.dir, name), []byte(content), 0o600)
}

// SetVariable sets an input variable for later commands. value has the syntax of the -var flag.
func (w *Workspace) SetVariable(variable, value string) {
	w.env = append(w.env, "TF_VAR_"+variable+"="+value)
}

// UseEC2 points the AWS provider at a simulator. Without this it has no credentials.
func (w *Workspace) UseEC2(simulator *local.Cloud) error {
	w.env = append(w.env, ec2sim.BuildEnv(simulator.URL)...)
	return w.WriteFile("simulator_override.tf", fmt.Sprintf(simulatedAWS, simulator.URL))
}

// SavePlan saves a plan, and reports whether it changes anything.
func (w *Workspace) SavePlan(ctx context.Context, args ...string) (log Log, changes bool, err error) {
	const exitWithChanges = 2
	log, err = w.RunJSON(ctx, "plan", append(args, "-detailed-exitcode", "-out="+planFile)...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == exitWithChanges {
		return log, true, nil
	}
	return log, false, err
}

// ApplyPlan applies the plan that SavePlan has saved. If ctx ends first, OpenTofu gets SIGINT.
func (w *Workspace) ApplyPlan(ctx context.Context) (Log, error) {
	return w.RunJSON(ctx, "apply", planFile)
}

// RunJSON runs a command that supports -json, and returns its log. An error includes the log's error diagnostics.
func (w *Workspace) RunJSON(ctx context.Context, command string, args ...string) (Log, error) {
	output, err := w.RunRaw(ctx, append([]string{command, "-json", "-input=false"}, args...)...)
	log := parseLog(output)
	if err != nil {
		return log, fmt.Errorf("%w%s", err, log.FormatDiagnostics("error"))
	}
	return log, nil
}

// RunRaw runs tofu with args, and returns its standard output even if it fails.
func (w *Workspace) RunRaw(ctx context.Context, args ...string) ([]byte, error) {
	command := process.NewCommand(ctx, w.env, w.program, args...)
	command.Dir = w.dir
	// SIGKILL, the default at the end of ctx, would leave OpenTofu's providers running.
	command.Cancel, command.WaitDelay = func() error { return command.Process.Signal(os.Interrupt) }, 15*time.Second
	output, err := process.Run(command)
	return []byte(output), err
}
