package workflows_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/internal/sim/openstacksim"
	"github.com/berth/berth/starter"
)

func TestReplace_TheLoadBalancerDrainsTheOldServerAndTakesOnlyAHealthyOne(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for _, strategy := range []string{api.StrategyCold, api.StrategyWarm, api.StrategyInPlace} {
		t.Run(strategy, func(t *testing.T) {
			t.Parallel()
			const drain = 500 * time.Millisecond
			r := berthtest.New(t, "aws", berthtest.WithGuests, func(s *berthtest.Settings) { s.Timing.Boot = 5 * time.Second })
			old, volume := addDatabase(r)
			bad, address := r.EC2().AddImage(ec2sim.Image{}), r.AddAddress(old)
			groups := []string{
				r.EC2().AddTargetGroup(ec2sim.TargetGroup{Drain: drain}, old),
				r.EC2().AddTargetGroup(ec2sim.TargetGroup{ByAddress: true, BadImage: bad}, old),
			}
			foreign := r.EC2().AddTargetGroup(ec2sim.TargetGroup{})
			assertHas := func(server string) {
				assertServing(t, r, server, volume)
				assert.Equal(t, server, r.GetAddressServerID(address))
				for _, group := range groups {
					assert.Equal(t, []string{server}, r.EC2().ListGroupMembers(group))
				}
			}
			request := newGuestReplaceRequest(r, old)
			request.Strategy, request.Image = strategy, bad
			assert.Contains(t, r.RequireFailure(r.StartOperation(request), api.RolledBack), "not healthy")
			assertHas(old)

			request.Image = r.Rules().NewImage
			operation := r.StartOperation(request)
			assertHas(r.RequireResult(operation).GetServer())
			assert.Empty(t, r.EC2().ListGroupMembers(foreign))
			progress, err := operation.Progress(r.Context())
			require.NoError(t, err)
			leaving := progress.GetSteps()[slices.IndexFunc(progress.GetSteps(), func(s *api.Step) bool { return strings.Contains(s.GetTitle(), "drained") })]
			assert.GreaterOrEqual(t, leaving.GetEnded().AsTime().Sub(leaving.GetStarted().AsTime()), drain)
		})
	}
}

func TestReplace_PortsAreHandedOverInAStepThatCanBeUndone(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, preserved := range map[string]bool{"a user's port": true, "a port of Nova's that was given a name": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := berthtest.New(t, "openstack", berthtest.WithGuests)
			old, volume := addDatabase(r)
			var fixed string
			r.Frontend.(*openstacksim.API).EditServer(old, func(s *openstacksim.ServerSettings) {
				s.Ports[0].Name, s.Ports[0].Preserved, fixed = "db", preserved, s.Ports[0].Addresses[0].String()
			})
			floating := r.AddAddress(old)
			assertHas := func(server string) {
				assertServing(t, r, server, volume)
				assert.Equal(t, []string{server, server}, []string{r.FindServerByPrivateIP(fixed), r.GetAddressServerID(floating)})
			}
			r.InjectFault(newSingleFault(sim.OpLaunch, sim.Revert))
			r.RequireFailure(r.StartOperation(newGuestReplaceRequest(r, old)), api.RolledBack)
			assertHas(old)

			r.StartAndIntercept(newGuestReplaceRequest(r, old), sim.OpNetwork, func(o *starter.Operation) { r.TerminateWorkflow(o.ID) })
			result := r.Run(newGuestReplaceRequest(r, old))
			assertHas(result.GetServer())
			assert.NotContains(t, berthtest.JoinWarnings(result), "fixed address")
		})
	}
}

func TestReplace_APortSettingThatAppearsAfterThePlanIsNotDropped(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack", berthtest.WithGuests)
	old, volume := addDatabase(r)

	operation := r.StartAndIntercept(newGuestReplaceRequest(r, old), sim.OpDetach, func(*starter.Operation) {
		r.Frontend.(*openstacksim.API).EditServer(old, func(s *openstacksim.ServerSettings) { s.Ports[0].AddressPairs = []string{"10.0.1.200"} })
	})

	assert.Contains(t, r.RequireFailure(operation, api.RolledBack), "allowed address pairs")
	assertServing(t, r, old, volume)
}
