package openstack

import (
	"context"
	"fmt"
	"net/http"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// PreviewResize implements cloud.Resizer.
func (d *Driver) PreviewResize(ctx context.Context, serverID, machineType string) (preview cloud.LaunchPreview, err error) {
	var old novaServer
	var server cloud.Server
	var flavors []novaFlavor
	var limits absoluteLimits
	err = cloud.RunParallel(
		func() (err error) { old, server, err = d.inspectServer(ctx, serverID); return err },
		func() (err error) { flavors, err = d.listFlavors(ctx); return err },
		func() (err error) { limits, err = d.nova.getLimits(ctx); return err },
	)
	if err != nil {
		return preview, err
	}
	preview = cloud.LaunchPreview{Image: server.Image, Type: old.Flavor.Name, FreeTagCount: limits.countFreeTags(old.Metadata), PermissionScope: d.hashPermissionScope()}
	flavor, err := selectFlavor(flavors, machineType, old.Flavor.Name)
	// A server keeps its flavor after that has been retired.
	if fault.CodeOf(err) == fault.NotFound && machineType == old.Flavor.Name || err == nil && flavor.toEmbedded() == old.Flavor {
		return preview, nil
	}
	if err != nil {
		return cloud.LaunchPreview{}, err
	}
	preview.Type, preview.Differs = flavor.Name, true
	_, onVolume := server.Root()
	hasLocalRoot := !onVolume && old.Image.ID != ""
	if reason := findResizeIncompatibility(old.Flavor, flavor, flavors, hasLocalRoot); reason != "" {
		preview.AddFindings(cloud.Finding{Code: cloud.TypeIncompatible, Resource: serverID, ServerType: flavor.Name, Reason: reason})
	}
	preview.AddLimits(dropUnlimited(
		limits.newResizeQuota(flavor.Name, "cores", "maxTotalCores", "totalCoresUsed", flavor.VCPUs-old.Flavor.VCPUs),
		limits.newResizeQuota(flavor.Name, "RAM in MB", "maxTotalRAMSize", "totalRAMUsed", flavor.RAMMB-old.Flavor.RAMMB),
	)...)
	if server.Image == "" || flavor.RAMMB >= old.Flavor.RAMMB {
		return preview, nil
	}
	image, err := d.getImage(ctx, server.Image)
	preview.AddLimits(image.newMemoryLimit(flavor))
	// A resize does not need the image, which may have been deleted.
	return preview, ignoreCodes(err, fault.NotFound, fault.Denied)
}

// findResizeIncompatibility returns why Nova cannot resize a server from the flavor old to next, or "". Nova
// accepts a request for a smaller disk, and only the compute host fails it.
func findResizeIncompatibility(old embeddedFlavor, next novaFlavor, flavors []novaFlavor, hasLocalRoot bool) string {
	switch {
	case next.Name == old.Name, len(cloud.FilterSlice(flavors, func(f novaFlavor) bool { return f.Name == next.Name })) > 1:
		return "Nova shows a server's flavor only by its name, which is not unique to that definition"
	case hasLocalRoot && next.DiskGB < old.DiskGB:
		return fmt.Sprintf("Nova cannot shrink its root disk from %d to %d GB", old.DiskGB, next.DiskGB)
	case next.EphemeralGB < old.EphemeralGB:
		return fmt.Sprintf("Nova cannot shrink its ephemeral disk from %d to %d GB", old.EphemeralGB, next.EphemeralGB)
	case next.Specs.AcceleratorProfile != "":
		return "Nova does not resize to a flavor with accelerators"
	}
	return ""
}

// newResizeQuota returns the quota for a change of the use by delta. If that is negative, it is the revert that needs the quota.
func (l absoluteLimits) newResizeQuota(flavorName, name, maximumKey, usageKey string, delta int) cloud.Limit {
	quota := l.newQuota(name, maximumKey, usageKey, max(delta, -delta))
	quota.Code, quota.ServerType, quota.Used = cloud.ResizeQuota, flavorName, quota.Used+min(delta, 0)
	if delta == 0 {
		quota.Maximum = unlimited
	}
	return quota
}

// ResizeServer implements cloud.Resizer.
func (d *Driver) ResizeServer(ctx context.Context, serverID, machineType string) error {
	var server novaServer
	var flavor novaFlavor
	err := cloud.RunParallel(
		func() (err error) { server, err = d.getNovaServer(ctx, serverID); return err },
		func() (err error) { flavor, err = d.findFlavor(ctx, "", machineType); return err },
	)
	if err != nil {
		return err
	}
	if image := server.actualImage(); image != server.Image.ID {
		// A resize changes LaunchedAt, so the correction is tied to the image that Nova wrongly reports instead.
		if err := d.SetTags(ctx, serverID, cloud.Tags{cloud.ImageTag: image + "@" + server.Image.ID}); err != nil {
			return err
		}
	}
	var body struct {
		Resize struct {
			Flavor string `json:"flavorRef"`
			// Nova resets the disk configuration to MANUAL unless the request repeats it.
			DiskConfig string `json:"OS-DCF:diskConfig,omitempty"`
		} `json:"resize"`
	}
	body.Resize.Flavor, body.Resize.DiskConfig = flavor.ID, server.DiskConfig
	return d.nova.sendRequest(ctx, request{method: http.MethodPost, path: joinPath("servers", serverID, "action"), body: body})
}

// ConfirmResize implements cloud.ResizeConfirmer. The server shows no task until the confirmation has ended.
func (d *Driver) ConfirmResize(ctx context.Context, serverID string) error {
	return d.sendAction(ctx, serverID, actionConfirmResize)
}

// RevertResize implements cloud.ResizeConfirmer.
func (d *Driver) RevertResize(ctx context.Context, serverID string) error {
	return d.sendAction(ctx, serverID, actionRevertResize)
}
