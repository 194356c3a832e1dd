package openstack

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// GetAccess implements cloud.GuestLocator. The private address is the first fixed one, preferably IPv4.
// Without a floating IP it is also the public address, as on a provider network.
func (d *Driver) GetAccess(ctx context.Context, serverID string) (cloud.Access, error) {
	s, server, err := d.inspectServer(ctx, serverID)
	if err != nil {
		return cloud.Access{}, err
	}
	var access cloud.Access
	for _, address := range s.listAddresses() {
		if address.isFloating() {
			access.PublicAddress = cmp.Or(access.PublicAddress, address.IP)
		} else {
			access.PrivateAddress = cmp.Or(access.PrivateAddress, address.IP)
		}
	}
	access.PublicAddress = cmp.Or(access.PublicAddress, access.PrivateAddress)
	if server.Image == "" {
		return access, nil
	}
	image, err := d.getImage(ctx, server.Image)
	if strings.EqualFold(image.OS, "windows") {
		access.UnsupportedReason = cloud.RunsWindows
	}
	return access, ignoreCodes(err, fault.NotFound, fault.Denied)
}

type novaAddress struct {
	IP      string `json:"addr"`
	Version int    `json:"version"`
	Kind    string `json:"OS-EXT-IPS:type"`
}

func (a novaAddress) isFloating() bool { return a.Kind == "floating" }

// rank orders fixed IPv4 addresses before fixed IPv6 ones, and those before floating IPs.
func (a novaAddress) rank() int {
	switch {
	case a.isFloating():
		return 2
	case a.Version == 6:
		return 1
	}
	return 0
}

// listAddresses returns the server's addresses by rank, and then in the order of its interfaces.
func (s novaServer) listAddresses() []novaAddress {
	var networks map[string][]novaAddress
	_ = json.Unmarshal(s.Addresses, &networks) // A server that is being built has no addresses.
	position := func(a novaAddress) int { return bytes.Index(s.Addresses, []byte(`"`+a.IP+`"`)) }
	all := slices.Concat(slices.Collect(maps.Values(networks))...)
	slices.SortFunc(all, func(a, b novaAddress) int { return cmp.Or(a.rank()-b.rank(), position(a)-position(b)) })
	return all
}

// GetHostKeys implements cloud.GuestLocator.
func (d *Driver) GetHostKeys(ctx context.Context, serverID string) ([]string, error) {
	var response struct{ Output string }
	err := d.nova.sendRequest(ctx, request{
		method: http.MethodPost, path: joinPath("servers", serverID, "action"),
		body: responseEnvelope{"os-getConsoleOutput": json.RawMessage("{}")}, response: &response,
	})
	return cloud.ParseConsoleHostKeys(response.Output), err
}

// GetSerials implements cloud.GuestLocator. virtio-blk truncates a serial number to 20 characters, and so did older QEMU for SCSI.
func (*Driver) GetSerials(a cloud.Attachment) []string {
	const maxSerialLength = 20
	return []string{a.Volume, a.Volume[:min(len(a.Volume), maxSerialLength)]}
}
