//go:build e2e

package service_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnInstalledBerthRunsOutsideTheCheckout(t *testing.T) {
	const platform, repository = runtime.GOOS + "_" + runtime.GOARCH, "github.com/berth/berth"
	for method, install := range map[string]string{
		"archive": `make dist PLATFORMS=` + platform + `; tar -xzf dist/berth_` + platform + `.tar.gz -C "$GOBIN"`,
		// Git is redirected to a copy of the working tree, and all other modules come from the module cache, so this needs no network.
		"go install": `export GOPRIVATE=` + repository + ` GONOSUMDB='*' GOPROXY="file://$(go env GOMODCACHE)/cache/download" \
			GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$GOBIN/git.insteadOf" GIT_CONFIG_VALUE_0=https://` + repository + `
			copy() { git --git-dir "$GOBIN/git" --work-tree . -c user.name=test -c user.email=test@example.com "$@"; }
			git init -q --bare "$GOBIN/git"; copy add -A; copy commit -qm copy
			commit=$(copy rev-parse HEAD); cd "$GOBIN"
			go install ` + repository + `/cmd/berth@$commit
			go install ` + repository + `/devserver/cmd/berth-temporal@$commit`,
	} {
		t.Run(method, func(t *testing.T) {
			dir := t.TempDir()
			runScript(t, install, "GOBIN="+dir)
			berth := "env -C " + dir + " PATH=/nowhere " + dir + "/berth "
			if method == "archive" {
				commit := strings.TrimSpace(runScript(t, "git rev-parse --short=12 HEAD"))
				assert.Contains(t, runScript(t, berth+"version"), commit)
				assert.Contains(t, runScript(t, "bin/berth version"), commit, "`make build` has built this one")
			}
			startDev(t, berth+"dev --sim")
			assert.Contains(t, runScript(t, berth+"attach --cloud aws --server web-1 logs"), "/dev/")

			errorOutput, err := tryScript(t, "rm "+dir+"/berth-temporal; "+berth+"dev --sim")
			require.Error(t, err)
			assert.Contains(t, errorOutput, "go install "+repository+"/devserver")
		})
	}
}
