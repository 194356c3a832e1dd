package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"text/template"
	"time"

	"github.com/berth/berth/internal/process"
)

// postgresTemporal is the upstream Temporal server on PostgreSQL, set up with the scripts and settings in deploy/temporal. The PATH must have
// PostgreSQL's programs, temporal-server, temporal-sql-tool and temporal, and TEMPORAL_SCHEMA must name Temporal's schema directory.
type postgresTemporal struct {
	dir string
	// ports are PostgreSQL's, then two for each of Temporal's four services.
	ports []int
	// database and server are nil while they do not run.
	database, server *process.Process
}

// startTimeout bounds one call of postgresTemporal.start.
const startTimeout = 5 * time.Minute

var serverConfig = template.Must(template.New("").Parse(`
log: {stdout: true, level: warn}
dynamicConfigClient: {filepath: deploy/temporal/dynamic.yaml, pollInterval: 1m}
global: {membership: {broadcastAddress: 127.0.0.1}}
persistence:
  defaultStore: main
  visibilityStore: visibility
  numHistoryShards: 4
  datastores:
    main: {sql: {pluginName: postgres12, databaseName: temporal, connectAddr: "127.0.0.1:{{index . 0}}", connectProtocol: tcp, user: temporal, maxConns: 20}}
    visibility: {sql: {pluginName: postgres12, databaseName: temporal_visibility, connectAddr: "127.0.0.1:{{index . 0}}", connectProtocol: tcp, user: temporal, maxConns: 5}}
services:
  frontend: {rpc: {bindOnLocalHost: true, grpcPort: {{index . 1}}, membershipPort: {{index . 2}}}}
  history: {rpc: {bindOnLocalHost: true, grpcPort: {{index . 3}}, membershipPort: {{index . 4}}}}
  matching: {rpc: {bindOnLocalHost: true, grpcPort: {{index . 5}}, membershipPort: {{index . 6}}}}
  worker: {rpc: {bindOnLocalHost: true, grpcPort: {{index . 7}}, membershipPort: {{index . 8}}}}
clusterMetadata:
  failoverVersionIncrement: 10
  masterClusterName: active
  currentClusterName: active
  clusterInformation:
    active: {enabled: true, initialFailoverVersion: 1, rpcAddress: "127.0.0.1:{{index . 1}}"}
`))

func (t *postgresTemporal) address() string { return fmt.Sprint("127.0.0.1:", t.ports[1]) }

// start starts PostgreSQL and Temporal unless they are running. The first call also creates the databases and the namespace.
func (t *postgresTemporal) start() (address string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	isFirstStart := t.ports == nil
	if err := t.startDatabase(ctx, isFirstStart); err != nil {
		return "", fmt.Errorf("start PostgreSQL: %w", err)
	}
	if err := t.startServer(ctx, isFirstStart); err != nil {
		return "", fmt.Errorf("start Temporal on PostgreSQL: %w", err)
	}
	return t.address(), nil
}

func (t *postgresTemporal) startDatabase(ctx context.Context, isFirstStart bool) (err error) {
	if t.database != nil {
		return nil
	}
	dataDirectory := filepath.Join(t.dir, "postgres")
	if isFirstStart {
		if err := t.initializeDatabase(dataDirectory, t.getConfigPath()); err != nil {
			return err
		}
	}
	port := strconv.Itoa(t.ports[0])
	if t.database, err = process.Start(dropPrivileges(t.newCommand("postgres", "-D", dataDirectory, "-h", "127.0.0.1", "-k", "", "-p", port))); err != nil {
		return err
	}
	if err := t.database.WaitUntilReady(ctx, t.newProbe("pg_isready", "-h", "127.0.0.1", "-p", port)); err != nil || !isFirstStart {
		return err
	}
	return t.newCommand("sh", "deploy/temporal/schema.sh").Run()
}

func (t *postgresTemporal) startServer(ctx context.Context, isFirstStart bool) (err error) {
	if t.server != nil {
		return nil
	}
	if t.server, err = process.Start(t.newCommand("temporal-server", "--config-file", t.getConfigPath(), "--allow-no-auth", "start")); err != nil {
		return err
	}
	probes := []func() error{t.newProbe("temporal", "operator", "cluster", "health")}
	if isFirstStart {
		// The script fails until the server can create a namespace, and the count until the server has cached that namespace.
		probes = append(probes, t.newProbe("sh", "deploy/temporal/namespace.sh"), t.newProbe("temporal", "workflow", "count"))
	}
	for _, probe := range probes {
		if err := t.server.WaitUntilReady(ctx, probe); err != nil {
			return err
		}
	}
	return nil
}

func (t *postgresTemporal) getConfigPath() string { return filepath.Join(t.dir, "temporal.yaml") }

func (t *postgresTemporal) initializeDatabase(data, config string) error {
	// Temporal stores its ports in a smallint column, which the kernel's ephemeral ports would overflow.
	for port := 20_000 + rand.IntN(10_000); len(t.ports) < 9 && port <= math.MaxInt16; port++ {
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil && listener.Close() == nil {
			t.ports = append(t.ports, port)
		}
	}
	var text bytes.Buffer
	err := errors.Join(serverConfig.Execute(&text, t.ports), os.WriteFile(config, text.Bytes(), 0o600), os.Mkdir(data, 0o700))
	if os.Geteuid() == 0 {
		err = errors.Join(err, os.Chmod(t.dir, 0o711), os.Chown(data, nobody, nobody))
	}
	return cmp.Or(err, dropPrivileges(t.newCommand("initdb", "-D", data, "-U", "temporal", "--auth", "trust")).Run())
}

func (t *postgresTemporal) newCommand(program string, args ...string) *exec.Cmd {
	env := []string{
		"TEMPORAL_ADDRESS=" + t.address(), "TEMPORAL_SCHEMA=" + os.Getenv("TEMPORAL_SCHEMA"),
		"SQL_PLUGIN=postgres12", "SQL_HOST=127.0.0.1", "SQL_PORT=" + strconv.Itoa(t.ports[0]), "SQL_USER=temporal", "SQL_PASSWORD=unused",
	}
	command := process.NewCommand(context.Background(), env, program, args...)
	command.Stdout = logFile(filepath.Join(t.dir, "temporal.log"))
	command.Stderr = command.Stdout
	return command
}

// newProbe returns a readiness probe that succeeds if the program does.
func (t *postgresTemporal) newProbe(program string, args ...string) func() error {
	return func() error { return t.newCommand(program, args...).Run() }
}

const nobody = 65534

// dropPrivileges makes command run as the user nobody if this process is root, because PostgreSQL refuses to run as root.
func dropPrivileges(command *exec.Cmd) *exec.Cmd {
	if command.Dir = "/"; os.Geteuid() == 0 {
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return command
}

func (t *postgresTemporal) crashProcess(random *rand.Rand) string {
	if random.IntN(2) == 0 {
		stopProcess(&t.server, syscall.SIGKILL)
		return "kill -9 of Temporal"
	}
	// SIGQUIT ends all of PostgreSQL's processes without a checkpoint, so the next start performs crash recovery.
	stopProcess(&t.database, syscall.SIGQUIT)
	return "crash of PostgreSQL"
}

func (t *postgresTemporal) stop() {
	stopProcess(&t.server, syscall.SIGKILL)
	stopProcess(&t.database, syscall.SIGQUIT)
}

// stopProcess sends signal to *p unless that is nil, waits for its exit, and sets *p to nil.
func stopProcess(p **process.Process, signal syscall.Signal) {
	if *p != nil {
		_ = (*p).Stop(signal) // The error only reports the signal.
	}
	*p = nil
}

// logFile is an io.Writer that appends to the file at this path, which several processes can share.
type logFile string

func (path logFile) Write(p []byte) (int, error) {
	file, err := os.OpenFile(string(path), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return file.Write(p)
}
