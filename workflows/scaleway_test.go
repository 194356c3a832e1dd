package workflows_test

import (
	"fmt"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/scalewaysim"
)

func TestPowerCycle_OneStopServesEveryAttachOfALocalVolume(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for _, n := range []int{3, 15} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			t.Parallel()
			r := berthtest.New(t, "scaleway", berthtest.WithGuests, setLongCallTimeout)
			server := r.AddRunningServer("db")
			var volumes []string
			var requests []api.Request
			for i := range n {
				volumes = append(volumes, r.AddVolume(sim.Volume{Local: true}))
				request := r.AttachRequest(server, volumes[i])
				request.AllowStop, request.Volumes[0].Mount = true, fmt.Sprint("/data", i)
				requests = append(requests, request)
			}

			for i, operation := range queueBehindStop(r, server, requests[0], requests[1:]...) {
				r.RequireResult(operation)
				assert.Equal(t, fmt.Sprint("/data", i), r.Guests.MountPoint(server, volumes[i]))
			}
			r.AssertServer(server, sim.Running, volumes...)
			assert.Equal(t, []int{1, 1}, []int{r.CountChanges(sim.OpStop), r.CountChanges(sim.OpStart)})
		})
	}
}

func TestAScalewayReplaceKeepsLocalVolumesAndNetworks(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "scaleway", berthtest.WithGuests)
	old := r.AddServer(sim.Server{Name: "db", UserData: "#cloud-config"})
	volume := r.AddVolume(sim.Volume{Local: true, Attachments: []sim.Attachment{{Server: old}}})
	r.Guests.MountAt(old, volume, "/data")
	request := r.ReplaceRequest(old)
	for machine, naming := range map[string]string{scalewaysim.BlockOnlyType: "0 GB of local storage", scalewaysim.RetiredType: "end of service"} {
		request.Type = machine
		_, err := r.Client.Run(r.Context(), request)
		assert.Regexp(t, naming+".*Nothing was changed", err)
	}
	request.Type, request.Image = "", scalewaysim.NewImageLabel

	now := r.GetServer(r.Run(request).GetServer())

	assertServing(t, r, now.ID, volume)
	assert.Equal(t, []string{r.Rules().NewImage, "#cloud-config"}, []string{now.Image, now.UserData})
	assert.Equal(t, now.ID, r.FindServerByPrivateIP(sim.DerivePrivateIP(path.Base(old)).String()))
	assert.Len(t, r.ConsistentView().ListVolumes(), 2, "the old root is deleted")
}
