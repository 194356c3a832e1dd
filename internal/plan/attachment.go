package plan

import (
	"cmp"
	"slices"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
)

// GetAttachmentState combines the views of the compute and storage services, and returns "" if
// neither has the attachment. If they disagree, one of them is still applying a change.
func GetAttachmentState(server cloud.Server, volume cloud.Volume) cloud.AttachmentState {
	byServer, isOnServer := server.FindAttachment(volume.ID)
	byVolume, isOnVolume := volume.FindAttachment(server.ID)
	switch {
	case !isOnServer && !isOnVolume:
		return ""
	case byServer.State == cloud.Reserved:
		return cloud.Reserved
	case byServer.State == cloud.Detaching || byVolume.State == cloud.Detaching:
		return cloud.Detaching
	case byServer.State == cloud.Attached && byVolume.State == cloud.Attached:
		return cloud.Attached
	}
	return cloud.Attaching
}

// GetAttachment merges both services' views of a volume's attachment to the server.
func GetAttachment(server cloud.Server, volume cloud.Volume) cloud.Attachment {
	a, _ := server.FindAttachment(volume.ID)
	byVolume, _ := volume.FindAttachment(server.ID)
	a.Server, a.Volume, a.Device, a.State = server.ID, volume.ID, cmp.Or(a.Device, byVolume.Device), GetAttachmentState(server, volume)
	return a
}

// MergeDevices returns the server with its attachments in device order, and with the device names that only the volumes report.
func MergeDevices(server cloud.Server, volumes []cloud.Volume) cloud.Server {
	server.Attachments = slices.Clone(server.Attachments)
	for _, v := range volumes {
		if index := slices.IndexFunc(server.Attachments, func(a cloud.Attachment) bool { return a.Volume == v.ID }); index >= 0 {
			server.Attachments[index] = GetAttachment(server, v)
		}
	}
	slices.SortStableFunc(server.Attachments, func(a, b cloud.Attachment) int {
		return cmp.Or(cmp.Compare(len(a.Device), len(b.Device)), cmp.Compare(a.Device, b.Device))
	})
	return server
}

// DescribeAttachment reports whether the first observed volume is attached to the server. Either of them may have been deleted.
func DescribeAttachment(o Observation) *api.Attachment {
	response := &api.Attachment{Server: o.Server.ID, PicksDevices: o.Properties.AssignsDeviceNames}
	if len(o.Volumes) == 0 {
		return response
	}
	a := GetAttachment(o.Server, o.Volumes[0])
	response.Volume, response.Attached, response.Device, response.ReadOnly = a.Volume, a.State != "", a.Device, a.ReadOnly
	for _, other := range o.Volumes[0].Attachments {
		if other.Server != o.Server.ID {
			response.OtherServers = append(response.OtherServers, other.Server)
		}
	}
	slices.Sort(response.OtherServers)
	return response
}
