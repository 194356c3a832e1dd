//go:build e2e

package openstack_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/e2e/openstack/testproject"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/worker"
)

func TestMain(m *testing.M) { berthtest.RunTests(m) }

// startRealWorker returns a test environment whose worker serves the real cloud that the OS_* variables name.
func startRealWorker(t *testing.T) *berthtest.Env {
	t.Helper()
	r := berthtest.New(t, "openstack", func(s *berthtest.Settings) { s.NoWorker = true })
	w := worker.New(r.Client.Temporal, worker.Options{Config: worker.DefaultConfig(), TaskQueue: r.Client.TaskQueue, Timing: activities.DefaultTiming()})
	require.NoError(t, w.Start())
	t.Cleanup(w.Stop)
	return r
}

func (p *project) listAttachedServers(t *testing.T, volume string) (servers []string) {
	t.Helper()
	for _, a := range p.GetVolume(t, volume).Attachments {
		servers = append(servers, a.ServerID)
	}
	return servers
}

func TestWorkflowMultiattach(t *testing.T) {
	p := openProject(t)
	r := startRealWorker(t)
	a, b := p.NewServer(t, serverSpec{Name: generateName("a")}), p.NewServer(t, serverSpec{Name: generateName("b")})
	volume := p.NewVolume(t, generateName("shared"), p.MultiattachType)

	r.RunAll(r.AttachRequest(a, volume), r.AttachRequest(b, volume))
	assert.ElementsMatch(t, []string{a, b}, p.listAttachedServers(t, volume))

	r.RunAll(r.DetachRequest(a, volume), r.DetachRequest(b, volume))
	assert.Equal(t, "available", p.GetVolume(t, volume).Status)
	assert.Equal(t, []string{"ACTIVE", "ACTIVE"}, []string{p.GetServer(t, a).Status, p.GetServer(t, b).Status})
}

func TestWorkflowReplace(t *testing.T) {
	for name, bootVolume := range map[string]bool{"local root": false, "boot volume": true} {
		t.Run(name, func(t *testing.T) {
			p := openProject(t)
			r := startRealWorker(t)
			old := p.NewServer(t, serverSpec{Name: generateName("db"), BootVolume: bootVolume})
			volumes := []string{p.NewVolume(t, generateName("data"), p.PlainType), p.NewVolume(t, generateName("log"), p.PlainType)}
			attached := r.Run(r.AttachRequest(old, volumes...))
			_, address, _ := strings.Cut(p.listPortAddresses(t, old)[0], " ")
			request := r.ReplaceRequest(old)
			request.Image = p.ImageB

			result := r.Run(request)

			assert.Equal(t, []string{address}, result.GetAddresses())
			if kept := p.GetServer(t, old); kept != nil {
				// A fake hypervisor never uploads the image of a local root disk.
				assert.False(t, bootVolume)
				assert.Equal(t, "SHUTOFF", kept.Status)
				assert.Contains(t, strings.Join(result.GetWarnings(), " "), "root disk could not be copied")
			} else {
				assert.Len(t, result.GetSnapshots(), 3)
			}
			assert.Equal(t, "ACTIVE", p.GetServer(t, result.GetServer()).Status)
			for i, volume := range volumes {
				assert.Equal(t, []string{result.GetServer()}, p.listAttachedServers(t, volume))
				assert.Equal(t, attached.GetVolumes()[i].GetDevice(), p.GetVolume(t, volume).Attachments[0].Device)
			}
			again := r.Run(request)
			assert.Equal(t, result.GetServer(), again.GetServer())
			assert.Empty(t, again.GetSteps())
		})
	}
}

func TestReplace_NoSpareHostInAnAntiAffinityGroupRollsBack(t *testing.T) {
	p := openProject(t)
	r := startRealWorker(t)
	name := generateName("db")
	old := p.NewServer(t, serverSpec{Name: name, Group: p.NewAntiAffinityGroup(t)})
	volume := p.NewVolume(t, generateName("data"), p.PlainType)
	r.Run(r.AttachRequest(old, volume))
	addresses, request := p.listPortAddresses(t, old), r.ReplaceRequest(name)
	request.Image = p.ImageB

	assert.Contains(t, r.RequireFailure(r.StartOperation(request), api.RolledBack), "No valid host")

	assert.Equal(t, "ACTIVE", p.GetServer(t, old).Status)
	assert.Equal(t, []string{old}, p.listAttachedServers(t, volume))
	assert.Equal(t, addresses, p.listPortAddresses(t, old))
	request.DryRun = true
	assert.Equal(t, old, r.Run(request).GetPreviousServer(), "the name means one server again")
}

func TestWorkflowDestroyOrder(t *testing.T) {
	p := openProject(t)
	r := startRealWorker(t)
	var servers, volumes []string
	var attaches, destroys []api.Request
	for range 7 {
		server := p.NewServer(t, serverSpec{Name: generateName("doomed")})
		pair := []string{p.NewVolume(t, generateName("a"), testproject.RequireEnv(t, "LAB_TYPE_STRICT")), p.NewVolume(t, generateName("b"), testproject.RequireEnv(t, "LAB_TYPE_STRICT"))}
		servers, volumes = append(servers, server), append(volumes, pair...)
		attaches = append(attaches, r.AttachRequest(server, pair...))
		destroys = append(destroys, &api.DestroyRequest{Cloud: r.Name, Server: server, DeleteVolumes: r.DetachRequest(server, pair...).GetVolumes()})
	}
	r.RunAll(attaches...)

	r.RunAll(destroys...)

	for _, id := range servers {
		assert.Nil(t, p.GetServer(t, id))
	}
	for _, id := range volumes {
		assert.Nil(t, p.GetVolume(t, id))
	}
}

func TestWorkflowMove(t *testing.T) {
	p := openProject(t)
	r := startRealWorker(t)
	from, to := p.NewServer(t, serverSpec{Name: generateName("from")}), p.NewServer(t, serverSpec{Name: generateName("to")})
	volume := p.NewVolume(t, generateName("data"), p.PlainType)
	r.Run(r.AttachRequest(from, volume))

	r.Run(r.MoveRequest(from, to, volume))

	assert.Equal(t, []string{to}, p.listAttachedServers(t, volume))
	assert.Equal(t, "ACTIVE", p.GetServer(t, from).Status)
}
