package ec2sim

import (
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
)

// networkInterface is a secondary network interface. It is attached and detached without latency.
type networkInterface struct {
	id, server       string
	index            int
	deleteWithServer bool
}

// AddInterface gives a server a secondary interface that is deleted with it.
func (a *API) AddInterface(serverID string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	nic := &networkInterface{a.newID("eni"), serverID, 1 + len(a.listInterfaces(serverID)), true}
	a.interfaces = append(a.interfaces, nic)
	return nic.id
}

// GetInterfaceServerID returns the ID of the server that an interface is attached to. It returns an empty string unless
// the interface would also be deleted with that server.
func (a *API) GetInterfaceServerID(id string) string {
	a.mu.RLock()
	defer a.mu.RUnlock()
	if nic, err := a.getInterface(id); err == nil && nic.deleteWithServer {
		return nic.server
	}
	return ""
}

func (a *API) listInterfaces(serverID string) []*networkInterface {
	return slices.DeleteFunc(slices.Clone(a.interfaces), func(nic *networkInterface) bool { return nic.server != serverID })
}

// getInterface returns the interface whose own ID or attachment ID is id.
func (a *API) getInterface(id string) (*networkInterface, error) {
	for _, nic := range a.interfaces {
		if s, _ := a.Cloud.ConsistentView().GetServer(nic.server); (nic.id == id || nic.renderXML().AttachmentID == id) && (s.State != sim.Deleted || !nic.deleteWithServer) {
			return nic, nil
		}
	}
	return nil, newError("InvalidNetworkInterfaceID.NotFound", "'%s' does not exist.", id)
}

func (nic *networkInterface) renderXML() interfaceXML {
	if nic.server == "" {
		return interfaceXML{ID: nic.id}
	}
	return interfaceXML{
		ID: nic.id, AttachmentID: nic.id + nic.server, Server: nic.server, Status: "attached", DeviceIndex: nic.index, DeleteWithServer: nic.deleteWithServer,
	}
}

// getInterfaceOwner returns the existing server whose primary interface has this ID.
func (a *API) getInterfaceOwner(interfaceID string) (sim.Server, error) {
	s, exists := a.Cloud.ConsistentView().GetExistingServer(strings.TrimPrefix(interfaceID, interfacePrefix))
	if !exists {
		return s, newError("InvalidNetworkInterfaceID.NotFound", "'%s' does not exist.", interfaceID)
	}
	return s, nil
}

// describePrimaryInterfaces serves a request with filters, which the simulator applies only to primary interfaces.
func (a *API) describePrimaryInterfaces(q query) (response, error) {
	id := func(s sim.Server) string { return interfacePrefix + s.ID }
	listAssigned := func(s sim.Server) []string { return a.listAssigned(s.ID) }
	rows, _, err := listing[sim.Server]{id: id, filters: map[string]func(sim.Server) []string{
		"network-interface-id":         wrapScalar(id),
		"subnet-id":                    wrapScalar(func(s sim.Server) string { return a.getSettings(s.ID).Subnet }),
		"addresses.private-ip-address": listAssigned,
		"ipv6-addresses.ipv6-address":  listAssigned,
	}}.selectPage(q, q.request.GetView().ListExistingServers())
	return struct {
		Interfaces []interfaceXML `xml:"networkInterfaceSet>item"`
	}{cloud.MapSlice(rows, func(s sim.Server) interfaceXML {
		nic := a.renderPrimaryInterface(s, a.getSettings(s.ID))
		nic.Server, nic.Status, nic.Tags = s.ID, "attached", renderTags(a.instances[s.ID].InterfaceTags)
		return nic
	})}, err
}

func (a *API) describeInterfaces(q query) (response, error) {
	if !q.Has("NetworkInterfaceId.1") {
		return a.describePrimaryInterfaces(q)
	}
	nic, err := a.getInterface(q.Get("NetworkInterfaceId.1"))
	if err != nil {
		return nil, err
	}
	return struct {
		Interface interfaceXML `xml:"networkInterfaceSet>item"`
	}{nic.renderXML()}, nil
}

func (a *API) attachInterface(q query) (response, error) {
	nic, err := a.getInterface(q.Get("NetworkInterfaceId"))
	switch s, _ := a.Cloud.ConsistentView().GetServer(q.Get("InstanceId")); {
	case err != nil:
		return nil, err
	case nic.server != "":
		return nil, newError("InvalidNetworkInterface.InUse", "Interface '%s' is in use.", nic.id)
	case s.State != sim.Running && s.State != sim.Stopped:
		return nil, sim.ErrServerState
	case slices.ContainsFunc(a.listInterfaces(s.ID), func(other *networkInterface) bool { return other.index == q.getInt("DeviceIndex") }):
		return nil, newError("InvalidParameterValue", "Instance '%s' already has an interface attached at device index '%s'.", s.ID, q.Get("DeviceIndex"))
	case 1+len(a.listInterfaces(s.ID)) >= instanceTypes[getInstanceType(s)].MaxInterfaces:
		return nil, newError("AttachmentLimitExceeded", "The instance '%s' has no room for another interface.", s.ID)
	}
	nic.server, nic.index = q.Get("InstanceId"), q.getInt("DeviceIndex")
	return returnXML{true}, nil
}

func (a *API) detachInterface(q query) (response, error) {
	nic, err := a.getInterface(q.Get("AttachmentId"))
	if err == nil {
		nic.server, nic.deleteWithServer = "", false
	}
	return returnXML{true}, err
}

func (a *API) modifyPrimaryInterface(q query) (response, error) {
	s, err := a.getInterfaceOwner(q.Get("NetworkInterfaceId"))
	if err != nil {
		return nil, err
	}
	settings := a.instances[s.ID]
	switch {
	case q.Has("SourceDestCheck.Value"):
		settings.NoSourceDestCheck = !q.getBool("SourceDestCheck.Value")
	case q.Has("AssociatePublicIpAddress"):
		settings.AutoPublicIP = q.getBool("AssociatePublicIpAddress")
	default:
		return nil, newError("InvalidParameterCombination", "No attribute that the simulator knows was given.")
	}
	a.instances[s.ID] = settings
	return returnXML{true}, nil
}

func (a *API) modifyInterface(q query) (response, error) {
	if !q.Has("Attachment.AttachmentId") {
		return a.modifyPrimaryInterface(q)
	}
	nic, err := a.getInterface(q.Get("Attachment.AttachmentId"))
	if err == nil {
		nic.deleteWithServer = q.getBool("Attachment.DeleteOnTermination")
	}
	return returnXML{true}, err
}
