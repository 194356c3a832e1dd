//go:build e2e

package service_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/berthtest"
)

// startPostgres starts PostgreSQL as its image would with password: trusting its Unix socket, and no TCP connection. It returns the socket's directory.
func startPostgres(t *testing.T, password string) string {
	t.Helper()
	// PostgreSQL does not run as root, so other users must be able to enter the directory's parent.
	directory := t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(directory), 0o711))
	writeFile(t, directory+"/password", password)
	const asNobody = `cd "$DIR"; exec setpriv --reuid nobody --regid nogroup --clear-groups /usr/lib/postgresql/$(ls /usr/lib/postgresql | tail -n 1)/bin/`
	runScript(t, `chown -R nobody "$DIR"; `+asNobody+"initdb -D data -U temporal --pwfile password --auth-local trust --auth-host scram-sha-256 --no-sync", "DIR="+directory)
	server := berthtest.StartProcess(t, []string{"DIR=" + directory}, "sh", "-ec", asNobody+`postgres -D data -k "$DIR" -h 127.0.0.1 -F`)
	t.Cleanup(func() { assert.NoError(t, server.Stop(syscall.SIGINT)) })
	waitUntilScriptSucceeds(t, "pg_isready -h 127.0.0.1 -U temporal")
	return directory
}

func TestComposeReplacesTheReleasedPasswordOfAnExistingDatabase(t *testing.T) {
	const releasedPassword, connect = "temporal", "psql -h 127.0.0.1 -U temporal -d postgres -Atc "
	services, secrets, socketDirectory := readComposeServices(t), t.TempDir(), startPostgres(t, releasedPassword)
	runScript(t, connect+"'CREATE TABLE operations AS SELECT 42'", "PGPASSWORD="+releasedPassword)
	// runPasswordService returns the password that the entrypoints of Temporal and of its schema tool then pass on.
	runPasswordService := func(env ...string) string {
		// The rendered file escapes each $ as $$.
		localizer := strings.NewReplacer("/secrets", secrets, "$$", "$",
			"sh /deploy/schema.sh", "printenv SQL_PASSWORD", "/etc/temporal/entrypoint.sh", "printenv POSTGRES_PWD")
		runScript(t, "sh deploy/postgres/password.sh",
			append(env, "PGHOST="+socketDirectory, "PASSWORD_FILE="+localizer.Replace(services["password"].Environment["PASSWORD_FILE"]))...)
		password := runScript(t, localizer.Replace(services["temporal"].Entrypoint[2]))
		assert.Equal(t, password, runScript(t, localizer.Replace(services["schema"].Entrypoint[2])))
		password = strings.TrimSuffix(password, "\n")
		assert.Equal(t, "42\n", runScript(t, connect+"'TABLE operations'", "PGPASSWORD="+password))
		return password
	}

	generated := runPasswordService()
	assert.Regexp(t, `^[0-9a-f]{48}$`, generated)
	assert.Equal(t, "600 1000\n", runScript(t, "stat -c '%a %u' "+secrets+"/*"))
	output, err := tryScript(t, connect+"'TABLE operations'", "PGPASSWORD="+releasedPassword)
	require.Error(t, err)
	assert.Contains(t, output, "password authentication failed")

	assert.Equal(t, generated, runPasswordService(), "a restart keeps the password")
	runScript(t, "rm "+secrets+"/*")
	assert.NotEqual(t, generated, runPasswordService(), "a lost password is replaced")
	const chosen = `it's $(chosen); --`
	assert.Equal(t, chosen, runPasswordService("POSTGRES_PASSWORD="+chosen))
}

func TestComposesProxyRefusesAForeignHost(t *testing.T) {
	assert.Empty(t, readComposeServices(t)["ui"].Ports, "the Web UI is reachable only through the proxy")
	ui := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "served ", r.Host) }))
	defer ui.Close()
	site, err := os.ReadFile(filepath.Join(repositoryRoot, "deploy/ui/nginx.conf"))
	require.NoError(t, err)
	directory := t.TempDir()
	writeFile(t, directory+"/nginx.conf", "user root; daemon off; master_process off; pid "+directory+"/pid; events {} http { access_log off;\n"+
		strings.ReplaceAll(string(site), "http://ui:8080", ui.URL)+"}")
	berthtest.StartProcess(t, nil, "nginx", "-e", "stderr", "-c", directory+"/nginx.conf")
	waitUntilScriptSucceeds(t, "curl -fs http://127.0.0.1:8233")

	for _, host := range []string{"localhost:8233", "127.0.0.1:8233", "[::1]:9000"} {
		assert.Equal(t, "served "+host, runScript(t, "curl -s -H 'Host: "+host+"' http://127.0.0.1:8233/api"))
	}
	for _, host := range []string{"example.com:8233", "localhost.example.com", "ui:8080"} {
		assert.Contains(t, runScript(t, "curl -si -H 'Host: "+host+"' http://127.0.0.1:8233/api"), "403 Forbidden", host)
	}
}
