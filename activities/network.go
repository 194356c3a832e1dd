package activities

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// AddressInput names an address, and the servers that it moves between.
type AddressInput struct {
	Scope
	Address cloud.Address `json:"address"`
	From    string        `json:"from"`
	To      string        `json:"to"`
}

// MoveAddress moves an address.
func (a *Activities) MoveAddress(ctx context.Context, in AddressInput) error {
	driver, err := getDriver[cloud.AddressMover](ctx, a, in.Scope)
	if err != nil {
		return err
	}
	return retryIfNotFound(driver.MoveAddress(ctx, in.Address, in.From, in.To))
}

// AddressQuery asks for the IP addresses of Server.
type AddressQuery struct {
	ServerScope
	// MovedIPs have just been moved to the server, so a read without them is stale.
	MovedIPs []string `json:"moved_ips,omitempty"`
}

// ListAddresses returns the IP addresses that a server has now. If reads still lack a moved one after some time, it adds that itself.
func (a *Activities) ListAddresses(ctx context.Context, in AddressQuery) ([]string, error) {
	driver, err := a.Clouds.GetDriver(ctx, in.Cloud)
	if err != nil {
		return nil, err
	}
	for start := time.Now(); ; time.Sleep(a.Timing.Poll) {
		server, err := getServer(ctx, driver, in.Server)
		if err != nil || server.IsDeleted() {
			return nil, err
		}
		missing := cloud.FilterSlice(in.MovedIPs, func(ip string) bool { return !slices.Contains(server.Addresses, ip) })
		if len(missing) == 0 || time.Since(start) > a.Timing.StableRead/2 {
			addresses, err := listAddresses(ctx, driver, server)
			return slices.Concat(addresses, slices.Compact(cloud.FilterSlice(missing, func(ip string) bool { return !slices.Contains(addresses, ip) }))), err
		}
	}
}

func listAddresses(ctx context.Context, driver cloud.Driver, server cloud.Server) ([]string, error) {
	if lister, ok := driver.(cloud.AddressLister); ok {
		return lister.ListAddresses(ctx, server.ID)
	}
	return server.Addresses, nil
}

// InterfaceChange attaches a network interface to Server, or detaches it.
type InterfaceChange struct {
	ServerScope
	Interface cloud.Interface `json:"interface"`
	Attach    bool            `json:"attach,omitempty"`
}

// ChangeInterface asks for an InterfaceChange. It never takes an interface from another server.
func (a *Activities) ChangeInterface(ctx context.Context, in InterfaceChange) error {
	driver, err := getDriver[cloud.InterfaceMover](ctx, a, in.Scope)
	if err != nil {
		return err
	}
	return change[cloud.Attachment]{
		read: func() (cloud.Attachment, error) { return driver.GetInterfaceAttachment(ctx, in.Interface) },
		isDone: func(current cloud.Attachment) bool {
			return in.Attach == (current.Server == in.Server && current.State != cloud.Detaching)
		},
		check: func(current cloud.Attachment) error {
			if in.Attach && current.Server != "" {
				return fault.Errorf(fault.Busy, "the interface %s is %s on server %s", in.Interface.ID, current.State, current.Server)
			}
			return nil
		},
		send: func() error {
			if in.Attach {
				return driver.AttachInterface(ctx, in.Interface, in.Server)
			}
			return driver.DetachInterface(ctx, in.Interface, in.Server)
		},
	}.sendIfNeeded(ctx, a.Timing)
}

// AwaitInterface waits for an InterfaceChange.
func (a *Activities) AwaitInterface(ctx context.Context, in InterfaceChange) error {
	driver, err := getDriver[cloud.InterfaceMover](ctx, a, Scope{Cloud: in.Cloud})
	if err != nil {
		return err
	}
	// The delay keeps reads of the failure log away from a change that takes the usual few seconds.
	logReadTime := time.Now().Add(a.Timing.Revert / 3)
	getFailure := func(log failureLog) (string, error) { return log.GetInterfaceFailure(ctx, in.Server, in.Attach) }
	return a.waitUnbatched(ctx, a.Timing.Detach, a.withFailureLog(ctx, in.Cloud, getFailure, func() (pollResult, error) {
		current, err := driver.GetInterfaceAttachment(ctx, in.Interface)
		if here := current.Server == in.Server; in.Attach && here && current.State == cloud.Attached || !in.Attach && !here {
			return pollResult{status: finished}, err
		}
		result := newPollResult(inProgress, "the interface %s is still %s", in.Interface.ID, cmp.Or(current.State, "free"))
		result.mayHaveFailed = time.Now().After(logReadTime)
		return result, err
	}))
}

// SetInterfaceDeleteFlag flags an interface to be deleted with its server.
func (a *Activities) SetInterfaceDeleteFlag(ctx context.Context, in InterfaceChange) error {
	driver, err := getDriver[cloud.InterfaceMover](ctx, a, in.Scope)
	if err != nil {
		return err
	}
	return retryIfNotFound(driver.SetInterfaceDeleteFlag(ctx, in.Interface))
}

// MembershipChange registers Server in a load balancer's group, or deregisters it.
type MembershipChange struct {
	ServerScope
	Membership cloud.Membership `json:"membership"`
	Register   bool             `json:"register,omitempty"`
}

// ChangeMembership asks for a MembershipChange.
func (a *Activities) ChangeMembership(ctx context.Context, in MembershipChange) error {
	driver, err := getDriver[cloud.LoadBalancer](ctx, a, in.Scope)
	switch {
	case err != nil:
		return err
	case in.Register:
		return driver.RegisterTarget(ctx, in.Membership, in.Server)
	}
	return driver.DeregisterTarget(ctx, in.Membership, in.Server)
}

// AwaitMembership waits until a registered server is healthy in its group, or a deregistered one is drained.
func (a *Activities) AwaitMembership(ctx context.Context, in MembershipChange) error {
	driver, err := getDriver[cloud.LoadBalancer](ctx, a, Scope{Cloud: in.Cloud})
	if err != nil {
		return err
	}
	desired, timeout := cloud.TargetUnregistered, a.Timing.Drain
	if in.Register {
		desired, timeout = cloud.TargetServing, a.Timing.Boot
	}
	err = a.waitUnbatched(ctx, timeout, func() (pollResult, error) {
		health, err := driver.GetTargetHealth(ctx, in.Membership, in.Server)
		if health == desired {
			return pollResult{status: finished}, err
		}
		return newPollResult(inProgress, "in %s, server %s is still %s", in.Membership.Title(), in.Server, health), err
	})
	if in.Register && fault.CodeOf(err) == fault.TimedOut {
		// An unhealthy target is a failure, not a timeout, because no change is in progress that a rollback could collide with.
		return fault.Errorf(fault.Failed, "%v", err)
	}
	return err
}
