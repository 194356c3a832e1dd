package openstacksim_test

import (
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/volumeattach"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/openstacksim"
)

// connectToNova returns a plain SDK client, which can send the unsafe requests that berth's driver avoids.
func connectToNova(t *testing.T, options sim.Options) (*openstacksim.API, *gophercloud.ServiceClient) {
	api := openstacksim.New(options)
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	provider, err := openstack.AuthenticatedClient(t.Context(), gophercloud.AuthOptions{
		IdentityEndpoint: openstacksim.BuildAuthURL(server.URL), Username: openstacksim.Username, Password: openstacksim.Password,
		TenantName: openstacksim.Project, DomainName: openstacksim.Domain,
	})
	require.NoError(t, err)
	nova, err := openstack.NewComputeV2(provider, gophercloud.EndpointOpts{})
	require.NoError(t, err)
	return api, nova
}

func TestMultiattachNeedsItsMicroversionAndOneChangeAtATime(t *testing.T) {
	api, nova := connectToNova(t, sim.Options{Attach: sim.NewFixedLatency(time.Hour)})
	volume := volumeattach.CreateOpts{VolumeID: api.Cloud.AddVolume(sim.Volume{Shared: true})}
	attach := func() error {
		return volumeattach.Create(t.Context(), nova, api.Cloud.AddServer(sim.Server{}), volume).Err
	}

	require.ErrorContains(t, attach(), "only supported starting with compute API version 2.60")
	nova.Microversion = "2.60"
	require.NoError(t, attach())
	require.ErrorContains(t, attach(), "status must be available or in-use or downloading")
	require.Len(t, api.Cloud.ListViolations(), 1)
	assert.Equal(t, sim.Collision, api.Cloud.ListViolations()[0].Kind)
}

func TestListsArePaginatedAndNamesArePatterns(t *testing.T) {
	api, nova := connectToNova(t, sim.Options{})
	api.EditDeployment(func(s *openstacksim.Deployment) { s.PageSize = 2 })
	for _, name := range []string{"db-1", "DB-2", "old-db-3", "db-4", "web"} {
		api.Cloud.AddServer(sim.Server{Name: name})
	}
	pages, err := servers.List(nova, servers.ListOpts{Name: "db-."}).AllPages(t.Context())
	require.NoError(t, err)
	listed, err := servers.ExtractServers(pages)
	require.NoError(t, err)
	assert.Len(t, listed, 4)
}

func TestLaunchWithOnlyDataVolumesIsRejected(t *testing.T) {
	api, nova := connectToNova(t, sim.Options{})
	err := servers.Create(t.Context(), nova, servers.CreateOpts{
		Name: "db", ImageRef: api.Cloud.Rules().OldImage, FlavorRef: "2", Networks: "none",
		BlockDevice: []servers.BlockDevice{{
			UUID: api.Cloud.AddVolume(sim.Volume{}), SourceType: servers.SourceVolume, DestinationType: servers.DestinationVolume, BootIndex: -1,
		}},
	}, nil).Err
	require.ErrorContains(t, err, "Boot sequence")
}
