package plan

import (
	"github.com/berth/berth/internal/cloud"
)

// warningRules are for the differences that a plan only reports. An approval covers the text of a plan's
// warnings, so rewording one makes each operation that awaits approval during an upgrade ask again.
var warningRules = map[cloud.FindingCode]findingRule{
	// Warnings about a stop.
	capacityReleased:               newWarningRule("A stop gives up the capacity of {resource}: it can start again only if {zone} has a free {type}."),
	cloud.PublicAddressReassigned:  newWarningRule("A stop releases the public address {address} of {resource}, which starts again with another."),
	cloud.ExternalAddressMayChange: newWarningRule("A stop changes the external address of {resource}, unless it is a static one."),
	cloud.DynamicAddressReleased:   newWarningRule("A stop gives up the dynamic address {address}."),

	// Warnings about what a new server does not get.
	cloud.BootModeUnlisted:    newWarningRule("Image {resource} boots by {feature}, which {type} does not list, so EC2 may refuse the launch."),
	cloud.ImageVolumeOmitted:  newWarningRule("The volume that image {resource} maps at {device} is left out, since {related} takes its place."),
	cloud.ImageVolumeAdded:    newWarningRule("Image {resource} gives the new server a further volume, at {device}."),
	cloud.RootVolumeGrows:     newWarningRule("The root volume grows from {used} to {required} GiB, the least that image {resource} takes."),
	cloud.TypeRedefined:       newWarningRule("Flavor {type} has been redefined: it now has {feature}."),
	cloud.SettingLost:         newWarningRule("The change to {type} loses {feature} of {resource}."),
	cloud.RebootMigrationLost: newWarningRule("Reboot migration is off on {resource}, and a launch cannot turn it off on the new server."),
	cloud.AntiAffinityNeedsHost: newWarningRule("Server group {related} is strictly anti-affine and the old server keeps its host until the end, " +
		"so the launch fails unless the group has a spare host."),
	cloud.NameChanges:           newWarningRule("Only a stopped VM can give up its name, so the new one is called {feature}…; berth still finds it as {related}."),
	cloud.RootDeleteFlagDiffers: newWarningRule("The root volume of {resource} outlives it, but the new server's is deleted with the new server."),
	cloud.ContainerDeclarationDeprecated: newWarningRule(
		"Google has announced an end to new VMs with a container declaration. If it refuses this one, the replace rolls back."),
	rootDiskReplaced:   newWarningRule("The new root disk comes from image {related}, so the files on the root disk of {resource} are not carried over."),
	keptWithoutAddress: newWarningRule("The kept server {resource} no longer has {address}. Give it an address before you start it again."),
	userDataRunsFirst: newWarningRule("The user data runs at the new server's first boot, before or while the volumes are attached. " +
		"It must not expect them, and must not format a disk that it finds."),
	loadBalancerOutage:          newWarningRule("The server gets no new requests from its load balancers while they drain it, and until they find it healthy."),
	deviceNamesMayChange:        newWarningRule("The cloud picks device names. The volumes keep their order, and their names unless there was a gap."),
	oldRootVolumePinned:         newWarningRule("The old root volume {resource} stays, since it has a snapshot. Delete both when you no longer need them."),
	cloud.ReferencesKept:        newWarningRule("Whatever else names {resource}, such as {feature}, is not changed to the new server."),
	cloud.InstanceStoreUnmapped: newWarningRule("The new server has only the instance store volumes of {type} that its image maps."),
	cloud.ReferencesUnreadable:  newWarningRule("Without the permission {feature}, berth cannot read the {related} of {resource}. If it has any, the new server does not get them."),
	cloud.ReferencesUnchecked:   newWarningRule("If {resource} has {feature}, the new server does not get them."),
	cloud.HostKeyMetadataAdded:  newWarningRule("The new server gets the metadata {feature}, so that it publishes its SSH host keys."),
	cloud.KeyPairUnverified: newWarningRule(
		`The new server gets the worker's key pair "{related}". Nova does not show the one that {resource} was launched with, so check that it is the same key.`),
	cloud.StackMembershipUnknown: newWarningRule("berth cannot tell whether {resource} belongs to a {feature} stack, which would not know the new server{note}."),
	cloud.BootTypeReset:          newWarningRule("{resource} has the boot type {feature}, and the new server boots from its root volume."),
	cloud.TypeOutOfStock:         newWarningRule("Type {type} is out of stock in {zone} at present, so a server of that type may not start."),

	// Warnings about the network of a new server.
	cloud.PrivateAddressChanges: newWarningRule("The {feature} {address} stays with {resource}; the new server gets another. The strategy in-place keeps it."),
	cloud.FixedAddressChanges: newWarningRule(
		"The fixed address {address} on network {related} changes: the new server gets a new port. The strategy in-place keeps it."),
	cloud.PublicAddressChanges: newWarningRule("The public address {address} is not an Elastic IP, so the new server gets another."),
	cloud.SubnetMayChange:      newWarningRule("Network {related} belongs to another project, so Neutron picks which of its subnets the new port is on."),
	cloud.AddressesNeedConfiguration: newWarningRule(
		"The new server gets {address} after its boot. Amazon Linux configures such addresses itself; another image needs them in its network settings."),
	cloud.TemporaryPublicAddress: newWarningRule("The new server has an auto-assigned public address until {address} moves to it, so that it can reach SSM."),
	cloud.RoutesUnchecked:        newWarningRule("Without the permission {feature}, berth does not look for routes that lead to {resource}."),
	cloud.ForeignTargetUndrained: newWarningRule("In another VPC, {related} has the target {address}, which berth does not drain."),
	cloud.PortsRecreated:         newWarningRule("Where Nova has created the ports of {resource}, the new server gets new ports, with other IDs and MAC addresses."),
	cloud.PrivateAddressesReserved: newWarningRule("The new server gets the private addresses {address}, on NICs with other IDs and MAC addresses. " +
		"Automatic ones become reserved in IPAM, even after a rollback, and then outlive their server."),
	cloud.PrivateAddressesNotKept: newWarningRule("The new server joins the same Private Networks under other addresses, since {reason}. " +
		"Whatever refers to the old ones, such as a Load Balancer, must be updated. The strategy in-place keeps them."),
	cloud.VPCRoutesUnreadable: newWarningRule("The worker's key lacks {feature}, so berth cannot see or move custom routes whose next hop is {resource}."),
	cloud.TemporaryIPv4Address: newWarningRule("{resource} has no public IPv4 address. The new server has a dynamic one until {address} has moved to it; " +
		"the strategy in-place needs none."),

	// Warnings about a replace in place.
	cloud.RootVolumeShrinks: newWarningRule("Image {resource} has a root volume of {required} GiB, less than the server's {used} GiB. " +
		"EC2 may refuse that, and the replace is then rolled back; the strategy cold keeps the size."),
	checksSkipped:     newWarningRule("Server {resource} is stopped and stays so, so the health checks and the after_start hooks do not run."),
	snapshotsInUse:    newWarningRule("With no channel to the guest, the snapshots are taken while {resource} runs, so they are like its disks after a power failure."),
	userDataKept:      newWarningRule("In place, the server keeps its user data."),
	rootDiskLost:      newWarningRule("With no snapshot, all that is on the root disk is lost, even in a rollback."),
	oldRootVolumeKept: newWarningRule("The old root volume {resource} stays. Delete it when you no longer need it."),
	cloud.DisksRenamed: newWarningRule("As {type}, the guest of {resource} sees its disks under other names. " +
		"It needs the {feature} driver, and its fstab must name filesystems by UUID or label."),
	cloud.HostKeyMetadataMissing: newWarningRule("Without the metadata {feature}, only an image with cloud-init publishes its SSH host keys. " +
		"If berth reaches {resource} by SSH and the image has no cloud-init, set it with metadata_from, or the replace rolls back."),

	// Warnings about a guest that berth cannot reach.
	fstabKeptStopped:    newWarningRule("The server is stopped, so its fstab stays as it is. " + fstabRisk),
	fstabKeptNoChannel:  newWarningRule("For server {resource}, {reason}. Its fstab stays as it is. " + fstabRisk),
	mountsLostStopped:   newWarningRule("The server is stopped, so berth cannot learn its mounts. The new one must mount the volumes itself."),
	mountsLostNoChannel: newWarningRule("For server {resource}, {reason}. It is stopped instead, and the new one must mount the volumes itself."),
	stopMayCutPower: newWarningRule("With no channel to the guest, berth cannot stop the services of {resource} first, " +
		"and the cloud cuts the power if the shutdown takes long. Stop a database yourself beforehand."),
	mountsLostOnTarget: newWarningRule("For server {resource}, {reason}. The volumes are not mounted there."),

	// Other warnings.
	savedVolumeGone:     newWarningRule("Server {related} had volume {resource} at {feature} when its mounts were saved. It no longer has that volume, so nothing is mounted there."),
	failoverRepeated:    newWarningRule("Server {resource} has taken over from {related}, and is healthy. To fail it over nevertheless, name it by its ID."),
	rootDiskDeleted:     newWarningRule("The files on the root disk of {resource} are deleted with it."),
	serverMissing:       newWarningRule(`There is no server "{resource}", so none is deleted.`),
	rootVolumeKept:      newWarningRule("The root volume {resource} stays, as its flag says."),
	volumeOnOtherServer: newWarningRule("Volume {resource} stays attached to another server, {related}."),
	Format1Warning:      newWarningRule("{reason}"),
}
