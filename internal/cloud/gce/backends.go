package gce

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// backend is the use of an instance group, whose resource path is group, by a load balancer's backend service.
type backend struct {
	service *compute.BackendService
	group   string
}

// listBackends reads the global and the regional backend services of the project.
func (d *Driver) listBackends(ctx context.Context) (backends []backend, err error) {
	err = d.api.BackendServices.AggregatedList(d.project).Pages(ctx, func(page *compute.BackendServiceAggregatedList) error {
		for _, scope := range slices.Sorted(maps.Keys(page.Items)) {
			for _, service := range page.Items[scope].BackendServices {
				for _, b := range cloud.FilterSlice(service.Backends, func(b *compute.Backend) bool { return isInstanceGroup(b.Group) }) {
					backends = append(backends, backend{service, toResourcePath(b.Group)})
				}
			}
		}
		return checkKind(page.Kind)
	})
	return backends, classifyError(err)
}

// FindFailingTargets implements cloud.TargetChecker, for the zonal instance groups that backend services check.
// It omits target pools, because their health takes a request for each instance.
func (d *Driver) FindFailingTargets(ctx context.Context, servers []cloud.Server) (map[string]string, error) {
	if len(servers) == 0 {
		return nil, nil
	}
	failing, err := d.findFailingMembers(ctx, servers)
	if fault.CodeOf(err) == fault.Denied {
		return nil, fault.Errorf(fault.Denied, "to read the health of load balancers' members, the worker needs get and list on "+
			"compute.backendServices and compute.regionBackendServices, and compute.instanceGroups.list: %v", err)
	}
	return failing, err
}

func (d *Driver) findFailingMembers(ctx context.Context, servers []cloud.Server) (map[string]string, error) {
	// A group refers to an instance by its zone and name.
	serverIDs, zones := map[string]string{}, map[string]bool{}
	for _, server := range servers {
		serverIDs[server.Zone+"/"+server.Name], zones[server.Zone] = server.ID, true
	}
	backends, err := d.listBackends(ctx)
	if err != nil {
		return nil, err
	}
	backends = cloud.FilterSlice(backends, func(b backend) bool { return len(b.service.HealthChecks) > 0 && zones[path.Dir(parseLinkID(b.group))] })
	type failure struct{ serverID, title string }
	failures, err := cloud.FlatMapParallel(backends, func(b backend) ([]failure, error) {
		names, err := d.listFailingMembers(ctx, b, func(name string) bool { return serverIDs[name] != "" })
		return cloud.MapSlice(names, func(name string) failure { return failure{serverIDs[name], "the backend service " + b.service.Name} }), err
	})
	failing := map[string]string{}
	for _, f := range failures {
		failing[f.serverID] = f.title
	}
	return failing, err
}

// listFailingMembers returns "ZONE/NAME" for each selected member that the backend service does not report as healthy.
// It lists the group too, because the health check may have no result yet for a new member.
func (d *Driver) listFailingMembers(ctx context.Context, b backend, isSelected func(name string) bool) ([]string, error) {
	var names []string
	zone, group := splitID(parseLinkID(b.group))
	request := &compute.InstanceGroupsListInstancesRequest{InstanceState: "ALL"}
	err := d.api.InstanceGroups.ListInstances(d.project, zone, group, request).Pages(ctx, func(page *compute.InstanceGroupsListInstances) error {
		names = append(names, cloud.MapSlice(page.Items, func(member *compute.InstanceWithNamedPorts) string { return parseLinkID(member.Instance) })...)
		return checkKind(page.Kind)
	})
	if names = cloud.FilterSlice(names, isSelected); err != nil || len(names) == 0 {
		return nil, classifyError(err)
	}
	statuses, err := d.getBackendHealth(ctx, b)
	if err != nil || len(statuses) == 0 && len(b.service.UsedBy) == 0 {
		// Google does not check the backends of a service that no load balancer uses.
		return nil, err
	}
	isHealthy := map[string]bool{}
	for _, status := range statuses {
		// An instance has a status for each port and forwarding rule.
		name := parseLinkID(status.Instance)
		wasHealthy, isKnown := isHealthy[name]
		isHealthy[name] = (wasHealthy || !isKnown) && cmp.Or(status.HealthState, status.Ipv6HealthState) == "HEALTHY"
	}
	return cloud.FilterSlice(names, func(name string) bool { return !isHealthy[name] }), nil
}

func (d *Driver) getBackendHealth(ctx context.Context, b backend) (_ []*compute.HealthStatus, err error) {
	var health *compute.BackendServiceGroupHealth
	if group := (&compute.ResourceGroupReference{Group: b.group}); b.service.Region == "" {
		health, err = d.api.BackendServices.GetHealth(d.project, b.service.Name, group).Context(ctx).Do()
	} else {
		health, err = d.api.RegionBackendServices.GetHealth(d.project, path.Base(b.service.Region), b.service.Name, group).Context(ctx).Do()
	}
	if err != nil {
		return nil, classifyError(err)
	}
	return health.HealthStatus, checkKind(health.Kind)
}
