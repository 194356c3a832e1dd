package aws

import (
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/berth/berth/internal/cloud"
)

// FindFailingTargets implements cloud.TargetChecker. The cache only selects the groups, and their health is always read anew.
func (d *Driver) FindFailingTargets(ctx context.Context, servers []cloud.Server) (map[string]string, error) {
	if d.noTargetGroups || len(servers) == 0 {
		return nil, nil
	}
	// A target is a server's ID or an address, which servers in several VPCs may have.
	candidateIDs := map[string][]string{}
	for _, server := range servers {
		for _, target := range append([]string{server.ID}, server.Addresses...) {
			candidateIDs[target] = append(candidateIDs[target], server.ID)
		}
	}
	targets, err := d.readCurrentTargets(ctx, func(t registeredTarget) bool { return candidateIDs[t.target] != nil })
	if err != nil {
		return nil, err
	}
	targets = cloud.FilterSlice(targets, func(t registeredTarget) bool { return t.IsUnhealthy || t.isDraining })
	var addressOwnerIDs []string
	for _, t := range targets {
		if t.ByAddress {
			addressOwnerIDs = append(addressOwnerIDs, candidateIDs[t.target]...)
		}
	}
	addressOwners, err := d.instances.GetMany(ctx, addressOwnerIDs)
	if err != nil {
		return nil, classifyError(err)
	}
	failing := map[string]string{}
	for _, t := range targets {
		if !t.ByAddress {
			failing[t.target] = t.Title()
		}
		for _, i := range addressOwners {
			if id := orZero(i.InstanceId); t.ByAddress && slices.Contains(candidateIDs[t.target], id) && t.isAddressOf(i) {
				failing[id] = t.Title()
			}
		}
	}
	return failing, nil
}

// isAddressOf reports whether the target is one of the instance's addresses, and not an equal one in another VPC.
func (p registeredTarget) isAddressOf(i types.Instance) bool {
	return p.isInPrefixes(orZero(i.VpcId), parsePrefixes(listServerAddresses(i)))
}

// readCurrentTargets returns the targets that match, from requests that are sent after the call has begun.
func (d *Driver) readCurrentTargets(ctx context.Context, matches func(registeredTarget) bool) ([]registeredTarget, error) {
	targets, isCurrent, err := d.getCachedTargets(ctx)
	if targets = cloud.FilterSlice(targets, matches); err != nil || isCurrent {
		return targets, err
	}
	// The targets of one group are adjacent.
	groups := slices.Compact(cloud.MapSlice(targets, func(t registeredTarget) *elbtypes.TargetGroup { return t.group }))
	targets, err = cloud.FlatMapParallel(groups, func(g *elbtypes.TargetGroup) ([]registeredTarget, error) { return d.listTargets(ctx, *g) })
	return cloud.FilterSlice(targets, matches), err
}
