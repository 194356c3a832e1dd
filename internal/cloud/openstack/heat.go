package openstack

import (
	"context"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// heatTimeout keeps a Heat endpoint that does not respond from using up the time of the whole preview.
const heatTimeout = 10 * time.Second

type heatStack struct {
	ID   string `json:"id"`
	Name string `json:"stack_name"`
}

type heatResource struct {
	PhysicalID string `json:"physical_resource_id"`
	Name       string `json:"resource_name"`
	Type       string `json:"resource_type"`
	// ParentName is set for a resource of a nested stack.
	ParentName string                       `json:"parent_resource"`
	Links      []struct{ Rel, Href string } `json:"links"`
}

// getStackID returns the ID of the stack that directly contains the resource.
func (r heatResource) getStackID() string {
	for _, link := range r.Links {
		if link.Rel == "stack" {
			return path.Base(link.Href)
		}
	}
	return ""
}

// stackInspector returns the findings about a server that is the resource member of stack, at any depth.
type stackInspector func(ctx context.Context, stack heatStack, member heatResource) ([]cloud.Finding, error)

// searchStacks calls inspect for the Heat stack that the server belongs to. Heat leaves no tag on a server,
// and its API cannot search across stacks, so this takes a request for each of the project's stacks.
func (d *Driver) searchStacks(ctx context.Context, serverID string, inspect stackInspector) ([]cloud.Finding, error) {
	if d.heat.missing != nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, heatTimeout)
	defer cancel()
	stacks, err := getResource[[]heatStack](ctx, d.heat, "stacks?show_hidden=true", "stacks")
	if err != nil {
		return nil, err
	}
	return cloud.FlatMapParallel(stacks, func(stack heatStack) ([]cloud.Finding, error) {
		resources, err := d.listStackResources(ctx, stack, url.Values{"physical_resource_id": {serverID}})
		if index := slices.IndexFunc(resources, func(r heatResource) bool { return r.PhysicalID == serverID }); index >= 0 {
			return inspect(ctx, stack, resources[index])
		}
		return nil, err
	})
}

// listStackResources includes those of nested stacks, and returns none for a stack that has been deleted.
func (d *Driver) listStackResources(ctx context.Context, stack heatStack, query url.Values) ([]heatResource, error) {
	query.Set("nested_depth", "100") // Heat lowers the depth to its own maximum.
	resources, err := getResource[[]heatResource](ctx, d.heat, joinPath("stacks", stack.Name, stack.ID, "resources")+"?"+query.Encode(), "resources")
	return resources, ignoreCodes(err, fault.NotFound)
}

// isHeatUnusable reports whether Heat is down or closed to the user. No operation needs more than a check from Heat, so that must not prevent one.
func isHeatUnusable(err error) bool {
	return ignoreCodes(err, fault.Throttled, fault.Expired) != nil
}

// inspectStacks reports the stack that the server belongs to.
func (d *Driver) inspectStacks(ctx context.Context, serverID string) ([]cloud.Finding, error) {
	findings, err := d.searchStacks(ctx, serverID, func(_ context.Context, stack heatStack, _ heatResource) ([]cloud.Finding, error) {
		return []cloud.Finding{{Code: cloud.StackMembershipLost, Resource: serverID, Feature: "Heat", Related: stack.Name}}, nil
	})
	if isHeatUnusable(err) {
		return []cloud.Finding{{Code: cloud.StackMembershipUnknown, Resource: serverID, Feature: "Heat", Reason: err.Error()}}, nil
	}
	return findings, err
}

// inspectScalingGroups reports the autoscaling group that the server belongs to, which deletes and creates
// members on an alarm. A ResourceGroup changes only in an update of its stack, so it counts as any other stack does.
func (d *Driver) inspectScalingGroups(ctx context.Context, serverID string) ([]cloud.Finding, error) {
	findings, err := d.searchStacks(ctx, serverID, d.inspectAncestors)
	// A credential's access rules may exclude Heat, which then responds as to an expired token. Nova's read beside this one reports a real expiry.
	if isHeatUnusable(err) || fault.CodeOf(err) == fault.Expired {
		return nil, nil
	}
	return findings, err
}

// inspectAncestors is the stackInspector that finds an autoscaling group. The physical ID of a group, as of any resource with a nested stack, is that stack's ID.
func (d *Driver) inspectAncestors(ctx context.Context, stack heatStack, member heatResource) ([]cloud.Finding, error) {
	if member.ParentName == "" {
		return nil, nil
	}
	resources, err := d.listStackResources(ctx, stack, url.Values{})
	for child := member; child.ParentName != ""; {
		index := slices.IndexFunc(resources, func(r heatResource) bool { return r.PhysicalID == child.getStackID() })
		if index < 0 {
			break
		}
		if child = resources[index]; strings.HasSuffix(child.Type, "::AutoScalingGroup") {
			return []cloud.Finding{{Code: cloud.ManagedByService, Resource: member.PhysicalID, Related: "the autoscaling group " + child.Name + " of the Heat stack " + stack.Name}}, nil
		}
		resources = slices.Delete(resources, index, index+1)
	}
	return nil, err
}
