package openstack

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// survivesDetach reports whether a user created the port. Nova deletes the ports that it created when they are detached, and does not
// show which those are, but they have no name and are newer than their server. A user may have named one since, so a name counts only
// on the project's own network, where berth can recreate the port if the guess was wrong.
func (p neutronPort) survivesDetach(server novaServer, ownNetwork bool) bool {
	return p.Name != "" && ownNetwork || !p.Created.IsZero() && p.Created.Before(server.Created)
}

// portDetails holds what is needed to recreate a port.
type portDetails struct {
	Port portSpec `json:"port"`
	portLinks
}

type portSpec struct {
	Name           string            `json:"name,omitempty"`
	Network        string            `json:"network_id"`
	MAC            string            `json:"mac_address"`
	FixedIPs       []fixedIP         `json:"fixed_ips"`
	SecurityGroups []string          `json:"security_groups"`
	PortSecurity   *bool             `json:"port_security_enabled,omitempty"`
	QoSPolicy      string            `json:"qos_policy_id,omitempty"`
	AddressPairs   []json.RawMessage `json:"allowed_address_pairs,omitempty"`
	DHCPOptions    []json.RawMessage `json:"extra_dhcp_opts,omitempty"`
}

func describePorts(ports map[int]neutronPort, links map[string]portLinks) []cloud.Interface {
	return cloud.MapSlice(slices.Sorted(maps.Keys(ports)), func(index int) cloud.Interface {
		p := ports[index]
		spec := portSpec{p.Name, p.Network, p.MAC, p.FixedIPs, p.SecurityGroups, p.PortSecurity, p.QoSPolicy, p.AddressPairs, p.DHCPOptions}
		return cloud.Interface{ID: p.ID, Index: index, Details: encodeDetails(portDetails{spec, links[p.ID]})}
	})
}

// findPort finds the port by its MAC address, which a recreated port keeps. It returns a port with an empty ID if there is none.
func (d *Driver) findPort(ctx context.Context, nic cloud.Interface) (port neutronPort, details portDetails, err error) {
	if json.Unmarshal(nic.Details, &details) != nil || details.Port.MAC == "" {
		return port, details, fault.Errorf(fault.Conflict, "the stored details of port %s are not valid JSON, or have no MAC address", nic.ID)
	}
	found, err := d.listPorts(ctx, url.Values{"network_id": {details.Port.Network}, "mac_address": {details.Port.MAC}})
	if len(found) > 0 {
		port = found[0]
	}
	return port, details, err
}

// ensurePort returns the port's ID. If Nova has deleted the port on its detach, it recreates the port and
// restores its links. It is idempotent, and resumes after any partial failure.
func (d *Driver) ensurePort(ctx context.Context, nic cloud.Interface) (string, error) {
	port, details, err := d.findPort(ctx, nic)
	if err != nil || port.ID == nic.ID {
		return port.ID, err
	}
	if port.ID == "" {
		if port, err = d.createPort(ctx, details.Port); err != nil {
			return "", err
		}
	}
	return port.ID, d.restoreLinks(ctx, port.ID, details.portLinks)
}

func (d *Driver) createPort(ctx context.Context, spec portSpec) (neutronPort, error) {
	subnets, err := d.listSubnets(ctx, spec.Network)
	if err != nil {
		return neutronPort{}, err
	}
	spec.FixedIPs = cloud.MapSlice(spec.FixedIPs, func(ip fixedIP) fixedIP {
		if ip.isDerived(subnets) {
			return fixedIP{Subnet: ip.Subnet}
		}
		return ip
	})
	var response struct{ Port neutronPort }
	err = d.neutron.sendRequest(ctx, request{method: http.MethodPost, path: "ports", body: portDetails{Port: spec}, response: &response})
	return response.Port, err
}

// GetInterfaceAttachment implements cloud.InterfaceMover.
func (d *Driver) GetInterfaceAttachment(ctx context.Context, nic cloud.Interface) (cloud.Attachment, error) {
	port, _, err := d.findPort(ctx, nic)
	if port.Device == "" {
		return cloud.Attachment{}, err
	}
	return cloud.Attachment{Server: port.Device, State: cloud.Attached}, err
}

// AttachInterface implements cloud.InterfaceMover.
func (d *Driver) AttachInterface(ctx context.Context, nic cloud.Interface, serverID string) (err error) {
	var body struct {
		Attachment struct {
			Port string `json:"port_id"`
		} `json:"interfaceAttachment"`
	}
	if body.Attachment.Port, err = d.ensurePort(ctx, nic); err != nil {
		return err
	}
	return d.nova.sendRequest(ctx, request{method: http.MethodPost, path: joinPath("servers", serverID, "os-interface"), body: body})
}

// DetachInterface implements cloud.InterfaceMover.
func (d *Driver) DetachInterface(ctx context.Context, nic cloud.Interface, serverID string) error {
	port, _, err := d.findPort(ctx, nic)
	if err != nil || port.Device != serverID {
		return cmp.Or(err, fault.Errorf(fault.Busy, "port %s is not attached to server %s", nic.ID, serverID))
	}
	return d.nova.sendRequest(ctx, request{method: http.MethodDelete, path: joinPath("servers", serverID, "os-interface", port.ID)})
}

// SetInterfaceDeleteFlag implements cloud.InterfaceMover.
func (*Driver) SetInterfaceDeleteFlag(context.Context, cloud.Interface) error {
	return fault.Errorf(fault.Invalid, "ports have no delete flag")
}
