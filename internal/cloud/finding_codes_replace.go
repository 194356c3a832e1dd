package cloud

// The codes about the server that a replace copies or changes. Resource is that server.
const (
	// TypeNotOffered means that ServerType does not exist in Zone.
	TypeNotOffered FindingCode = "type_not_offered"
	// TypeRetired means that ServerType can no longer be launched. Reason, if set, is the cloud's own.
	TypeRetired FindingCode = "type_retired"
	// TypeRedefined means that ServerType has kept its name, but now has the resources that Feature lists.
	TypeRedefined FindingCode = "type_redefined"
	// KeyPairMissing means that the worker's identity lacks the key pair Related. Command imports one.
	KeyPairMissing FindingCode = "key_pair_missing"
	// SettingLost means that the new ServerType does not support the setting Feature.
	SettingLost FindingCode = "setting_lost"
	// RebootMigrationLost means that a launch cannot copy the server's opt-out of reboot migration.
	RebootMigrationLost FindingCode = "reboot_migration_lost"
	// StackMembershipLost means that the server belongs to Related, a stack of the service Feature, which would not know its copy.
	StackMembershipLost FindingCode = "stack_membership"
	// TypeIncompatible means that the server cannot be changed to ServerType in place, for Reason.
	TypeIncompatible FindingCode = "type_incompatible"
	// SpotPricingLost means that the server is a Spot Instance, and its copy is not.
	SpotPricingLost FindingCode = "spot_pricing"
	// CapacityReservationLost means that the reservation Related is only for the old ServerType.
	CapacityReservationLost FindingCode = "capacity_reservation_lost"
	// AntiAffinityNeedsHost means that the server group Related needs a spare host for the copy.
	AntiAffinityNeedsHost FindingCode = "anti_affinity_needs_host"
	// NameChanges means that the copy cannot have the name Related, so its name starts with Feature.
	NameChanges FindingCode = "name_changes"
	// RootDeleteFlagDiffers means that the old root volume outlives its server, and the copy's does not.
	RootDeleteFlagDiffers FindingCode = "root_delete_flag_differs"
	// AuxiliaryStorageLost means that the copy gets no scratch volume and no file storage.
	AuxiliaryStorageLost FindingCode = "auxiliary_storage_lost"
	// RootKeyUncopyable means that a launch cannot copy the encryption key of the root volume Related.
	RootKeyUncopyable FindingCode = "root_key_uncopyable"
	// RegionalRootUncopyable means that the root volume Related is replicated, and a volume from an image cannot be.
	RegionalRootUncopyable FindingCode = "regional_root_uncopyable"
	// ContainerDeclarationDeprecated means that the cloud may reject a new server with a container declaration.
	ContainerDeclarationDeprecated FindingCode = "container_declaration_deprecated"
	// ContainerNeedsVolumesAtBoot means that the server's container cannot start before its volumes are attached.
	ContainerNeedsVolumesAtBoot FindingCode = "container_needs_volumes_at_boot"
	// ContainerVolumeMissing means that the declaration Feature names Device, which the server lacks.
	ContainerVolumeMissing FindingCode = "container_volume_missing"
	// RootSwapUnsupported means that the cloud cannot give the server a root disk from the image, for Reason.
	RootSwapUnsupported FindingCode = "root_swap_unsupported"
	// RootSwapIrreversible means that a rollback could not restore the old root disk, for Reason.
	RootSwapIrreversible FindingCode = "root_swap_irreversible"
	// RebuildDestroysSnapshots means that a rebuild may destroy the root volume together with its snapshots.
	RebuildDestroysSnapshots FindingCode = "rebuild_destroys_snapshots"
	// TPMReset means that a root swap erases the keys in the server's TPM, whose product name is Feature.
	TPMReset FindingCode = "tpm_reset"
	// FeatureLost means that the server's workload may depend on Feature, which it does not have as ServerType.
	FeatureLost FindingCode = "feature_lost"
	// TPMKeysLost means that the copy has a TPM of its own, whose product name is Feature.
	TPMKeysLost FindingCode = "tpm_keys_lost"
	// ReferencesKept means that the resources that Feature lists keep the ID of the old server.
	ReferencesKept FindingCode = "references_kept"
	// InstanceStoreUnmapped means that the copy has only the instance store volumes of ServerType that its image maps.
	InstanceStoreUnmapped FindingCode = "instance_store_unmapped"
	// DisksRenamed means that the guest sees its volumes through another driver as ServerType.
	DisksRenamed FindingCode = "disks_renamed"
	// SettingUncopyable means that the copy does not get Feature, for Reason.
	SettingUncopyable FindingCode = "setting_uncopyable"
	// ReferrerLost means that Related refers to the server, and cannot be changed to refer to the copy.
	ReferrerLost FindingCode = "referrer_lost"
	// ReferencesUnreadable means that the server's Related cannot be read without the permission Feature.
	ReferencesUnreadable FindingCode = "references_unreadable"
	// ReferencesUnchecked means that berth neither reads nor copies the server's Feature.
	ReferencesUnchecked FindingCode = "references_unchecked"
	// HostKeyMetadataAdded means that the copy gets the metadata Feature, so that it publishes its SSH host keys.
	HostKeyMetadataAdded FindingCode = "host_key_metadata_added"
	// HostKeyMetadataMissing means that a new root disk publishes its SSH host keys only through cloud-init, for lack of the metadata Feature.
	HostKeyMetadataMissing FindingCode = "host_key_metadata_missing"
	// KeyPairDiffers means that the worker's key pair Related is not the one that the server was launched with, for Reason.
	KeyPairDiffers FindingCode = "key_pair_differs"
	// KeyPairUnverified means that the worker's key pair Related cannot be compared with the one that the server was launched with.
	KeyPairUnverified FindingCode = "key_pair_unverified"
	// StackMembershipUnknown means that the stacks of the service Feature cannot be read, for Reason.
	StackMembershipUnknown FindingCode = "stack_membership_unknown"
	// DeviceTagLost means that the copy does not get the device tag Feature of the volume or port Related.
	DeviceTagLost FindingCode = "device_tag_lost"
	// BootTypeReset means that the server has the boot type Feature, and its copy boots from its root volume.
	BootTypeReset FindingCode = "boot_type_reset"
	// TypeOutOfStock means that Zone has no free host for ServerType at present.
	TypeOutOfStock FindingCode = "type_out_of_stock"
	// ResizeIrreversible means that the server's present ServerType is retired, so it may not be able to change back.
	ResizeIrreversible FindingCode = "resize_irreversible"
)

// The codes about the network of the server that a replace copies or changes. Resource is that server.
const (
	// PrivateAddressChanges means that the copy does not get Address, whose kind is Feature.
	PrivateAddressChanges FindingCode = "private_address_changes"
	// FixedAddressChanges means that the copy gets a new port on the network Related, and so does not get Address.
	FixedAddressChanges FindingCode = "fixed_address_changes"
	// PublicAddressChanges means that Address is assigned automatically, so it cannot move to the copy.
	PublicAddressChanges FindingCode = "public_address_changes"
	// SubnetMayChange means that the cloud chooses the copy's subnet on the network Related.
	SubnetMayChange FindingCode = "subnet_may_change"
	// InterfaceUncopyable means that a network interface can be neither copied nor moved, for Reason.
	InterfaceUncopyable FindingCode = "interface_uncopyable"
	// PortUncopyable means that the port Related cannot be copied, for Reason. It could be moved if it had a name.
	PortUncopyable FindingCode = "port_uncopyable"
	// MembershipUnsupported means that berth could not drain or register the server in the group Related, for Reason.
	MembershipUnsupported FindingCode = "membership_unsupported"
	// InterfaceMayBeUnconfigured means that the copy gets the interface Related while it runs, which its image may not notice.
	InterfaceMayBeUnconfigured FindingCode = "interface_may_be_unconfigured"
	// AddressesNeedConfiguration means that the copy gets the addresses and prefixes in Address while it runs.
	AddressesNeedConfiguration FindingCode = "addresses_need_configuration"
	// TemporaryPublicAddress means that the copy has an auto-assigned public address until Address moves to it.
	TemporaryPublicAddress FindingCode = "temporary_public_address"
	// RoutesUnchecked is RoutesUnreadable for a server whose source/destination check drops forwarded traffic.
	RoutesUnchecked FindingCode = "routes_unchecked"
	// ForeignTargetLost means that Related, a group in another VPC, has a target with the server's Address.
	ForeignTargetLost FindingCode = "foreign_target_lost"
	// ForeignTargetUndrained is ForeignTargetLost where the server keeps its address.
	ForeignTargetUndrained FindingCode = "foreign_target_undrained"
	// StaticAddressLost means that the reserved public Address cannot move to the copy.
	StaticAddressLost FindingCode = "static_address_lost"
	// PointerRecordAtRisk means that the PTR record Related of Address may not survive, for Reason.
	PointerRecordAtRisk FindingCode = "pointer_record_at_risk"
	// RoutesUnreadable means that the server forwards packets, and that its routes cannot be read without the permission Feature.
	RoutesUnreadable FindingCode = "routes_unreadable"
	// NextHopLost means that Related has a route to Feature whose next hop is Address, which the copy does not get.
	NextHopLost FindingCode = "next_hop_lost"
	// PortsRecreated means that the copy gets new ports instead of those that Nova has created.
	PortsRecreated FindingCode = "ports_recreated"
	// PrivateAddressesReserved means that the copy gets the addresses in Address, and that the automatic ones among them become reserved.
	PrivateAddressesReserved FindingCode = "private_addresses_reserved"
	// PrivateAddressesNotKept means that the copy joins the same private networks with other addresses, for Reason.
	PrivateAddressesNotKept FindingCode = "private_addresses_not_kept"
	// AdditionalPrivateAddressesLost means that the copy gets no counterpart of Address, a further address on one network.
	AdditionalPrivateAddressesLost FindingCode = "additional_private_addresses_lost"
	// VPCRoutesUnreadable means that the permission Feature is missing, so routes to the server cannot be moved.
	VPCRoutesUnreadable FindingCode = "vpc_routes_unreadable"
	// TemporaryIPv4Address means that the copy of a server without a public IPv4 address has one until Address has moved.
	TemporaryIPv4Address FindingCode = "temporary_ipv4_address"
)
