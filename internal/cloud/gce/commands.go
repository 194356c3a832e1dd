package gce

import (
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sanitize"
)

// FormatStartCommand implements cloud.CommandFormatter.
func (d *Driver) FormatStartCommand(server cloud.Server) string {
	return "gcloud compute instances start " + sanitize.QuoteShell(server.Name) + " --zone " + sanitize.QuoteShell(server.Zone) + " --project " + sanitize.QuoteShell(d.project)
}
