package aws_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/plan/plantest"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/ec2sim"
	"github.com/berth/berth/internal/sim/simtest"
)

// previewTakeover returns a preview that the planner does not reject, and the messages of its findings.
func (w testEnv) previewTakeover(sourceID, standbyID string) (preview cloud.LaunchPreview, messages string) {
	w.t.Helper()
	preview, err := plantest.EvaluateLaunch(w.driver.PreviewTakeover(w.t.Context(), sourceID, standbyID))
	require.NoError(w.t, err)
	messages = strings.Join(plan.ListWarnings(preview.Findings), "\n")
	assert.NotRegexp(w.t, `new server|in-place|[{}]`, messages)
	return preview, messages
}

func TestADeadServerCanBeCopiedAndFenced(t *testing.T) {
	for name, test := range map[string]struct {
		crash    func(w testEnv, id string) error
		expected cloud.ServerState
	}{
		"hung":    {func(w testEnv, id string) error { return w.Cloud.HangServer(id) }, cloud.Running},
		"failed":  {func(w testEnv, id string) error { return w.Cloud.FailServer(id) }, cloud.Running},
		"stopped": {func(w testEnv, id string) error { return w.Cloud.ForceStopServer(id) }, cloud.Stopped},
		"stopping": {func(w testEnv, id string) error {
			w.Cloud.InjectFault(sim.Fault{Op: sim.OpStop, Kind: sim.Hang, Times: 1})
			return w.Cloud.StopServer(id)
		}, cloud.Stopping},
	} {
		simtest.RunInBubble(t, name, func(t *testing.T) {
			g, ctx := newTestEnv(t).addGateway(), t.Context()
			volume, group := g.addVolumeOn(g.id, "/dev/sdf"), g.AddTargetGroup(ec2sim.TargetGroup{}, g.id)
			require.NoError(t, g.Cloud.UpdateServer(g.id, func(s *sim.Server) { s.Tags = map[string]string{"aws:autoscaling:groupName": "db"} }))
			require.NoError(t, test.crash(g.testEnv, g.id))
			time.Sleep(time.Second)
			server, spec := g.getServer(g.id), cloud.LaunchSpec{SourceServerID: g.id, Warm: true, Token: "token"}
			require.Equal(t, test.expected, server.State)

			assert.Contains(t, plantest.EvaluateLifecycle(t, g.driver, server).NoStop, "Auto Scaling group db")
			failing, err := g.driver.FindFailingTargets(ctx, []cloud.Server{server})
			require.NoError(t, err)
			assert.Equal(t, map[string]string{g.id: "the target group group-0:80"}, failing)
			preview := g.previewLaunch(spec)
			assert.Equal(t, g.addresses, preview.Addresses)
			_, err = g.driver.CreateSnapshot(ctx, cloud.SnapshotSpec{Server: g.id, Volume: volume, Token: "token"})
			require.NoError(t, err)
			_, err = g.driver.LaunchServer(ctx, spec)
			require.NoError(t, err)
			require.NoError(t, g.driver.FenceServer(ctx, g.id))
			require.NoError(t, g.driver.DeregisterTarget(ctx, preview.Memberships[0], g.id))

			assert.Equal(t, cloud.Stopped, g.getServer(g.id).State)
			assert.Empty(t, g.ListGroupMembers(group))
		})
	}
}

func TestAStandbyGetsEveryKindOfAddress(t *testing.T) {
	g := newTestEnv(t).addGateway()
	standby := g.addServer(sim.Server{}, ec2sim.InstanceSettings{AutoPublicIP: true})
	dynamicIP := g.getServer(standby).Addresses[1]

	preview, messages := g.previewTakeover(g.id, standby)
	g.addresses = preview.Addresses
	g.moveAll(g.id, standby)

	g.assertAllOn(standby)
	assert.Contains(t, messages, "has the dynamic address "+dynamicIP+" only until")
	assert.Contains(t, messages, "turns off the source/destination check of the standby "+standby)
	assert.True(t, g.GetInstanceSettings(standby).NoSourceDestCheck)
	assert.True(t, g.GetInstanceSettings(standby).AutoPublicIP, "the standby's own setting")
}

func TestWhatAStandbyCannotGetIsReportedAndOmitted(t *testing.T) {
	for name, test := range map[string]struct {
		standby                       sim.Server
		settings                      ec2sim.InstanceSettings
		addressCount, membershipCount int
		expected                      []string
	}{
		"another subnet": {
			settings: ec2sim.InstanceSettings{Subnet: "subnet-2", SecurityGroups: []string{"sg-2"}}, addressCount: 4, membershipCount: 1,
			expected: []string{"/80 of SOURCE, since it is in another subnet", "since it does not get 10.", "only if subnet-2 has a route", "do not include sg-0"},
		},
		"another VPC": {
			settings: ec2sim.InstanceSettings{Subnet: "subnet-2", VPC: ec2sim.OverlappingVPC}, addressCount: 1,
			expected: []string{"The route to pl-1 leads to SOURCE", "in the target group group-0:80, since it is in another VPC"},
		},
		"a VPC without a gateway": {
			settings: ec2sim.InstanceSettings{Subnet: "subnet-2", VPC: ec2sim.PeerVPC}, expected: []string{"its VPC has no internet gateway"},
		},
		"a small type": {
			standby: sim.Server{Type: ec2sim.XenType}, addressCount: 6, membershipCount: 1, expected: []string{"only 2 addresses", "a prefix needs a Nitro"},
		},
	} {
		simtest.RunInBubble(t, name, func(t *testing.T) {
			w := newTestEnv(t)
			g, standby := w.addGateway(), w.addServer(test.standby, test.settings)
			g.AddTargetGroup(ec2sim.TargetGroup{}, g.id)
			time.Sleep(time.Second)

			preview, messages := g.previewTakeover(g.id, standby)

			for _, text := range test.expected {
				assert.Contains(t, strings.ReplaceAll(messages, g.id, "SOURCE"), text)
			}
			assert.Len(t, preview.Addresses, test.addressCount)
			assert.Len(t, preview.Memberships, test.membershipCount)
			g.addresses = preview.Addresses
			g.moveAll(g.id, standby)
			for _, membership := range preview.Memberships {
				assert.NoError(t, g.driver.RegisterTarget(t.Context(), membership, standby))
			}
		})
	}
}

func TestAStandbyLosesItsElasticIPOnlyToAnother(t *testing.T) {
	w := newTestEnv(t)
	source, standby := w.Cloud.AddServer(sim.Server{}), w.Cloud.AddServer(sim.Server{})
	ownIP := w.AddAddress(standby)
	preview, _ := w.previewTakeover(source, standby)
	require.NotContains(t, listCodes(preview), cloud.StandbyReleasesAddress)
	movedIP := w.AddAddress(source)

	preview, messages := w.previewTakeover(source, standby)
	require.NoError(t, w.driver.MoveAddress(t.Context(), preview.Addresses[0], source, standby))

	assert.Contains(t, messages, "gives up its own public address "+ownIP+", so that it can have "+movedIP)
	assert.Equal(t, []string{standby, ""}, []string{w.Cloud.GetAddressServerID(movedIP), w.Cloud.GetAddressServerID(ownIP)})
}

func TestAnInterfaceTakesAFreeIndexOfTheStandby(t *testing.T) {
	w, ctx := newTestEnv(t), t.Context()
	source, standby := w.Cloud.AddServer(sim.Server{}), w.Cloud.AddServer(sim.Server{})
	first, second, own := w.AddInterface(source), w.AddInterface(source), w.AddInterface(standby)

	preview, messages := w.previewTakeover(source, standby)
	require.Len(t, preview.Interfaces, 1)
	require.NoError(t, w.driver.DetachInterface(ctx, preview.Interfaces[0], source))
	require.NoError(t, w.driver.AttachInterface(ctx, preview.Interfaces[0], standby))

	assert.Contains(t, messages, "does not get the interface "+second+" of "+source+", since type m5.large allows only 3 interfaces")
	expected := []cloud.Interface{{ID: own, Index: 1, DeleteWithServer: true}, {ID: first, Index: 2}}
	assert.Equal(t, expected, w.previewLaunch(cloud.LaunchSpec{SourceServerID: standby}).Interfaces)
	_, messages = w.previewTakeover(source, w.Cloud.AddServer(sim.Server{Zone: ec2sim.OtherZone}))
	assert.Contains(t, messages, "it is in another zone")
}

func TestTheInterfacesThatMoveUseVolumeSlotsOfTheStandby(t *testing.T) {
	w := newTestEnv(t)
	source, standby := w.Cloud.AddServer(sim.Server{}), w.Cloud.AddServer(sim.Server{})
	w.AddInterface(source)
	for range 26 {
		w.addVolumeOn(source, "")
	}

	_, err := plantest.EvaluateLaunch(w.driver.PreviewTakeover(t.Context(), source, standby))

	requireFault(t, err, fault.Conflict, "has slots for 27, with 2 in use")
}

func TestFailingTargetsAreReadAnewForAllServersAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ctx := newTestEnv(t), t.Context()
		var ids []string
		for range 30 {
			ids = append(ids, w.Cloud.AddServer(sim.Server{}))
		}
		hung, hungByAddress, draining, hungInNoGroup := ids[0], ids[1], ids[2], ids[3]
		group := w.AddTargetGroup(ec2sim.TargetGroup{Drain: time.Minute}, append([]string{hung, draining}, ids[4:]...)...)
		w.AddTargetGroup(ec2sim.TargetGroup{ByAddress: true}, hungByAddress)
		// This target has an equal address in another VPC.
		w.AddTargetGroup(ec2sim.TargetGroup{ByAddress: true, VPC: ec2sim.OverlappingVPC}, hungInNoGroup)
		servers := cloud.MapSlice(ids, w.getServer)
		failing, err := w.driver.FindFailingTargets(ctx, servers)
		require.NoError(t, err)
		require.Empty(t, failing)
		for _, id := range []string{hung, hungByAddress, hungInNoGroup} {
			require.NoError(t, w.Cloud.HangServer(id))
		}
		require.NoError(t, w.driver.DeregisterTarget(ctx, cloud.Membership{Group: group, Port: 80}, draining))
		earlierCount := len(w.Cloud.ListCalls())

		failing, err = w.driver.FindFailingTargets(ctx, servers)

		require.NoError(t, err)
		assert.Equal(t, map[string]string{hung: "the target group group-0:80", draining: "the target group group-0:80", hungByAddress: "the target group group-1:80"}, failing)
		assert.Len(t, w.Cloud.ListCalls()[earlierCount:], 4, "one request for each group, and one for the instances")
		w.Cloud.DenyCall("DescribeTargetHealth")
		_, err = w.driver.FindFailingTargets(ctx, servers)
		requireFault(t, err, fault.Denied, "elasticloadbalancing:DescribeTargetHealth")
	})
}
