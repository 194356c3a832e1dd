package sim_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/sim"
)

// testCloud is a cloud without latencies, whose clock moves only when the test advances it.
type testCloud struct {
	*sim.Cloud
	now time.Time
}

func newTestCloud(seed uint64) *testCloud {
	c, serial := &testCloud{now: time.Unix(1_800_000_000, 0)}, 0
	c.Cloud = sim.New(sim.Rules{NewID: func(kind sim.Resource) string {
		serial++
		return fmt.Sprint(kind, "-", serial)
	}, Devices: []string{"b", "c", "d"}, PublicNetwork: netip.MustParsePrefix("203.0.113.0/24")}, sim.Options{Seed: seed, Now: func() time.Time { return c.now }})
	return c
}

func (c *testCloud) advanceClock(d time.Duration) { c.now = c.now.Add(d) }

func (c *testCloud) readServer(id string) sim.Server {
	s, _ := c.NewReadView().GetServer(id)
	return s
}

func TestLagHidesEachChangeForItsOwnDuration(t *testing.T) {
	c := newTestCloud(1)
	c.SetLag(sim.Lag{Own: time.Minute, External: 10 * time.Second})
	own, external := c.AddServer(sim.Server{}), c.AddServer(sim.Server{})
	require.NoError(t, c.StopServer(own))
	require.NoError(t, c.StopServerExternally(external))
	require.ErrorIs(t, c.StopServer(own), sim.ErrAlreadyInState, "a mutating call is validated against the current state")

	for _, step := range []struct {
		elapsed       time.Duration
		own, external sim.ServerState
	}{{9 * time.Second, sim.Running, sim.Running}, {time.Second, sim.Running, sim.Stopped}, {49 * time.Second, sim.Running, sim.Stopped}, {time.Second, sim.Stopped, sim.Stopped}} {
		c.advanceClock(step.elapsed)
		assert.Equal(t, step.own, c.readServer(own).State)
		assert.Equal(t, step.external, c.readServer(external).State)
	}
}

func TestExternalChangeRevealsEarlierChangesOfItsRow(t *testing.T) {
	c := newTestCloud(1)
	id := c.AddServer(sim.Server{})
	c.SetLag(sim.Lag{Own: time.Minute, External: time.Second})
	require.NoError(t, c.StopServer(id))
	require.NoError(t, c.TagServerExternally(id, "owner", "ops"))
	c.advanceClock(time.Second)
	assert.Equal(t, "ops", c.readServer(id).Tags["owner"])
	assert.Equal(t, sim.Stopped, c.readServer(id).State)
}

func TestChangesBeforeSetLagStayVisible(t *testing.T) {
	c := newTestCloud(1)
	id := c.AddServer(sim.Server{})
	require.NoError(t, c.StopServer(id))
	c.SetLag(sim.Lag{Own: time.Minute})
	require.NoError(t, c.StartServer(id))
	assert.Equal(t, sim.Stopped, c.readServer(id).State)
	c.SetLag(sim.Lag{})
	assert.Equal(t, sim.Running, c.readServer(id).State)
}

func TestSeededLagIsNonMonotonicAndBounded(t *testing.T) {
	for seed := range uint64(20) {
		c := newTestCloud(seed)
		id := c.AddServer(sim.Server{})
		c.SetLag(sim.Lag{Own: time.Minute, Seeded: true})
		require.NoError(t, c.StopServer(id))
		c.advanceClock(time.Second)
		regressionCount, previous := 0, sim.Running
		for range 200 {
			state := c.readServer(id).State
			if previous == sim.Stopped && state == sim.Running {
				regressionCount++
			}
			previous = state
		}
		assert.Positive(t, regressionCount, "seed %d", seed)
		c.advanceClock(59 * time.Second)
		for range 200 {
			require.Equal(t, sim.Stopped, c.readServer(id).State, "seed %d", seed)
		}
	}
}

func TestExternalActionsAreNotViolations(t *testing.T) {
	c := newTestCloud(1)
	c.InjectFault(sim.Fault{Op: sim.AnyChange, Kind: sim.Revert, Times: sim.Always})
	server := c.AddServer(sim.Server{Name: "db", Tags: map[string]string{"berth-record": "x"}})
	flagged, free := c.AddVolume(sim.Volume{AutoMount: true}), c.AddVolume(sim.Volume{})

	cloneID, err := c.CloneServerExternally(server, true)
	require.NoError(t, err)
	require.NoError(t, c.AttachVolumeExternally(server, flagged, true))
	require.NoError(t, c.DeleteServerExternally(server))
	require.NoError(t, c.DeleteVolumeExternally(free))

	clone := c.readServer(cloneID)
	assert.Equal(t, []string{"db", "x", server}, []string{clone.Name, clone.Tags["berth-record"], clone.CloneOf})
	assert.Len(t, c.ConsistentView().ListVolumes(), 1, "only the clone's root volume remains")
	assert.Empty(t, c.ListViolations())
	assert.Zero(t, c.CountChanges(sim.OpDelete))
	assert.Len(t, c.ListExternalActions(), 4)
}
