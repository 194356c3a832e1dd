package api

// Loss is a name for allow_loss. It stands for something that a replace would break and cannot carry over.
type Loss = string

// The losses. docs/replace.md explains each.
const (
	LossRootDisk            Loss = "root_disk"
	LossMounts              Loss = "mounts"
	LossStackMembership     Loss = "stack_membership"
	LossSpotPricing         Loss = "spot_pricing"
	LossSecondaryInterfaces Loss = "secondary_interfaces"
	LossSecondaryAddresses  Loss = "secondary_addresses"
	LossPublicAddress       Loss = "public_address"
	LossRoutes              Loss = "routes"
	LossReverseDNS          Loss = "reverse_dns"
	LossGroupMembership     Loss = "group_membership"
	LossCapacityReservation Loss = "capacity_reservation"
	LossServerSettings      Loss = "server_settings"
	LossAuxiliaryStorage    Loss = "auxiliary_storage"
	LossKeyPair             Loss = "key_pair"
	LossTPMKeys             Loss = "tpm_keys"
)

// Losses has every name that allow_loss accepts.
var Losses = []Loss{
	LossRootDisk, LossMounts, LossStackMembership, LossSpotPricing, LossSecondaryInterfaces, LossSecondaryAddresses, LossPublicAddress, LossRoutes,
	LossReverseDNS, LossGroupMembership, LossCapacityReservation, LossServerSettings, LossAuxiliaryStorage, LossKeyPair, LossTPMKeys,
}

func (c *validator) checkLosses(names []string) {
	if len(names) > len(Losses) {
		c.addError("allow_loss", "allow_loss has %d entries, and there are only %d names", len(names), len(Losses))
		return
	}
	for i := range names {
		field := formatElementPath("allow_loss", i)
		c.checkRequired(field, &names[i])
		c.checkChoice(field, &names[i], Losses...)
	}
}
