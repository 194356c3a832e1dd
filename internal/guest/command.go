package guest

import (
	"context"
	_ "embed" // For the runner.
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

//go:embed command.sh
var commandRunner string

// CommandEntry starts the last line of a Command's script.
const CommandEntry = "\nrun_command "

// Command is a hook or a health check. Its text comes from the worker's configuration, or from berth.
type Command struct {
	Text    string
	Timeout time.Duration
	// Mounts are paths that must be mount points. If one is not, the command fails without being run.
	Mounts []string
	// DivertOutput, if set, receives the end of a failed command's output, which may be secret.
	// It returns the text that the error has instead.
	DivertOutput func(output string) (replacement string)
}

// BuildPortCheck returns a command that succeeds if a process listens on the TCP port, at any address.
func BuildPortCheck(port int) string {
	return fmt.Sprintf(`grep -qsE '^ *[0-9]+: [0-9A-F]+:%04X [0-9A-F:]+ 0A ' /proc/net/tcp /proc/net/tcp6 || { echo 'nothing listens there'; exit 1; }`, port)
}

// BuildHTTPCheck returns a command that succeeds if a GET on the guest's loopback address has a 2xx status.
func BuildHTTPCheck(port int, path string) string {
	url := QuoteWord(fmt.Sprintf("http://127.0.0.1:%d%s", port, path))
	return `code=$(curl -q -sSg --noproxy '*' -o /dev/null -w '%{http_code}' ` + url + `) || exit; echo "HTTP $code"; [ "${code#2}" != "$code" ]`
}

// QuoteWord makes text one word of a shell command.
func QuoteWord(text string) string { return "'" + strings.ReplaceAll(text, `'`, `'\''`) + "'" }

// Run runs the command as root. If it fails, the error is fault.Failed, with the end of its output unless DivertOutput is set.
func (c Command) Run(ctx context.Context, channel Channel, serverID string) error {
	words := cloud.MapSlice(append([]string{formatSeconds(c.Timeout), c.Text}, c.Mounts...), QuoteWord)
	payload, err := runFramed(ctx, channel, serverID, commandRunner, CommandEntry+strings.Join(words, " "), c.Timeout+time.Minute)
	if err != nil {
		return err
	}
	const timedOut = 124
	output, statusText, found := strings.CutLast(payload, "\nexit ")
	status, err := strconv.Atoi(strings.TrimSuffix(statusText, "\n"))
	switch {
	case !found || err != nil:
		return fault.Errorf(fault.Unavailable, "the response from the guest has no exit status")
	case status == 0:
		return nil
	case status == timedOut:
		return fault.Errorf(fault.Failed, "it did not end within %s", c.Timeout)
	}
	// This text is from command.sh, which has then not run the command.
	isMountMissing := slices.ContainsFunc(c.Mounts, func(path string) bool { return output == path+" is not mounted" })
	if output = joinPrintable(strings.Fields(strings.ToValidUTF8(output, ""))); output != "" && c.DivertOutput != nil && !isMountMissing {
		output = c.DivertOutput(output)
	}
	return fault.New(fault.Failed, strings.TrimSuffix(fmt.Sprintf("it ended with status %d: %s", status, output), ": "))
}
