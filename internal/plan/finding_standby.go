package plan

import (
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
)

// standbyRules are for what a standby does not get from the server that it takes over from, or loses itself.
var standbyRules = map[cloud.FindingCode]findingRule{
	cloud.StandbyLacksPublicAddress: newLossRule(api.LossPublicAddress, "The standby {related} does not get {address} of {resource}, since {reason}."),
	cloud.StandbyReleasesAddress:    newLossRule(api.LossPublicAddress, "The standby {related} gives up its own public address {address}, so that it can have {feature}."),
	cloud.StandbyLacksNetwork:       newLossRule(api.LossSecondaryInterfaces, "{resource} is on the network {feature}, where the standby {related} has no interface."),
	cloud.StandbyLacksRoute:         newLossRule(api.LossRoutes, "The route {feature} leads to {resource}, and cannot lead to the standby {related}, since {reason}."),
	cloud.StandbyLacksSetting:       newLossRule(api.LossServerSettings, "The standby {related} does not get {feature} of {resource}."),
	cloud.StandbyLacksFileStorage:   newLossRule(api.LossAuxiliaryStorage, "The shared filesystem {feature} of {resource} is not attached to the standby {related}. Attach it yourself."),
	cloud.StandbyOutsideStack: newLossRule(api.LossStackMembership,
		"{resource} belongs to the {feature} stack {related}, which will not know that the standby has taken over: its next update may fail, or move resources back."),
	cloud.StandbyLacksSecondaryAddress: newLossRule(api.LossSecondaryAddresses, "The standby {related} does not get {address} of {resource}, since {reason}."),
	cloud.StandbyLacksInterface:        newLossRule(api.LossSecondaryInterfaces, "The standby {related} does not get the interface {feature} of {resource}, since {reason}."),
	cloud.StandbyLacksMembership:       newLossRule(api.LossGroupMembership, "The standby {related} does not replace {resource} in {feature}, since {reason}."),
	cloud.StandbyMayLackPointerRecord: newLossRule(api.LossReverseDNS,
		"The standby {related} may not get the PTR record {feature} of {address}, since {reason}."),

	cloud.StandbyHasOwnAddress:          newWarningRule("The private address {address} stays with {resource}. Whatever refers to it must be changed to an address of the standby {related}."),
	cloud.StandbyLacksSecurityGroups:    newWarningRule("The standby {related} keeps its own security groups, which do not include {feature} of {resource}."),
	cloud.StandbyReplacesDynamicAddress: newWarningRule("The standby {related} has the dynamic address {address} only until the static address of {resource} moves to it."),
	cloud.StandbyStackUnknown:           newWarningRule("berth cannot tell whether {resource} belongs to a {feature} stack, which would not know that the standby has taken over{note}."),
	cloud.StandbyMustConfigure:          newWarningRule("The standby {related} gets {feature} while it runs, so its guest must configure that without a reboot."),
	cloud.StandbyStartsForwarding:       newWarningRule("berth turns off {feature} of the standby {related}, so that it can forward the traffic of the routes to {resource}."),
	cloud.StandbyMayBeUnreachable: newWarningRule(
		"The standby {related} is in another subnet, so {address} is reachable there only if {feature} has a route to the internet."),
	cloud.StandbyReferencesUnchecked: newWarningRule("If {resource} has {feature}, the standby {related} does not get them{note}."),
}
