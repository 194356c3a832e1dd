package process

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// removedPrefixes match the variables that could point a child at a real cloud, Temporal server, database or telemetry
// collector, or that could change the behavior of berth or OpenTofu.
var removedPrefixes = []string{"AWS_", "OS_", "SCW_", "GOOGLE_", "CLOUDSDK_", "TEMPORAL_", "BERTH_", "TF_", "OTEL_", "PG"}

// isolationSettings keep the SDKs and berth from reading the user's configuration files or a metadata service.
var isolationSettings = []string{
	"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	// Google's client queries a metadata service unless this variable names a file.
	"GOOGLE_APPLICATION_CREDENTIALS=" + os.DevNull,
	// Scaleway's SDK prints a warning for a world-readable file, which /dev/null is.
	"SCW_CONFIG_PATH=/nonexistent",
	"TEMPORAL_VERSION_CHECK_DISABLED=1", "TEMPORAL_CONFIG_FILE=" + os.DevNull, "BERTH_CONFIG=" + os.DevNull,
}

// NewCommand returns a command that is killed when ctx ends. It inherits this process's environment without any real
// credentials or endpoints. Each element of env has the form NAME=VALUE, and overrides any earlier value of NAME.
func NewCommand(ctx context.Context, env []string, program string, args ...string) *exec.Cmd {
	inherited := slices.DeleteFunc(os.Environ(), func(setting string) bool {
		return slices.ContainsFunc(removedPrefixes, func(prefix string) bool { return strings.HasPrefix(setting, prefix) })
	})
	command := exec.CommandContext(ctx, program, args...)
	command.Env = slices.Concat(inherited, isolationSettings, env)
	return command
}

// Run runs command to its end, and returns its standard output even if it fails.
// The error wraps the *exec.ExitError, and includes the arguments and standard error.
func Run(command *exec.Cmd) (stdout string, err error) {
	var stderr bytes.Buffer
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(command.Args, " "), err, &stderr)
	}
	return string(output), err
}
