package provider

import (
	"context"
	"fmt"

	"github.com/hashicorp/terraform-plugin-framework/diag"
)

// outdatedStateDetail has placeholders, because a provider is told neither the server's address in the configuration nor its own.
const outdatedStateDetail = `Server %[1]s has been replaced, and volume %[2]s is on %[3]s. An apply could launch one more server.

Give the server's resource the new image or type, rename it from OLD_NAME to NEW_NAME, and add these blocks:

  removed {
    from = TYPE.OLD_NAME
    lifecycle {
      destroy = false
    }
  }

  import {
    to = TYPE.NEW_NAME
    id = %[3]q
  }

To keep its name, run "tofu state rm TYPE.NAME" and "tofu import TYPE.NAME %[3]s" instead. If the server is not a resource, set server = %[3]q. The guide "Moving to berth" has each provider's form of the import ID.`

// followReplacedServer returns prior on the server that desired names, if that server has the volume already.
// Otherwise the configuration still describes the replaced server, and it adds an error that names newServerID.
func (r *attachmentResource) followReplacedServer(ctx context.Context, prior, desired attachment, newServerID string, diagnostics *diag.Diagnostics) attachment {
	if !desired.Cloud.IsUnknown() && !desired.Server.IsUnknown() {
		query := desired.buildAttachmentRequest()
		query.Volume.Id, query.WithMounts = prior.volume(), false
		found, err := r.client.Attachment(ctx, query)
		if err != nil {
			addError(diagnostics, "read the attachment of "+prior.volume(), err)
			return prior
		}
		if found.GetAttached() {
			prior.Server = desired.Server
			prior.setIDs(found.GetServer(), found.GetVolume())
			return prior
		}
	}
	diagnostics.AddError("The state has a server that berth has replaced",
		fmt.Sprintf(outdatedStateDetail, prior.server(), prior.volume(), newServerID))
	return prior
}
