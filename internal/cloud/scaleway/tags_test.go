package scaleway_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"testing/synctest"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
)

func TestAStaleReadDoesNotRestoreARemovedTag(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c, driver := newSimulator(t, sim.Options{})
		id := c.AddServer(sim.Server{Tags: map[string]string{"berth:old": "1"}})
		time.Sleep(sim.StaleAge)
		require.NoError(t, driver.RemoveTags(t.Context(), id, []string{"berth:old"}))
		c.InjectFault(sim.Fault{Op: sim.OpRead, Kind: sim.Stale, Times: 1})

		require.NoError(t, driver.SetTags(t.Context(), id, cloud.Tags{"berth:new": "1"}))

		server, _ := c.ConsistentView().GetServer(id)
		assert.Equal(t, map[string]string{"berth:new": "1"}, server.Tags)
	})
}
