package cloud

// The codes of FailoverDriver.PreviewTakeover. Resource is the source server.
const (
	// StandbyLacksPublicAddress means that Address, a public address or a port forwarding, cannot move to the standby Related, for Reason.
	StandbyLacksPublicAddress FindingCode = "standby_lacks_public_address"
	// StandbyReleasesAddress means that the standby Related gives up its own public Address, so that Feature can move to it.
	StandbyReleasesAddress FindingCode = "standby_releases_address"
	// StandbyLacksNetwork means that the standby Related has no interface on the source server's network Feature, and gets none.
	StandbyLacksNetwork FindingCode = "standby_lacks_network"
	// StandbyLacksRoute means that the route that Feature describes cannot lead to the standby Related, for Reason.
	StandbyLacksRoute FindingCode = "standby_lacks_route"
	// StandbyLacksSetting means that the standby Related does not have the source server's setting Feature, and does not get it.
	StandbyLacksSetting FindingCode = "standby_lacks_setting"
	// StandbyLacksFileStorage means that the source server's shared filesystem Feature is not attached to the standby Related.
	StandbyLacksFileStorage FindingCode = "standby_lacks_file_storage"
	// StandbyOutsideStack means that the source server belongs to Related, a stack of the service Feature.
	StandbyOutsideStack FindingCode = "standby_outside_stack"
	// StandbyStackUnknown means that the stacks of the service Feature cannot be read, for Reason.
	StandbyStackUnknown FindingCode = "standby_stack_unknown"
	// StandbyHasOwnAddress means that the private Address does not move to the standby Related.
	StandbyHasOwnAddress FindingCode = "standby_has_own_address"
	// StandbyLacksSecurityGroups means that the standby Related is not in the source server's security groups, which Feature lists.
	StandbyLacksSecurityGroups FindingCode = "standby_lacks_security_groups"
	// StandbyReplacesDynamicAddress means that the standby Related has the dynamic Address only until a static one moves to it.
	StandbyReplacesDynamicAddress FindingCode = "standby_replaces_dynamic_address"
	// StandbyMustConfigure means that the standby Related gets Feature while it runs, which its guest may not notice.
	StandbyMustConfigure FindingCode = "standby_must_configure"
	// StandbyLacksSecondaryAddress means that the private Address cannot move to the standby Related, for Reason.
	StandbyLacksSecondaryAddress FindingCode = "standby_lacks_secondary_address"
	// StandbyLacksInterface means that the network interface Feature cannot move to the standby Related, for Reason.
	StandbyLacksInterface FindingCode = "standby_lacks_interface"
	// StandbyLacksMembership means that the standby Related cannot replace the source server in the group Feature, for Reason.
	StandbyLacksMembership FindingCode = "standby_lacks_membership"
	// StandbyMayLackPointerRecord means that Address may lose its PTR record Feature in a failover to the standby Related, for Reason.
	StandbyMayLackPointerRecord FindingCode = "standby_may_lack_pointer_record"
	// StandbyStartsForwarding means that the setting Feature of the standby Related is turned off when a route moves to it.
	StandbyStartsForwarding FindingCode = "standby_starts_forwarding"
	// StandbyMayBeUnreachable means that the public Address moves to the standby Related, which is in another subnet, Feature.
	StandbyMayBeUnreachable FindingCode = "standby_may_be_unreachable"
	// StandbyReferencesUnchecked means that berth neither reads the source server's Feature nor gives them to the standby Related. Reason, if set, says why.
	StandbyReferencesUnchecked FindingCode = "standby_references_unchecked"
)
