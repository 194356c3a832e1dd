package openstack_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/openstacksim"
	"github.com/berth/berth/internal/sim/simtest"
)

// listLosses omits the finding that every launch with new ports has.
func (f fixture) listLosses(serverID string) []cloud.Finding {
	return cloud.FilterSlice(f.previewCopy(serverID).Findings, func(f cloud.Finding) bool { return f.Code != cloud.PortsRecreated })
}

func listCodes(findings []cloud.Finding) []cloud.FindingCode {
	return cloud.MapSlice(findings, func(f cloud.Finding) cloud.FindingCode { return f.Code })
}

func TestAKeyPairOfTheSameNameIsCompared(t *testing.T) {
	launchTime := time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		creator   string
		isAdmin   bool
		keyOffset time.Duration
		expected  []cloud.FindingCode
	}{
		"the worker's own":             {keyOffset: -time.Hour},
		"created in the same second":   {keyOffset: time.Second / 2},
		"recreated since the launch":   {keyOffset: time.Hour, expected: []cloud.FindingCode{cloud.KeyPairDiffers}},
		"another user's, hidden":       {creator: "same", expected: []cloud.FindingCode{cloud.KeyPairUnverified}},
		"another user's, the same key": {creator: "same", isAdmin: true},
		"another user's, another key":  {creator: "other", isAdmin: true, expected: []cloud.FindingCode{cloud.KeyPairDiffers}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, sim.Options{})
			server := f.Cloud.AddServer(sim.Server{})
			f.EditServer(server, func(s *openstacksim.ServerSettings) { s.KeyName, s.Creator, s.Created = "ops", c.creator, launchTime })
			f.EditDeployment(func(s *openstacksim.Deployment) {
				s.KeyPairs, s.KeyPairsCreated, s.ShowsAdminFields = []string{"ops"}, launchTime.Add(c.keyOffset), c.isAdmin
				s.OtherFingerprints = map[string]string{"other": "ff:ee:dd"}
			})
			assert.Equal(t, c.expected, listCodes(f.listLosses(server)))
		})
	}
}

func TestAMemberOfAHeatStackIsReported(t *testing.T) {
	f := newFixture(t, sim.Options{})
	member, other := f.Cloud.AddServer(sim.Server{}), f.Cloud.AddServer(sim.Server{})
	f.EditDeployment(func(s *openstacksim.Deployment) { s.Stacks = map[string][]string{"cache": {absentID}, "db": {member}} })
	var err error
	f.driver, err = openDriver(t.Context(), simtest.ServeInMemory(t, f.API))
	require.NoError(t, err)

	assert.Equal(t, []cloud.Finding{{Code: cloud.StackMembershipLost, Resource: member, Related: "db", Feature: "Heat"}}, f.listLosses(member))
	assert.Empty(t, f.listLosses(other))

	f.denyCalls("/resources")
	assert.Equal(t, []cloud.FindingCode{cloud.StackMembershipUnknown}, listCodes(f.listLosses(member)))
}

func TestDeviceTagsAreReported(t *testing.T) {
	f := newFixture(t, sim.Options{})
	server := f.Cloud.AddServer(sim.Server{})
	volume, port := f.addVolumeOn(server), f.getSettings(server).Ports[0].ID
	f.EditServer(server, func(s *openstacksim.ServerSettings) { s.DeviceTags = map[string]string{volume: "data", port: "front"} })
	assert.Equal(t, []cloud.Finding{
		{Code: cloud.DeviceTagLost, Resource: server, Related: volume, Feature: "data"},
		{Code: cloud.DeviceTagLost, Resource: server, Related: port, Feature: "front"},
	}, f.listLosses(server))
}

func TestARouteIsReportedOnlyIfItsNextHopChanges(t *testing.T) {
	f := newFixture(t, sim.Options{})
	server := f.Cloud.AddServer(sim.Server{})
	address := f.getServer(server).Addresses[0]
	f.EditDeployment(func(s *openstacksim.Deployment) {
		s.Routes = []openstacksim.Route{{Destination: "10.8.0.0/24", NextHop: address}, {Destination: "10.9.0.0/24", NextHop: "198.18.9.9"}}
	})
	assert.Empty(t, f.listLosses(server))

	warm, err := f.driver.PreviewLaunch(t.Context(), cloud.LaunchSpec{SourceServerID: server, Warm: true})
	require.NoError(t, err)
	assert.Equal(t, []cloud.Finding{{Code: cloud.NextHopLost, Resource: server, Related: "router router-1", Feature: "10.8.0.0/24", Address: address}},
		listFindings(warm, cloud.NextHopLost))
}
