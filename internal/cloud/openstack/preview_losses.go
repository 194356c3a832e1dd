package openstack

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"time"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

type novaKeyPair struct {
	Fingerprint string `json:"fingerprint"`
	// Created is in UTC, and has no zone.
	Created string `json:"created_at"`
}

// inspectKeyPair reports a key pair that the worker's user lacks, or has with another key. Key pairs
// belong to users, not to projects, and a server shows only the name of its own.
func (d *Driver) inspectKeyPair(ctx context.Context, old novaServer) ([]cloud.Finding, error) {
	if old.KeyName == "" {
		return nil, nil
	}
	report := func(code cloud.FindingCode, reason string) ([]cloud.Finding, error) {
		return []cloud.Finding{{Code: code, Resource: old.ID, Related: old.KeyName, Reason: reason}}, nil
	}
	path := joinPath("os-keypairs", old.KeyName)
	own, err := getResource[novaKeyPair](ctx, d.nova, path, "keypair")
	if fault.CodeOf(err) == fault.NotFound {
		return []cloud.Finding{{Code: cloud.KeyPairMissing, Resource: old.ID, Related: old.KeyName, Command: "openstack keypair create --public-key"}}, nil
	}
	original := own
	if err == nil && old.UserID != getUserID(d.nova.client.ProviderClient) {
		// By default only an administrator may read another user's key pair.
		original, err = getResource[novaKeyPair](ctx, d.nova, path+"?"+url.Values{"user_id": {old.UserID}}.Encode(), "keypair")
	}
	created, _ := time.Parse(novaTimeLayout, original.Created) // The zero time precedes every server.
	switch {
	case ignoreCodes(err, fault.Denied, fault.NotFound) != nil:
		return nil, err
	case err != nil:
		return report(cloud.KeyPairUnverified, "")
	case own.Fingerprint != original.Fingerprint:
		return report(cloud.KeyPairDiffers, "has another key than that of the user who launched the old one")
	case !old.Created.IsZero() && created.Truncate(time.Second).After(old.Created):
		return report(cloud.KeyPairDiffers, "has been recreated since the old one was launched")
	}
	return nil, nil
}

// inspectDeviceTags reports the tags by which the guest can find its volumes and ports in the metadata. A launch
// cannot copy them, because Nova forgets each at the detach.
func (d *Driver) inspectDeviceTags(ctx context.Context, source sourceReads, serverID string) (findings []cloud.Finding, err error) {
	ports, err := getResource[[]struct {
		ID  string `json:"port_id"`
		Tag string `json:"tag"`
	}](ctx, d.nova, joinPath("servers", serverID, "os-interface"), "interfaceAttachments")
	server, serverErr := source.getServer()
	addTag := func(deviceID, tag string) {
		if tag != "" {
			findings = append(findings, cloud.Finding{Code: cloud.DeviceTagLost, Resource: serverID, Related: deviceID, Feature: tag})
		}
	}
	for _, attachment := range server.attachments {
		addTag(attachment.Volume, attachment.Tag)
	}
	for _, port := range ports {
		addTag(port.ID, port.Tag)
	}
	return findings, cmp.Or(serverErr, ignoreCodes(err, fault.Denied))
}

// routeTable is a router with its extra routes, or a subnet with its host routes.
type routeTable struct {
	ID         string         `json:"id"`
	Routes     []neutronRoute `json:"routes"`
	HostRoutes []neutronRoute `json:"host_routes"`
}

type neutronRoute struct {
	Destination string `json:"destination"`
	NextHop     string `json:"nexthop"`
}

// inspectRoutes reports the routes whose next hop is one of lostAddresses, which are fixed addresses of the ports.
func (d *Driver) inspectRoutes(ctx context.Context, ports []neutronPort, lostAddresses []string) ([]cloud.Finding, error) {
	if len(lostAddresses) == 0 {
		return nil, nil
	}
	inspect := func(kind string, query url.Values) (findings []cloud.Finding, err error) {
		tables, err := listResources[routeTable](ctx, d.neutron, kind+"s", kind+"s", query)
		for _, table := range tables {
			for _, route := range slices.Concat(table.Routes, table.HostRoutes) {
				if slices.Contains(lostAddresses, route.NextHop) {
					findings = append(findings, cloud.Finding{
						Code: cloud.NextHopLost, Resource: ports[0].Device, Related: kind + " " + table.ID, Feature: route.Destination, Address: route.NextHop,
					})
				}
			}
		}
		return findings, ignoreCodes(err, fault.Denied, fault.NotFound)
	}
	return cloud.CollectFindings(
		func() ([]cloud.Finding, error) { return inspect("router", url.Values{"project_id": {d.projectID}}) },
		func() ([]cloud.Finding, error) {
			return inspect("subnet", url.Values{"network_id": cloud.MapSlice(ports, func(p neutronPort) string { return p.Network })})
		},
	)
}
