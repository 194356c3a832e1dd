package openstack

import (
	"context"
	"net/http"

	"github.com/berth/berth/internal/fault"
)

// StartServer implements cloud.Driver.
func (d *Driver) StartServer(ctx context.Context, serverID string) error {
	return d.sendAction(ctx, serverID, "os-start")
}

// StopServer implements cloud.Driver. Nova powers off a guest that has not shut down
// within the cloud's timeout, which is 60 s by default.
func (d *Driver) StopServer(ctx context.Context, serverID string) error {
	return d.sendAction(ctx, serverID, "os-stop")
}

// FenceServer implements cloud.FailoverDriver. A project member has no forced stop, but os-stop cuts the power after its
// timeout, and Nova accepts it in ERROR too. Nova rejects it during powering-off, which never ends if the compute host is down.
func (d *Driver) FenceServer(ctx context.Context, serverID string) error {
	stopErr := d.StopServer(ctx, serverID)
	if fault.CodeOf(stopErr) != fault.Busy {
		return stopErr
	}
	if s, err := d.getNovaServer(ctx, serverID); err == nil && s.Task == taskPoweringOff {
		return nil
	}
	return stopErr
}

// ProtectServer implements cloud.Protector. It locks the server.
func (d *Driver) ProtectServer(ctx context.Context, serverID string) error {
	return d.sendAction(ctx, serverID, "lock")
}

// DeleteServer implements cloud.ServerDeleter.
func (d *Driver) DeleteServer(ctx context.Context, serverID string) error {
	return d.nova.sendRequest(ctx, request{method: http.MethodDelete, path: joinPath("servers", serverID)})
}

func (d *Driver) sendAction(ctx context.Context, serverID, action string) error {
	return d.nova.sendRequest(ctx, request{method: http.MethodPost, path: joinPath("servers", serverID, "action"), body: responseEnvelope{action: nil}})
}
