package openstack

import (
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sanitize"
)

// FormatStartCommand implements cloud.CommandFormatter.
func (d *Driver) FormatStartCommand(server cloud.Server) string {
	return "openstack server start " + sanitize.QuoteShell(server.ID)
}
