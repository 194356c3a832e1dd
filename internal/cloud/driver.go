// Package cloud is the boundary between berth and a cloud's API: one model of servers
// and volumes, the core interface that every driver implements, and optional capabilities.
//
// Values of the model travel through workflow history, so none holds a secret.
package cloud

import "context"

// Driver calls one account in one region, and is safe for concurrent use. This core interface is enough
// to attach, detach and move volumes; capabilities.go has the optional ones.
//
// A driver never waits for a resource to change state, and never retries a change: callers own ordering, waiting and retries. It keeps
// nothing in memory that a later call depends on, because that call may run on another worker. Every error is a *fault.Error.
//
// A read may be stale. It omits the resources that do not exist, including deleted servers. A change that returns
// nil has been accepted, but may still be in progress; only changes to tags, flags, names and addresses are complete
// on return. A change that the resource's current state prevents or makes redundant ("is stopping", "already
// attached") fails with Busy, so that the caller reads the state again.
type Driver interface {
	Properties() Properties

	// GetServers takes any number of canonical IDs. For a server that no longer exists, such as one
	// whose launch failed, it may return a Server with only ID and FailureReason.
	GetServers(ctx context.Context, ids []string) ([]Server, error)
	// GetVolumes takes any number of canonical IDs.
	GetVolumes(ctx context.Context, ids []string) ([]Volume, error)
	// FindServers returns the server whose ID is ref.Name or, if there is none, all
	// servers with exactly that name, within ref.Zone if it is set.
	FindServers(ctx context.Context, ref Ref) ([]Server, error)
	// FindVolumes is like FindServers, for volumes.
	FindVolumes(ctx context.Context, ref Ref) ([]Volume, error)
	// ListServers returns all servers, except those that are being deleted.
	ListServers(ctx context.Context) ([]ServerSummary, error)
	// GetLifecycleConstraints reports what prevents stopping or deleting the server.
	GetLifecycleConstraints(ctx context.Context, server Server) (LifecycleConstraints, error)
	// PreviewAttach reports the cloud's rules for volumes that are not yet on the server: zones, slots, device
	// names, modes and types. The caller evaluates them, and checks whether another server has a volume.
	PreviewAttach(ctx context.Context, server Server, candidates []Candidate) (AttachPreview, error)

	// GetTags returns all the tags or metadata of a server. They may hold secrets.
	GetTags(ctx context.Context, serverID string) (map[string]string, error)
	// SetTags sets the tags in one request, and leaves all others unchanged.
	SetTags(ctx context.Context, serverID string, tags Tags) error
	// RemoveTags removes the keys in order. An absent key is no error.
	RemoveTags(ctx context.Context, serverID string, keys []string) error

	// AttachVolume leaves the volume's delete flag off. It fails with DeviceTaken if spec.Device is in use.
	AttachVolume(ctx context.Context, spec AttachSpec) error
	DetachVolume(ctx context.Context, spec DetachSpec) error

	StartServer(ctx context.Context, serverID string) error
	// StopServer asks the guest to shut down. It never forces and never hibernates.
	StopServer(ctx context.Context, serverID string) error
}

// Properties are the parameters of a cloud that plans and waits depend on.
type Properties struct {
	// Provider names the kind of cloud, such as "aws". With a resource's ID it is the key of that resource's mutex.
	Provider string `json:"provider"`
	// Account identifies the account or project, and the region, that the driver sees. It does not depend on the
	// credentials, so it is equal on all workers that see the same resources. It is empty if the cloud does not reveal it.
	Account string `json:"account,omitempty"`
	// MaxConcurrentChanges is how many attaches and detaches can be in progress on one running server.
	MaxConcurrentChanges int `json:"max_concurrent_changes"`
	// ShowsChangesAsTasks means that the server is Working for as long as an attach or a detach is in progress.
	ShowsChangesAsTasks bool `json:"-"`
	// EventuallyConsistent means that the cloud documents that its reads may lag any change by minutes.
	EventuallyConsistent bool `json:"eventually_consistent,omitempty"`
	// StopMayCutPower means that a stop does not wait for a guest that is slow to shut down.
	StopMayCutPower bool `json:"stop_may_cut_power,omitempty"`
	// AssignsDeviceNames means that a device name is only a hint, and the cloud may use another.
	AssignsDeviceNames bool `json:"picks_devices,omitempty"`
	// AttachesVolumesAtLaunch means that LaunchServer honours LaunchSpec.Volumes and Interfaces.
	AttachesVolumesAtLaunch bool `json:"launch_takes_volumes,omitempty"`
	// CutsSnapshotsAtCall means that a snapshot excludes every write that follows its request's response.
	CutsSnapshotsAtCall bool `json:"cuts_snapshots_at_call,omitempty"`
	// RootSwap is how a server gets another root disk. It is empty unless the driver is a RootPreviewer.
	RootSwap RootSwap `json:"root_swap,omitempty"`
	// ReadBatchSize is the maximum number of IDs that GetServers, GetVolumes or GetSnapshots reads in one request.
	ReadBatchSize int `json:"-"`
	// PollsPerSecond is how many such batches all of a worker's waits together may read.
	PollsPerSecond float64 `json:"-"`
}

// TagEdit is a change to a server's tags.
type TagEdit struct {
	Set    Tags
	Remove []string
	// IsOptional means that it is no error if the cloud rejects a request that has only this edit.
	IsOptional bool
}

// TagListEditor is implemented for a cloud that takes a server's tags only as one list, and cannot tell that the list is based on a stale read.
type TagListEditor interface {
	Driver
	// EditTagList applies the edits in order, in at most one request. It sends nothing, and
	// returns false, if its own read of the tags differs from expected, which GetTags has returned.
	EditTagList(ctx context.Context, serverID string, expected map[string]string, edits []TagEdit) (isApplied bool, err error)
}

// ServerIDMatcher is implemented for a cloud whose server IDs can be told from names. A destroy
// accepts the ID of a server that no longer exists, whereas an unknown name may be mistyped.
type ServerIDMatcher interface {
	// IsServerID reports whether text, which has no zone as a prefix, has the form of a server's ID.
	IsServerID(text string) bool
}
