package plan

import "github.com/berth/berth/internal/cloud"

// CreateRoot creates a root volume from an image, and returns its ID.
type CreateRoot struct {
	Spec cloud.RootSpec `json:"spec"`
}

// Kind implements Action.
func (CreateRoot) Kind() Kind { return "create_root" }

// AttachNewRoot attaches the volume that CreateRoot has returned, as the root.
type AttachNewRoot struct {
	Spec cloud.RootSpec `json:"spec"`
}

// Kind implements Action.
func (AttachNewRoot) Kind() Kind { return "attach_new_root" }

// DetachNewRoot stops the server, and detaches the volumes that CreateRoot has created.
type DetachNewRoot struct {
	Spec cloud.RootSpec `json:"spec"`
}

// Kind implements Action.
func (DetachNewRoot) Kind() Kind { return "detach_new_root" }

// DeleteNewRoot deletes the volumes that CreateRoot has created.
type DeleteNewRoot struct {
	Spec cloud.RootSpec `json:"spec"`
}

// Kind implements Action.
func (DeleteNewRoot) Kind() Kind { return "delete_new_root" }

// Reimage changes the root disk with one request, and returns the cloud's task.
type Reimage struct {
	Spec cloud.RootSpec `json:"spec"`
}

// Kind implements Action.
func (Reimage) Kind() Kind { return "reimage" }

// FinalizeRoot tags the server with the image of the root volume that stays, and restores the delete flag.
type FinalizeRoot struct {
	Spec               cloud.RootSpec `json:"spec"`
	RestoresDeleteFlag bool           `json:"restores_delete_flag,omitempty"`
}

// Kind implements Action.
func (FinalizeRoot) Kind() Kind { return "finalize_root" }

// SetMetadata merges a file into the server's metadata, and keeps backups of the old values there.
type SetMetadata struct {
	File string `json:"file"`
}

// Kind implements Action.
func (SetMetadata) Kind() Kind { return "set_metadata" }

// RestoreMetadata restores the values that SetMetadata has backed up.
type RestoreMetadata struct{}

// Kind implements Action.
func (RestoreMetadata) Kind() Kind { return "restore_metadata" }

// RemoveMetadataBackups removes the backups of SetMetadata.
type RemoveMetadataBackups struct{}

// Kind implements Action.
func (RemoveMetadataBackups) Kind() Kind { return "remove_metadata_backups" }
