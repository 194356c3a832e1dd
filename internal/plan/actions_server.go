package plan

import "github.com/berth/berth/internal/cloud"

// Survivor is a precondition of a step that takes a server or a root disk out of use: it names the server that must still work.
type Survivor struct {
	Server string `json:"server"`
	// MustRun is false if the survivor may be stopped, as in a rollback that starts it later.
	MustRun bool `json:"must_run,omitempty"`
	// Volumes must all be attached to Server.
	Volumes []string `json:"volumes,omitempty"`
}

// LaunchChanges are the differences from the old server that a replace requests.
// It has the names of files, not their content, which must stay out of the workflow history.
type LaunchChanges struct {
	Image           string `json:"image,omitempty"`
	Type            string `json:"type,omitempty"`
	UserDataFrom    string `json:"user_data_from,omitempty"`
	WithoutUserData bool   `json:"without_user_data,omitempty"`
	MetadataFrom    string `json:"metadata_from,omitempty"`
}

// RemoveRecord removes the record of an operation.
type RemoveRecord struct {
	// Keys are in the order of ListRecordKeys.
	Keys []string `json:"keys"`
	// Set are tags that are written before Keys are removed.
	Set cloud.Tags `json:"set,omitempty"`
}

// Kind implements Action.
func (RemoveRecord) Kind() Kind { return "remove_record" }

// WriteRecord writes the record that each later change of the operation checks.
type WriteRecord struct {
	Ref  RecordRef  `json:"ref"`
	Tags cloud.Tags `json:"tags"`
	// Remove are the keys of outdated tags that an earlier operation has left.
	Remove       []string     `json:"remove,omitempty"`
	Precondition Precondition `json:"precondition"`
	// IsOptional means that the operation goes on with a warning if the cloud rejects the tags.
	IsOptional bool `json:"optional,omitempty"`
}

// Kind implements Action.
func (WriteRecord) Kind() Kind { return "write_record" }

// RecordCommit writes CommittedTag on the server that has the record.
type RecordCommit struct {
	Successor string `json:"successor"`
}

// Kind implements Action.
func (RecordCommit) Kind() Kind { return "record_commit" }

// StopServer stops a server.
type StopServer struct {
	// Temporary first makes the server's mutex responsible for a restart, which then happens even if the operation is terminated.
	Temporary bool `json:"temporary,omitempty"`
	// NoWait ends the step as soon as the cloud has accepted the request.
	NoWait bool `json:"no_wait,omitempty"`
}

// Kind implements Action.
func (StopServer) Kind() Kind { return "stop_server" }

// StartServer starts a server, and waits until it runs.
type StartServer struct{}

// Kind implements Action.
func (StartServer) Kind() Kind { return "start_server" }

// BeginRestart sends one start request after a temporary stop. It never fails, because a later RestartServer completes the start.
type BeginRestart struct{}

// Kind implements Action.
func (BeginRestart) Kind() Kind { return "begin_restart" }

// RestartServer ends a temporary stop. It releases the locks of all servers, and waits
// until the mutex has started this one, once every operation that shares the stop is done.
type RestartServer struct {
	// ReleasesVolumeLocks is set if no later step needs the volumes.
	ReleasesVolumeLocks bool `json:"releases_volume_locks,omitempty"`
}

// Kind implements Action.
func (RestartServer) Kind() Kind { return "restart_server" }

// LaunchServer launches a copy of the step's server, unless Token has launched one already, and returns it as NewServer.
type LaunchServer struct {
	Changes LaunchChanges `json:"changes"`
	// Name is the new server's name on a cloud where names are unique, and is otherwise empty.
	Name       string             `json:"name,omitempty"`
	Token      string             `json:"token"`
	Digest     string             `json:"digest"`
	Volumes    []cloud.Attachment `json:"volumes,omitempty"`
	Interfaces []cloud.Interface  `json:"interfaces,omitempty"`
	Addresses  []cloud.Address    `json:"addresses,omitempty"`
	Warm       bool               `json:"warm,omitempty"`
	// MayBeStopped is set if an earlier operation launched the server, and may since have stopped it.
	MayBeStopped bool `json:"may_be_stopped,omitempty"`
	// NoWait ends the step as soon as the cloud has accepted the launch.
	NoWait bool `json:"no_wait,omitempty"`
}

// Kind implements Action.
func (LaunchServer) Kind() Kind { return "launch_server" }

// ResizeServer gives a server a machine type. It stops the server first, unless the cloud can revert a resize.
type ResizeServer struct {
	Type string `json:"type"`
	// RollbackFrom is set in a compensation, to the type that the operation has asked for. The step then
	// reverts an unconfirmed resize to that type, and fails for a server that someone else has given a third type.
	RollbackFrom string `json:"rollback_from,omitempty"`
}

// Kind implements Action.
func (ResizeServer) Kind() Kind { return "resize_server" }

// ConfirmResize confirms the server's resize to Type, unless the cloud has done so itself.
type ConfirmResize struct {
	Type string `json:"type"`
}

// Kind implements Action.
func (ConfirmResize) Kind() Kind { return "confirm_resize" }

// VerifyServer waits until the server runs with the attachments.
type VerifyServer struct {
	Attachments []cloud.Attachment `json:"attachments,omitempty"`
	// Predecessor, if set, is the old server. It must have no data volume beyond Attachments, because the new server would lack that volume.
	Predecessor string `json:"predecessor,omitempty"`
}

// Kind implements Action.
func (VerifyServer) Kind() Kind { return "verify_server" }

// VerifyDetached fails if the server has a data volume that the plan does not know of.
type VerifyDetached struct {
	Volumes []string `json:"volumes,omitempty"`
	// OnlyWarns turns such a volume into a warning, since a failover keeps the old server.
	OnlyWarns bool `json:"only_warns,omitempty"`
}

// Kind implements Action.
func (VerifyDetached) Kind() Kind { return "verify_detached" }

// DeleteLaunched deletes the servers that Token has launched, once their volumes and interfaces are detached.
type DeleteLaunched struct {
	Token string `json:"token"`
	// OnlyDuplicates keeps NewServer, and deletes what a late or repeated request has launched beside it.
	OnlyDuplicates bool               `json:"only_duplicates,omitempty"`
	Attachments    []cloud.Attachment `json:"attachments,omitempty"`
	Interfaces     []cloud.Interface  `json:"interfaces,omitempty"`
	// FencesFailed takes the volumes off a server that is in error, after a forced stop.
	FencesFailed bool `json:"fences_failed,omitempty"`
	// Addresses are the primary ones that NewServer was launched with.
	Addresses []cloud.Address `json:"addresses,omitempty"`
}

// Kind implements Action.
func (DeleteLaunched) Kind() Kind { return "delete_launched" }

// RenameServer renames a server to Name or, if Token is set, to a temporary name that is derived from both.
type RenameServer struct {
	Name  string `json:"name"`
	Token string `json:"token,omitempty"`
}

// Kind implements Action.
func (RenameServer) Kind() Kind { return "rename_server" }

// CopyProtection sets the delete flags and the deletion protection that the old server had.
type CopyProtection struct {
	// DeleteFlags are the attachments to flag. An entry with Root set and no Volume means the new server's root volume.
	DeleteFlags []cloud.Attachment `json:"delete_flags,omitempty"`
	Interfaces  []cloud.Interface  `json:"interfaces,omitempty"`
	Protect     bool               `json:"protect,omitempty"`
}

// Kind implements Action.
func (CopyProtection) Kind() Kind { return "copy_protection" }

// DeleteServer deletes a stopped server that has no data volume.
type DeleteServer struct {
	// Root is the attachment of its root volume, if it has one.
	Root cloud.Attachment `json:"root,omitzero"`
	// UnlessRootUnsaved, if set, is executed instead of the delete if the server's local root disk has no snapshot.
	UnlessRootUnsaved *KeepServer `json:"unless_root_unsaved,omitempty"`
}

// Kind implements Action.
func (DeleteServer) Kind() Kind { return "delete_server" }

// KeepServer leaves a replaced server stopped, removes its record, and tags it with the ID of its successor.
type KeepServer struct {
	RecordKeys []string `json:"record_keys"`
	// Rename, if set, frees the name for a later cold replace.
	Rename *RenameServer `json:"rename,omitempty"`
	// Standby, if set, is the successor in place of NewServer.
	Standby string `json:"standby,omitempty"`
	// FencedBy, if set, is the value of FencedTag.
	FencedBy string `json:"fenced_by,omitempty"`
}

// Kind implements Action.
func (KeepServer) Kind() Kind { return "keep_server" }
