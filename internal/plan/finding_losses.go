package plan

import (
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
)

// lossRules are for what a replace would break. It is rejected unless allow_loss has the name. In any other operation they are warnings.
var lossRules = map[cloud.FindingCode]findingRule{
	cloud.PublicAddressReleased: newLossRule(api.LossPublicAddress, "A stop releases the public address {address} of {resource}, "+
		"and EC2 assigns no other while it has more than one network interface. Give it an Elastic IP if it needs one."),
	rootDiskDiscarded: newLossRule(api.LossRootDisk,
		"The new server is launched from the old image, {related}, so the files on the root disk of {resource} are lost. The strategy in-place keeps them."),
	mountsUnknown: newLossRule(api.LossMounts,
		"Server {resource} is stopped and its mounts are not saved, so the new server must mount the volumes itself. Start it to have them carried over."),
	cloud.StackMembershipLost: newLossRule(api.LossStackMembership,
		"{resource} belongs to the {feature} stack {related}, which will not know the new server: its next update may fail, or launch another."),
	cloud.SpotPricingLost: newLossRule(api.LossSpotPricing, "{resource} is a Spot Instance; the new server is On-Demand, at the On-Demand price."),
	cloud.CapacityReservationLost: newLossRule(api.LossCapacityReservation,
		"The capacity reservation {related} is for {type}, so the new server does not use it."),
	cloud.AuxiliaryStorageLost: newLossRule(api.LossAuxiliaryStorage, "The new server has no scratch volume and no File Storage. Add them yourself."),
	cloud.TPMReset:             newLossRule(api.LossTPMKeys, "EC2 resets the server's {feature}, and a rollback does not bring its keys back."),
	cloud.FeatureLost:          newLossRule(api.LossServerSettings, "The change to {type} loses {feature} of {resource}."),
	cloud.TPMKeysLost:          newLossRule(api.LossTPMKeys, "The keys in the {feature} of {resource} stay there, so the new server cannot open what they protect."),
	cloud.InterfaceMayBeUnconfigured: newLossRule(api.LossSecondaryInterfaces,
		"The interface {related} is attached to the new server after its boot. Unless the image configures it then, its addresses do not answer."),
	cloud.ForeignTargetLost: newLossRule(api.LossGroupMembership,
		"In another VPC, {related} has the target {address}. If that is {resource}, deregister it and register the new server with hooks, since berth does neither."),
	cloud.SettingUncopyable:   newLossRule(api.LossServerSettings, "The new server does not get {feature} of {resource}, since {reason}."),
	cloud.StaticAddressLost:   newLossRule(api.LossPublicAddress, "The static address {address} of {resource} cannot move to the new server. The strategy in-place keeps it."),
	cloud.PointerRecordAtRisk: newLossRule(api.LossReverseDNS, "The PTR record {related} of {address} may be lost, since {reason}. The strategy in-place keeps it."),
	cloud.ReferrerLost:        newLossRule(api.LossGroupMembership, "{related} refers to {resource}, and berth cannot make it refer to the new server."),
	cloud.RoutesUnreadable: newLossRule(api.LossRoutes,
		"{resource} forwards packets, and without the permission {feature} berth cannot find the routes to it, which may stop working."),
	cloud.KeyPairDiffers: newLossRule(api.LossKeyPair,
		`The new server gets the worker's key pair "{related}", which {reason}, so the key that opens {resource} may not open it.`),
	cloud.DeviceTagLost: newLossRule(api.LossServerSettings, "The new server does not get the device tag {feature} of {related}."),
	cloud.NextHopLost:   newLossRule(api.LossRoutes, "The route of {related} to {feature} leads to {address}, which the new server does not get."),
	cloud.AdditionalPrivateAddressesLost: newLossRule(api.LossSecondaryAddresses,
		"The new server gets one address of each family on a Private Network, and none in place of {address}."),
	cloud.ResizeIrreversible: newLossRule(api.LossServerSettings,
		"Type {type} has reached its end of service, so a rollback may be unable to change {resource} back to it."),
}
