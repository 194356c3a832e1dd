package cloud

// AttachSpec holds the parameters of AttachVolume.
type AttachSpec struct {
	Server, Volume string
	// Device is empty only if the cloud has Properties.AssignsDeviceNames.
	Device   string
	ReadOnly bool
	// Root attaches the volume as the boot disk. It is used only if Properties.RootSwap is SwapsStopped.
	Root bool
}

// DetachSpec holds the parameters of DetachVolume.
type DetachSpec struct {
	Server, Volume string
}

// LaunchSpec describes a copy of the source server, with the changes that its other fields give. berth's own
// tags are never copied. It holds secrets, so it must not appear in a workflow history, a log or an error.
type LaunchSpec struct {
	// SourceServerID is the ID of the server to copy.
	SourceServerID string
	// Name is the new server's name on a cloud where names are unique, and is otherwise empty.
	Name string
	// Image and Type are as the user gave them. An empty one keeps the source server's.
	Image, Type string
	// UserData replaces the source server's unless it is nil. An empty slice removes it.
	UserData []byte
	// Metadata is merged into the source server's tags or metadata, and overrides equal keys.
	Metadata map[string]string
	// Tags are set by the launch request itself, so that they identify the server even if the response is lost.
	Tags Tags
	// Token is the idempotency token of one intended launch, in at most 64 ASCII characters.
	Token string
	// Volumes are the data volumes that the new server will have, with their device names.
	// A launch that cannot attach volumes leaves those names free.
	Volumes []Attachment
	// Interfaces are detached from the source server already, and the launch attaches them.
	// They are set only if the cloud has Properties.AttachesVolumesAtLaunch.
	Interfaces []Interface
	// Addresses are those of the kind PrimaryAddress, which the source server has given up already.
	Addresses []Address
	// Warm means that the new server boots while the source server still runs.
	Warm bool
	// Validator is called by LaunchServer before it changes anything.
	Validator PreviewValidator
}

// PreviewValidator returns an error for a preview that the caller does not accept. A driver builds its request
// from a fresh read, which may have findings that did not exist when the operation was planned.
type PreviewValidator func(LaunchPreview) error

// Validate calls the validator. A nil validator accepts every preview.
func (v PreviewValidator) Validate(preview LaunchPreview) error {
	if v == nil {
		return nil
	}
	return v(preview)
}

// LifecycleConstraints are the facts about one server that affect stopping or deleting it.
type LifecycleConstraints struct {
	// Protected means that the server has deletion protection, which its successor must get too.
	Protected bool `json:"protected,omitempty"`
	// ReleasesCapacity means that a stop releases the server's host, so that a later start can fail for lack of capacity.
	ReleasesCapacity bool `json:"releases_capacity,omitempty"`
	// Findings are in the order in which a user should resolve them.
	Findings []Finding `json:"findings,omitempty"`
}

// Candidate is a volume that a request asks to attach.
type Candidate struct {
	Volume Volume
	// Device is the requested device name, or empty.
	Device   string
	ReadOnly bool
}

// AttachPreview holds the facts that decide whether, and how, candidates can be attached to a server.
type AttachPreview struct {
	Assessment
	// RequiresSameZone means that a volume must be in the server's zone. It is false where only the cloud can tell.
	RequiresSameZone bool `json:"requires_same_zone,omitempty"`
	// ReplicaZones has the zones of each candidate that is replicated, by volume ID. They replace its Volume.Zone.
	ReplicaZones map[string][]string `json:"replica_zones,omitempty"`
	// LacksReadOnly means that the cloud has no read-only attachments.
	LacksReadOnly bool `json:"lacks_read_only,omitempty"`
	// OwnDevices has the device name of each candidate, in order, on a cloud that names
	// a device after its volume. FreeDevices is then empty.
	OwnDevices []string `json:"own_devices,omitempty"`
	// FreeDevices are device names in order of preference that collide neither with an attachment,
	// nor with a candidate, nor with each other. It is empty if the cloud has Properties.AssignsDeviceNames.
	FreeDevices []string `json:"free_devices,omitempty"`
}

// LaunchPreview describes the server that a launch, a root swap or a resize would produce.
type LaunchPreview struct {
	Assessment
	// Image and Type are the new server's, in canonical form.
	Image string `json:"image"`
	Type  string `json:"type"`
	// Differs means that Image or Type is not the old server's.
	Differs bool `json:"differs,omitempty"`
	// ImageArchitecture is the CPU architecture of Image, and TypeArchitectures are those that Type can run. Each is empty if it is unknown.
	ImageArchitecture string   `json:"image_architecture,omitempty"`
	TypeArchitectures []string `json:"type_architectures,omitempty"`
	// PermissionScope is equal for two launches that need the same permissions on the same
	// other resources, such as their subnet, their role and their keys. It is an opaque digest.
	PermissionScope string `json:"permission_scope,omitempty"`
	// HasUserData means that the new server gets user data or a startup script, whether it is copied or new.
	HasUserData bool `json:"has_user_data,omitempty"`
	// UserDataHidden means that the cloud does not return the old server's user data, so that it cannot be copied.
	UserDataHidden bool `json:"user_data_hidden,omitempty"`
	// SnapshotPinsRoot means that the old root volume cannot be deleted while it has a snapshot.
	SnapshotPinsRoot bool `json:"snapshot_pins_root,omitempty"`
	// FreeTagCount is the old server's tag limit minus the number of the user's tags on it.
	FreeTagCount int `json:"free_marks"`
	// Addresses are those that MoveAddress can move to the new server. A warm launch has no PrimaryAddress.
	Addresses []Address `json:"addresses,omitempty"`
	// Interfaces are the network interfaces that can move to the new server.
	Interfaces []Interface `json:"interfaces,omitempty"`
	// Memberships are the old server's registrations in load balancers.
	Memberships []Membership `json:"memberships,omitempty"`
}
