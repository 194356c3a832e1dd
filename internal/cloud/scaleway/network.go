package scaleway

import (
	"context"
	"io"

	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	"github.com/scaleway/scaleway-sdk-go/scw"

	"github.com/berth/berth/internal/cloud"
)

// MoveAddress implements cloud.AddressMover.
func (d *Driver) MoveAddress(ctx context.Context, address cloud.Address, from, to string) error {
	switch address.Kind {
	case cloud.PrimaryAddress:
		return d.movePrivateAddresses(ctx, address, from, to)
	case cloud.Route:
		return d.moveRoute(ctx, address, from, to)
	}
	// Only a launched server has a temporary dynamic IP, so a standby keeps its setting.
	if err := d.moveFlexibleIP(ctx, address, from, to); err != nil || len(address.Details) > 0 {
		return err
	}
	return d.removeTemporaryDynamicIP(ctx, from, to)
}

// ListAddresses implements cloud.AddressLister, because only IPAM has the addresses on Private Networks.
func (d *Driver) ListAddresses(ctx context.Context, serverID string) ([]string, error) {
	s, err := d.getServer(ctx, serverID)
	if err != nil {
		return nil, err
	}
	private, err := cloud.FlatMapParallel(s.PrivateNics, func(nic *instance.PrivateNIC) ([]recordedIP, error) { return d.listNICAddresses(ctx, s, nic) })
	if err != nil {
		return nil, err
	}
	return append(formatAddresses(private), toServer(s).Addresses...), nil
}

// GetAccess implements cloud.GuestLocator. The private address is the server's address on its first Private Network.
func (d *Driver) GetAccess(ctx context.Context, serverID string) (cloud.Access, error) {
	s, err := d.getServer(ctx, serverID)
	if err != nil {
		return cloud.Access{}, err
	}
	access := cloud.Access{PrivateAddress: derefString(s.PrivateIP)}
	if public := cloud.FilterSlice(s.PublicIPs, isIPv4); len(public) > 0 {
		access.PublicAddress = public[0].Address.String()
	} else if len(s.PublicIPs) > 0 {
		// The server has only IPv6 addresses.
		access.PublicAddress = s.PublicIPs[0].Address.String()
	}
	// Only a Windows server has a key for encrypting its administrator's password.
	if derefString(s.AdminPasswordEncryptionSSHKeyID) != "" {
		access.UnsupportedReason = cloud.RunsWindows
	}
	if len(s.PrivateNics) == 0 {
		return access, nil
	}
	ips, err := d.listNICAddresses(ctx, s, s.PrivateNics[0])
	if len(ips) > 0 {
		access.PrivateAddress = ips[0].Address.String()
	}
	return access, err
}

// GetHostKeys implements cloud.GuestLocator.
func (d *Driver) GetHostKeys(ctx context.Context, serverID string) ([]string, error) {
	zone, uuid := splitID(serverID)
	content, err := d.instance.GetServerUserData(&instance.GetServerUserDataRequest{Zone: zone, ServerID: uuid, Key: hostKeysKey}, scw.WithContext(ctx))
	if isErrorType[*scw.ResourceNotFoundError](err) {
		return nil, nil
	} else if err != nil {
		return nil, classifyError(err)
	}
	published, err := io.ReadAll(content)
	return cloud.ParseHostKeys(string(published)), classifyError(err)
}

// GetSerials implements cloud.GuestLocator. Only the first form, for Block Storage, is documented.
func (*Driver) GetSerials(a cloud.Attachment) []string {
	const maxSerialLength = 20
	_, uuid := splitID(a.Volume)
	return []string{"volume-" + uuid, uuid, uuid[:min(len(uuid), maxSerialLength)]}
}
