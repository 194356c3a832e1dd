package aws

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"golang.org/x/sync/singleflight"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// targetCache holds the targets of every target group in the region. No API lists
// the groups of one instance, so each group has to be read.
type targetCache struct {
	refreshes singleflight.Group

	mu      sync.Mutex
	targets []registeredTarget
	// expiresAt is as long after a refresh as the rate limit needs to allow all the requests of another.
	expiresAt time.Time
}

type registeredTarget struct {
	cloud.Membership
	group            *elbtypes.TargetGroup
	vpc, target      string
	quic, isDraining bool
}

// getCachedTargets refreshes the cache if it has expired. isCurrent means that this call has sent all the reads itself.
func (d *Driver) getCachedTargets(ctx context.Context) (targets []registeredTarget, isCurrent bool, err error) {
	// A refresh is shared by all callers and outlives them, so that a caller that times out can use the result in its retry.
	select {
	case read := <-d.targetCache.refreshes.DoChan("", func() (any, error) { return d.refreshTargetCache(context.WithoutCancel(ctx)) }):
		wasRead, _ := read.Val.(bool)
		d.targetCache.mu.Lock()
		defer d.targetCache.mu.Unlock()
		return d.targetCache.targets, wasRead && !read.Shared, read.Err
	case <-ctx.Done():
		return nil, false, fault.Errorf(fault.Throttled,
			"timed out while reading every target group of the region under the rate limit; if there are hundreds, set no_target_groups (docs/aws.md)")
	}
}

// listMemberships gives foreignCode to the finding for a target that may be the instance, in a group of another VPC.
func (d *Driver) listMemberships(ctx context.Context, i types.Instance, foreignCode cloud.FindingCode) ([]cloud.Membership, []cloud.Finding, error) {
	if d.noTargetGroups {
		return nil, nil, nil
	}
	targets, _, err := d.getCachedTargets(ctx)
	if err != nil {
		return nil, nil, err
	}
	targets = cloud.FilterSlice(targets, func(t registeredTarget) bool { return !t.isDraining })
	memberships, findings := findMemberships(i, targets)
	for _, t := range targets {
		if t.target != orZero(i.PrivateIpAddress) || t.vpc == orZero(i.VpcId) {
			continue
		}
		finding := cloud.Finding{Code: foreignCode, Resource: orZero(i.InstanceId), Related: t.Title(), Address: t.target}
		isInOwnVPC, err := d.isInOwnVPC(ctx, t)
		if err != nil {
			// The target may well be another machine, so a failed read only warns.
			finding.Code = cloud.ForeignTargetUndrained
		}
		if !isInOwnVPC {
			findings = append(findings, finding)
		}
	}
	return memberships, findings, nil
}

// isInOwnVPC reports whether the target's address is in a range of its group's VPC, and so cannot be in another.
// Nothing shows which network any other address is in, so berth does not deregister it: private addresses repeat across networks.
func (d *Driver) isInOwnVPC(ctx context.Context, t registeredTarget) (bool, error) {
	out, err := d.ec2.DescribeVpcs(ctx, &ec2.DescribeVpcsInput{VpcIds: []string{t.vpc}})
	var ranges []string
	for _, vpc := range orZero(out).Vpcs {
		ranges = append(ranges, cloud.MapSlice(vpc.CidrBlockAssociationSet, func(a types.VpcCidrBlockAssociation) string { return orZero(a.CidrBlock) })...)
	}
	return t.isInPrefixes(t.vpc, parsePrefixes(ranges)), err
}

// findMemberships returns the instance's registrations, and a finding for each that DeregisterTarget and RegisterTarget could not reproduce.
func findMemberships(i types.Instance, targets []registeredTarget) (memberships []cloud.Membership, findings []cloud.Finding) {
	id, secondary := orZero(i.InstanceId), parsePrefixes(append(listMovableAddresses(i), findMainIPv6Address(i)))
	for _, t := range targets {
		finding := cloud.Finding{Code: cloud.MembershipUnsupported, Resource: id, Related: t.Title()}
		switch isInstance := t.target == id || t.target == orZero(i.PrivateIpAddress) && t.vpc == orZero(i.VpcId); {
		case isInstance && t.quic:
			finding.Reason = "which uses QUIC, so it could not be registered again without its server ID"
			findings = append(findings, finding)
		case isInstance:
			memberships = append(memberships, t.Membership)
		case t.isInPrefixes(orZero(i.VpcId), secondary):
			finding.Reason = "as " + t.target + ", and berth can drain and register only its primary IPv4 address"
			findings = append(findings, finding)
		}
	}
	return memberships, findings
}

// parsePrefixes returns each prefix, and each address as a prefix of its full length. It omits any other text.
func parsePrefixes(texts []string) (prefixes []netip.Prefix) {
	for _, text := range texts {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			prefixes = append(prefixes, prefix)
		} else if address, err := netip.ParseAddr(text); err == nil {
			prefixes = append(prefixes, netip.PrefixFrom(address, address.BitLen()))
		}
	}
	return prefixes
}

// isInPrefixes reports whether the target is an address in one of the prefixes. For IPv4 the
// VPC must match too, because private addresses repeat across VPCs.
func (p registeredTarget) isInPrefixes(vpc string, prefixes []netip.Prefix) bool {
	address, err := netip.ParseAddr(p.target)
	return err == nil && (address.Is6() || p.vpc == vpc) &&
		slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
}

func (d *Driver) refreshTargetCache(ctx context.Context) (wasRead bool, err error) {
	d.targetCache.mu.Lock()
	fresh := time.Now().Before(d.targetCache.expiresAt)
	d.targetCache.mu.Unlock()
	if fresh {
		return false, nil
	}
	groups, err := d.listTargetGroups(ctx)
	if err != nil {
		return false, err
	}
	groups = cloud.FilterSlice(groups, func(g elbtypes.TargetGroup) bool {
		return g.TargetType == elbtypes.TargetTypeEnumInstance || g.TargetType == elbtypes.TargetTypeEnumIp
	})
	targets, err := cloud.FlatMapParallel(groups, func(g elbtypes.TargetGroup) ([]registeredTarget, error) { return d.listTargets(ctx, g) })
	if err == nil {
		d.targetCache.mu.Lock()
		defer d.targetCache.mu.Unlock()
		d.targetCache.targets, d.targetCache.expiresAt = targets, time.Now().Add(time.Duration(len(groups))*time.Second/balancerReadsPerSecond)
	}
	return true, err
}

// listTargetGroups returns none from an endpoint that has no load balancer API.
func (d *Driver) listTargetGroups(ctx context.Context) (groups []elbtypes.TargetGroup, err error) {
	for pages := elb.NewDescribeTargetGroupsPaginator(d.elb, &elb.DescribeTargetGroupsInput{PageSize: new(int32(400))}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if lacksLoadBalancers(err) {
			break
		} else if err != nil {
			return nil, classifyError(err)
		}
		groups = append(groups, page.TargetGroups...)
	}
	return groups, nil
}

func (d *Driver) listTargets(ctx context.Context, g elbtypes.TargetGroup) (targets []registeredTarget, err error) {
	out, err := d.elb.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: g.TargetGroupArn})
	if hasCode(err, "TargetGroupNotFound") {
		return nil, nil
	}
	for _, member := range orZero(out).TargetHealthDescriptions {
		if target, targetHealth := orZero(member.Target), toTargetHealth(member); targetHealth != cloud.TargetUnregistered {
			m := cloud.Membership{
				Group: orZero(g.TargetGroupArn), Name: "the target group " + orZero(g.TargetGroupName),
				Port: orZero(cmp.Or(target.Port, g.Port)), ByAddress: g.TargetType == elbtypes.TargetTypeEnumIp,
				IsUnhealthy: targetHealth == cloud.TargetUnhealthy,
			}
			targets = append(targets, registeredTarget{
				Membership: m, group: &g, vpc: orZero(g.VpcId), target: orZero(target.Id), quic: usesQUIC(g), isDraining: targetHealth == cloud.TargetDraining,
			})
		}
	}
	return targets, classifyError(err)
}

func usesQUIC(g elbtypes.TargetGroup) bool {
	return g.Protocol == elbtypes.ProtocolEnumQuic || g.Protocol == elbtypes.ProtocolEnumTcpQuic
}

// lacksLoadBalancers recognises the error of an EC2-compatible endpoint that has no load balancer API.
func lacksLoadBalancers(err error) bool {
	response, hasResponse := errors.AsType[*smithyhttp.ResponseError](err)
	return hasCode(err, "InvalidAction") || hasResponse && hasCode(err, "UnknownError") && response.HTTPStatusCode() == http.StatusBadRequest
}

// invalidateEntries forces a refresh, after this driver has registered a target.
func (r *targetCache) invalidateEntries() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expiresAt = time.Time{}
}
