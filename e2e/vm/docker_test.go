//go:build e2e

package vm_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/e2e/guestsuite"
	"github.com/berth/berth/internal/guest"
)

func testDocker(t *testing.T, source, target *machine) {
	const awaitContainer = `timeout 300 sh -c 'until docker exec app /busybox cat /file /volume/file; do sleep 2; done'`
	const describeBoot = "systemctl is-system-running --wait || true"
	d, services := newDisk(t, "docker"), []string{"docker"}
	for _, m := range []*machine{source, target} {
		m.RunShell(`mkdir -p /etc/docker; echo '{"data-root": "/containers/docker", "bridge": "none", "iptables": false}' >/etc/docker/daemon.json
			systemctl enable docker`)
	}
	source.plugDisks("nvme", d)
	attach := guestsuite.NewMountRequest(d, "/containers")
	attach.Mounts[0].FormatIfBlank, attach.Services = "ext4", services
	source.RequireSuccess(guest.Mount, attach, d)
	source.RunShell(`tar -C /usr/bin -c busybox | docker import - busybox
		docker run -d --name app --restart always --network none --stop-timeout 1 -v state:/volume busybox /busybox sleep 100000
		docker exec app /busybox sh -c 'echo layer >/file; echo volume >/volume/file'`)

	request := source.releaseAndUnplug(guest.Request{Services: services}, d)
	target.plugDisks("nvme", d)
	target.RequireSuccess(guest.Mount, request, d)

	assert.Equal(t, "layer\nvolume", target.RunShell(awaitContainer))
	assert.NotContains(t, target.ReadFstab(), "bind")
	source.rebootGuest()
	assert.Regexp(t, "^(running|degraded)\ninactive$", source.RunShell(describeBoot+"; systemctl is-active docker || true; ls /containers"))
	target.rebootGuest()
	assert.Regexp(t, "^(running|degraded)$", target.RunShell(describeBoot))
	assert.Equal(t, "layer\nvolume", target.RunShell(awaitContainer))
	target.releaseAndUnplug(guest.Request{Services: services}, d)
}
