package openstack

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

type floatingIP struct {
	ID        string `json:"id"`
	IP        string `json:"floating_ip_address"`
	Port      string `json:"port_id"`
	Fixed     string `json:"fixed_ip_address"`
	Revision  *int   `json:"revision_number"`
	NetworkID string `json:"floating_network_id"`
	RouterID  string `json:"router_id"`
	// Forwardings are summaries, of which only the internal address is in every release.
	Forwardings []forwardingTarget `json:"port_forwardings"`
}

// floatingLink is a floating IP, and the port's fixed address that it maps to.
type floatingLink struct {
	ID        string `json:"id"`
	IP        string `json:"-"`
	Fixed     string `json:"to"`
	NetworkID string `json:"-"`
	RouterID  string `json:"-"`
}

func (ip floatingIP) toLink() floatingLink {
	return floatingLink{ip.ID, ip.IP, ip.Fixed, ip.NetworkID, ip.RouterID}
}

// floatingTarget is the port that a floating IP is assigned to, or nil for none. Fixed selects the address on a port with several IPv4 addresses.
type floatingTarget struct {
	Port  *string `json:"port_id"`
	Fixed string  `json:"fixed_ip_address,omitempty"`
}

func (d *Driver) getFloatingIP(ctx context.Context, id string) (floatingIP, error) {
	return getResource[floatingIP](ctx, d.neutron, joinPath("floatingips", id), "floatingip")
}

func (d *Driver) listFloatingIPs(ctx context.Context, ports ...neutronPort) ([]floatingIP, error) {
	if len(ports) == 0 {
		return nil, nil
	}
	return d.searchFloatingIPs(ctx, url.Values{"port_id": cloud.MapSlice(ports, func(p neutronPort) string { return p.ID })})
}

func (d *Driver) searchFloatingIPs(ctx context.Context, query url.Values) ([]floatingIP, error) {
	ips, err := listResources[floatingIP](ctx, d.neutron, "floatingips", "floatingips", query)
	// A cloud without Neutron's router extension responds with 404.
	return ips, ignoreCodes(err, fault.NotFound)
}

func (d *Driver) moveFloatingIP(ctx context.Context, address cloud.Address, from, to string) error {
	for _, forwarding := range decodeLinkDetails(address).Forwardings {
		if err := d.moveForwarding(ctx, forwarding, from, to); err != nil {
			return err
		}
	}
	ip, err := d.getFloatingIP(ctx, address.ID)
	if err != nil {
		return err
	}
	switch target, err := d.prepareMoveTarget(ctx, address, ip.Port, from, to); {
	case err != nil, target.Port == ip.Port:
		return err
	case target.Address.IsValid():
		return d.associateFloatingIP(ctx, ip, floatingTarget{Port: &target.Port, Fixed: target.Address.String()})
	case ip.Port != "":
		return d.associateFloatingIP(ctx, ip, floatingTarget{})
	}
	return nil
}

// disassociateFloatingIP leaves alone a floating IP that has been deleted, or that leads to a port other than portID.
func (d *Driver) disassociateFloatingIP(ctx context.Context, id, portID string) error {
	ip, err := d.getFloatingIP(ctx, id)
	if err == nil && ip.Port == portID {
		err = d.associateFloatingIP(ctx, ip, floatingTarget{})
	}
	return ignoreCodes(err, fault.NotFound)
}

func (d *Driver) associateFloatingIP(ctx context.Context, ip floatingIP, target floatingTarget) error {
	body := struct {
		IP floatingTarget `json:"floatingip"`
	}{target}
	return d.neutron.sendRequest(ctx, request{method: http.MethodPut, path: joinPath("floatingips", ip.ID), body: body, headers: requireRevision(ip.Revision)})
}

// requireRevision returns the header without which Neutron would overwrite a change that someone else has made since the read.
func requireRevision(revision *int) map[string]string {
	if revision == nil {
		return nil
	}
	return map[string]string{"If-Match": fmt.Sprintf("revision_number=%d", *revision)}
}
