package gcesim

import (
	"maps"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// AddBackendService makes the instance group with this name in the server's zone the backend of a global
// load balancer. Its health check passes for each member that is running and not hung.
func (a *API) AddBackendService(groupName, serverID string) {
	a.addBackendService("/global", groupName, serverID)
}

// AddRegionalBackendService is like AddBackendService, for a regional load balancer.
func (a *API) AddRegionalBackendService(groupName, serverID string) {
	a.addBackendService("/regions/"+getRegion(path.Dir(serverID)), groupName, serverID)
}

func (a *API) addBackendService(scope, groupName, serverID string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.backendServices[linkPrefix+scope+"/backendServices/"+groupName] = buildGroupLink(groupName, serverID)
}

// OmitHealthStatus omits the server from the results of all health checks, as if it had just joined its group.
func (a *API) OmitHealthStatus(serverID string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.uncheckedServers = append(a.uncheckedServers, serverID)
}

func (a *API) isLoadBalanced(groupLink string) bool {
	return slices.Contains(slices.Collect(maps.Values(a.backendServices)), groupLink)
}

func (a *API) listMembers(groupLink string) []sim.Server {
	return a.Cloud.ConsistentView().FilterServers(func(s sim.Server) bool { return slices.Contains(a.groups[groupLink], s.ID) })
}

func (a *API) listBackendServices(*router.Request) (*router.Response, error) {
	if err := a.requirePermissions("compute.regionBackendServices.list"); err != nil {
		return nil, err
	}
	scopes := map[string]compute.BackendServicesScopedList{}
	for _, link := range slices.Sorted(maps.Keys(a.backendServices)) {
		service := &compute.BackendService{
			Name: path.Base(link), SelfLink: link, Backends: []*compute.Backend{{Group: a.backendServices[link]}},
			HealthChecks: []string{linkPrefix + "/global/healthChecks/tcp"}, UsedBy: []*compute.BackendServiceUsedBy{{Reference: linkPrefix + "/global/urlMaps/web"}},
		}
		scope := path.Dir(path.Dir(strings.TrimPrefix(link, linkPrefix+"/")))
		if scope != "global" {
			service.Region = linkPrefix + "/" + scope
		}
		scopes[scope] = compute.BackendServicesScopedList{BackendServices: append(scopes[scope].BackendServices, service)}
	}
	return router.NewOKResponse(&compute.BackendServiceAggregatedList{Kind: "compute#backendServiceAggregatedList", Items: scopes}), nil
}

func (a *API) getBackendHealth(r *router.Request) (*router.Response, error) {
	group, exists := a.backendServices[strings.TrimSuffix(getRequestLink(r), "/getHealth")]
	if !exists || !strings.HasSuffix(group, "/"+router.DecodeJSON[compute.ResourceGroupReference](r).Group) {
		return nil, newNotFoundError(r)
	}
	health := &compute.BackendServiceGroupHealth{Kind: "compute#backendServiceGroupHealth"}
	for _, s := range a.listMembers(group) {
		status := &compute.HealthStatus{Instance: buildInstanceLink(s), HealthState: "HEALTHY"}
		if s.State != sim.Running || s.IsHung {
			status.HealthState = "UNHEALTHY"
		}
		if !slices.Contains(a.uncheckedServers, s.ID) {
			health.HealthStatus = append(health.HealthStatus, status)
		}
	}
	return router.NewOKResponse(health), nil
}

func (a *API) routeBackendServices() {
	a.registerRoute("GET", "/aggregated/backendServices", sim.OpRead, a.listBackendServices)
	for _, scope := range []string{"/global", "/regions/{region}"} {
		a.registerRoute("POST", scope+"/backendServices/{backendService}/getHealth", sim.OpRead, a.getBackendHealth)
	}
	a.registerRoute("POST", "/zones/{zone}/instanceGroups/{instanceGroup}/listInstances", sim.OpRead, func(r *router.Request) (*router.Response, error) {
		list := &compute.InstanceGroupsListInstances{Kind: "compute#instanceGroupsListInstances"}
		for _, s := range a.listMembers(strings.TrimSuffix(getRequestLink(r), "/listInstances")) {
			list.Items = append(list.Items, &compute.InstanceWithNamedPorts{Instance: buildInstanceLink(s), Status: Statuses[s.State]})
		}
		return router.NewOKResponse(list), nil
	})
}
