package workflows_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/openstacksim"
)

// A denied call stands for the operator's policy, which OpenStack applies to a change only when that is sent.
func init() {
	const server, cinder, neutron = "/compute/v2.1/servers/{server}", "/volume/v3/0b5e7a1c9d2f4e6a8b0c1d2e3f405162", "/network/v2.0"
	uncheckableCalls["openstack"] = []string{
		"POST /compute/v2.1/servers", "DELETE " + server, "POST " + server + "/action", "POST " + server + "/metadata", "DELETE " + server + "/metadata/{key}",
		"POST " + server + "/os-volume_attachments", "PUT " + server + "/os-volume_attachments/{volume}", "DELETE " + server + "/os-volume_attachments/{volume}",
		"POST " + server + "/os-interface", "DELETE " + server + "/os-interface/{port}",
		"DELETE " + cinder + "/volumes/{id}", "POST " + cinder + "/snapshots", "POST " + cinder + "/snapshots/{id}/metadata", "PATCH /image/v2/images/{id}",
		"PUT " + neutron + "/ports/{id}", "PUT " + neutron + "/floatingips/{id}",
	}
}

// openStackServer is a server with every setting that a replace carries over, and an SDK client that reads it without berth's driver.
type openStackServer struct {
	*openstacksim.API
	t          *testing.T
	id, volume string
	provider   *gophercloud.ProviderClient
	url        string
}

// newOpenStackServer adds a server whose ports are, in order: Nova's on an own network, the user's, and Nova's on another project's network.
func newOpenStackServer(t *testing.T, r *testEnv) openStackServer {
	const groupID = "eeeeeeee-0000-4000-8000-000000000001"
	s := openStackServer{API: r.Frontend.(*openstacksim.API), t: t}
	s.id = r.AddServer(sim.Server{Name: "db", Zone: r.Rules().OtherZone, Type: r.Rules().OtherType, Tags: map[string]string{"role": "primary"}})
	s.volume = r.AddVolume(sim.Volume{Zone: r.Rules().OtherZone, Attachments: []sim.Attachment{{Server: s.id, DeleteWithServer: true}}})
	s.EditDeployment(func(d *openstacksim.Deployment) {
		d.KeyPairs, d.Groups = []string{"ops"}, []openstacksim.ServerGroup{{ID: groupID, Name: "together", Policy: "soft-affinity"}}
		d.Networks[0].ID = "private"
		d.Networks = append(d.Networks,
			openstacksim.Network{ID: "storage", Name: "storage", Subnets: []netip.Prefix{netip.MustParsePrefix("10.0.1.0/24")}},
			openstacksim.Network{ID: "provider", Name: "provider", Subnets: []netip.Prefix{netip.MustParsePrefix("10.0.2.0/24")}, Foreign: true})
	})
	s.AddPort(s.id, "storage")
	s.AddPort(s.id, "provider")
	s.AddAddress(s.id)
	s.AddForwarding(s.id, 2222, 22)
	s.EditServer(s.id, func(settings *openstacksim.ServerSettings) {
		settings.Description, settings.KeyName, settings.Group, settings.Tags = "the ledger", "ops", groupID, []string{"blue"}
		settings.ConfigDrive, settings.AutoDiskConfig = true, true
		settings.Ports[0].SecurityGroups, settings.Ports[2].SecurityGroups = []string{"db", "ssh"}, []string{"db", "ssh"}
		settings.Ports[1].Name, settings.Ports[1].Preserved, settings.Ports[1].AddressPairs = "storage", true, []string{"10.0.1.200"}
	})
	listener := httptest.NewServer(s.API)
	t.Cleanup(listener.Close)
	var err error
	s.url = listener.URL
	s.provider, err = openstack.AuthenticatedClient(t.Context(), gophercloud.AuthOptions{
		IdentityEndpoint: openstacksim.BuildAuthURL(s.url), ApplicationCredentialID: openstacksim.ApplicationID, ApplicationCredentialSecret: openstacksim.ApplicationSecret,
	})
	require.NoError(t, err)
	return s
}

func readOpenStack[T any](s openStackServer, path, key string) T {
	var envelope map[string]T
	//nolint:bodyclose // The SDK reads and closes it.
	_, err := s.provider.Request(s.t.Context(), http.MethodGet, s.url+path, &gophercloud.RequestOpts{
		JSONResponse: &envelope, MoreHeaders: map[string]string{"OpenStack-API-Version": "compute 2.85"},
	})
	require.NoError(s.t, err)
	return envelope[key]
}

// readFields returns each field that Nova and Neutron show of the server, of its ports, and of what leads to them, as JSON by its name.
func (s openStackServer) readFields(serverID string) map[string]string {
	type resource = map[string]json.RawMessage
	fields := map[string]string{}
	add := func(prefix string, r resource) {
		for key, value := range r {
			// A revision counts the updates of a resource, so even a rollback raises it.
			if key != "revision_number" {
				fields[prefix+"."+key] = strings.ReplaceAll(string(value), serverID, "SERVER")
			}
		}
	}
	add("server", readOpenStack[resource](s, "/compute/v2.1/servers/"+serverID, "server"))
	for _, attachment := range readOpenStack[[]resource](s, "/compute/v2.1/servers/"+serverID+"/os-volume_attachments", "volumeAttachments") {
		add(strings.Trim(string(attachment["device"]), `"`), attachment)
	}
	for _, nic := range readOpenStack[[]map[string]string](s, "/compute/v2.1/servers/"+serverID+"/os-interface", "interfaceAttachments") {
		port := readOpenStack[resource](s, "/network/v2.0/ports/"+nic["port_id"], "port")
		name := strings.Trim(string(port["network_id"]), `"`)
		fields["networks"] += name + " "
		add(name, port)
		for _, ip := range readOpenStack[[]resource](s, "/network/v2.0/floatingips?port_id="+nic["port_id"], "floatingips") {
			delete(ip, "port_id")
			add(name+".floating", ip)
		}
	}
	for _, forwarding := range s.ListForwardings(serverID) {
		forwarding.ID, forwarding.Port = "", ""
		fields["forwarding"] += fmt.Sprintf("%+v", forwarding)
	}
	return fields
}

func listDifferingFields(before, after map[string]string) []string {
	all := maps.Clone(before)
	maps.Copy(all, after)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(key string) bool { return before[key] == after[key] })
}

func TestOpenStack_EveryDifferenceAfterAColdReplaceIsInThePlan(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack")
	s := newOpenStackServer(t, r)
	before, request := s.readFields(s.id), r.ReplaceRequest(s.id)
	request.DryRun = true
	warnings := berthtest.JoinWarnings(r.Run(request))
	request.DryRun = false

	after := s.readFields(r.Run(request).GetServer())

	// Each value is the part of the plan that announces the difference.
	const newPorts = "new ports, with other IDs and MAC addresses"
	announcements := map[string]string{
		"/dev/vda.volumeId": "root disk", "server.os-extended-volumes:volumes_attached": "root disk",
		"private.id": newPorts, "private.mac_address": newPorts, "provider.id": newPorts, "provider.mac_address": newPorts,
		"provider.fixed_ips": "on network provider changes", "server.addresses": "on network provider changes",
	}
	// berth marks a server that it has launched in these two fields.
	assert.Regexp(t, `^"the ledger \[berth \w+\]"$`, after["server.description"])
	var metadata map[string]string
	require.NoError(t, json.Unmarshal([]byte(after["server.metadata"]), &metadata))
	maps.DeleteFunc(metadata, func(key, _ string) bool { return cloud.IsOwnTag(key) })
	assert.Equal(t, map[string]string{"role": "primary"}, metadata)
	assert.ElementsMatch(t, append(slices.Collect(maps.Keys(announcements)), "server.description", "server.metadata"), listDifferingFields(before, after))
	for field, announcement := range announcements {
		assert.Contains(t, warnings, announcement, field)
	}
}

func TestOpenStack_ARollbackRestoresEveryField(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, c := range map[string]struct {
		strategy string
		fault    sim.Fault
	}{
		"a failed launch": {api.StrategyCold, newSingleFault(sim.OpLaunch, sim.Revert)},
		// The first tag is the record, and the second is the commit point, by which all the addresses have moved.
		"a rejected commit":       {api.StrategyCold, sim.Fault{Op: sim.OpTag, Kind: sim.Reject, Skip: 1, Times: 1}},
		"a rejected commit, warm": {api.StrategyWarm, sim.Fault{Op: sim.OpTag, Kind: sim.Reject, Skip: 1, Times: 1}},
		"a rejected port update":  {api.StrategyCold, sim.Fault{Op: sim.OpAddress, Kind: sim.Deny, Skip: 1, Times: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := berthtest.New(t, "openstack")
			s := newOpenStackServer(t, r)
			before, request := s.readFields(s.id), r.ReplaceRequest(s.id)
			request.Strategy = c.strategy
			r.InjectFault(c.fault)

			r.RequireFailure(r.StartOperation(request), api.RolledBack)

			assert.Equal(t, []string{s.id}, r.ListLiveServers())
			after := s.readFields(s.id)
			// Nova attaches a port only after the others, and lists the addresses in that order.
			assert.Equal(t, []string{"networks", "server.addresses"}, listDifferingFields(before, after))
			assert.Equal(t, "private provider storage ", after["networks"])
			assert.JSONEq(t, before["server.addresses"], after["server.addresses"])
		})
	}
}

func TestOpenStack_AReplaceThatWasTerminatedWithTheAddressReleasedIsResumed(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack")
	s := newOpenStackServer(t, r)
	before, request := s.readFields(s.id), r.ReplaceRequest(s.id)
	r.InjectFault(newPermanentFault(sim.OpLaunch, sim.Throttle))
	operation := r.StartOperation(request)
	r.WaitUntil(func() bool { return r.CountTriggeredFaults()[sim.Throttle] > 0 }, "the launch is throttled")
	r.TerminateWorkflow(operation.ID)
	r.ClearFaults()

	after := s.readFields(r.Run(request).GetServer())

	for _, field := range []string{"private.fixed_ips", "private.floating.id", "storage.id", "networks", "forwarding"} {
		assert.Equal(t, before[field], after[field], field)
	}
}

func TestOpenStack_AnExhaustedSnapshotQuotaIsRefusedBeforeAnyChange(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack")
	server := r.AddRunningServer("db")
	r.AddMountedVolumes(server, 2)
	r.Frontend.(*openstacksim.API).EditDeployment(func(d *openstacksim.Deployment) { d.Quota.Snapshots = 2 })
	assert.Contains(t, r.RequireRefusal(r.ReplaceRequest(server), api.Conflict), "quota of snapshots is 2")
}

func TestOpenStack_AResizeThatTheCloudHasConfirmedIsRolledBackByAnotherResize(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack", berthtest.WithGuests)
	server := r.AddRunningServer("db")
	r.AddMountedVolumes(server, 1)
	r.Frontend.(*openstacksim.API).EditDeployment(func(d *openstacksim.Deployment) { d.ConfirmsResizes = true })
	original, request := r.GetServer(server), newCheckedResizeRequest(r, server)

	r.Guests.OnCommand(func(string, string) bool { return false })
	assert.Contains(t, r.RequireFailure(r.StartOperation(request), api.RolledBack), "TCP port 5432")
	assertType(t, r, original, original.Type)

	r.Guests.OnCommand(func(string, string) bool { return true })
	r.Run(request)
	assertType(t, r, original, r.Rules().OtherType)
}

func TestOpenStack_AResizeThatReturnsToActiveIsReportedFromTheActionLog(t *testing.T) {
	t.Parallel()
	r := berthtest.New(t, "openstack", withoutWaitTimeouts)
	server := r.AddRunningServer("db")
	setFailingAction(r, server, "resize")
	assert.Contains(t, r.RequireFailure(r.StartOperation(r.ResizeRequest(server)), api.RolledBack), "Nova's action resize")
}
