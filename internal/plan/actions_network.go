package plan

import "github.com/berth/berth/internal/cloud"

// MoveAddresses points addresses at the step's server.
type MoveAddresses struct {
	Addresses []cloud.Address `json:"addresses"`
	// From is empty for addresses that ReleaseAddresses has freed.
	From string `json:"from"`
}

// Kind implements Action.
func (MoveAddresses) Kind() Kind { return "move_addresses" }

// ReleaseAddresses makes a stopped server give up its primary addresses, so that a launch can take them.
type ReleaseAddresses struct {
	Addresses []cloud.Address `json:"addresses"`
}

// Kind implements Action.
func (ReleaseAddresses) Kind() Kind { return "release_addresses" }

// AttachInterfaces attaches network interfaces.
type AttachInterfaces struct {
	Interfaces          []cloud.Interface `json:"interfaces"`
	RestoresDeleteFlags bool              `json:"restores_delete_flags,omitempty"`
}

// Kind implements Action.
func (AttachInterfaces) Kind() Kind { return "attach_interfaces" }

// DetachInterfaces detaches network interfaces.
type DetachInterfaces struct {
	Interfaces []cloud.Interface `json:"interfaces"`
}

// Kind implements Action.
func (DetachInterfaces) Kind() Kind { return "detach_interfaces" }

// SetMemberships registers the server in load balancers' groups, or deregisters it.
type SetMemberships struct {
	Memberships []cloud.Membership `json:"memberships"`
	Register    bool               `json:"register,omitempty"`
	// Waits makes the step wait until the load balancer reports the server healthy or, after a deregistration, drained.
	// It does not wait for the health of a membership that has IsUnhealthy.
	Waits bool `json:"waits,omitempty"`
}

// Kind implements Action.
func (SetMemberships) Kind() Kind { return "set_memberships" }
