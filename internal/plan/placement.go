package plan

import (
	"slices"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

// spareDeviceCount is the number of other device names that a volume may try if its own is taken, or if the attach hangs.
const spareDeviceCount = 3

// requestedVolume is an observed volume, and the entry of the request that named it.
type requestedVolume struct {
	cloud.Volume
	requested *api.AttachVolume
}

// pairVolumes pairs each observed volume with its entry in the request. It relies on Observation.Volumes having the request's order.
func pairVolumes(request *api.AttachRequest, o Observation) []requestedVolume {
	pairs := make([]requestedVolume, len(o.Volumes))
	for index, v := range o.Volumes {
		pairs[index] = requestedVolume{v, request.GetVolumes()[index]}
	}
	return pairs
}

// ListCandidates returns the request's volumes that the server does not have.
func ListCandidates(request *api.AttachRequest, o Observation) (candidates []cloud.Candidate) {
	for _, v := range pairVolumes(request, o) {
		if GetAttachmentState(o.Server, v.Volume) == "" {
			candidates = append(candidates, cloud.Candidate{Volume: v.Volume, Device: v.requested.GetDevice(), ReadOnly: v.requested.GetReadOnly()})
		}
	}
	return candidates
}

// ListRequestedMounts returns the mounts that an attach asks for.
func ListRequestedMounts(request *api.AttachRequest, o Observation) (mounts []guest.NewMount) {
	for _, v := range pairVolumes(request, o) {
		if v.requested.GetMount() != "" {
			mounts = append(mounts, guest.NewMount{
				Volume: v.ID, Path: v.requested.GetMount(), ReadOnly: v.requested.GetReadOnly(),
				FormatIfBlank: v.requested.GetFormatIfBlank(), FormatRejection: getFormatRejection(v, o.Server.ID),
				NeverAttached: v.NeverAttached && v.requested.GetFormatIfBlank() != "",
			})
		}
	}
	return mounts
}

// getFormatRejection returns why the cloud's description of a volume forbids its format_if_blank, or "".
// That is no error yet, because a volume that has the requested filesystem is still mounted.
func getFormatRejection(v requestedVolume, serverID string) string {
	switch {
	case v.requested.GetFormatIfBlank() == "":
		return ""
	case !v.CreatedEmpty:
		return "the cloud does not show that it was created empty, and not from a snapshot, an image or a volume"
	case slices.ContainsFunc(v.Attachments, func(a cloud.Attachment) bool { return a.Server != serverID }):
		return "it is attached to another server too"
	}
	return ""
}

// listSharedVolumes returns the volumes that will be shared with another server once they are attached as requested.
func listSharedVolumes(request *api.AttachRequest, o Observation) (ids []string) {
	for _, v := range pairVolumes(request, o) {
		if o.isShared(v.Volume, v.requested.GetReadOnly()) {
			ids = append(ids, v.ID)
		}
	}
	return ids
}

func checkAttachable(v requestedVolume, o Observation) error {
	switch existing, device := GetAttachment(o.Server, v.Volume), v.requested.GetDevice(); {
	case existing.State == "":
		return checkVolumeFree(v.Volume)
	case existing.Misconfiguration != "":
		return fault.Errorf(fault.Conflict, "volume %s is on server %s, but %s", v.ID, o.Server.ID, existing.Misconfiguration)
	case device != "" && device != existing.Device && !o.Properties.AssignsDeviceNames:
		return fault.Errorf(fault.Conflict,
			"volume %s is on server %s as %s, not %s; leave the device out, or detach it first", v.ID, o.Server.ID, existing.Device, device)
	case v.requested.GetReadOnly() != existing.ReadOnly:
		return fault.Errorf(fault.Conflict, "volume %s is on server %s with read_only %t; detach it first", v.ID, o.Server.ID, existing.ReadOnly)
	}
	return nil
}

// assignDevices distributes the free names round-robin, so that no two volumes ever try the same one.
func assignDevices(candidates []cloud.Candidate, o *AttachObservation) ([]Placement, error) {
	placements := make([]Placement, len(candidates))
	var unnamed []*Placement
	for index, c := range candidates {
		placements[index].Attachment = cloud.Attachment{Server: o.Server.ID, Volume: c.Volume.ID, Device: c.Device, ReadOnly: c.ReadOnly}
		if c.Device == "" && len(o.Preview.OwnDevices) > 0 {
			placements[index].Device = o.Preview.OwnDevices[index]
		} else if c.Device == "" && !o.Properties.AssignsDeviceNames {
			unnamed = append(unnamed, &placements[index])
		}
	}
	free := o.Preview.FreeDevices
	if len(free) < len(unnamed) {
		return nil, fault.Errorf(fault.Conflict, "server %s has only %d free device names; detach a volume first", o.Server.ID, len(free))
	}
	for index, name := range free[:min(len(free), CountDevicesNeeded(len(unnamed)))] {
		if p := unnamed[index%len(unnamed)]; p.Device == "" {
			p.Device = name
		} else {
			p.SpareDevices = append(p.SpareDevices, name)
		}
	}
	return placements, nil
}

// CountDevicesNeeded returns the maximum number of free device names that a plan for volumeCount volumes uses.
func CountDevicesNeeded(volumeCount int) int { return volumeCount * (1 + spareDeviceCount) }

// GetPlacedAttachments returns the attachment of each placement.
func GetPlacedAttachments(placements []Placement) []cloud.Attachment {
	return cloud.MapSlice(placements, func(p Placement) cloud.Attachment { return p.Attachment })
}

// NewPlacements returns placements that have no spare device names.
func NewPlacements(attachments []cloud.Attachment) []Placement {
	return cloud.MapSlice(attachments, func(a cloud.Attachment) Placement { return Placement{Attachment: a} })
}
