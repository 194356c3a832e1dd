package aws_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/cloudtest"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/internal/sim/simtest"
)

func (w testEnv) getConstraints(id string) cloudtest.Lifecycle {
	w.t.Helper()
	return plantest.EvaluateLifecycle(w.t, w.driver, w.getServer(id))
}

func TestKnownBeforehand_LifecycleConstraintsGiveTheCause(t *testing.T) {
	type settings = ec2sim.InstanceSettings
	tagged := func(key string) sim.Server { return sim.Server{Tags: map[string]string{key: "kafka"}} }
	for name, c := range map[string]struct {
		server           sim.Server
		settings         settings
		noStop, noDelete string
	}{
		"plain":                  {},
		"termination protection": {sim.Server{Protected: true}, settings{}, "", "--no-disable-api-termination"},
		"stop protection":        {sim.Server{}, settings{StopProtected: true}, "--no-disable-api-stop", "--no-disable-api-stop"},
		"Auto Scaling":           {tagged("aws:autoscaling:groupName"), settings{}, "group kafka", "group kafka"},
		"one-time Spot":          {sim.Server{}, settings{Spot: ec2sim.OneTimeSpot}, "one-time", ""},
		"persistent Spot":        {sim.Server{}, settings{Spot: ec2sim.PersistentSpot}, "", "launch another"},
		"Spot fleet":             {tagged("aws:ec2spot:fleet-request-id"), settings{Spot: ec2sim.PersistentSpot}, "fleet", "fleet"},
		"instance-store root":    {sim.Server{LocalRoot: true}, settings{}, "instance store", ""},
	} {
		simtest.RunInBubble(t, name, func(t *testing.T) {
			w := newTestEnv(t)
			constraints := w.getConstraints(w.addServer(c.server, c.settings))
			assert.Contains(t, constraints.NoStop, c.noStop)
			assert.Equal(t, c.noStop == "", constraints.NoStop == "", constraints.NoStop)
			assert.Contains(t, constraints.NoDelete, c.noDelete)
			assert.Equal(t, c.noDelete == "", constraints.NoDelete == "", constraints.NoDelete)
			assert.Equal(t, c.server.Protected, constraints.Protected)
			assert.Empty(t, constraints.StopErases)
		})
	}
}

func TestInstanceStoreIsAtRiskUntilTheServerIsStopped(t *testing.T) {
	w := newTestEnv(t)
	constraints := w.getConstraints(w.Cloud.AddServer(sim.Server{LocalDisks: true}))
	assert.Contains(t, constraints.StopErases, "75 GB")
	assert.Equal(t, strings.Replace(constraints.StopErases, "stopping", "deleting", 1), constraints.DeleteErases)
	assert.Zero(t, w.getConstraints(w.Cloud.AddServer(sim.Server{Type: ec2sim.StoreType, State: sim.Stopped})))
}

func TestPower_AStopWarnsOfTheAddressAndCapacity(t *testing.T) {
	w := newTestEnv(t)
	warnings := strings.Join(w.getConstraints(w.addServer(sim.Server{}, ec2sim.InstanceSettings{AutoPublicIP: true})).StopWarnings, " ")
	assert.Contains(t, warnings, "releases the public address")
	assert.Contains(t, warnings, "capacity")

	reserved := w.addServer(sim.Server{}, ec2sim.InstanceSettings{AutoPublicIP: true, CapacityReservation: "cr-1"})
	w.AddAddress(reserved)
	assert.Empty(t, w.getConstraints(reserved).StopWarnings)
}

func TestStopWarnsThatSeveralInterfacesGetNoNewAddress(t *testing.T) {
	w := newTestEnv(t)
	server := w.addServer(sim.Server{}, ec2sim.InstanceSettings{AutoPublicIP: true, CapacityReservation: "cr-1"})
	assert.Contains(t, w.getConstraints(server).StopWarnings[0], "starts again with another")
	w.AddInterface(server)
	assert.Contains(t, w.getConstraints(server).StopWarnings[0], "assigns no other")

	require.NoError(t, w.driver.StopServer(t.Context(), server))
	w.retryUntilAccepted(func() error { return w.driver.StartServer(t.Context(), server) })
	require.Eventually(t, func() bool { return w.getServer(server).State == cloud.Running }, 10*time.Second, 10*time.Millisecond)
	assert.Empty(t, w.getConstraints(server).StopWarnings, "it has no address left to lose")
}

func TestHibernatedIsNotStopped(t *testing.T) {
	w := newTestEnv(t)
	server := w.getServer(w.Cloud.AddServer(sim.Server{State: sim.Suspended}))
	assert.Equal(t, cloud.Suspended, server.State)
	assert.Equal(t, "hibernated", server.Detail)
}

func TestProtectBlocksDelete(t *testing.T) {
	w := newTestEnv(t)
	server := w.Cloud.AddServer(sim.Server{})
	require.NoError(t, w.driver.ProtectServer(t.Context(), server))
	assert.True(t, w.getConstraints(server).Protected)
	requireFault(t, w.driver.DeleteServer(t.Context(), server), fault.Conflict, "OperationNotPermitted")
}
