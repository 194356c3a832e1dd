package cloud

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
)

// Address is something that leads traffic to a server and can be reassigned to another: a static public
// address, a private address or range, a route or a port forwarding. It is stored in tags, so it must be small.
type Address struct {
	// ID is unique among a server's addresses.
	ID string `json:"id"`
	// IP is the address, or the range in CIDR notation.
	IP string `json:"ip"`
	// Network selects the interface on a server that has several.
	Network string `json:"network,omitempty"`
	// Kind is empty for a public address, which is the only kind that format 1 stored.
	Kind AddressKind `json:"kind,omitempty"`
	// Details are opaque to all but the driver. They hold what a retry or a rollback could no longer read from the cloud.
	Details json.RawMessage `json:"details,omitempty"`
}

// AddressKind decides at which point of a replace an address moves. Its values are stored in tags, so they never change.
type AddressKind string

// The kinds of address.
const (
	// PublicAddress, Route and PortForwarding move once the new server is healthy.
	PublicAddress  AddressKind = ""
	Route          AddressKind = "route"
	PortForwarding AddressKind = "forwarding"
	// SecondaryAddress moves before the new server's services start, because they may bind to it.
	SecondaryAddress AddressKind = "secondary"
	// PrimaryAddress is given up by the stopped old server, and the new one is launched with it. Only a cold replace moves it.
	PrimaryAddress AddressKind = "primary"
)

// Title names the address in a message.
func (a Address) Title() string {
	switch a.Kind {
	case Route:
		return "the route to " + a.IP
	case PortForwarding:
		return "the port forwarding of " + a.IP
	}
	return a.IP
}

// AddressMover is implemented by a driver that reports LaunchPreview.Addresses.
type AddressMover interface {
	// MoveAddress assigns the address to the server whose ID is to. It succeeds if that server already has it, and fails with
	// Conflict if a server other than from has it. It is idempotent, and resumes after any partial failure.
	//
	// A PrimaryAddress never moves directly. An empty to makes the stopped server from give it up, so that
	// a launch can take it; a running one fails with NeedsStop. An empty from gives it back to that server, and fails with Busy while another one has it.
	// Both also work for the launched server, in case a rollback cannot delete that.
	MoveAddress(ctx context.Context, address Address, from, to string) error
}

// AddressLister is implemented for a cloud where a read of a server does not show all its addresses.
type AddressLister interface {
	// ListAddresses returns what Server.Addresses would hold if it were complete.
	ListAddresses(ctx context.Context, serverID string) ([]string, error)
}

// Interface is a network interface that outlives its server, and so can be moved to a successor with its addresses.
type Interface struct {
	ID string `json:"id"`
	// Index is its position among the server's interfaces.
	Index            int  `json:"at,omitempty"`
	DeleteWithServer bool `json:"del,omitempty"`
	// Details are opaque to all but the driver.
	Details json.RawMessage `json:"details,omitempty"`
}

// InterfaceMover is implemented by a driver that reports LaunchPreview.Interfaces.
type InterfaceMover interface {
	// GetInterfaceAttachment returns the Server and State of the interface's attachment, which are empty if it is detached.
	GetInterfaceAttachment(ctx context.Context, nic Interface) (Attachment, error)
	// AttachInterface leaves the interface's delete flag off.
	AttachInterface(ctx context.Context, nic Interface, serverID string) error
	DetachInterface(ctx context.Context, nic Interface, serverID string) error
	// SetInterfaceDeleteFlag turns on the flag that deletes an attached interface with its server.
	SetInterfaceDeleteFlag(ctx context.Context, nic Interface) error
}

// Membership is a server's registration in a load balancer's group, or in a group that a load balancer may use.
type Membership struct {
	// Group is the group's ID, and Name is how messages refer to it, such as "the target group web".
	Group string `json:"group"`
	Name  string `json:"name,omitempty"`
	Port  int32  `json:"port"`
	// ByAddress means that the group identifies its members by their private addresses.
	ByAddress bool `json:"by_address,omitempty"`
	// IsUnhealthy means that the old server did not pass the group's check, as a standby
	// may by design. The new server is then registered without a wait for that check.
	IsUnhealthy bool `json:"unhealthy,omitempty"`
	// PreventsRename means that a member cannot be renamed. Such a group accepts stopped servers.
	PreventsRename bool `json:"prevents_rename,omitempty"`
	// Details are opaque to all but the driver.
	Details string `json:"details,omitempty"`
}

// Title names the group and port in a message. It falls back to the group's ID, because format 1 stored no Name.
func (m Membership) Title() string {
	if m.Port == 0 {
		return cmp.Or(m.Name, m.Group)
	}
	return fmt.Sprintf("%s:%d", cmp.Or(m.Name, m.Group), m.Port)
}

// TargetHealth is a server's state in a load balancer's group.
type TargetHealth string

// The states of a target.
const (
	TargetUnregistered TargetHealth = "not a member"
	TargetDraining     TargetHealth = "draining"
	TargetUnhealthy    TargetHealth = "not healthy"
	// TargetServing means that the target is healthy, or that its group has no health check.
	TargetServing TargetHealth = "serving"
)

// TargetChecker is implemented for a cloud whose load balancers report the health of their targets.
type TargetChecker interface {
	// FindFailingTargets returns, by server ID, the title of a group whose check the server does not pass, or that is draining it.
	// It omits a server that is in no group, and its number of requests does not grow with the number of servers.
	FindFailingTargets(ctx context.Context, servers []Server) (map[string]string, error)
}

// LoadBalancer is implemented by a driver that reports LaunchPreview.Memberships. Its changes are idempotent.
type LoadBalancer interface {
	RegisterTarget(ctx context.Context, membership Membership, serverID string) error
	DeregisterTarget(ctx context.Context, membership Membership, serverID string) error
	GetTargetHealth(ctx context.Context, membership Membership, serverID string) (TargetHealth, error)
}
