package cloud

import (
	"context"
	"strings"
	"time"
)

// RootSwap is the mechanism by which a cloud gives a server another root disk.
type RootSwap string

// The mechanisms. A driver with SwapsLive or Overwrites is a Reimager, and one with SwapsStopped is a RootCreator.
const (
	// SwapsLive reboots a running server onto a new volume, and keeps the old one.
	SwapsLive RootSwap = "live"
	// Overwrites replaces the contents of the root disk, and erases the other local disks.
	Overwrites RootSwap = "overwrite"
	// SwapsStopped detaches the old root volume and attaches a new one while the server is stopped.
	SwapsStopped RootSwap = "stopped"
)

// OldRoot is a server's root disk before a replace in place.
type OldRoot struct {
	// Volume is empty for a local disk.
	Volume           string `json:"id,omitempty"`
	Device           string `json:"dev,omitempty"`
	DeleteWithServer bool   `json:"del,omitempty"`
	Image            string `json:"image,omitempty"`
}

// ToAttachment returns the root disk as an attachment of the server.
func (r OldRoot) ToAttachment(serverID string) Attachment {
	return Attachment{Server: serverID, Volume: r.Volume, Device: r.Device, Root: true, DeleteWithServer: r.DeleteWithServer}
}

// RootSpec describes the replacement of a server's root disk with one created from an image.
type RootSpec struct {
	Server string `json:"server"`
	// Image is empty if the root disk is not replaced.
	Image string  `json:"image,omitempty"`
	Old   OldRoot `json:"old"`
	// Token is unique to each intended root disk, so that a repeated request is recognised.
	Token string `json:"token,omitempty"`
	// Rollback asks for the old root disk to be restored. If that was overwritten, SnapshotToken identifies its snapshot.
	Rollback      bool   `json:"back,omitempty"`
	SnapshotToken string `json:"snapshot_token,omitempty"`
	// LastTask is the latest task that ReimageServer has returned to this operation, if any.
	LastTask *RootTask `json:"last_task,omitempty"`
	// Validator is called by CreateRoot before it changes anything.
	Validator PreviewValidator `json:"-"`
}

// RootState says which root disk a server has.
type RootState string

// The states of a root disk.
const (
	RootOld      RootState = "old"
	RootNew      RootState = "new"
	RootChanging RootState = "changing"
	// RootBroken means that a change has failed, and has left the server with neither the old nor the new root disk.
	RootBroken RootState = "broken"
)

// DesiredState returns the state that the spec asks for.
func (s RootSpec) DesiredState() RootState {
	if s.Rollback {
		return RootOld
	}
	return RootNew
}

// RootTask is a change of a root disk that the cloud has accepted. The workflow keeps it in its
// history and passes it to later calls, because reads may not show the task or its effect for a while.
type RootTask struct {
	ID string `json:"id"`
	// Rollback is copied from the RootSpec that started the task.
	Rollback   bool      `json:"back,omitempty"`
	AcceptedAt time.Time `json:"accepted_at"`
}

// RootPreviewer replaces a server in place. It is also a Reimager or a RootCreator, as Traits.RootSwap says.
type RootPreviewer interface {
	// PreviewRoot is PreviewLaunch for a replace in place, which merges metadata into the server's own.
	// If the image differs, its findings say why the cloud cannot give this server that root disk.
	PreviewRoot(ctx context.Context, spec RootSpec, metadata map[string]string) (LaunchPreview, error)
}

// Reimager changes a root disk with one request.
type Reimager interface {
	// ReimageServer starts the change. It returns a nil task if reads of the server show the change immediately.
	ReimageServer(ctx context.Context, spec RootSpec) (*RootTask, error)
	GetRootState(ctx context.Context, spec RootSpec) (RootState, error)
}

// RootCreator is implemented for a cloud whose root disks are attached and detached like other volumes.
type RootCreator interface {
	// CreateRoot starts to create a volume from the image, with the old root volume's settings, and returns its ID.
	CreateRoot(ctx context.Context, spec RootSpec) (string, error)
	// FindRoots returns the volumes that CreateRoot has created with the spec's token.
	FindRoots(ctx context.Context, spec RootSpec) ([]Volume, error)
}

// ReimagedTag records RootSpec.Token on a cloud where nothing else shows that a root disk was overwritten.
const ReimagedTag = TagPrefix + "record-reimaged"

// ImageTag holds "IMAGE@ROOT_VOLUME" if the cloud reports another image than the one that the root volume was created from.
const ImageTag = TagPrefix + "image"

// EffectiveImage returns the image in ImageTag if that tag names the current root volume, and otherwise s.Image.
func (s Server) EffectiveImage() string {
	root, _ := s.Root()
	if image, isTagged := strings.CutSuffix(s.Tags[ImageTag], "@"+root.Volume); isTagged {
		return image
	}
	return s.Image
}
