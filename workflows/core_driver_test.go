package workflows_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/coredriver"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/internal/worker"
)

// coreCloud serves a driver that has only the core interface, and no channel, under every name.
type coreCloud struct{ driver *coredriver.Driver }

func (c coreCloud) GetDriver(context.Context, string) (cloud.Driver, error) { return c.driver, nil }
func (coreCloud) GetChannel(context.Context, string) (guest.Channel, error) { return guest.None{}, nil }

func TestTheCoreInterfaceIsEnoughToAttachDetachAndMove(t *testing.T) {
	t.Parallel()
	r, driver := berthtest.New(t, "aws", func(s *berthtest.Settings) { s.NoWorker = true }), coredriver.New()
	w := worker.New(r.Client.Temporal, worker.Options{Clouds: coreCloud{driver}, TaskQueue: r.Client.TaskQueue, Timing: berthtest.QuickTiming()})
	require.NoError(t, w.Start())
	defer w.Stop()
	first, second, volume := driver.AddServer("first"), driver.AddServer("second"), driver.AddVolume("data")
	assertHolders := func(expected ...string) {
		t.Helper()
		volumes, err := driver.GetVolumes(t.Context(), []string{volume})
		require.NoError(t, err)
		assert.Equal(t, expected, cloud.MapSlice(volumes[0].Attachments, func(a cloud.Attachment) string { return a.Server }))
		servers, err := driver.GetServers(t.Context(), []string{first, second})
		require.NoError(t, err)
		assert.Equal(t, []cloud.ServerState{cloud.Running, cloud.Running}, cloud.MapSlice(servers, func(s cloud.Server) cloud.ServerState { return s.State }))
	}

	r.Run(r.AttachRequest("first", "data"))
	assertHolders(first)
	r.Run(r.MoveRequest("first", "second", "data"))
	assertHolders(second)

	replace := r.ReplaceRequest("second")
	assert.Contains(t, r.RequireFailure(r.StartOperation(replace), api.InvalidRequest), "does not support "+string(cloud.CanLaunch))
	replace.Strategy = api.StrategyInPlace
	assert.Contains(t, r.RequireFailure(r.StartOperation(replace), api.InvalidRequest), "does not support "+string(cloud.CanSwapRoot))
	assert.Contains(t, r.RequireFailure(r.StartOperation(r.DestroyRequest("second")), api.InvalidRequest), "does not support "+string(cloud.CanDeleteServers))
	assertHolders(second)

	r.Run(r.DetachRequest("second", "data"))
	assertHolders()
}
