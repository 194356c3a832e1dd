package gce

import (
	"context"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// references are the things outside an instance's own settings that belong to it or lead to it.
type references struct {
	addresses   []cloud.Address
	memberships []cloud.Membership
	// findings report those that a copy does not get. They have no Resource.
	findings []cloud.Finding
}

// findReferences reads all references in parallel. keepsName means that the copy gets the name that the instance has now.
func (d *Driver) findReferences(ctx context.Context, i *compute.Instance, keepsName bool) (references, error) {
	finders := []func() (references, error){
		func() (references, error) { return d.findStaticAddresses(ctx, i) },
		func() (references, error) { return d.findRoutes(ctx, i, keepsName) },
		warnIfDenied("instance groups", "compute.instances.listReferrers", func() (references, error) { return d.findInstanceGroups(ctx, i) }),
		warnIfDenied("target pools", "compute.targetPools.list", func() (references, error) { return d.findTargetPools(ctx, i) }),
		warnIfDenied("IAM bindings", "compute.instances.getIamPolicy", func() (references, error) { return d.findBindings(ctx, i) }),
	}
	parts, err := cloud.FlatMapParallel(finders, func(find func() (references, error)) ([]references, error) {
		part, err := find()
		return []references{part}, err
	})
	all := references{addresses: listAliasRanges(i)}
	for _, part := range parts {
		all.addresses = append(all.addresses, part.addresses...)
		all.memberships = append(all.memberships, part.memberships...)
		all.findings = append(all.findings, part.findings...)
	}
	all.findings = append(all.findings, cloud.Finding{
		Code: cloud.ReferencesUnchecked, Feature: "Resource Manager tags, keys in its vTPM, target instances or endpoints in network endpoint groups",
	})
	return all, err
}

// warnIfDenied turns a denial into a warning, because few servers have such references, and a role may predate the permission.
func warnIfDenied(kind, permission string, find func() (references, error)) func() (references, error) {
	return func() (references, error) {
		found, err := find()
		if fault.CodeOf(err) == fault.Denied {
			return references{findings: []cloud.Finding{{Code: cloud.ReferencesUnreadable, Related: kind, Feature: permission}}}, nil
		}
		return found, err
	}
}

// findBindings reports an IAM policy on the instance itself. To copy it, the worker would need the right to grant roles.
func (d *Driver) findBindings(ctx context.Context, i *compute.Instance) (found references, err error) {
	// A policy with conditions can be read only in this version.
	const policyVersion = 3
	zone, instance := splitID(formatServerID(i))
	policy, err := d.api.Instances.GetIamPolicy(d.project, zone, instance).OptionsRequestedPolicyVersion(policyVersion).Context(ctx).Do()
	if err == nil && len(policy.Bindings) > 0 {
		found.findings = []cloud.Finding{{Code: cloud.SettingUncopyable, Feature: "the IAM bindings", Reason: "berth grants no roles"}}
	}
	return found, classifyError(err)
}
