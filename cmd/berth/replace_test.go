package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/cmd/berth/internal/cli"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
)

func TestACRLFScriptIsRejectedBeforeAnyChangeUnlessItIsOnlyCopied(t *testing.T) {
	const script = "#!/bin/sh\r\ntrue\r\n"
	t.Parallel()
	r := berthtest.New(t, "aws")
	server := r.AddServer(sim.Server{UserData: script})
	require.NoError(t, os.WriteFile(filepath.Join(r.Config.FilesDir, "boot.sh"), []byte(script), 0o600))

	rejected := runBerth(t.Context(), r, "replace --cloud aws --user-data-from boot.sh --json --server "+server)
	assert.Equal(t, cli.ExitFailed, rejected.code)
	assert.Contains(t, rejected.stdout, string(api.InvalidRequest))
	assert.Contains(t, rejected.stdout, "CRLF")
	assert.Zero(t, r.CountMutatingCalls())

	assert.Equal(t, script, r.GetServer(r.Run(r.ReplaceRequest(server)).GetServer()).UserData)
}
