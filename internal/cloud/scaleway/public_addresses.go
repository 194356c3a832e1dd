package scaleway

import (
	"context"

	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	"github.com/scaleway/scaleway-sdk-go/scw"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

func isIPv4(ip *instance.ServerIP) bool { return ip.Family == instance.ServerIPIPFamilyInet }

// getFlexibleIPServerID returns the ID of the server that has the address, or "".
func (d *Driver) getFlexibleIPServerID(ctx context.Context, address cloud.Address) (string, error) {
	zone, uuid := splitID(address.ID)
	response, err := d.instance.GetIP(&instance.GetIPRequest{Zone: zone, IP: uuid}, scw.WithContext(ctx))
	switch {
	case err != nil:
		return "", classifyError(err)
	case response.IP == nil:
		return "", errUnexpectedResponse
	case response.IP.Server == nil:
		return "", nil
	}
	return formatID(zone, response.IP.Server.ID), nil
}

// setFlexibleIPServer detaches the address if serverID is empty.
func (d *Driver) setFlexibleIPServer(ctx context.Context, address cloud.Address, serverID string) error {
	zone, uuid := splitID(address.ID)
	_, server := splitID(serverID)
	_, err := d.instance.UpdateIP(&instance.UpdateIPRequest{Zone: zone, IP: uuid, Server: &instance.NullableStringValue{Value: server, Null: server == ""}}, scw.WithContext(ctx))
	return classifyError(err)
}

// moveFlexibleIP reads the address first, because the API may reassign it whichever server has it.
func (d *Driver) moveFlexibleIP(ctx context.Context, address cloud.Address, from, to string) error {
	holder, err := d.getFlexibleIPServerID(ctx, address)
	switch {
	case err != nil, holder == to:
		return err
	case holder != "" && holder != from:
		return fault.Errorf(fault.Conflict, "the flexible address %s is now on %s, not %s; detach it if it should move", address.IP, holder, from)
	}
	// No source confirms that an attached address can be reassigned in one request. That is tried
	// first all the same, because a detach that arrives late would take the address from its new server.
	err = d.setFlexibleIPServer(ctx, address, to)
	if holder == "" || fault.CodeOf(err) != fault.Busy {
		return err
	}
	if err := d.setFlexibleIPServer(ctx, address, ""); err != nil {
		return err
	}
	return d.setFlexibleIPServer(ctx, address, to)
}

// removeTemporaryDynamicIP turns dynamic_ip_required off on the server to, if it is off on the server from. A launch turns
// it on for the first boot. In a rollback this changes nothing, because a successor has it on if its predecessor has.
func (d *Driver) removeTemporaryDynamicIP(ctx context.Context, from, to string) error {
	target, err := d.getServer(ctx, to)
	if err != nil || !target.DynamicIPRequired {
		return err
	}
	source, err := d.getServer(ctx, from)
	if err != nil || source.DynamicIPRequired {
		return ignoreCode(err, fault.NotFound)
	}
	return d.updateServer(ctx, to, instance.UpdateServerRequest{DynamicIPRequired: new(false)})
}
