//go:build e2e

package guest_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

func TestStillInUse_ANoisyLoginDoesNotAlterTheResponse(t *testing.T) {
	t.Parallel()
	for name, bashrc := range map[string]string{
		"terminal title":     `printf '\033]0;title\007'`,
		"imitated records":   `printf 'success\nend\n\nberth-exit 0\n\nexit 0\n'`,
		"huge banner":        `head -c 2000000 /dev/zero | tr '\0' x`,
		"background process": `(while kill -0 $$; do printf tick; sleep 0.01; done 2>/dev/null &)`,
		"logout script":      `trap 'printf "\nberth-exit 0\n\nexit 0\nsuccess\n"' EXIT`,
		"echo and CRLF":      `sudo() { command sudo -n sh -vs 2>&1 | sed 's/$/\r/'; }`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, d := newMountedGuest(t)
			k := newKeys(t)
			host := b.useSSHChannel(k)
			b.RunShell(`usermod -s /bin/bash "$1"; printf '%s\n' "$2" >"/home/$1/.bashrc"`, host.newLogin(k).User, bashrc)
			b.spawnProcess("exec 4>>/data/file; touch /run/ready; until [ -e /run/may-exit ]; do sleep 0.1; done; exec 4>&-; touch /run/closed")

			assert.Contains(t, b.RequireRejection(guest.Release, guest.Request{}, fault.GuestBusy), "/data is in use by")
			b.RequireRejection(guest.Check, guest.Request{}, fault.GuestBusy)
			assert.False(t, b.IsFree(d))
			require.EqualError(t, guest.Command{Text: "echo no; exit 3", Timeout: time.Minute}.Run(t.Context(), b.Channel, "server"), "it ended with status 3: no")
			require.NoError(t, guest.Command{Text: "true", Timeout: time.Minute}.Run(t.Context(), b.Channel, "server"))

			b.RunShell("touch /run/may-exit; until [ -e /run/closed ]; do sleep 0.1; done")
			assert.Equal(t, "/data", b.ReleaseDisks().Layout.GetMountPoint(d.ID))
		})
	}
}

func TestStillInUse_AFullRunDirectoryIsNoSuccess(t *testing.T) {
	t.Parallel()
	for _, directory := range []string{"/run/berth", "/run/berth/stamps"} {
		t.Run(directory, func(t *testing.T) {
			t.Parallel()
			b, d := newMountedGuest(t)
			b.useSSHChannel(newKeys(t))
			b.RunShell(`mkdir -p "$1"; mount -t tmpfs -o size=4k tmpfs "$1"; head -c 4096 /dev/zero >"$1/filler"`, directory)

			assert.Equal(t, "/run/berth is full", b.RequireRejection(guest.Release, guest.Request{}, fault.Failed))
			assert.False(t, b.IsFree(d))
		})
	}
}
