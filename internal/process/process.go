// Package process starts, observes and stops the child processes of `berth dev`, the tools and the tests.
package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// probeInterval is the time between two calls of a readiness probe.
const probeInterval = 200 * time.Millisecond

// Process is a child process that has been started. It is safe for concurrent use.
type Process struct {
	command *exec.Cmd
	stdin   io.Closer
	output  *tailBuffer
	exited  chan struct{}
	// exitError may be read once exited is closed.
	exitError error
}

// Start starts command, which usually comes from NewCommand. If command.Stdout or command.Stderr is nil, that
// stream is captured for Process.Output. Standard input is a pipe that stays open until CloseStdin is called
// or this process exits, so a child that exits at the end of its input never outlives its parent.
func Start(command *exec.Cmd) (*Process, error) { return startProcess(command, io.Discard) }

// StartAndAwaitLine starts command like Start, and waits until it prints a line on standard output that begins with
// prefix. It returns the rest of that line, or an error if the process exits first. An empty prefix matches any line.
func StartAndAwaitLine(command *exec.Cmd, prefix string) (p *Process, rest string, err error) {
	matches, isMatched := make(chan string, 1), false
	p, err = startProcess(command, NewLineWriter(func(line string) {
		if rest, found := strings.CutPrefix(line, prefix); found && !isMatched {
			isMatched = true
			matches <- rest
		}
	}))
	if err != nil {
		return nil, "", err
	}
	select {
	case rest = <-matches:
		return p, rest, nil
	case <-p.exited:
	}
	// The process may have printed the line just before it exited.
	if len(matches) > 0 {
		return p, <-matches, nil
	}
	return nil, "", p.newEarlyExitError()
}

// startProcess is Start with a copy of standard output written to stdoutObserver.
func startProcess(command *exec.Cmd, stdoutObserver io.Writer) (p *Process, err error) {
	p = &Process{command: command, output: &tailBuffer{}, exited: make(chan struct{})}
	if command.Stdout == nil {
		command.Stdout = p.output
	}
	command.Stdout = io.MultiWriter(command.Stdout, stdoutObserver)
	// A stream that the caller has set is not copied through this process, so that the child can still write to it after this process is killed.
	if command.Stderr == nil {
		command.Stderr = p.output
	}
	if p.stdin, err = command.StdinPipe(); err == nil {
		err = command.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", p.getName(), err)
	}
	go func() {
		defer close(p.exited)
		p.exitError = command.Wait()
	}()
	return p, nil
}

// WaitUntilReady calls probe until it returns nil. It fails if the process exits or ctx ends first.
func (p *Process) WaitUntilReady(ctx context.Context, probe func() error) error {
	for {
		err := probe()
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return p.newEarlyExitError()
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready (%w): %w", p.getName(), ctx.Err(), err)
		case <-time.After(probeInterval):
		}
	}
}

// String returns the command line.
func (p *Process) String() string { return p.command.String() }

// PID returns the ID of the process.
func (p *Process) PID() int { return p.command.Process.Pid }

// Output returns the last 4000 bytes of the captured streams.
func (p *Process) Output() string { return p.output.String() }

// Exited is closed once the process has exited, and every descendant that inherited one of its output pipes has closed that pipe.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait blocks until Exited is closed. It returns an error unless the exit status was 0.
func (p *Process) Wait() error {
	<-p.exited
	return p.exitError
}

// SendSignal sends signal to the process, and does not wait.
func (p *Process) SendSignal(signal os.Signal) error { return p.command.Process.Signal(signal) }

// Stop sends signal unless the process has already exited, and returns the result of Wait.
func (p *Process) Stop(signal os.Signal) error {
	if err := p.SendSignal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return p.Wait()
}

// Kill sends SIGKILL and waits for the exit. It may be called repeatedly.
func (p *Process) Kill() {
	_ = p.Stop(os.Kill) // The error only reports the signal.
}

// CloseStdin closes the standard input of the process, and returns the result of Wait.
func (p *Process) CloseStdin() error {
	_ = p.stdin.Close() // The pipe is already closed if the process has exited.
	return p.Wait()
}

// ReadPeakMemory returns the largest resident set that the running process has had, in bytes. It needs Linux's /proc.
func (p *Process) ReadPeakMemory() (byteCount int64, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	if err != nil {
		return 0, err
	}
	_, value, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int64
	if _, err := fmt.Sscan(value, &kibibytes); err != nil {
		return 0, fmt.Errorf("read VmHWM of process %d: %w", p.PID(), err)
	}
	return kibibytes << 10, nil
}

func (p *Process) getName() string { return filepath.Base(p.command.Path) }

func (p *Process) newEarlyExitError() error {
	return errors.New(strings.TrimSpace(fmt.Sprintf("%s did not start: %s\n%s", p.getName(), p.command.ProcessState, p.Output())))
}
