//go:build e2e

package real_test

import (
	"context"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/process"
)

const databasePort = "5432"

// database connects to the cluster on the volume with psql.
type database struct {
	password string
}

func (database) requireClient(t *testing.T) {
	t.Helper()
	_, err := exec.LookPath("psql")
	require.NoError(t, err, "this test needs PostgreSQL's client")
}

// newCommand returns a psql that prints bare values, and exits at the first error.
func (d database) newCommand(ctx context.Context, address string, args ...string) *exec.Cmd {
	// The TCP timeout and the keepalives end a connection to a server that has lost power.
	connection := "host=" + address + " port=" + databasePort + " user=writer dbname=postgres connect_timeout=60 tcp_user_timeout=15000 keepalives_idle=5 keepalives_interval=5"
	env := []string{"PGPASSWORD=" + d.password, "PGOPTIONS=-c synchronous_commit=on"}
	options := []string{"--no-psqlrc", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1", "--dbname", connection}
	return process.NewCommand(ctx, env, "psql", append(options, args...)...)
}

func (d database) runQuery(ctx context.Context, t *testing.T, address, sql string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	output, err := process.Run(d.newCommand(ctx, address, "--command", sql))
	require.NoError(t, err)
	return strings.TrimSpace(output)
}
