package steps

import (
	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
)

func (r *run) moveAddresses(ctx workflow.Context, action plan.MoveAddresses) error {
	return r.sendAddresses(ctx, action.Addresses, r.Outputs.ResolveServer(action.From), r.server)
}

func (r *run) releaseAddresses(ctx workflow.Context, action plan.ReleaseAddresses) error {
	return r.keepStopped(ctx, func() error { return r.sendAddresses(ctx, action.Addresses, r.server, "") })
}

func (r *run) sendAddresses(ctx workflow.Context, addresses []cloud.Address, fromID, toID string) error {
	return forEach(ctx, addresses, 1, func(ctx workflow.Context, address cloud.Address) error {
		err := r.sender.Send(ctx, activities.MoveAddress, activities.AddressInput{Scope: r.newScope(), Address: address, From: fromID, To: toID})
		if err == nil && address.Kind == cloud.PublicAddress {
			r.movedIPs[toID] = append(r.movedIPs[toID], address.IP)
		}
		return err
	})
}

// ListAddresses reads the IP addresses that a server has now.
func (e *Executor) ListAddresses(ctx workflow.Context, serverID string) ([]string, error) {
	query := activities.AddressQuery{Cloud: e.target.Cloud, Expectations: e.sender.GetExpectations(ctx), Server: serverID, MovedIPs: e.movedIPs[serverID]}
	return e.sender.Read(ctx, activities.ListAddresses, query)
}

func (r *run) attachInterfaces(ctx workflow.Context, action plan.AttachInterfaces) error {
	if err := r.changeInterfaces(ctx, action.Interfaces, activities.InterfaceChange{Attach: true}); err != nil {
		return err
	}
	// An attach leaves the flag off.
	return r.setInterfaceDeleteFlags(ctx, cloud.FilterSlice(action.Interfaces, func(nic cloud.Interface) bool { return action.RestoresDeleteFlags && nic.DeleteWithServer }))
}

func (r *run) detachInterfaces(ctx workflow.Context, action plan.DetachInterfaces) error {
	return r.changeInterfaces(ctx, action.Interfaces, activities.InterfaceChange{Attach: false})
}

func (r *run) changeInterfaces(ctx workflow.Context, interfaces []cloud.Interface, in activities.InterfaceChange) error {
	return forEach(ctx, interfaces, 1, func(ctx workflow.Context, nic cloud.Interface) error {
		in.ServerScope, in.Interface = r.newServerScope(), nic
		if err := r.sender.Send(ctx, activities.ChangeInterface, in); err != nil {
			return err
		}
		return r.sender.AwaitChange(ctx, activities.AwaitInterface, in)
	})
}

func (r *run) setInterfaceDeleteFlags(ctx workflow.Context, interfaces []cloud.Interface) error {
	return forEach(ctx, interfaces, 1, func(ctx workflow.Context, nic cloud.Interface) error {
		return r.sender.Send(ctx, activities.SetInterfaceDeleteFlag, activities.InterfaceChange{ServerScope: r.newServerScope(), Interface: nic})
	})
}

func (r *run) setMemberships(ctx workflow.Context, action plan.SetMemberships) error {
	return forEach(ctx, action.Memberships, len(action.Memberships), func(ctx workflow.Context, membership cloud.Membership) error {
		in := activities.MembershipChange{ServerScope: r.newServerScope(), Membership: membership, Register: action.Register}
		if err := r.sender.Send(ctx, activities.ChangeMembership, in); err != nil || !action.Waits || action.Register && membership.IsUnhealthy {
			return err
		}
		return r.sender.Await(ctx, activities.AwaitMembership, in)
	})
}
