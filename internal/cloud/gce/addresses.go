package gce

import (
	"cmp"
	"context"
	"encoding/json"
	"net/netip"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

func getExternalAddresses(i *compute.Instance) []cloud.Address {
	var addresses []cloud.Address
	for _, nic := range i.NetworkInterfaces {
		for _, config := range nic.AccessConfigs {
			if config.NatIP != "" {
				addresses = append(addresses, cloud.Address{IP: config.NatIP, Network: nic.Name})
			}
		}
	}
	return addresses
}

func getInternalIPs(nic *compute.NetworkInterface) []string {
	return removeEmpty(nic.NetworkIP, nic.Ipv6Address)
}

func getAccessConfigs(nic *compute.NetworkInterface) []*compute.AccessConfig {
	return slices.Concat(nic.AccessConfigs, nic.Ipv6AccessConfigs)
}

// getExternalIP returns "" for the ephemeral IPv4 address of a stopped instance.
func getExternalIP(config *compute.AccessConfig) string {
	return cmp.Or(config.NatIP, config.ExternalIpv6)
}

func listExternalIPs(i *compute.Instance) (ips []string) {
	for _, nic := range i.NetworkInterfaces {
		ips = append(ips, removeEmpty(cloud.MapSlice(getAccessConfigs(nic), getExternalIP)...)...)
	}
	return ips
}

func removeEmpty(values ...string) []string {
	return cloud.FilterSlice(values, func(value string) bool { return value != "" })
}

// listIPs returns cloud.Server.Addresses. An alias range counts only if it is a single address.
func listIPs(i *compute.Instance) (ips []string) {
	for _, nic := range i.NetworkInterfaces {
		ips = append(ips, getInternalIPs(nic)...)
		for _, alias := range nic.AliasIpRanges {
			if ip, isSingle := strings.CutSuffix(alias.IpCidrRange, "/32"); isSingle {
				ips = append(ips, ip)
			}
		}
	}
	return append(ips, listExternalIPs(i)...)
}

// externalDetails are the cloud.Address.Details of an external address. Its PTR record is deleted with its access config.
type externalDetails struct {
	PointerName string `json:"ptr"`
}

// findStaticAddresses returns the static external IPv4 addresses, and reports what is lost with the external addresses.
func (d *Driver) findStaticAddresses(ctx context.Context, i *compute.Instance) (found references, err error) {
	reservedIDs := map[string]string{}
	if ips := listExternalIPs(i); len(ips) > 0 {
		// An IPv6 address has several spellings, so a filter could miss it.
		list := d.api.Addresses.List(d.project, getRegion(path.Base(i.Zone)))
		if !strings.Contains(strings.Join(ips, ""), ":") {
			list.Filter(formatFilter("address", ips...))
		}
		err = list.Pages(ctx, func(page *compute.AddressList) error {
			for _, reserved := range page.Items {
				reservedIDs[normalizeIP(reserved.Address)] = parseLinkID(reserved.SelfLink)
			}
			return checkKind(page.Kind)
		})
	}
	for _, nic := range i.NetworkInterfaces {
		for _, config := range getAccessConfigs(nic) {
			found.addExternalAddress(nic.Name, config, reservedIDs[normalizeIP(getExternalIP(config))])
		}
	}
	return found, classifyError(err)
}

// addExternalAddress adds the address of an access config. reservedID is empty for an ephemeral one.
func (r *references) addExternalAddress(nicName string, config *compute.AccessConfig, reservedID string) {
	address := cloud.Address{ID: reservedID, IP: getExternalIP(config), Network: nicName}
	isMovable := reservedID != "" && config.NatIP != ""
	if config.PublicPtrDomainName != "" {
		reason := "its address does not move"
		if isMovable {
			reason = "Google lets only a verified owner of the domain set it again, in a rollback too, and berth cannot tell whether the worker is one"
		}
		address.Details = encodeDetails(externalDetails{PointerName: config.PublicPtrDomainName})
		r.findings = append(r.findings, cloud.Finding{Code: cloud.PointerRecordAtRisk, Related: config.PublicPtrDomainName, Address: cmp.Or(address.IP, nicName), Reason: reason})
	}
	switch {
	case isMovable:
		r.addresses = append(r.addresses, address)
	case reservedID != "":
		r.findings = append(r.findings, cloud.Finding{Code: cloud.StaticAddressLost, Address: address.IP})
	case config.ExternalIpv6 != "":
		r.findings = append(r.findings, cloud.Finding{Code: cloud.PrivateAddressChanges, Feature: "external address", Address: address.IP})
	}
}

// normalizeIP returns the canonical spelling of an IP address, and any other text unchanged.
func normalizeIP(text string) string {
	if ip, err := netip.ParseAddr(text); err == nil {
		return ip.String()
	}
	return text
}

func encodeDetails[T any](details T) json.RawMessage {
	encoded, _ := json.Marshal(details) // A struct of strings and numbers always encodes.
	return encoded
}

// decodeDetails returns the zero value for an address without details.
func decodeDetails[T any](address cloud.Address) (details T, err error) {
	if len(address.Details) > 0 && json.Unmarshal(address.Details, &details) != nil {
		return details, fault.Errorf(fault.Invalid, "the recorded details of %s are malformed", address.Title())
	}
	return details, nil
}

// MoveAddress implements cloud.AddressMover.
func (d *Driver) MoveAddress(ctx context.Context, address cloud.Address, from, to string) error {
	target, err := d.getInstance(ctx, to)
	if err != nil {
		return err
	}
	switch address.Kind {
	case cloud.PublicAddress:
		return d.moveExternalAddress(ctx, address, from, target)
	case cloud.SecondaryAddress:
		return d.moveAliasRange(ctx, address, from, target)
	case cloud.Route:
		return d.moveRoute(ctx, address, from, target)
	}
	return fault.Errorf(fault.Invalid, "an address of the kind %q cannot be moved on Compute Engine", address.Kind)
}

// moveExternalAddress first deletes the target's own address, because an interface has at most one external address.
func (d *Driver) moveExternalAddress(ctx context.Context, address cloud.Address, from string, target *compute.Instance) error {
	details, err := decodeDetails[externalDetails](address)
	if err != nil {
		return err
	}
	replaced := findAccessConfig(target, address.Network)
	if replaced != nil && replaced.NatIP == address.IP {
		return nil
	}
	region, name := splitID(address.ID)
	reserved, err := d.api.Addresses.Get(d.project, region, name).Context(ctx).Do()
	if err != nil {
		return classifyError(err)
	}
	var taken *compute.AccessConfig
	if len(reserved.Users) > 0 {
		if taken, err = d.releaseAddress(ctx, address, from, reserved.Users[0]); err != nil {
			return err
		}
	}
	zone, instance := splitID(formatServerID(target))
	if replaced != nil {
		if err := d.awaitCompletion(ctx)(d.api.Instances.DeleteAccessConfig(d.project, zone, instance, replaced.Name, address.Network).Context(ctx).Do()); err != nil {
			return err
		}
	}
	template := cmp.Or(taken, replaced, &compute.AccessConfig{})
	addConfig := func(pointerName string) error {
		return d.awaitCompletion(ctx)(d.api.Instances.AddAccessConfig(d.project, zone, instance, address.Network, &compute.AccessConfig{
			Name: template.Name, NatIP: address.IP, NetworkTier: reserved.NetworkTier, SetPublicPtr: pointerName != "", PublicPtrDomainName: pointerName,
		}).Context(ctx).Do())
	}
	// The PTR record of the replaced address is a standby's own, so it never passes to the moved one.
	err = addConfig(cmp.Or(details.PointerName, cmp.Or(taken, &compute.AccessConfig{}).PublicPtrDomainName))
	if code := fault.CodeOf(err); details.PointerName != "" && (code == fault.Invalid || code == fault.Denied) {
		// The request has allowed the loss of the PTR record. Without this attempt, neither server could have the address.
		return addConfig("")
	}
	return err
}

func (d *Driver) releaseAddress(ctx context.Context, address cloud.Address, from, user string) (*compute.AccessConfig, error) {
	taken := fault.Errorf(fault.Conflict, "the address %s is now used by %s, not by %s; release it there if it should move", address.IP, parseLinkID(user), from)
	if from == "" {
		return nil, taken
	}
	source, err := d.getInstance(ctx, from)
	if err != nil {
		return nil, err
	}
	config := findAccessConfig(source, address.Network)
	if config == nil || config.NatIP != address.IP {
		return nil, taken
	}
	zone, instance := splitID(from)
	return config, d.awaitCompletion(ctx)(d.api.Instances.DeleteAccessConfig(d.project, zone, instance, config.Name, address.Network).Context(ctx).Do())
}

// findInterface returns an empty interface if the instance has none with that name.
func findInterface(i *compute.Instance, name string) *compute.NetworkInterface {
	if index := slices.IndexFunc(i.NetworkInterfaces, func(nic *compute.NetworkInterface) bool { return nic.Name == name }); index >= 0 {
		return i.NetworkInterfaces[index]
	}
	return &compute.NetworkInterface{Name: name}
}

func findAccessConfig(i *compute.Instance, nicName string) *compute.AccessConfig {
	if configs := findInterface(i, nicName).AccessConfigs; len(configs) > 0 {
		return configs[0]
	}
	return nil
}

// getPreviousOwner reads the server that an address moves from. A server that does not exist is returned as one without addresses.
func (d *Driver) getPreviousOwner(ctx context.Context, serverID string) (*compute.Instance, error) {
	if serverID != "" {
		if i, err := d.getInstance(ctx, serverID); fault.CodeOf(err) != fault.NotFound {
			return i, err
		}
	}
	return &compute.Instance{}, nil
}
