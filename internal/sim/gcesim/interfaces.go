package gcesim

import (
	"fmt"
	"hash/crc32"
	"net/http"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// renderInterfaces returns copies of the server's interfaces. A stopped server has no ephemeral external address.
func (a *API) renderInterfaces(s sim.Server) (nics []*compute.NetworkInterface) {
	for _, stored := range a.getSettings(s.ID).NetworkInterfaces {
		nic := new(*stored)
		nic.Fingerprint, nic.AccessConfigs = deriveInterfaceFingerprint(stored), nil
		for _, storedConfig := range stored.AccessConfigs {
			config := new(*storedConfig)
			if _, isStatic := a.Cloud.FindAddress(config.NatIP); s.State == sim.Stopped && !isStatic {
				config.NatIP = ""
			}
			nic.AccessConfigs = append(nic.AccessConfigs, config)
		}
		nics = append(nics, nic)
	}
	return nics
}

func deriveInterfaceFingerprint(nic *compute.NetworkInterface) string {
	text := []byte(nic.NetworkIP)
	for _, alias := range nic.AliasIpRanges {
		text = fmt.Append(text, " ", alias.IpCidrRange)
	}
	return fmt.Sprint(crc32.ChecksumIEEE(text))
}

// checkAliasRanges rejects a range that a server other than this one has.
func (a *API) checkAliasRanges(serverID string, ranges []*compute.AliasIpRange) error {
	for _, alias := range ranges {
		for _, s := range a.Cloud.ConsistentView().ListExistingServers() {
			for _, nic := range a.getSettings(s.ID).NetworkInterfaces {
				if s.ID != serverID && slices.ContainsFunc(nic.AliasIpRanges, func(other *compute.AliasIpRange) bool { return other.IpCidrRange == alias.IpCidrRange }) {
					return newError(http.StatusBadRequest, "IP_IN_USE_BY_ANOTHER_RESOURCE", "IP '%s' is already being used by another resource.", alias.IpCidrRange)
				}
			}
		}
	}
	return nil
}

func (a *API) routeAliasRanges() {
	a.routeInstance("PATCH", "/updateNetworkInterface", sim.OpAddress, func(r *router.Request, s sim.Server) (*router.Response, error) {
		patch := router.DecodeJSON[compute.NetworkInterface](r)
		nic, exists := sim.FindFirst(a.getSettings(s.ID).NetworkInterfaces, func(nic *compute.NetworkInterface) bool { return nic.Name == r.FormValue("networkInterface") })
		switch {
		case !exists || patch.NetworkIP != "":
			return nil, newError(http.StatusBadRequest, "invalid", "The interface must exist, and its address changes only with its subnet.")
		case patch.Fingerprint != deriveInterfaceFingerprint(nic):
			return nil, newError(http.StatusPreconditionFailed, "conditionNotMet", "Invalid fingerprint.")
		}
		if err := a.checkAliasRanges(s.ID, patch.AliasIpRanges); err != nil {
			return nil, err
		}
		// A patch that omits the field leaves it unchanged.
		if patch.AliasIpRanges != nil {
			nic.AliasIpRanges = patch.AliasIpRanges
		}
		return a.beginOperation(r, "updateNetworkInterface", s.ID, nil, reportDone)
	})
}
