package gce_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sim"
)

func TestAFailureSoonAfterAcceptanceIsReturned(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	ctx := t.Context()
	server, _ := c.ConsistentView().GetServer(c.AddServer(sim.Server{}))
	boot := server.Attachments[0].Volume
	snapshot, err := driver.CreateSnapshot(ctx, cloud.SnapshotSpec{Volume: boot, Token: "first"})
	require.NoError(t, err)

	for name, change := range map[string]func() error{
		"SetExpiry":      func() error { return driver.SetSnapshotExpiry(ctx, snapshot, cloud.FormatExpiry(time.Now())) },
		"DeleteSnapshot": func() error { return driver.DeleteSnapshot(ctx, snapshot) },
		"Snapshot": func() error {
			_, err := driver.CreateSnapshot(ctx, cloud.SnapshotSpec{Volume: boot, Token: "second"})
			return err
		},
		"MakeRoot": func() error {
			_, err := driver.CreateRoot(ctx, cloud.RootSpec{Server: server.ID, Image: c.Rules().NewImage, Old: cloud.OldRoot{Volume: boot}})
			return err
		},
	} {
		c.FailNextOperation("QUOTA_EXCEEDED")

		err := change()

		require.ErrorContains(t, err, "QUOTA_EXCEEDED", name)
		assert.Equal(t, fault.Conflict, fault.CodeOf(err), name)
	}
}

func TestCreateSnapshotDoesNotPollDuringTheUpload(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{Snapshot: sim.NewFixedLatency(time.Hour)})

	_, err := driver.CreateSnapshot(t.Context(), cloud.SnapshotSpec{Volume: c.AddVolume(sim.Volume{}), Token: "token"})

	require.NoError(t, err)
	assert.Len(t, c.ListCalls(), 3, "the insert, its operation and the snapshot")
}

func TestAnUnknownOutcomeFailsOnlyAChangeThatTheCallerDoesNotPoll(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	c.InjectFault(sim.Fault{Op: sim.OpRead, Kind: sim.Outage, Times: sim.Always})

	id, err := driver.CreateSnapshot(t.Context(), cloud.SnapshotSpec{Volume: c.AddVolume(sim.Volume{}), Token: "token"})

	require.NoError(t, err)
	assert.Equal(t, fault.Unavailable, fault.CodeOf(driver.DeleteSnapshot(t.Context(), id)))
}

func TestOnlyAFailedSnapshotIsDeletedBeforeARetry(t *testing.T) {
	t.Parallel()
	c, driver := newSimulator(t, sim.Options{})
	spec := cloud.SnapshotSpec{Volume: c.AddVolume(sim.Volume{}), Token: "token"}
	c.InjectFault(sim.Fault{Op: sim.OpSnapshot, Kind: sim.Revert, Times: 1})

	for attempt, expected := range []fault.Code{"", fault.Busy, "", fault.Busy} {
		_, err := driver.CreateSnapshot(t.Context(), spec)
		require.Equal(t, expected, fault.CodeOf(err), "try %d: %v", attempt, err)
	}

	found, err := driver.FindSnapshots(t.Context(), spec)
	require.NoError(t, err)
	require.Len(t, found, 1)
	assert.Equal(t, cloud.SnapshotComplete, found[0].State)
}
