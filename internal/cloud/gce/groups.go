package gce

import (
	"context"
	"path"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// The collections of the groups that a cloud.Membership can name. Its Group is the group's resource path.
const (
	instanceGroups = "instanceGroups"
	targetPools    = "targetPools"
)

func isInstanceGroup(link string) bool { return getCollection(link) == instanceGroups }

// listReferrers returns the resource paths of the groups that the instance is in.
func (d *Driver) listReferrers(ctx context.Context, i *compute.Instance) (referrers []string, err error) {
	zone, instance := splitID(formatServerID(i))
	err = d.api.Instances.ListReferrers(d.project, zone, instance).Pages(ctx, func(page *compute.InstanceListReferrers) error {
		for _, reference := range page.Items {
			referrers = append(referrers, toResourcePath(reference.Referrer))
		}
		return checkKind(page.Kind)
	})
	return referrers, classifyError(err)
}

// getCreatorGroup returns the name of the managed group that created the instance, or "". The group may have abandoned it since.
func getCreatorGroup(i *compute.Instance) string {
	if creator := getMetadata(i)["created-by"]; getCollection(creator) == "instanceGroupManagers" {
		return path.Base(creator)
	}
	return ""
}

// inspectManagedGroup reports a managed group that still has the instance.
func (d *Driver) inspectManagedGroup(ctx context.Context, i *compute.Instance) ([]cloud.Finding, error) {
	finding := cloud.Finding{Code: cloud.ManagedGroupMember, Resource: formatServerID(i), Related: getCreatorGroup(i)}
	if finding.Related == "" {
		return nil, nil
	}
	referrers, err := d.listReferrers(ctx, i)
	if fault.CodeOf(err) == fault.Denied {
		finding.Reason = "if it has, grant the worker compute.instances.listReferrers, or remove the metadata created-by"
	} else if !slices.ContainsFunc(referrers, func(referrer string) bool { return path.Base(referrer) == finding.Related }) {
		return nil, err
	}
	return []cloud.Finding{finding}, nil
}

func (d *Driver) findInstanceGroups(ctx context.Context, i *compute.Instance) (found references, err error) {
	referrers, err := d.listReferrers(ctx, i)
	for _, referrer := range referrers {
		switch name := path.Base(referrer); {
		case getCollection(referrer) == targetPools:
			// findTargetPools reports it, because the API does not promise to list pools here.
		case name == getCreatorGroup(i):
			found.findings = append(found.findings, cloud.Finding{Code: cloud.ManagedGroupMember, Related: name})
		case isInstanceGroup(referrer):
			found.memberships = append(found.memberships, cloud.Membership{Group: referrer, Name: "the instance group " + name, PreventsRename: true})
		default:
			found.findings = append(found.findings, cloud.Finding{Code: cloud.ReferrerLost, Related: referrer})
		}
	}
	return found, err
}

// findTargetPools sets PreventsRename because a pool lists its members by name, so that a renamed one could not be removed.
func (d *Driver) findTargetPools(ctx context.Context, i *compute.Instance) (found references, err error) {
	err = d.api.TargetPools.List(d.project, getRegion(path.Base(i.Zone))).Pages(ctx, func(page *compute.TargetPoolList) error {
		for _, pool := range page.Items {
			if isInPool(i, pool) {
				found.memberships = append(found.memberships, cloud.Membership{Group: toResourcePath(pool.SelfLink), Name: "the target pool " + pool.Name, PreventsRename: true})
			}
		}
		return checkKind(page.Kind)
	})
	return found, classifyError(err)
}

func isInPool(i *compute.Instance, pool *compute.TargetPool) bool {
	return slices.Contains(cloud.MapSlice(pool.Instances, toResourcePath), toResourcePath(i.SelfLink))
}

// getMember reads the server, and whether the group lists it.
func (d *Driver) getMember(ctx context.Context, group, serverID string) (i *compute.Instance, isMember bool, err error) {
	if i, err = d.getInstance(ctx, serverID); err != nil {
		return nil, false, err
	}
	if isInstanceGroup(group) {
		referrers, err := d.listReferrers(ctx, i)
		return i, slices.Contains(referrers, group), err
	}
	region, name := splitID(parseLinkID(group))
	pool, err := d.api.TargetPools.Get(d.project, region, name).Context(ctx).Do()
	return i, err == nil && isInPool(i, pool), classifyError(err)
}

// isDraining reports whether a removal from the group is in progress. It lasts as long as the
// connection draining of the group's backend services, and its operation does not name the instance.
func (d *Driver) isDraining(ctx context.Context, group string) (isDraining bool, err error) {
	if !isInstanceGroup(group) {
		return false, nil
	}
	zone, _ := splitID(parseLinkID(group))
	err = d.api.ZoneOperations.List(d.project, zone).Filter(formatFilter("operationType", ".*removeInstances")).Pages(ctx, func(page *compute.OperationList) error {
		isDraining = isDraining || slices.ContainsFunc(page.Items, func(op *compute.Operation) bool { return op.Status != done && toResourcePath(op.TargetLink) == group })
		return checkKind(page.Kind)
	})
	return isDraining, classifyError(err)
}

// RegisterTarget implements cloud.LoadBalancer.
func (d *Driver) RegisterTarget(ctx context.Context, membership cloud.Membership, serverID string) error {
	i, isMember, err := d.getMember(ctx, membership.Group, serverID)
	if err != nil {
		return err
	}
	if isMember {
		isDraining, err := d.isDraining(ctx, membership.Group)
		if isDraining {
			return fault.Errorf(fault.Busy, "%s is draining a member, which may be %s", membership.Title(), serverID)
		}
		return err
	}
	location, name := splitID(parseLinkID(membership.Group))
	members, requestID := []*compute.InstanceReference{{Instance: i.SelfLink}}, deriveRequestID(ctx, "register", membership.Group, serverID)
	if getCollection(membership.Group) == targetPools {
		request := &compute.TargetPoolsAddInstanceRequest{Instances: members}
		return d.awaitCompletion(ctx)(d.api.TargetPools.AddInstance(d.project, location, name, request).RequestId(requestID).Context(ctx).Do())
	}
	request := &compute.InstanceGroupsAddInstancesRequest{Instances: members}
	return d.awaitCompletion(ctx)(d.api.InstanceGroups.AddInstances(d.project, location, name, request).RequestId(requestID).Context(ctx).Do())
}

// DeregisterTarget implements cloud.LoadBalancer. It does not wait until an instance group has drained the server.
func (d *Driver) DeregisterTarget(ctx context.Context, membership cloud.Membership, serverID string) error {
	i, isMember, err := d.getMember(ctx, membership.Group, serverID)
	if !isMember {
		return ignoreNotFound(err)
	}
	location, name := splitID(parseLinkID(membership.Group))
	members, requestID := []*compute.InstanceReference{{Instance: i.SelfLink}}, deriveRequestID(ctx, "deregister", membership.Group, serverID)
	if getCollection(membership.Group) == targetPools {
		request := &compute.TargetPoolsRemoveInstanceRequest{Instances: members}
		return d.awaitCompletion(ctx)(d.api.TargetPools.RemoveInstance(d.project, location, name, request).RequestId(requestID).Context(ctx).Do())
	}
	request := &compute.InstanceGroupsRemoveInstancesRequest{Instances: members}
	return d.awaitEarlyFailure(ctx, untilDone)(d.api.InstanceGroups.RemoveInstances(d.project, location, name, request).RequestId(requestID).Context(ctx).Do())
}

func ignoreNotFound(err error) error {
	if fault.CodeOf(err) == fault.NotFound {
		return nil
	}
	return err
}

// GetTargetHealth implements cloud.LoadBalancer. Every member counts as serving, because health checks belong to backend services, and not to the group.
func (d *Driver) GetTargetHealth(ctx context.Context, membership cloud.Membership, serverID string) (cloud.TargetHealth, error) {
	_, isMember, err := d.getMember(ctx, membership.Group, serverID)
	switch {
	case ignoreNotFound(err) != nil:
		return "", err
	case isMember:
		return cloud.TargetServing, nil
	}
	switch isDraining, err := d.isDraining(ctx, membership.Group); {
	case err != nil:
		return "", err
	case isDraining:
		return cloud.TargetDraining, nil
	}
	return cloud.TargetUnregistered, nil
}
