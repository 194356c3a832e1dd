package cloud

// The codes of LifecycleConstraints. Resource is the server.
const (
	// AutoScalingGroupMember means that the group Related terminates the server if it stops. Command removes it from the group.
	AutoScalingGroupMember FindingCode = "auto_scaling_group_member"
	// ManagedGroupMember means that the group Related recreates the server if it stops or is deleted.
	ManagedGroupMember FindingCode = "managed_group_member"
	// SpotFleetMember means that the server belongs to the fleet Related.
	SpotFleetMember FindingCode = "spot_fleet_member"
	// ManagedByService means that the service Related operates the server.
	ManagedByService FindingCode = "managed_by_service"
	// StopProtected means that Feature prevents both a stop and a delete until Command is run.
	StopProtected FindingCode = "stop_protected"
	// DeleteProtected means that Feature prevents a delete until Command is run.
	DeleteProtected FindingCode = "delete_protected"
	// ServerLocked means that the server accepts no change until Command is run. PreviewAttach reports it too.
	ServerLocked FindingCode = "server_locked"
	// StopUnsupported means that the cloud cannot stop the server, for Reason.
	StopUnsupported FindingCode = "stop_unsupported"
	// StartNeedsKey means that a start needs a disk's encryption key, which only the user has.
	StartNeedsKey FindingCode = "start_needs_key"
	// ShutdownSkipped means that the setting Feature makes a stop cut the power without a shutdown.
	ShutdownSkipped FindingCode = "shutdown_skipped"
	// RelaunchedOnDelete means that the persistent Spot request Related launches another server after a delete.
	RelaunchedOnDelete FindingCode = "relaunched_on_delete"
	// LocalDisksErasedOnStop means that a stop or a delete erases the disks that Feature describes.
	LocalDisksErasedOnStop FindingCode = "local_disks_erased_on_stop"
	// LocalDisksErasedOnDelete means that a delete or a rebuild erases the disks that Feature describes.
	LocalDisksErasedOnDelete FindingCode = "local_disks_erased_on_delete"
	// PublicAddressReassigned means that a stop releases Address, and the next start assigns another.
	PublicAddressReassigned FindingCode = "public_address_reassigned"
	// PublicAddressReleased means that a stop releases Address, and the next start assigns none.
	PublicAddressReleased FindingCode = "public_address_released"
	// ExternalAddressMayChange means that the server has an external address, which may be ephemeral.
	ExternalAddressMayChange FindingCode = "external_address_may_change"
	// DynamicAddressReleased means that a stop releases Address.
	DynamicAddressReleased FindingCode = "dynamic_address_released"
)

// The codes about one volume. Resource is the volume.
const (
	// InvalidDeviceName means that Device is not of the form that Feature describes.
	InvalidDeviceName FindingCode = "invalid_device_name"
	// DeviceInUse means that the volume Related has Device under the name Feature, which may be an alias of it.
	DeviceInUse FindingCode = "device_in_use"
	// DuplicateDevice is DeviceInUse where Related is another volume of the same request.
	DuplicateDevice FindingCode = "duplicate_device"
	// AttachNeedsStop means that the cloud attaches the volume only to a stopped server, for Reason.
	AttachNeedsStop FindingCode = "attach_needs_stop"
	// ReattachNeedsStop is AttachNeedsStop for a volume that must be attached to a launched server after it has booted.
	ReattachNeedsStop FindingCode = "reattach_needs_stop"
	// ReadOnlyUnsupported means that the cloud has no read-only attachments.
	ReadOnlyUnsupported FindingCode = "read_only_unsupported"
	// VolumeTypeUnsupported means that ServerType does not accept the volume, for Reason.
	VolumeTypeUnsupported FindingCode = "volume_type_unsupported"
	// VolumeTypeConvertible is VolumeTypeUnsupported where ServerType accepts a copy of the volume that has the type Feature.
	VolumeTypeConvertible FindingCode = "volume_type_convertible"
	// VolumeTypeRetired means that the volume's type Feature must be migrated to the type Related.
	VolumeTypeRetired FindingCode = "volume_type_retired"
	// AttachNeedsKey means that an attach needs the volume's encryption key, which only the user has.
	AttachNeedsKey FindingCode = "attach_needs_key"
	// SharedReadOnly means that the volume can be shared only if every attachment is read-only.
	SharedReadOnly FindingCode = "shared_read_only"
	// ContainerMountConflict means that the server's container could not use the requested attachment, for Reason.
	ContainerMountConflict FindingCode = "container_mount_conflict"
	// VolumeMisconfigured means that the volume's present attachment has the Attachment.Misconfiguration in Reason.
	VolumeMisconfigured FindingCode = "volume_misconfigured"
	// VolumeHasSnapshots means that the volume cannot be deleted until Command has deleted its snapshots.
	VolumeHasSnapshots FindingCode = "volume_has_snapshots"
)

// The codes about an image. Resource is the image.
const (
	// ImageUnavailable means that the image cannot be launched at present, for Reason.
	ImageUnavailable FindingCode = "image_unavailable"
	// ImageUnusable means that berth cannot use the image, for Reason.
	ImageUnusable FindingCode = "image_unusable"
	// ImageIncompatible means that ServerType cannot run the image, for Reason.
	ImageIncompatible FindingCode = "image_incompatible"
	// BootModeUnlisted means that ServerType does not list the image's boot mode, Feature.
	BootModeUnlisted FindingCode = "boot_mode_unlisted"
	// RootDeviceInUse means that the image's root Device collides with the volume Related, which is attached as Feature.
	RootDeviceInUse FindingCode = "root_device_in_use"
	// ImageVolumeOmitted means that the launch omits the image's volume at Device, because the volume Related has that name.
	ImageVolumeOmitted FindingCode = "image_volume_omitted"
	// ImageVolumeAdded means that the image adds a volume at Device.
	ImageVolumeAdded FindingCode = "image_volume_added"
	// RootVolumeGrows means that the image needs Required GiB, which is more than the Used GiB of the old root volume.
	RootVolumeGrows FindingCode = "root_volume_grows"
	// RootVolumeShrinks means that the image has Required GiB, which is less than the Used GiB of the old root volume.
	RootVolumeShrinks FindingCode = "root_volume_shrinks"
)

// The codes of PreflightChecker.CheckPermissions.
const (
	// PermissionMissing means that the worker's identity lacks the permission Feature on Resource. Reason, if set, is the cloud's own.
	PermissionMissing FindingCode = "permission_missing"
	// KeyUnusable means that the encryption key Related, which the volume or image Resource needs, cannot be used, for Reason.
	KeyUnusable FindingCode = "key_unusable"
)

// The codes of a Limit, which all set Used, Required and Maximum.
const (
	// VolumeSlotLimit is the number of volumes that the server Resource can have as a ServerType. Reason, if set, says what else uses slots.
	VolumeSlotLimit FindingCode = "volume_slot_limit"
	// LaunchVolumeSlotLimit is VolumeSlotLimit where the image's own volumes count too, so that only the request can be at fault.
	LaunchVolumeSlotLimit FindingCode = "launch_volume_slot_limit"
	// InterfaceLimit is the number of network interfaces that the server Resource can have as a ServerType.
	InterfaceLimit FindingCode = "interface_limit"
	// LocalStorageLimit is the local storage of ServerType, in GB.
	LocalStorageLimit FindingCode = "local_storage_limit"
	// SharingLimit is the number of servers that Feature allows the volume Resource to be attached to.
	SharingLimit FindingCode = "sharing_limit"
	// UserDataLimit is the size of user data, in bytes.
	UserDataLimit FindingCode = "user_data_limit"
	// TagLimit is the number of Feature on a copy of the server Resource. Used counts the user's, and Required berth's.
	TagLimit FindingCode = "tag_limit"
	// TagQuota is TagLimit where the maximum is a quota.
	TagQuota FindingCode = "tag_quota"
	// Quota is the account's quota of Feature.
	Quota FindingCode = "quota"
	// SnapshotQuota is Quota for the safety snapshots.
	SnapshotQuota FindingCode = "snapshot_quota"
	// TypeSizeLimit is the amount of Feature that ServerType has, of which the image Resource needs Required.
	TypeSizeLimit FindingCode = "type_size_limit"
	// RootSizeLimit is the size in GB of the root volume Related, of which the image Resource needs Required.
	RootSizeLimit FindingCode = "root_size_limit"
	// AddressLimit is the number of Feature that an interface of ServerType can have.
	AddressLimit FindingCode = "address_limit"
	// VCPUQuota is the account's quota Feature, of which ServerType needs Required more.
	VCPUQuota FindingCode = "vcpu_quota"
	// ResizeQuota is the quota of Feature, of which a change to ServerType, or its revert, needs Required more.
	ResizeQuota FindingCode = "resize_quota"
	// ServerTypeQuota is the number of servers of ServerType in Zone.
	ServerTypeQuota FindingCode = "server_type_quota"
)
