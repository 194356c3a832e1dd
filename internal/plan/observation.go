package plan

import (
	"fmt"
	"slices"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/guest"
)

// Observation is what every operation reads about one server. Each operation embeds it in a type of its own.
type Observation struct {
	Properties   cloud.Properties   `json:"traits"`
	Capabilities cloud.Capabilities `json:"capabilities,omitempty"`
	Server       cloud.Server       `json:"server"`
	// Volumes are those that the operation is about, in the request's order if it names them.
	Volumes []cloud.Volume `json:"volumes,omitempty"`
	// Constraints are read only for a request that may stop the server.
	Constraints cloud.LifecycleConstraints `json:"safeguards"`

	// NoChannel, if set, is the reason why the guest has no channel. It is empty for a channel that only fails to respond.
	NoChannel string `json:"no_channel,omitempty"`
	// Guest is the response to the GuestQuery of a draft.
	Guest *guest.Response `json:"guest,omitempty"`
	// RestartPending means that the server is stopped only until the operations that share the stop are done.
	RestartPending bool `json:"restart_pending,omitempty"`

	// Unfinished is the ID of the old server, if Server was launched by a replace that has not ended.
	Unfinished string `json:"unfinished,omitempty"`
	// Successor is the new server, if a replace of Server has launched one and has not ended.
	Successor *cloud.Server `json:"successor,omitempty"`
	// Replaced is the ID of the server that the request named, if Server has replaced it.
	Replaced string `json:"replaced,omitempty"`
}

// Observed is the observation of any operation.
type Observed interface {
	// ListObservations returns an Observation for each server, starting with the one that the request names.
	ListObservations() []*Observation
}

// ListObservations implements Observed.
func (o *Observation) ListObservations() []*Observation { return []*Observation{o} }

// GuestQuery is an inspection of a guest that a planner needs.
type GuestQuery struct {
	Server      string             `json:"server"`
	Attachments []cloud.Attachment `json:"attachments,omitempty"`
	Request     guest.Request      `json:"request"`
}

// SetGuestResponse stores the response to a GuestQuery, or the reason why there is no channel after all.
func SetGuestResponse(observed Observed, serverID string, reply guest.Response, noChannel string) {
	for _, serverObservation := range observed.ListObservations() {
		if serverObservation.Server.ID == serverID {
			serverObservation.Guest, serverObservation.NoChannel = &reply, noChannel
		}
	}
}

// GetServers returns the observed servers that exist.
func GetServers(observed Observed) []cloud.Server {
	servers := cloud.MapSlice(observed.ListObservations(), func(serverObservation *Observation) cloud.Server { return serverObservation.Server })
	return cloud.FilterSlice(servers, func(server cloud.Server) bool { return server.ID != "" })
}

// IsSameState reports whether two observations show the same power states, and the same attachments of the same volumes.
func IsSameState(a, b Observed) bool {
	return slices.EqualFunc(a.ListObservations(), b.ListObservations(), func(a, b *Observation) bool {
		return a.Server.ID == b.Server.ID && a.Server.State == b.Server.State && len(a.Volumes) == len(b.Volumes) &&
			!slices.ContainsFunc(a.Volumes, func(v cloud.Volume) bool {
				other, found := b.findVolume(v.ID)
				return !found || GetAttachmentState(a.Server, v) != GetAttachmentState(b.Server, other)
			})
	})
}

// FindTransition describes a change in progress that must end before a plan can be trusted, or returns "".
// Attachments in the ignored states do not count, because they may end only through this operation, as a hanging detach does after a release.
func FindTransition(observed Observed, ignored ...cloud.AttachmentState) string {
	for _, o := range observed.ListObservations() {
		if o.Server.State.InTransition() {
			return fmt.Sprintf("server %s is %s", o.Server.ID, o.Server.Detail)
		}
		for _, v := range o.Volumes {
			switch state := GetAttachmentState(o.Server, v); {
			case slices.Contains(ignored, state):
			case state == cloud.Attaching || state == cloud.Detaching:
				return fmt.Sprintf("volume %s is %s", v.ID, state)
			case v.State == cloud.VolumeWorking && !o.isReserved(v):
				return fmt.Sprintf("volume %s is %s", v.ID, v.Detail)
			}
		}
	}
	return ""
}

// VolumeIDs returns the IDs of Volumes.
func (o *Observation) VolumeIDs() []string {
	return cloud.MapSlice(o.Volumes, func(v cloud.Volume) string { return v.ID })
}

func (o *Observation) findVolume(id string) (cloud.Volume, bool) {
	if index := slices.IndexFunc(o.Volumes, func(v cloud.Volume) bool { return v.ID == id }); index >= 0 {
		return o.Volumes[index], true
	}
	return cloud.Volume{}, false
}

func (o *Observation) isReserved(v cloud.Volume) bool {
	return GetAttachmentState(o.Server, v) == cloud.Reserved || o.Successor != nil && GetAttachmentState(*o.Successor, v) == cloud.Reserved
}

// listAttachments returns an entry for each volume, whose State is empty if the server does not have it.
func (o *Observation) listAttachments() []cloud.Attachment {
	return cloud.MapSlice(o.Volumes, func(v cloud.Volume) cloud.Attachment { return GetAttachment(o.Server, v) })
}

// listExistingAttachments is listAttachments without the volumes that the server does not have.
func (o *Observation) listExistingAttachments() []cloud.Attachment {
	return cloud.FilterSlice(o.listAttachments(), func(a cloud.Attachment) bool { return a.State != "" })
}

// listGuestAttachments returns the attachments for which the guest has a device.
func (o *Observation) listGuestAttachments() []cloud.Attachment {
	return cloud.FilterSlice(o.listAttachments(), func(a cloud.Attachment) bool { return a.State == cloud.Attached || a.State == cloud.Detaching })
}

// isShared reports whether another server has the volume too, unless all of them only read it.
func (o *Observation) isShared(v cloud.Volume, readOnly bool) bool {
	return slices.ContainsFunc(v.Attachments, func(a cloud.Attachment) bool {
		isOurs := a.Server == o.Server.ID || o.Successor != nil && a.Server == o.Successor.ID
		return !isOurs && (!a.ReadOnly || !readOnly)
	})
}

// findOfflineVolume returns the ID of the first volume that can be attached and detached only while its server is stopped, or "".
func findOfflineVolume(volumes []cloud.Volume) string {
	if index := slices.IndexFunc(volumes, func(v cloud.Volume) bool { return v.RequiresStoppedServer }); index >= 0 {
		return volumes[index].ID
	}
	return ""
}
