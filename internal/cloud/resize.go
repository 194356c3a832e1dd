package cloud

import "context"

// Resizer changes the machine type of a server, which keeps its ID, its addresses and its disks.
type Resizer interface {
	// PreviewResize fails with NotFound for a missing type. It sets Type in the form of Server.Type, Image, Differs, FreeTagCount
	// and the architectures. If the type differs, its findings and limits say why the server could not run as that type, or change back.
	PreviewResize(ctx context.Context, serverID, machineType string) (LaunchPreview, error)
	// ResizeServer sends the change for a Type that PreviewResize or GetServers has returned.
	// The server must be stopped, unless the driver is a ResizeConfirmer.
	ResizeServer(ctx context.Context, serverID, machineType string) error
}

// ResizeConfirmer is implemented for a cloud where a resize shuts a running server down and boots it again,
// and then leaves it with Server.HasUnconfirmedResize. Until one of these calls, that server cannot be stopped, started or tagged.
type ResizeConfirmer interface {
	ConfirmResize(ctx context.Context, serverID string) error
	// RevertResize restores the old type, and the power state from before the resize.
	RevertResize(ctx context.Context, serverID string) error
}
