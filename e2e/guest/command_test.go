//go:build e2e

package guest_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/guest"
)

func TestHooksAndChecksInARealShell(t *testing.T) {
	t.Parallel()
	const pathWithMetacharacters = `/a'$(touch${IFS}/var/run-by-path)[1-2]`
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != pathWithMetacharacters {
			http.Redirect(w, r, "/elsewhere", http.StatusFound)
		}
	}))
	address, ok := web.Listener.Addr().(*net.TCPAddr)
	require.True(t, ok)
	b := newGuest(t)
	run := func(text string, mounts ...string) error {
		return guest.Command{Text: text, Timeout: 20 * time.Second, Mounts: mounts}.Run(t.Context(), b.Sandbox, "")
	}

	require.NoError(t, run(guest.BuildPortCheck(address.Port), "/proc"))
	require.NoError(t, run(guest.BuildHTTPCheck(address.Port, pathWithMetacharacters)))
	assert.NoFileExists(t, b.HostPath("/var/run-by-path"))
	require.ErrorContains(t, run(guest.BuildHTTPCheck(address.Port, "/")), "HTTP 302")
	require.ErrorContains(t, run("true", "/proc", "/no mount"), "/no mount is not mounted")
	require.EqualError(t, run(`printf 'a\033\nexit 0\n' >&2; sleep 600 & exit 3`), "it ended with status 3: a  exit 0")
	require.ErrorContains(t, guest.Command{Text: "sleep 600", Timeout: time.Second}.Run(t.Context(), b.Sandbox, ""), "did not end within 1s")

	web.Close()
	require.ErrorContains(t, run(guest.BuildPortCheck(address.Port)), "nothing listens")
}
