package provider

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/booldefault"
	"github.com/hashicorp/terraform-plugin-framework/types"
)

func (*attachmentResource) Metadata(_ context.Context, request resource.MetadataRequest, response *resource.MetadataResponse) {
	response.TypeName = request.ProviderTypeName + "_attachment"
}

func (*attachmentResource) Schema(_ context.Context, _ resource.SchemaRequest, response *resource.SchemaResponse) {
	flag := func(description string) schema.BoolAttribute {
		return schema.BoolAttribute{Optional: true, Computed: true, Default: booldefault.StaticBool(false), Description: description}
	}
	response.Schema = schema.Schema{
		Description: "A volume on a server. The guest releases it before it is detached.",
		Attributes: map[string]schema.Attribute{
			"cloud":  schema.StringAttribute{Required: true, Description: "The cloud's name in the worker's configuration."},
			"server": schema.StringAttribute{Required: true, Description: "An ID, an unambiguous name, or zone/name."},
			"volume": schema.StringAttribute{Required: true, Description: "An ID, an unambiguous name, or zone/name."},

			"device":    schema.StringAttribute{Optional: true, Computed: true, Description: "The device name. By default, the first free one."},
			"read_only": flag("Attach it read-only, where the cloud has such a mode."),
			"mount":     schema.StringAttribute{Optional: true, Computed: true, Description: "Where the guest mounts its filesystem."},
			"services":  schema.ListAttribute{Optional: true, ElementType: types.StringType, Description: "Started after the mount, and stopped before a detach."},

			"format_if_blank": schema.StringAttribute{Optional: true, Description: "ext4 or xfs. The mount formats a volume that is provably blank, and refuses one with another filesystem."},

			"allow_stop":          flag("Allow stopping a running server. It runs again afterwards."),
			"discard_local_disks": flag("Allow a stop that erases the server's local disks."),
			"without_guest":       flag("Do not use the channel to the guest."),
			"stop_timeout":        schema.StringAttribute{Optional: true, Description: "How long the services may take to stop, such as 10m."},
			"guest_timeout":       schema.StringAttribute{Optional: true, Description: "How long a mount waits for a server that is still booting. By default, " + defaultGuestTimeout + "."},

			"id":        schema.StringAttribute{Computed: true, Description: "cloud,server_id,volume_id"},
			"server_id": schema.StringAttribute{Computed: true, Description: "The server's ID."},
			"volume_id": schema.StringAttribute{Computed: true, Description: "The volume's ID."},
		},
	}
}
