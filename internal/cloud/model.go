package cloud

import (
	"cmp"
	"slices"
	"strings"
)

// Ref is a server or volume as a user names it.
type Ref struct {
	Zone string
	// Name is an ID or a name. It is the user's text, never a pattern.
	Name string
}

// MatchesZone reports whether a resource in zone can be the one that r names.
func (r Ref) MatchesZone(zone string) bool { return r.Zone == "" || r.Zone == zone }

// ServerState is a server's power state.
type ServerState string

// The states of a server.
const (
	Starting ServerState = "starting"
	Running  ServerState = "running"
	Stopping ServerState = "stopping"
	// Stopped means powered off with no saved memory, so that volumes can be detached safely.
	Stopped ServerState = "stopped"
	// Suspended is any stable state that is neither Running nor Stopped: hibernated,
	// paused, shelved or rescued.
	Suspended ServerState = "suspended"
	// Working is any other transient state, such as a reboot or a migration.
	Working  ServerState = "working"
	Deleting ServerState = "deleting"
	Failed   ServerState = "failed"
)

// InTransition reports whether the state ends without a further request.
func (s ServerState) InTransition() bool {
	return s == Starting || s == Stopping || s == Working || s == Deleting
}

// Server is a virtual machine.
type Server struct {
	ID    string      `json:"id"`
	Name  string      `json:"name,omitempty"`
	Zone  string      `json:"zone,omitempty"`
	Type  string      `json:"type,omitempty"`
	Image string      `json:"image,omitempty"`
	State ServerState `json:"state"`
	// Detail is the cloud's own name for the state, with its reason if there is one.
	Detail string `json:"detail,omitempty"`
	// FailureReason is the cloud's reason for the failure of the server's latest change, if it reports one.
	FailureReason string `json:"setback,omitempty"`
	// HasUnconfirmedResize means that a resize awaits its confirmation or its revert. State is then Running or Stopped.
	HasUnconfirmedResize bool `json:"unconfirmed_resize,omitempty"`
	// IsLocked means that the cloud rejects changes to the server until someone unlocks it. Only OpenStack's driver sets it, for its own previews.
	IsLocked bool `json:"locked,omitempty"`
	// Addresses are the server's IP addresses: the primary private one, the other private ones, and then the public ones.
	Addresses []string `json:"addresses,omitempty"`
	// Attachments is the compute service's view, root volume included.
	Attachments []Attachment `json:"attachments,omitempty"`
	Tags        Tags         `json:"marks,omitempty"`
	// Origin is set only by Launcher.FindLaunchedServers.
	Origin Origin `json:"origin,omitempty"`
}

// FindAttachment returns the server's attachment of the volume.
func (s Server) FindAttachment(volumeID string) (Attachment, bool) {
	return findAttachment(s.Attachments, func(a Attachment) bool { return a.Volume == volumeID })
}

// IsDeleted reports whether the server is being deleted, or is one that a read has omitted.
func (s Server) IsDeleted() bool { return s.State == "" || s.State == Deleting }

// OriginalName returns the name that users know the server by, even while it has a temporary one.
func (s Server) OriginalName() string {
	return cmp.Or(s.Tags[OriginalNameTag], s.Tags[NameTag], s.Name)
}

// Root returns the attachment of the root volume. A server that boots from a
// local disk has none.
func (s Server) Root() (Attachment, bool) {
	return findAttachment(s.Attachments, func(a Attachment) bool { return a.Root })
}

// DataAttachments returns all attachments but the root's.
func (s Server) DataAttachments() []Attachment {
	return slices.DeleteFunc(slices.Clone(s.Attachments), func(a Attachment) bool { return a.Root })
}

// ServerSummary is what ListServers returns for each server.
type ServerSummary struct {
	ID, Name, Zone string
	// Tags are all of the server's tags, labels and metadata, including users'. They may hold secrets.
	Tags map[string]string
}

// ToServer returns a Server without users' tags, which is safe to store in a history. A summary has no state, so State is Working.
func (l ServerSummary) ToServer() Server {
	return Server{ID: l.ID, Name: l.Name, Zone: l.Zone, State: Working, Tags: FilterOwnTags(l.Tags)}
}

// VolumeState says whether a volume can be used, wherever it is attached.
type VolumeState string

// The states of a volume.
const (
	// VolumeReady means that no change is in progress, whether or not the volume is attached.
	VolumeReady VolumeState = "ready"
	// VolumeWorking means that a change is in progress, such as a creation, an attach, a detach or a copy.
	VolumeWorking VolumeState = "working"
	// VolumeDeleting means that the volume's deletion has begun.
	VolumeDeleting VolumeState = "deleting"
	// VolumeUnusable means that the volume is in an error or maintenance state.
	VolumeUnusable VolumeState = "unusable"
)

// IsUnrecoverable reports whether the volume cannot be used, and will not recover by itself.
func (s VolumeState) IsUnrecoverable() bool {
	return s == "" || s == VolumeDeleting || s == VolumeUnusable
}

// Volume is a block volume.
type Volume struct {
	ID    string      `json:"id"`
	Name  string      `json:"name,omitempty"`
	Zone  string      `json:"zone,omitempty"`
	State VolumeState `json:"state"`
	VolumeSettings
	// Tags are berth's own. Their values have at most MaxVolumeTagLength lower-case letters, digits and hyphens, as a GCE label requires.
	Tags Tags `json:"tags,omitempty"`
	// ProgressPercent is how far the creation of a volume that is VolumeWorking has got, where the cloud reports that.
	ProgressPercent int `json:"progress_percent,omitempty"`
	// Detail is the cloud's own name for the state.
	Detail string `json:"detail,omitempty"`
	// RequiresStoppedServer means that the volume can be attached or detached only while the server is stopped.
	RequiresStoppedServer bool `json:"only_while_stopped,omitempty"`
	// Shared means that the volume can be attached to several servers at once.
	Shared bool `json:"shared,omitempty"`
	// CreatedEmpty means that the cloud shows that the volume was not created from a snapshot, an image or another volume.
	CreatedEmpty bool `json:"created_empty,omitempty"`
	// NeverAttached means that the cloud's own record proves that no server has ever had the volume. It is false where there is no such record.
	NeverAttached bool `json:"never_attached,omitempty"`
	// Attachments is the storage service's view, which may lag the compute service's, and may lack Root and DeleteWithServer.
	Attachments []Attachment `json:"attachments,omitempty"`
}

// FindAttachment returns the volume's attachment to the server.
func (v Volume) FindAttachment(serverID string) (Attachment, bool) {
	return findAttachment(v.Attachments, func(a Attachment) bool { return a.Server == serverID })
}

// AttachmentState is the progress of an attach or detach. A completed detach leaves no attachment.
type AttachmentState string

// The states of an attachment. A service that lists attachments without a state reports Attached, so
// a change is complete only when the compute and storage services agree.
const (
	Attaching AttachmentState = "attaching"
	Attached  AttachmentState = "attached"
	Detaching AttachmentState = "detaching"
	// Reserved means that the volume is allocated to a server whose launch failed before it
	// booted. It cannot be detached; deleting that server frees it.
	Reserved AttachmentState = "reserved"
)

// Attachment joins a volume to a server.
type Attachment struct {
	Server           string          `json:"server"`
	Volume           string          `json:"volume"`
	Device           string          `json:"device,omitempty"`
	State            AttachmentState `json:"state,omitempty"`
	Root             bool            `json:"root,omitempty"`
	ReadOnly         bool            `json:"read_only,omitempty"`
	DeleteWithServer bool            `json:"delete_with_server,omitempty"`
	// NeedsSeparateDelete means that deleting the server leaves the volume, so the caller must honour DeleteWithServer.
	NeedsSeparateDelete bool `json:"needs_separate_delete,omitempty"`
	// Misconfiguration says why the server cannot use the volume as it is attached, with the commands that fix it.
	Misconfiguration string `json:"flaw,omitempty"`
}

// TagPrefix starts the key of every tag that berth owns.
const TagPrefix = "berth-"

// MaxTagLength is the length of the longest tag value that every cloud can store.
const MaxTagLength = 250

// Tags are berth's own tags on a resource, whose keys start with TagPrefix. Users'
// tags may hold secrets, so they never leave an activity.
type Tags map[string]string

// IsOwnTag reports whether a tag's key is berth's.
func IsOwnTag(key string) bool { return strings.HasPrefix(key, TagPrefix) }

// FilterOwnTags returns the tags whose keys start with TagPrefix, or nil if there are none.
func FilterOwnTags(tags map[string]string) (ownTags Tags) {
	for key, value := range tags {
		if IsOwnTag(key) {
			ownTags = WithTag(ownTags, key, value)
		}
	}
	return ownTags
}

func findAttachment(list []Attachment, match func(Attachment) bool) (Attachment, bool) {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return list[i], true
	}
	return Attachment{}, false
}
