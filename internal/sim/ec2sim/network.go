package ec2sim

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"net/netip"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
)

const (
	accountID = "123456789012"
	// interfacePrefix followed by an instance's ID is the ID of that instance's primary network interface.
	interfacePrefix = "eni-"
)

// AddAddress puts a new Elastic IP on the server's primary private address.
func (a *API) AddAddress(serverID string) (ip string) { return a.addAddress(serverID, 0) }

// AddSecondaryAddress puts a new Elastic IP on a secondary private address of the server.
func (a *API) AddSecondaryAddress(serverID string) (ip string) { return a.addAddress(serverID, 1) }

func (a *API) addAddress(serverID string, privateIndex int) string {
	return a.Cloud.AllocateAddress(a.newID("eipalloc"), sim.AddressTarget{Server: serverID, PrivateIP: derivePrivateIP(serverID, privateIndex)})
}

type addressXML struct {
	ID        string `xml:"allocationId"`
	IP        string `xml:"publicIp"`
	Server    string `xml:"instanceId,omitempty"`
	PrivateIP string `xml:"privateIpAddress,omitempty"`
	Interface string `xml:"networkInterfaceId,omitempty"`
}

func (a *API) describeAddresses(q query) (response, error) {
	view := q.request.GetView()
	id := func(e addressXML) string { return e.ID }
	rows, _, err := listing[addressXML]{
		id: id, idParameter: "AllocationId", notFound: "InvalidAllocationID.NotFound",
		filters: map[string]func(addressXML) []string{
			"allocation-id": wrapScalar(id),
			"instance-id":   wrapScalar(func(e addressXML) string { return e.Server }),
		},
	}.selectPage(q, cloud.MapSlice(a.Cloud.ListAddresses(), func(address sim.Address) addressXML {
		s, exists := view.FindAddressServer(address)
		return addressXML{address.ID, address.IP, s.ID, selectString(exists, address.PrivateIP, ""), selectString(exists, interfacePrefix+s.ID, "")}
	}))
	return struct {
		Addresses []addressXML `xml:"addressesSet>item"`
	}{rows}, err
}

func (a *API) associateAddress(q query) (response, error) {
	s, err := a.getServer(cmp.Or(q.Get("InstanceId"), strings.TrimPrefix(q.Get("NetworkInterfaceId"), interfacePrefix)))
	if err != nil {
		return nil, err
	}
	if q.Has("InstanceId") && len(a.listInterfaces(s.ID)) > 0 {
		return nil, newError("InvalidInstanceID", "There are multiple interfaces attached to instance '%s'.", s.ID)
	}
	if s.State != sim.Running && s.State != sim.Stopped {
		return nil, sim.ErrServerState
	}
	if a.getVPC(s.ID) == PeerVPC {
		return nil, newError("Gateway.NotAttached", "Network %s is not attached to any internet gateway.", PeerVPC)
	}
	address, exists := a.Cloud.FindAddress(q.Get("AllocationId"))
	if !exists {
		return nil, newError("InvalidAllocationID.NotFound", "The allocation ID '%s' does not exist.", q.Get("AllocationId"))
	}
	if current, isAssociated := q.request.GetView().FindAddressServer(address); isAssociated && current.ID != s.ID && q.Get("AllowReassociation") == "false" {
		return nil, newError("Resource.AlreadyAssociated", "%s is already associated.", address.ID)
	}
	target := sim.AddressTarget{Server: s.ID, PrivateIP: derivePrivateIP(s.ID, 0)}
	// A private address has at most one Elastic IP.
	for _, replaced := range a.Cloud.ListServerAddresses(s.ID) {
		if replaced.PrivateIP == target.PrivateIP && replaced.ID != address.ID {
			_, _ = a.Cloud.AssociateAddress(replaced.ID, sim.AddressTarget{}) // It cannot fail, because addresses are never deleted.
		}
	}
	_, err = a.Cloud.AssociateAddress(address.ID, target)
	return returnXML{true}, err
}

type interfaceXML struct {
	ID               string          `xml:"networkInterfaceId"`
	DeviceIndex      int             `xml:"attachment>deviceIndex"`
	AttachmentID     string          `xml:"attachment>attachmentId,omitempty"`
	Server           string          `xml:"attachment>instanceId,omitempty"`
	Status           string          `xml:"attachment>status,omitempty"`
	DeleteWithServer bool            `xml:"attachment>deleteOnTermination"`
	ENAQueueCount    int             `xml:"attachment>enaQueueCount,omitempty"`
	Tags             []tagXML        `xml:"tagSet>item"`
	IPv4Prefixes     []ipv4PrefixXML `xml:"ipv4PrefixSet>item"`
	IPv6Prefixes     []ipv6PrefixXML `xml:"ipv6PrefixSet>item"`
	Subnet           string          `xml:"subnetId"`
	Groups           []groupXML      `xml:"groupSet>item"`
	SourceDestCheck  bool            `xml:"sourceDestCheck"`
	Association      *associationXML `xml:"association"`
	Private          []privateXML    `xml:"privateIpAddressesSet>item"`
	IPv6             []ipv6XML       `xml:"ipv6AddressesSet>item"`
}

type groupXML struct {
	ID string `xml:"groupId"`
}

type associationXML struct {
	PublicIP string `xml:"publicIp"`
	Owner    string `xml:"ipOwnerId"`
}

type privateXML struct {
	IP          string          `xml:"privateIpAddress"`
	Primary     bool            `xml:"primary"`
	Association *associationXML `xml:"association"`
}

type ipv4PrefixXML struct {
	Prefix string `xml:"ipv4Prefix"`
}

type ipv6PrefixXML struct {
	Prefix string `xml:"ipv6Prefix"`
}

type ipv6XML struct {
	IP string `xml:"ipv6Address"`
}

func (a *API) renderInterfaces(s sim.Server, settings InstanceSettings) []interfaceXML {
	// EC2 guarantees no order, so the primary interface comes last to expose a driver that takes the first.
	return append(cloud.MapSlice(a.listInterfaces(s.ID), (*networkInterface).renderXML), a.renderPrimaryInterface(s, settings))
}

func (a *API) renderPrimaryInterface(s sim.Server, settings InstanceSettings) interfaceXML {
	assigned, association := a.getAssignments(s.ID), a.renderAssociation(s, settings)
	return interfaceXML{
		ID: interfacePrefix + s.ID, Subnet: settings.Subnet, SourceDestCheck: !settings.NoSourceDestCheck, ENAQueueCount: settings.ENAQueueCount,
		Groups: cloud.MapSlice(settings.SecurityGroups, func(id string) groupXML { return groupXML{id} }), Association: association,
		Private: append([]privateXML{{derivePrivateIP(s.ID, 0), true, association}},
			cloud.MapSlice(assigned.ipv4, func(ip string) privateXML { return privateXML{ip, false, a.renderElasticIP(s.ID, ip)} })...),
		IPv6:         cloud.MapSlice(assigned.ipv6, func(ip string) ipv6XML { return ipv6XML{ip} }),
		IPv4Prefixes: cloud.MapSlice(assigned.ipv4Prefixes, func(prefix string) ipv4PrefixXML { return ipv4PrefixXML{prefix} }),
		IPv6Prefixes: cloud.MapSlice(assigned.ipv6Prefixes, func(prefix string) ipv6PrefixXML { return ipv6PrefixXML{prefix} }),
	}
}

func (a *API) renderElasticIP(serverID, privateIP string) *associationXML {
	for _, address := range a.Cloud.ListServerAddresses(serverID) {
		if address.PrivateIP == privateIP {
			return &associationXML{address.IP, accountID}
		}
	}
	return nil
}

func (a *API) renderAssociation(s sim.Server, settings InstanceSettings) *associationXML {
	if association := a.renderElasticIP(s.ID, derivePrivateIP(s.ID, 0)); association != nil {
		return association
	}
	if !settings.AutoPublicIP || settings.addressWithheld || s.State != sim.Running {
		return nil
	}
	n := hashID(s.ID, settings.stopCount)
	return &associationXML{netip.AddrFrom4([4]byte{198, 19, byte(n >> 8), byte(n)}).String(), "amazon"}
}

func (a *API) describeInterfaceAttribute(q query) (response, error) {
	s, ok := q.request.GetView().GetServer(strings.TrimPrefix(q.Get("NetworkInterfaceId"), interfacePrefix))
	if !ok {
		return nil, newError("InvalidNetworkInterfaceID.NotFound", "'%s' does not exist.", q.Get("NetworkInterfaceId"))
	}
	return struct {
		AutoPublicIP bool `xml:"associatePublicIpAddress"`
	}{a.instances[s.ID].AutoPublicIP}, nil
}

// FindServerByPrivateIP returns the ID of the server with this primary private address, or an empty string.
// It also finds a terminated server, because a target group can still list that server's address.
func (a *API) FindServerByPrivateIP(address string) string {
	s, _ := sim.FindFirst(a.Cloud.ConsistentView().ListServers(), func(s sim.Server) bool { return derivePrivateIP(s.ID, 0) == address })
	return s.ID
}

// derivePrivateIP returns the server's private address with this index. The primary address has index 0.
func derivePrivateIP(serverID string, index int) string {
	return sim.DerivePrivateIP(serverID + strconv.Itoa(index)).String()
}

func deriveIPv6Address(serverID string, index int) string {
	return fmt.Sprintf("2001:db8::%x", uint16(hashID(serverID, index)))
}

func hashID(id string, index int) uint32 { return crc32.ChecksumIEEE([]byte(id + strconv.Itoa(index))) }
