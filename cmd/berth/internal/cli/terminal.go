package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// ControllingTerminalPath is the device through which a process reaches its terminal, however its streams are redirected.
const ControllingTerminalPath = "/dev/tty"

// terminal is where a person reads a question and answers it.
type terminal struct {
	input  *bufio.Reader
	output io.Writer
	close  func()
}

// isTerminal reports whether stream, an io.Reader or an io.Writer, is a terminal.
func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// openTerminal returns nil if the process has no terminal, as under cron, systemd or CI.
// A redirected stream, as in `berth destroy 2>&1 | tee log`, does not mean that no person is present.
func (p Program) openTerminal() *terminal {
	if !isTerminal(p.Stdin) || !isTerminal(p.Stderr) {
		if device, err := os.OpenFile(p.TerminalPath, os.O_RDWR, 0); err == nil {
			return &terminal{input: bufio.NewReader(device), output: device, close: func() { _ = device.Close() }}
		}
	}
	if isTerminal(p.Stdin) {
		return &terminal{input: bufio.NewReader(p.Stdin), output: p.Stderr, close: func() {}}
	}
	return nil
}

// promptForConfirmation reports whether the response is yes. The end of the input or of ctx counts as no.
func (t *terminal) promptForConfirmation(ctx context.Context, question string) bool {
	fmt.Fprintf(t.output, "%s [y/N] ", question)
	responses := make(chan string, 1)
	go func() {
		line, _ := t.input.ReadString('\n')
		responses <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case response := <-responses:
		return response == "y" || response == "yes"
	case <-ctx.Done():
		return false
	}
}
