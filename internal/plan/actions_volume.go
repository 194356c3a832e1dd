package plan

import "github.com/berth/berth/internal/cloud"

// Placement is an attachment to create, and the device names to fall back on.
type Placement struct {
	cloud.Attachment
	SpareDevices []string `json:"spare_devices,omitempty"`
}

// DetachCondition is the precondition for detaching a volume. Every attempt checks it again.
type DetachCondition string

// The conditions of a detach.
const (
	// IfStopped holds if the server is stopped at that moment.
	IfStopped DetachCondition = "stopped"
	// IfReleased holds if the server is stopped, or if the guest confirms that it does not use the volume.
	IfReleased DetachCondition = "guest"
	// AssumeUnmounted always holds, because the request states that the guest does not use the volume.
	AssumeUnmounted DetachCondition = "assume_unmounted"
	// IfStillAttaching holds if the attach has not completed, so that the guest has no device for the volume.
	IfStillAttaching DetachCondition = "never_arrived"
)

// AttachVolumes attaches volumes, and returns the devices that they get.
type AttachVolumes struct {
	Placements []Placement `json:"placements"`
	// ReleasesServerLock releases the server's lock as soon as the cloud shows each attach in progress, so that the next operation can overlap with them.
	ReleasesServerLock bool `json:"releases_server_lock,omitempty"`
}

// Kind implements Action.
func (AttachVolumes) Kind() Kind { return "attach_volumes" }

// RevertAttach detaches volumes that the operation has attached. A guest may mount a volume the moment
// it appears, so on a running server it needs a release or a stop, like any other detach.
type RevertAttach struct {
	Attachments []cloud.Attachment `json:"attachments,omitempty"`
	// TriesGuest makes the step ask the guest to release the volumes before it resorts to stopping the server.
	TriesGuest bool `json:"tries_guest,omitempty"`
}

// Kind implements Action.
func (RevertAttach) Kind() Kind { return "revert_attach" }

// DetachVolumes detaches volumes.
type DetachVolumes struct {
	Attachments []cloud.Attachment `json:"attachments,omitempty"`
	Condition   DetachCondition    `json:"condition"`
	// Signatures are the filesystem signatures of each volume ID, by which the guest finds the volumes when it checks the release again.
	Signatures map[string][]string `json:"signatures,omitempty"`
	Force      bool                `json:"force,omitempty"`
	// PrecedesDelete means that the server is deleted later, with any volume that still has the delete flag.
	PrecedesDelete bool `json:"precedes_delete,omitempty"`
	// ReleasesServerLock releases the server's lock as soon as the cloud shows each detach in progress.
	ReleasesServerLock bool `json:"releases_server_lock,omitempty"`
	// Next, if set, has the attaches of the next step. Each begins as soon as its volume is detached.
	Next *EarlyAttaches `json:"next,omitempty"`
}

// EarlyAttaches are attaches that overlap with the detaches of the other volumes.
type EarlyAttaches struct {
	// Server is an ID or NewServer.
	Server     string      `json:"server"`
	Placements []Placement `json:"placements"`
}

// Kind implements Action.
func (DetachVolumes) Kind() Kind { return "detach_volumes" }

// RevertDetach attaches volumes again, under their old device names if those are still free.
type RevertDetach struct {
	Attachments         []cloud.Attachment `json:"attachments,omitempty"`
	RestoresDeleteFlags bool               `json:"restores_delete_flags,omitempty"`
	// MountsAtBoot means that no later compensation mounts the volumes, so the server must boot with them.
	MountsAtBoot bool `json:"mounts_at_boot,omitempty"`
}

// Kind implements Action.
func (RevertDetach) Kind() Kind { return "revert_detach" }

// DeleteVolumes deletes detached volumes.
type DeleteVolumes struct {
	Volumes []string `json:"volumes"`
}

// Kind implements Action.
func (DeleteVolumes) Kind() Kind { return "delete_volumes" }

// ModifyVolumes changes volumes, and waits until a guest can use each change.
type ModifyVolumes struct {
	Modifications []Modification `json:"modifications"`
}

// Kind implements Action.
func (ModifyVolumes) Kind() Kind { return "modify_volumes" }

// Modification is the calls that change one volume, in order.
type Modification struct {
	Volume  string                 `json:"volume"`
	Changes []cloud.VolumeSettings `json:"changes"`
}
