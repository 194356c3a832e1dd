// Package local runs what berth depends on, on this machine: a Temporal server and
// the simulated clouds. It is used by `berth dev`, the tools and the tests.
package local

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"go.temporal.io/sdk/client"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/berth/berth/internal/logs"
	"github.com/berth/berth/internal/process"
	"github.com/berth/berth/starter"
)

const temporalProgram = "berth-temporal"

// TemporalOptions configure berth-temporal.
type TemporalOptions struct {
	// Program is the path of berth-temporal. If it is empty, the directory of the running program is searched, and then the PATH.
	Program string
	// DB is the path of the SQLite database. If it is empty, a temporary database is used, which Stop removes.
	DB string
	// Port and UIPort are the ports of the gRPC API and the Web UI. Zero selects a free port.
	Port, UIPort int
	// Headless disables the Web UI.
	Headless bool
	// SimulatorQueue, if set, is a task queue that only a client with the options of NewClientOptions may poll.
	SimulatorQueue string
	// Log receives the server's error log. The default is standard error.
	Log io.Writer
}

// Temporal is a running berth-temporal. Its exported fields are decoded from the line that the server prints once it is ready.
type Temporal struct {
	Address string `json:"address"`
	UI      string `json:"ui"`

	process            *process.Process
	temporaryDirectory string
	hasSimulatorQueue  bool
}

// StartTemporal starts berth-temporal, and returns once it accepts requests.
func StartTemporal(options TemporalOptions) (*Temporal, error) {
	program, err := findTemporal(options.Program)
	if err != nil {
		return nil, err
	}
	t := &Temporal{hasSimulatorQueue: options.SimulatorQueue != ""}
	if options.DB == "" {
		if t.temporaryDirectory, err = os.MkdirTemp("", "berth-"); err != nil {
			return nil, err
		}
		options.DB = filepath.Join(t.temporaryDirectory, "temporal.db")
	}
	if err := t.startServer(program, options); err != nil {
		return nil, errors.Join(err, os.RemoveAll(t.temporaryDirectory))
	}
	return t, nil
}

func (t *Temporal) startServer(program string, options TemporalOptions) (err error) {
	// With --exit-with-stdin the server shuts down even if this process is killed.
	server := process.NewCommand(context.Background(), nil, program, "--exit-with-stdin", "--db", options.DB,
		"--port", strconv.Itoa(options.Port), "--ui-port", strconv.Itoa(options.UIPort), "--headless="+strconv.FormatBool(options.Headless))
	if options.SimulatorQueue != "" {
		server.Args = append(server.Args, "--simulator-queue", options.SimulatorQueue)
	}
	server.Stderr = cmp.Or[io.Writer](options.Log, os.Stderr)
	// A separate process group keeps Ctrl-C from stopping the server before a worker has finished its own shutdown.
	server.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	var readyLine string
	if t.process, readyLine, err = process.StartAndAwaitLine(server, ""); err != nil {
		return err
	}
	if err := json.Unmarshal([]byte(readyLine), t); err != nil {
		t.process.Kill()
		return fmt.Errorf("%s printed %q instead of its addresses: %w", program, readyLine, err)
	}
	return nil
}

// Dial connects to t.Address, and ignores Temporal's environment variables and configuration file.
func (t *Temporal) Dial(ctx context.Context, logger *zap.Logger) (client.Client, error) {
	options := t.NewClientOptions()
	options.Logger = logs.ForTemporal(logger)
	return client.DialContext(ctx, options)
}

// NewClientOptions returns the options that reach this server. Compression is off, because on loopback it only costs processor time.
func (t *Temporal) NewClientOptions() client.Options {
	options := client.Options{HostPort: t.Address, ConnectionOptions: client.ConnectionOptions{
		GrpcCompression: &client.GrpcCompressionNone{}, DialOptions: []grpc.DialOption{starter.EscapeHeaders()},
	}}
	if t.hasSimulatorQueue {
		options.HeadersProvider = simulatorHeaders{}
	}
	return options
}

// simulatorHeaders provides the gRPC header that berth-temporal requires of each poll of its --simulator-queue.
type simulatorHeaders struct{}

func (simulatorHeaders) GetHeaders(context.Context) (map[string]string, error) {
	return map[string]string{"berth-simulator": "true"}, nil
}

// Exited is closed when the server's process has exited.
func (t *Temporal) Exited() <-chan struct{} { return t.process.Exited() }

// Kill simulates a crash with SIGKILL, and keeps the database.
func (t *Temporal) Kill() { t.process.Kill() }

// Stop shuts the server down, and removes its database if that is temporary.
func (t *Temporal) Stop() {
	_ = t.process.CloseStdin() // The server has logged the reason for any failure.
	_ = os.RemoveAll(t.temporaryDirectory)
}

func findTemporal(program string) (string, error) {
	if program != "" {
		return program, nil
	}
	if self, err := os.Executable(); err == nil {
		if sibling, err := exec.LookPath(filepath.Join(filepath.Dir(self), temporalProgram)); err == nil {
			return sibling, nil
		}
	}
	program, err := exec.LookPath(temporalProgram)
	if err != nil {
		return "", fmt.Errorf("%s is neither beside berth nor on the PATH; "+
			"it is in the release archive, and `go install github.com/berth/berth/devserver/cmd/berth-temporal@latest` or `make build` builds it", temporalProgram)
	}
	return program, nil
}
