package gcesim

import (
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// AddToInstanceGroup adds the server to an instance group in its zone, and creates the group if necessary.
func (a *API) AddToInstanceGroup(name, serverID string) {
	a.addToGroup(buildGroupLink(name, serverID), serverID)
}

func buildGroupLink(name, serverID string) string {
	return linkPrefix + "/zones/" + path.Dir(serverID) + "/instanceGroups/" + name
}

// AddToTargetPool is like AddToInstanceGroup, for a target pool in the server's region.
func (a *API) AddToTargetPool(name, serverID string) {
	a.addToGroup(linkPrefix+"/regions/"+getRegion(path.Dir(serverID))+"/targetPools/"+name, serverID)
}

func (a *API) addToGroup(link, serverID string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.groups[link] = append(a.groups[link], serverID)
}

// SetDrainTime sets how long the removal of a server from an instance group takes.
func (a *API) SetDrainTime(drainTime time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.drainTime = drainTime
}

// ListGroupNames returns the sorted names of the instance groups and target pools that the server is in.
func (a *API) ListGroupNames(serverID string) (names []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.advanceOperations()
	for _, link := range a.listGroups(serverID) {
		names = append(names, path.Base(link))
	}
	return slices.Sorted(slices.Values(names))
}

func (a *API) listGroups(serverID string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(a.groups)), func(link string) bool { return !slices.Contains(a.groups[link], serverID) })
}

func isInstanceGroup(link string) bool { return strings.Contains(link, "/instanceGroups/") }

func (a *API) renderTargetPool(link string) *compute.TargetPool {
	pool := &compute.TargetPool{Kind: "compute#targetPool", Name: path.Base(link), SelfLink: link}
	for _, serverID := range a.groups[link] {
		if s, exists := a.Cloud.ConsistentView().GetExistingServer(serverID); exists {
			pool.Instances = append(pool.Instances, buildInstanceLink(s))
		}
	}
	return pool
}

func getRequestLink(r *router.Request) string {
	return linkPrefix + strings.TrimPrefix(r.URL.Path, projectPath)
}

// checkNewMember applies the restrictions of an instance group. A target pool has none that the simulator models.
func (a *API) checkNewMember(link, serverID string) error {
	getSubnet := func(id string) string { return a.getSettings(id).NetworkInterfaces[0].Subnetwork }
	switch {
	case !isInstanceGroup(link):
	case slices.ContainsFunc(a.groups[link], func(memberID string) bool { return getSubnet(memberID) != getSubnet(serverID) }):
		return newError(http.StatusBadRequest, "wrongSubnetwork", "The instance is not in the subnetwork of the group.")
	case a.isLoadBalanced(link) && slices.ContainsFunc(a.listGroups(serverID), a.isLoadBalanced):
		return newError(http.StatusBadRequest, "instanceInMultipleLoadBalancedIgs", "An instance may belong to at most one load-balanced instance group.")
	}
	return nil
}

// routeMemberChange registers the method that adds one instance to a group, or removes it.
func (a *API) routeMemberChange(pattern string) {
	kind := path.Base(pattern)
	a.registerRoute("POST", pattern, sim.OpTarget, func(r *router.Request) (*router.Response, error) {
		link, members := strings.TrimSuffix(getRequestLink(r), "/"+kind), router.DecodeJSON[compute.InstanceGroupsAddInstancesRequest](r).Instances
		serverID := a.Cloud.ConsistentView().FindServerID(func(s sim.Server) bool { return len(members) == 1 && buildInstanceLink(s) == members[0].Instance })
		isAddition := strings.HasPrefix(kind, "add")
		switch _, exists := a.groups[link]; {
		case !exists || serverID == "":
			return nil, newNotFoundError(r)
		case isAddition == slices.Contains(a.groups[link], serverID):
			return nil, newError(http.StatusBadRequest, "invalid", "The instance already has the requested membership.")
		}
		if err := a.requirePermissions("compute.instances.use"); err != nil {
			return nil, err
		}
		if isAddition {
			if err := a.checkNewMember(link, serverID); err != nil {
				return nil, err
			}
			a.groups[link] = append(a.groups[link], serverID)
			return a.beginOperation(r, kind, "", nil, reportDone)
		}
		start := time.Now()
		return a.beginOperation(r, kind, "", nil, func() (bool, string) {
			if isInstanceGroup(link) && time.Since(start) < a.drainTime {
				return false, ""
			}
			a.groups[link] = slices.DeleteFunc(a.groups[link], func(member string) bool { return member == serverID })
			return true, ""
		})
	})
}

func (a *API) routeGroups() {
	const groupPath, poolPath = "/zones/{zone}/instanceGroups/{instanceGroup}", "/regions/{region}/targetPools/{targetPool}"
	for _, pattern := range []string{groupPath + "/addInstances", groupPath + "/removeInstances", poolPath + "/addInstance", poolPath + "/removeInstance"} {
		a.routeMemberChange(pattern)
	}
	a.routeInstance("GET", "/referrers", sim.OpRead, func(_ *router.Request, s sim.Server) (*router.Response, error) {
		list := &compute.InstanceListReferrers{Kind: "compute#instanceListReferrers"}
		for _, link := range a.listGroups(s.ID) {
			if isInstanceGroup(link) {
				list.Items = append(list.Items, &compute.Reference{Kind: "compute#reference", ReferenceType: "MEMBER_OF", Referrer: link, Target: buildInstanceLink(s)})
			}
		}
		return router.NewOKResponse(list), nil
	})
	a.registerRoute("GET", path.Dir(poolPath), sim.OpRead, func(r *router.Request) (*router.Response, error) {
		list := &compute.TargetPoolList{Kind: "compute#targetPoolList"}
		for _, link := range slices.Sorted(maps.Keys(a.groups)) {
			if strings.HasPrefix(link, getRequestLink(r)+"/") {
				list.Items = append(list.Items, a.renderTargetPool(link))
			}
		}
		return router.NewOKResponse(list), nil
	})
	a.registerRoute("GET", poolPath, sim.OpRead, func(r *router.Request) (*router.Response, error) {
		if _, exists := a.groups[getRequestLink(r)]; !exists {
			return nil, newNotFoundError(r)
		}
		return router.NewOKResponse(a.renderTargetPool(getRequestLink(r))), nil
	})
}
