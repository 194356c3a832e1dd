package scaleway

import (
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sanitize"
)

// FormatStartCommand implements cloud.CommandFormatter.
func (d *Driver) FormatStartCommand(server cloud.Server) string {
	zone, id := splitID(server.ID)
	return "scw instance server start " + sanitize.QuoteShell(id) + " zone=" + sanitize.QuoteShell(string(zone))
}
