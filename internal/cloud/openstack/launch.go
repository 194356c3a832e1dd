package openstack

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
)

type launchBody struct {
	Server launchServer `json:"server"`
	Hints  launchHints  `json:"os:scheduler_hints,omitzero"`
}

type launchHints struct {
	Group string `json:"group"`
}

type launchServer struct {
	Name           string            `json:"name"`
	Description    string            `json:"description,omitempty"`
	Zone           string            `json:"availability_zone,omitempty"`
	Image          string            `json:"imageRef,omitempty"`
	Flavor         string            `json:"flavorRef"`
	KeyName        string            `json:"key_name,omitempty"`
	Metadata       map[string]string `json:"metadata,omitempty"`
	Tags           []string          `json:"tags,omitempty"`
	UserData       string            `json:"user_data,omitempty"`
	ConfigDrive    bool              `json:"config_drive,omitempty"`
	DiskConfig     string            `json:"OS-DCF:diskConfig,omitempty"`
	TrustedIDs     []string          `json:"trusted_image_certificates,omitempty"`
	SecurityGroups []securityGroup   `json:"security_groups,omitempty"`
	Networks       networkRequests   `json:"networks"`
	Disks          []diskMapping     `json:"block_device_mapping_v2"`
}

// securityGroup has the group's ID in Name, which Nova accepts, because names need not be unique.
type securityGroup struct {
	Name string `json:"name"`
}

type diskMapping struct {
	UUID             string `json:"uuid"`
	Source           string `json:"source_type"`
	Destination      string `json:"destination_type"`
	BootIndex        int    `json:"boot_index"`
	SizeGB           int    `json:"volume_size,omitempty"`
	Type             string `json:"volume_type,omitempty"`
	DeleteWithServer bool   `json:"delete_on_termination"`
}

// LaunchServer implements cloud.Launcher. Nova has no idempotency token,
// so only spec.Tags identify the server after a lost response.
func (d *Driver) LaunchServer(ctx context.Context, spec cloud.LaunchSpec) (string, error) {
	b, err := d.prepareLaunch(ctx, d.startSourceReads(ctx, spec.SourceServerID), spec, false)
	if err != nil {
		return "", err
	}
	if err := spec.Validator.Validate(b.buildPreview(spec)); err != nil {
		return "", err
	}
	for _, nic := range spec.Interfaces {
		port, err := d.ensurePort(ctx, nic)
		if err != nil {
			return "", err
		}
		b.network.requests = slices.Insert(b.network.requests, min(nic.Index, len(b.network.requests)), networkRequest{Port: port})
	}
	var response struct{ Server struct{ ID string } }
	secrets := append(slices.Collect(maps.Values(b.metadata)), b.userData, string(spec.UserData))
	err = d.nova.sendRequest(ctx, request{method: http.MethodPost, path: "servers", body: b.buildBody(spec.Volumes), response: &response, secrets: secrets})
	return response.Server.ID, err
}

func (b launchBuilder) buildBody(volumes []cloud.Attachment) launchBody {
	body := launchBody{Server: launchServer{
		Name: b.old.Name, Description: b.description, Zone: b.old.Zone, Flavor: b.flavor.ID,
		KeyName: b.old.KeyName, Metadata: b.metadata, Tags: b.old.Tags, UserData: b.userData,
		ConfigDrive: strings.EqualFold(b.old.ConfigDrive, "true"), DiskConfig: b.old.DiskConfig,
		SecurityGroups: cloud.MapSlice(b.network.securityGroups, func(id string) securityGroup { return securityGroup{id} }),
		Networks:       b.network.requests,
	}}
	if len(b.old.Groups) > 0 {
		body.Hints.Group = b.old.Groups[0]
	}
	// Nova requires a mapping for the root disk as soon as the request maps any disk.
	root := diskMapping{UUID: b.image.ID, Source: "image", Destination: "local", DeleteWithServer: true}
	if b.bootVolume != nil {
		root.Destination, root.SizeGB, root.Type = "volume", b.bootVolume.SizeGB, b.bootVolume.Type
	} else {
		body.Server.Image, body.Server.TrustedIDs = b.image.ID, b.old.TrustedIDs
	}
	body.Server.Disks = []diskMapping{root}
	// Nova assigns device names in the order of the mappings. Comparing lengths first sorts vdz before vdaa.
	inDeviceOrder := slices.SortedStableFunc(slices.Values(volumes), func(x, y cloud.Attachment) int {
		return cmp.Or(cmp.Compare(len(x.Device), len(y.Device)), cmp.Compare(x.Device, y.Device))
	})
	for _, a := range inDeviceOrder {
		body.Server.Disks = append(body.Server.Disks, diskMapping{UUID: a.Volume, Source: "volume", Destination: "volume", BootIndex: -1})
	}
	return body
}
