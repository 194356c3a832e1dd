package gce_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
)

func TestLateOrRepeatedCalls_ALateDetachDoesNotAffectTheNextAttachment(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	server := c.AddServer(sim.Server{})
	volume := c.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: server}}})
	detach := func() error {
		return driver.DetachVolume(cloud.WithRequestID(t.Context(), "one change"), cloud.DetachSpec{Server: server, Volume: volume})
	}
	require.NoError(t, detach())
	require.NoError(t, driver.AttachVolume(t.Context(), cloud.AttachSpec{Server: server, Volume: volume}))

	require.NoError(t, detach())

	assert.Equal(t, 1, c.CountChanges(sim.OpDetach))
}

func TestAnOperationThatIsDoneMayHaveFailed(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	c.InjectFault(sim.Fault{Op: sim.OpLaunch, Kind: sim.Revert, Times: 1})

	id, err := driver.LaunchServer(t.Context(), cloud.LaunchSpec{SourceServerID: c.AddServer(sim.Server{}), Name: "copy"})
	require.NoError(t, err)

	found, err := driver.GetServers(t.Context(), []string{id})
	require.NoError(t, err)
	require.Len(t, found, 1)
	assert.Empty(t, found[0].State)
	assert.Contains(t, found[0].FailureReason, "ZONE_RESOURCE_POOL_EXHAUSTED")
}

func TestAMemberOfAManagedGroupIsNotStoppedUntilItIsAbandoned(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	metadata := map[string]string{"created-by": "projects/1/zones/z/instanceGroupManagers/web"}
	member, abandoned := cloud.Server{ID: c.AddServer(sim.Server{Tags: metadata})}, cloud.Server{ID: c.AddServer(sim.Server{Tags: metadata})}
	c.AddToInstanceGroup("web", member.ID)

	assert.Contains(t, plantest.EvaluateLifecycle(t, driver, member).NoStop, "managed group web")
	assert.Empty(t, plantest.EvaluateLifecycle(t, driver, abandoned).NoStop)
	c.DenyPermissions("compute.instances.listReferrers")
	assert.Contains(t, plantest.EvaluateLifecycle(t, driver, abandoned).NoStop, "compute.instances.listReferrers")
}

func TestAFewResourcesAreReadWithoutAFilteredList(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	ctx, server := t.Context(), c.AddServer(sim.Server{})
	volume := c.AddVolume(sim.Volume{Attachments: []sim.Attachment{{Server: server}}})
	snapshot, err := c.CreateSnapshot(sim.Snapshot{ID: "copy", Volume: volume})
	require.NoError(t, err)

	_, ofServers := driver.GetServers(ctx, []string{server})
	_, ofVolumes := driver.GetVolumes(ctx, []string{volume})
	_, ofSnapshots := driver.GetSnapshots(ctx, []string{snapshot})

	require.NoError(t, errors.Join(ofServers, ofVolumes, ofSnapshots))
	for _, call := range c.ListCalls() {
		assert.NotRegexp(t, `/(instances|disks|snapshots)$`, call.Name)
	}
}
