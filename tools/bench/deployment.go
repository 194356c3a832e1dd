package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"go.temporal.io/sdk/client"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/berth/berth/internal/local"
	"github.com/berth/berth/internal/process"
)

// deployment is a berth worker process and the Temporal server that it uses.
type deployment struct {
	clouds *local.Clouds
	dir    string
	worker *process.Process
	// processes include the worker. They are stopped in reverse order, so that each stops before the Temporal server that it uses.
	processes []*process.Process
	address   string
	temporal  client.Client
}

// withDeployment calls part with a running deployment, and then stops it. The deployment is `berth dev` or, if
// stock is set, `berth worker` on the development server of the `temporal` CLI.
func withDeployment(ctx context.Context, clouds *local.Clouds, stock bool, part func(*deployment) error) (err error) {
	d := &deployment{clouds: clouds}
	if d.dir, err = os.MkdirTemp("", "berth-bench-"); err != nil {
		return err
	}
	defer d.stopProcesses()
	config, db := filepath.Join(d.dir, "berth.yaml"), filepath.Join(d.dir, "temporal.db")
	if err := clouds.WriteConfig(config); err != nil {
		return err
	}
	if stock {
		err = d.startStock(ctx, config, db)
	} else {
		d.worker, d.address, err = d.startProcess(d.newBerthCommand(ctx, "dev", "--port=0", "--ui-port=0", "--config", config, "--db", db), "Temporal: ")
	}
	if err != nil {
		return err
	}
	if d.temporal, err = (&local.Temporal{Address: d.address}).Dial(ctx, zap.NewNop()); err != nil {
		return err
	}
	defer d.temporal.Close()
	return part(d)
}

func (d *deployment) startStock(ctx context.Context, config, db string) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	d.address = listener.Addr().String()
	_, port, _ := net.SplitHostPort(d.address)
	server := d.newCommand(ctx, "temporal", "server", "start-dev", "--headless", "--ip=127.0.0.1", "--port", port, "--db-filename", db, "--log-level=never")
	if err := listener.Close(); err != nil {
		return err
	}
	if _, _, err := d.startProcess(server, "Temporal Server:"); err != nil {
		return err
	}
	worker := d.newBerthCommand(ctx, "worker", "--config", config, "--log-level=error")
	if d.worker, err = process.Start(worker); err != nil {
		return err
	}
	d.processes = append(d.processes, d.worker)
	return nil
}

// startProcess starts command, waits for a line that begins with readyPrefix, and returns the rest of that line.
func (d *deployment) startProcess(command *exec.Cmd, readyPrefix string) (*process.Process, string, error) {
	command.Stderr = os.Stderr
	p, rest, err := process.StartAndAwaitLine(command, readyPrefix)
	if err == nil {
		d.processes = append(d.processes, p)
	}
	return p, rest, err
}

// startGateway starts `berth serve` with the additional settings in env, and returns a connection to it.
func (d *deployment) startGateway(ctx context.Context, env ...string) (*grpc.ClientConn, error) {
	command := d.newBerthCommand(ctx, "serve", "--listen=127.0.0.1:0", "--log-level=error")
	command.Env = append(command.Env, env...)
	_, address, err := d.startProcess(command, "gRPC: ")
	if err != nil {
		return nil, err
	}
	return grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
}

func (d *deployment) stopProcesses() {
	for _, p := range slices.Backward(d.processes) {
		_ = p.Stop(os.Interrupt) // A process that has failed has logged the reason.
	}
	_ = os.RemoveAll(d.dir)
}

// formatPeakMemory returns the peak resident memory of the worker, which excludes Temporal's separate process.
func (d *deployment) formatPeakMemory() string {
	byteCount, err := d.worker.ReadPeakMemory()
	if err != nil {
		return "not known on this system"
	}
	return fmt.Sprintf("%d MB", byteCount>>20)
}

func (d *deployment) newBerthCommand(ctx context.Context, args ...string) *exec.Cmd {
	return d.newCommand(ctx, "berth", args...)
}

// newCommand returns a command whose environment points at the simulated clouds and at this deployment's Temporal server.
func (d *deployment) newCommand(ctx context.Context, program string, args ...string) *exec.Cmd {
	return process.NewCommand(ctx, append(d.clouds.Env(), "TEMPORAL_ADDRESS="+d.address), program, args...)
}
