package cloud

import "context"

// FailoverDriver has what a failover needs beyond the steps of a replace.
type FailoverDriver interface {
	// FenceServer asks for the most forceful stop that the cloud has, which never deletes the server. It accepts a server that is
	// Running, Failed, Stopping after a gentler request, or Working where the cloud allows that. If the cloud has nothing to add to a stop in progress, it returns nil.
	FenceServer(ctx context.Context, serverID string) error
	// PreviewTakeover describes what an existing standby can take over from the source server, in whatever state that is. It sets Addresses,
	// Interfaces, Memberships, FreeTagCount, and a finding for each thing that cannot move or that the standby would lose. It has no PrimaryAddress.
	// MoveAddress, AttachInterface and RegisterTarget must accept the standby for all that it reports.
	PreviewTakeover(ctx context.Context, sourceID, standbyID string) (LaunchPreview, error)
}
