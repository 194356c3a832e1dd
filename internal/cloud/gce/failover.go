package gce

import (
	"cmp"
	"context"
	"path"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// FenceServer implements cloud.FailoverDriver. noGracefulShutdown skips or ends the phase PENDING_STOP, and the guest then still has
// up to 120 s. The request has no ID, because Compute Engine would ignore the second fence of a server that someone has started again.
func (d *Driver) FenceServer(ctx context.Context, serverID string) error {
	i, err := d.getInstance(ctx, serverID)
	if err != nil {
		return err
	}
	err = checkAccepted(d.newStopCall(ctx, i).NoGracefulShutdown(true).Do())
	isRejected := slices.Contains([]fault.Code{fault.Busy, fault.Invalid, fault.Conflict}, fault.CodeOf(err))
	switch {
	case isRejected && i.Status == "STOPPING":
		return nil
	case isRejected && i.Status == "REPAIRING":
		// Google does not document whether it accepts a stop during a repair. That state ends by itself.
		return fault.Errorf(fault.Busy, "server %s is being repaired, and is not off: %v", serverID, err)
	}
	return err
}

// takeover holds the reads that decide what a standby can take over, and the preview that is built from them.
type takeover struct {
	source, standby *compute.Instance
	// references are the source server's, and ownAddresses are the standby's static external addresses.
	references   references
	ownAddresses []cloud.Address
	// groupConflicts has, by the path of an instance group, why the standby's own groups prevent it from joining.
	groupConflicts map[string]string

	preview cloud.LaunchPreview
}

// PreviewTakeover implements cloud.FailoverDriver.
func (d *Driver) PreviewTakeover(ctx context.Context, sourceID, standbyID string) (cloud.LaunchPreview, error) {
	t, err := d.readTakeover(ctx, sourceID, standbyID)
	if err != nil {
		return cloud.LaunchPreview{}, err
	}
	t.preview.FreeTagCount = min(countFreeTags(t.source), countFreeTags(t.standby))
	for _, address := range t.references.addresses {
		t.addAddress(address)
	}
	for _, membership := range t.references.memberships {
		if reason := t.findMembershipConflict(membership.Group); reason != "" {
			t.addFinding(cloud.Finding{Code: cloud.StandbyLacksMembership, Feature: membership.Title(), Reason: reason})
		} else {
			t.preview.Memberships = append(t.preview.Memberships, membership)
		}
	}
	for _, finding := range t.references.findings {
		t.addReferenceFinding(finding)
	}
	t.addDifferences()
	return t.preview, nil
}

func (d *Driver) readTakeover(ctx context.Context, sourceID, standbyID string) (t takeover, err error) {
	err = cloud.RunParallel(
		func() (err error) {
			if t.source, err = d.getInstance(ctx, sourceID); err == nil {
				t.references, err = d.findReferences(ctx, t.source, false)
			}
			return err
		},
		func() (err error) {
			if t.standby, err = d.getInstance(ctx, standbyID); err != nil {
				return err
			}
			own, err := d.findStaticAddresses(ctx, t.standby)
			t.ownAddresses = own.addresses
			return err
		},
	)
	if err == nil {
		t.groupConflicts, err = d.findGroupConflicts(ctx, t.references.memberships, t.standby)
	}
	return t, err
}

// findGroupConflicts applies the rule that a VM can be in only one instance group that is the backend of a load balancer.
func (d *Driver) findGroupConflicts(ctx context.Context, memberships []cloud.Membership, standby *compute.Instance) (map[string]string, error) {
	groups := cloud.FilterSlice(cloud.MapSlice(memberships, func(m cloud.Membership) string { return m.Group }), isInstanceGroup)
	if len(groups) == 0 {
		return nil, nil
	}
	referrers, err := d.listReferrers(ctx, standby)
	ownGroups := cloud.FilterSlice(referrers, isInstanceGroup)
	groups = cloud.FilterSlice(groups, func(group string) bool { return !slices.Contains(ownGroups, group) })
	if len(groups) == 0 || len(ownGroups) == 0 {
		return nil, err
	}
	backends, err := d.listBackends(ctx)
	isDenied := fault.CodeOf(err) == fault.Denied
	if err != nil && !isDenied {
		return nil, err
	}
	mayBeBackend := func(group string) bool {
		return isDenied || slices.ContainsFunc(backends, func(b backend) bool { return b.group == group })
	}
	conflicts := map[string]string{}
	if index := slices.IndexFunc(ownGroups, mayBeBackend); index >= 0 {
		reason := "it is in the instance group " + path.Base(ownGroups[index]) + ", and a VM can be in only one that a load balancer uses"
		if isDenied {
			reason += ", which berth cannot check without the permission compute.backendServices.list"
		}
		for _, group := range cloud.FilterSlice(groups, mayBeBackend) {
			conflicts[group] = reason
		}
	}
	return conflicts, nil
}

// addFinding adds a finding about the source server. Its Related defaults to the standby.
func (t *takeover) addFinding(finding cloud.Finding) {
	finding.Resource, finding.Related = formatServerID(t.source), cmp.Or(finding.Related, formatServerID(t.standby))
	t.preview.AddFindings(finding)
}

func (t *takeover) addAddress(address cloud.Address) {
	if reason := t.findAddressConflict(address); reason != "" {
		finding := cloud.Finding{Code: cloud.StandbyLacksPublicAddress, Address: address.IP, Reason: reason}
		switch address.Kind {
		case cloud.Route:
			finding.Code, finding.Feature = cloud.StandbyLacksRoute, path.Base(address.ID)
		case cloud.SecondaryAddress:
			finding.Code = cloud.StandbyLacksSecondaryAddress
		}
		t.addFinding(finding)
		return
	}
	t.preview.Addresses = append(t.preview.Addresses, address)
	// An interface has at most one external IPv4 address.
	switch ownIP := cmp.Or(findAccessConfig(t.standby, address.Network), &compute.AccessConfig{}).NatIP; {
	case address.Kind == cloud.SecondaryAddress:
		t.addFinding(cloud.Finding{Code: cloud.StandbyMustConfigure, Feature: "the alias range " + address.IP})
	case address.Kind != cloud.PublicAddress, ownIP == "", ownIP == address.IP:
	case slices.ContainsFunc(t.ownAddresses, func(own cloud.Address) bool { return own.IP == ownIP }):
		t.addFinding(cloud.Finding{Code: cloud.StandbyReleasesAddress, Address: ownIP, Feature: address.IP})
	default:
		t.addFinding(cloud.Finding{Code: cloud.StandbyReplacesDynamicAddress, Address: ownIP})
	}
}

// findAddressConflict returns why the address cannot move, or "". It moves between two interfaces of the same name.
func (t *takeover) findAddressConflict(address cloud.Address) string {
	from, to := findInterface(t.source, address.Network), findInterface(t.standby, address.Network)
	isRoute := address.Kind == cloud.Route
	route, _ := decodeDetails[routeDetails](address) // It is the zero value for any other kind of address.
	switch {
	case !slices.Contains(t.standby.NetworkInterfaces, to):
		return "it has no interface " + to.Name
	case address.Kind == cloud.PublicAddress && !t.isInSameRegion():
		return "it is in another region"
	case address.Kind == cloud.SecondaryAddress && to.Subnetwork != from.Subnetwork:
		return "its " + to.Name + " is in another subnet"
	case isRoute && to.Network != from.Network:
		return "its " + to.Name + " is in another network"
	case isRoute && !t.standby.CanIpForward:
		return "it lacks canIpForward"
	case route.IsByIPv6 && getIPv6Address(to) == "":
		return "its " + to.Name + " has no IPv6 address"
	case !route.IsByIPv6 && to.NetworkIP == "":
		return "its " + to.Name + " has no IPv4 address"
	}
	return ""
}

func (t *takeover) isInSameRegion() bool {
	return getRegion(t.source.Zone) == getRegion(t.standby.Zone)
}

// findMembershipConflict returns why the standby cannot join the group, or "".
func (t *takeover) findMembershipConflict(group string) string {
	from, to := findInterface(t.source, "nic0"), findInterface(t.standby, "nic0")
	switch {
	case !t.isInSameRegion():
		return "it is in another region"
	case !isInstanceGroup(group):
		return ""
	case t.standby.Zone != t.source.Zone:
		return "it is in another zone"
	case to.Network != from.Network || to.Subnetwork != from.Subnetwork:
		return "its nic0 is in another subnet"
	}
	return t.groupConflicts[group]
}

// addReferenceFinding converts a finding about a copy of the source server to one about the standby.
func (t *takeover) addReferenceFinding(f cloud.Finding) {
	switch f.Code {
	case cloud.StaticAddressLost:
		f = cloud.Finding{Code: cloud.StandbyLacksPublicAddress, Address: f.Address, Reason: "berth does not move an external IPv6 address"}
	case cloud.PointerRecordAtRisk:
		f = cloud.Finding{Code: cloud.StandbyMayLackPointerRecord, Feature: f.Related, Address: f.Address, Reason: f.Reason}
	case cloud.ReferrerLost:
		f = cloud.Finding{Code: cloud.StandbyLacksMembership, Feature: f.Related, Reason: "berth changes only instance groups and target pools"}
	case cloud.ReferencesUnreadable:
		f = cloud.Finding{Code: cloud.StandbyReferencesUnchecked, Feature: f.Related, Reason: "reading them needs the permission " + f.Feature}
	case cloud.ReferencesUnchecked:
		f.Code = cloud.StandbyReferencesUnchecked
	case cloud.SettingUncopyable, cloud.PrivateAddressChanges:
		// A standby has IAM bindings and ephemeral external addresses of its own.
		return
	}
	t.addFinding(f)
}

// addDifferences reports what stays with the source server.
func (t *takeover) addDifferences() {
	for _, nic := range t.source.NetworkInterfaces {
		if !slices.ContainsFunc(t.standby.NetworkInterfaces, func(own *compute.NetworkInterface) bool { return own.Network == nic.Network }) {
			t.addFinding(cloud.Finding{Code: cloud.StandbyLacksNetwork, Feature: path.Base(nic.Network)})
		}
		for _, alias := range nic.AliasIpv6Ranges {
			t.addFinding(cloud.Finding{Code: cloud.StandbyLacksSecondaryAddress, Address: alias.IpCidrRange, Reason: "berth does not move IPv6 alias ranges"})
		}
		for _, ip := range getInternalIPs(nic) {
			t.addFinding(cloud.Finding{Code: cloud.StandbyHasOwnAddress, Address: ip})
		}
	}
	if deployment := t.source.Labels[deploymentLabel]; deployment != "" && deployment != t.standby.Labels[deploymentLabel] {
		t.addFinding(cloud.Finding{Code: cloud.StandbyOutsideStack, Feature: "Deployment Manager", Related: deployment})
	}
}
