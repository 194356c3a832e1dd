package aws

import (
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sanitize"
)

// FormatStartCommand implements cloud.CommandFormatter.
func (d *Driver) FormatStartCommand(server cloud.Server) string {
	return "aws ec2 start-instances --instance-ids " + sanitize.QuoteShell(server.ID) + " --region " + sanitize.QuoteShell(d.settings.Region)
}
