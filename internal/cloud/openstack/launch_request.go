package openstack

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// maxUserData is Nova's limit in bytes, after base64 encoding.
const maxUserData = 65535

// launchBuilder holds the reads that the request for a copy of a server is built from.
type launchBuilder struct {
	old      novaServer
	oldImage string
	// bootVolume is the old server's, or nil if its root disk is local.
	bootVolume  *cinderVolume
	image       glanceImage
	flavor      novaFlavor
	network     networkPlan
	metadata    map[string]string
	description string
	// userData is in base64.
	userData       string
	userDataHidden bool
}

// prepareLaunch reads all that the request needs, for both PreviewLaunch and LaunchServer. A preview
// sets offersAddresses, whereas a launch can request only the fixed addresses that have been given up for it.
func (d *Driver) prepareLaunch(ctx context.Context, source sourceReads, spec cloud.LaunchSpec, offersAddresses bool) (b launchBuilder, err error) {
	err = cloud.RunParallel(
		bindInput(source.getServer, func(old serverInspection) error {
			return b.copyServer(old, spec, getUserID(d.nova.client.ProviderClient))
		}),
		bindInput(source.getServer, func(old serverInspection) (err error) {
			b.bootVolume, err = d.getBootVolume(ctx, old.nova, old.model)
			return err
		}),
		bindInput(source.getServer, func(old serverInspection) (err error) {
			b.image, err = d.findSuccessorImage(ctx, old.model, spec.Image)
			return err
		}),
		bindInput(source.getServer, func(old serverInspection) (err error) {
			b.flavor, err = d.findFlavor(ctx, spec.Type, old.nova.Flavor.Name)
			return err
		}),
		bindInput(source.listPorts, func(ports []neutronPort) error {
			old, err := source.getServer()
			if err == nil {
				b.network, err = d.planNetwork(ctx, old.nova, ports, spec, offersAddresses)
			}
			return err
		}),
	)
	return b, err
}

// copyServer sets the fields that need only the old server.
func (b *launchBuilder) copyServer(old serverInspection, spec cloud.LaunchSpec, userID string) (err error) {
	b.old, b.oldImage = old.nova, old.model.Image
	if b.metadata, err = buildSuccessorMetadata(b.old, spec); err != nil {
		return err
	}
	b.recordOrigin(userID)
	if spec.UserData != nil {
		b.userData = base64.StdEncoding.EncodeToString(spec.UserData)
	} else {
		b.userDataHidden = json.Unmarshal(b.old.UserData, &b.userData) != nil
	}
	return nil
}

// buildPreview returns the part of the preview that needs no further read.
func (b launchBuilder) buildPreview(spec cloud.LaunchSpec) cloud.LaunchPreview {
	preview := cloud.LaunchPreview{
		Image: b.image.ID, Type: b.flavor.Name, UserDataHidden: b.userDataHidden, HasUserData: b.userData != "",
		Differs: b.image.ID != b.oldImage || b.flavor.toEmbedded() != b.old.Flavor,
		// Cinder does not delete a volume that has snapshots.
		SnapshotPinsRoot: true,
	}
	for _, a := range cloud.FilterSlice(spec.Volumes, func(a cloud.Attachment) bool { return a.ReadOnly }) {
		preview.AddFindings(cloud.Finding{Code: cloud.ReadOnlyUnsupported, Resource: a.Volume})
	}
	preview.AddFindings(slices.Concat(inspectImage(b.image), b.network.findings)...)
	preview.AddLimits(cloud.Limit{Code: cloud.UserDataLimit, Required: len(spec.UserData), Maximum: base64.StdEncoding.DecodedLen(maxUserData)})
	preview.AddLimits(b.listImageLimits()...)
	return preview
}

func (d *Driver) getBootVolume(ctx context.Context, old novaServer, server cloud.Server) (*cinderVolume, error) {
	root, onVolume := server.Root()
	switch {
	case onVolume:
		v, err := d.getCinderVolume(ctx, root.Volume)
		return &v, err
	case old.Image.ID == "":
		return nil, fault.Errorf(fault.Invalid, "server %s boots from a volume, but not exactly one of its first disks "+
			"is marked bootable; correct that with `openstack volume set --bootable` or `--non-bootable`", old.ID)
	}
	return nil, nil
}

func (d *Driver) findSuccessorImage(ctx context.Context, old cloud.Server, given string) (glanceImage, error) {
	name := cmp.Or(given, old.Image)
	if name == "" {
		return glanceImage{}, fault.Errorf(fault.Invalid, "the boot volume of server %s names no image; give one", old.ID)
	}
	return d.findImage(ctx, name)
}

// listImageLimits returns the memory and the root disk that the server would have, with the image's minimum of each.
func (b launchBuilder) listImageLimits() []cloud.Limit {
	memory := b.image.newMemoryLimit(b.flavor)
	switch {
	case b.bootVolume != nil:
		return []cloud.Limit{memory, {Code: cloud.RootSizeLimit, Resource: b.image.ID, Related: b.bootVolume.ID, Required: b.image.diskGB(), Maximum: b.bootVolume.SizeGB}}
	case b.flavor.DiskGB == 0 && b.old.Flavor.DiskGB == 0:
		// With such a flavor the disk gets the image's size. The old server shows that this cloud's policy allows that.
		return []cloud.Limit{memory}
	}
	return []cloud.Limit{memory, {
		Code: cloud.TypeSizeLimit, Resource: b.image.ID, ServerType: b.flavor.Name, Feature: "GB of root disk", Required: max(b.image.diskGB(), 1), Maximum: b.flavor.DiskGB,
	}}
}
