package aws_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
)

// gateway is a server with every kind of address that can move.
type gateway struct {
	testEnv
	id                      string
	elasticIPs, routeTables []string
	secondary               []string
	addresses               []cloud.Address
}

func (w testEnv) addGateway() gateway {
	id := w.addServer(sim.Server{}, ec2sim.InstanceSettings{NoSourceDestCheck: true, SecondaryAddresses: 2, IPv6Addresses: 2, IPv4Prefixes: 1, IPv6Prefixes: 1})
	g := gateway{
		testEnv: w, id: id, elasticIPs: []string{w.AddAddress(id), w.AddSecondaryAddress(id)},
		routeTables: []string{w.AddRoute("0.0.0.0/0", id), w.AddRoute("::/0", id), w.AddRoute("pl-1", id)},
		// The first IPv6 address, which follows the two secondary IPv4 addresses, stays.
		secondary: slices.Delete(w.ListAssignedAddresses(id), 2, 3),
	}
	g.addresses = w.previewLaunch(cloud.LaunchSpec{SourceServerID: id}).Addresses
	require.Len(w.t, g.addresses, 9)
	return g
}

func (g gateway) moveAll(from, to string) {
	g.t.Helper()
	for _, address := range g.addresses {
		require.NoError(g.t, g.driver.MoveAddress(g.t.Context(), address, from, to), address.ID)
	}
}

func (g gateway) assertAllOn(serverID string) {
	g.t.Helper()
	assert.Subset(g.t, g.ListAssignedAddresses(serverID), g.secondary)
	for _, ip := range g.elasticIPs {
		assert.Equal(g.t, serverID, g.Cloud.GetAddressServerID(ip))
	}
	for _, table := range g.routeTables {
		assert.Equal(g.t, serverID, g.GetRouteServerID(table))
	}
}

func TestEveryKindOfAddressMovesAndMovesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newTestEnv(t).addGateway()
		successor, unrelated := g.Cloud.AddServer(sim.Server{}), g.Cloud.AddServer(sim.Server{})

		g.moveAll(successor, g.id)
		g.assertAllOn(g.id)
		for range 2 {
			g.moveAll(g.id, successor)
			g.assertAllOn(successor)
		}
		for _, address := range g.addresses {
			requireFault(t, g.driver.MoveAddress(t.Context(), address, g.id, unrelated), fault.Conflict, successor)
		}
		g.moveAll(successor, g.id)
		g.assertAllOn(g.id)

		g.moveAll(g.id, successor)
		require.NoError(t, g.driver.DeleteServer(t.Context(), successor))
		g.moveAll(successor, g.id)
		g.assertAllOn(g.id)
	})
}

// newTestEnvWithStaleReads repeats the first response to each read forever.
func newTestEnvWithStaleReads(t *testing.T) testEnv {
	w := newTestEnv(t)
	var firstResponses sync.Map
	w.driver = newDriver(t, http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.FormValue("Action"), "Describe") {
			w.ServeHTTP(response, withFormAsBody(r))
			return
		}
		recorder := httptest.NewRecorder()
		w.ServeHTTP(recorder, withFormAsBody(r))
		first, _ := firstResponses.LoadOrStore(r.Form.Encode(), recorder.Body.Bytes())
		_, _ = response.Write(first.([]byte))
	}))
	return w
}

func TestARollbackMovesAddressesThatStaleReadsShowOnTheOldServer(t *testing.T) {
	w := newTestEnvWithStaleReads(t)
	g, successor := w.addGateway(), w.Cloud.AddServer(sim.Server{})

	g.moveAll(g.id, successor)
	g.moveAll(successor, g.id)

	g.assertAllOn(g.id)
}

func TestARejectedAssignmentIsNotHiddenByAStaleRead(t *testing.T) {
	w := newTestEnvWithStaleReads(t)
	g, successor := w.addGateway(), w.Cloud.AddServer(sim.Server{})
	address := g.addresses[slices.IndexFunc(g.addresses, func(a cloud.Address) bool { return strings.HasPrefix(a.IP, "2001:db8::") })]
	g.moveAll(g.id, successor)
	g.Cloud.InjectFault(sim.Fault{Op: sim.OpAddress, Kind: sim.Reject, Skip: 1, Times: 1})

	requireFault(t, g.driver.MoveAddress(t.Context(), address, successor, g.id), fault.Busy, "may not be free yet")

	assert.NotContains(t, g.ListAssignedAddresses(g.id), address.IP)
}

// withFormAsBody returns a copy of a request whose body FormValue has consumed.
func withFormAsBody(r *http.Request) *http.Request {
	copied := httptest.NewRequestWithContext(r.Context(), r.Method, "/", strings.NewReader(r.Form.Encode()))
	copied.Header = r.Header
	return copied
}

func TestAnAddressThatIsUnassignedAndNotYetAssignedIsRecovered(t *testing.T) {
	g := newTestEnv(t).addGateway()
	successor := g.Cloud.AddServer(sim.Server{})
	prefix := g.addresses[slices.IndexFunc(g.addresses, func(a cloud.Address) bool { return strings.HasSuffix(a.IP, "/80") })]
	g.Cloud.InjectFault(sim.Fault{Op: sim.OpAddress, Kind: sim.Reject, Skip: 1, Times: 1})

	requireFault(t, g.driver.MoveAddress(t.Context(), prefix, g.id, successor), fault.Busy, "may not be free yet")
	require.NotContains(t, g.ListAssignedAddresses(g.id), prefix.IP)

	g.moveAll(successor, g.id)
	g.assertAllOn(g.id)
}

func TestFinishLaunchTurnsTheSourceDestinationCheckOff(t *testing.T) {
	w := newTestEnv(t)
	spec := cloud.LaunchSpec{SourceServerID: w.addServer(sim.Server{}, ec2sim.InstanceSettings{NoSourceDestCheck: true})}
	launched, _ := w.launchReplacement(spec)
	w.Cloud.InjectFault(sim.Fault{Op: sim.OpModify, Kind: sim.Deny, Times: 1})

	assert.Equal(t, fault.Applied, fault.From(w.driver.FinishLaunch(t.Context(), launched.ID, spec)).Outcome, "the server exists")
	assert.Equal(t, fault.Busy, fault.CodeOf(w.driver.FinishLaunch(t.Context(), "i-0fff", spec)), "a server that is not listed yet")
	require.NoError(t, w.driver.FinishLaunch(t.Context(), launched.ID, spec))

	assert.True(t, w.GetInstanceSettings(launched.ID).NoSourceDestCheck)
}

func TestTheSuccessorHasAPublicAddressUntilTheElasticIPMoves(t *testing.T) {
	w := newTestEnv(t)
	old := w.Cloud.AddServer(sim.Server{})
	ip, spec := w.AddAddress(old), cloud.LaunchSpec{SourceServerID: old}
	address := w.previewLaunch(spec).Addresses[0]

	launched, warnings := w.launchReplacement(spec)

	assert.Contains(t, warnings, "until "+ip+" moves")
	require.Len(t, w.getServer(launched.ID).Addresses, 2, "a private and a public address")
	require.NoError(t, w.driver.MoveAddress(t.Context(), address, old, launched.ID))
	assert.Equal(t, ip, w.getServer(launched.ID).Addresses[1])
	assert.Equal(t, w.GetInstanceSettings(old), w.GetInstanceSettings(launched.ID))
}

func TestAPolicyAgainstPublicAddressesDoesNotPreventTheLaunch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newTestEnv(t)
		var deniedCount atomic.Int64
		w.driver = newDriver(t, http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
			if r.FormValue("NetworkInterface.1.AssociatePublicIpAddress") == "true" {
				deniedCount.Add(1)
				writeAPIError(response, "UnauthorizedOperation", "You are not authorized to perform this operation.")
				return
			}
			w.ServeHTTP(response, withFormAsBody(r))
		}))
		spec := cloud.LaunchSpec{SourceServerID: w.Cloud.AddServer(sim.Server{})}
		w.AddAddress(spec.SourceServerID)

		assert.Empty(t, w.driver.CheckPermissions(t.Context(), []cloud.Call{{Method: cloud.LaunchServer, Launch: &spec}}))
		launched, _ := w.launchReplacement(spec)

		assert.False(t, w.GetInstanceSettings(launched.ID).AutoPublicIP)
		assert.EqualValues(t, 2, deniedCount.Load())
	})
}

func TestUnreadableRoutesAreALossOnlyForAServerThatForwards(t *testing.T) {
	w := newTestEnv(t)
	w.Cloud.DenyCall("DescribeRouteTables")
	for forwards, expected := range map[bool]cloud.FindingCode{true: cloud.RoutesUnreadable, false: cloud.RoutesUnchecked} {
		server := w.addServer(sim.Server{}, ec2sim.InstanceSettings{NoSourceDestCheck: forwards})
		assert.Contains(t, listCodes(w.previewLaunch(cloud.LaunchSpec{SourceServerID: server})), expected)
	}
}

func TestAServersAddressesBeginWithThePrimaryAndEndWithThePublicOnes(t *testing.T) {
	g := newTestEnv(t).addGateway()

	addresses := g.getServer(g.id).Addresses

	require.Len(t, addresses, 7)
	assert.Equal(t, g.id, g.FindServerByPrivateIP(addresses[0]))
	assert.ElementsMatch(t, g.ListAssignedAddresses(g.id)[:4], addresses[1:5])
	assert.Equal(t, g.elasticIPs, addresses[5:])
}
