package openstacksim

import (
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

func (a *API) routeHeat() {
	a.registerRoute("GET "+heatRoot+"/stacks", sim.OpRead, a.listStacks)
	a.registerRoute("GET "+heatRoot+"/stacks/{name}/{id}/resources", sim.OpRead, a.listStackResources)
}

func (a *API) listStacks(request) (*router.Response, error) {
	type stackJSON struct {
		ID   string `json:"id"`
		Name string `json:"stack_name"`
	}
	stacks := []stackJSON{}
	for _, name := range slices.Sorted(maps.Keys(a.deployment.Stacks)) {
		stacks = append(stacks, stackJSON{"id-" + name, name})
	}
	return newResponse(http.StatusOK, "stacks", stacks), nil
}

func (a *API) listStackResources(r request) (*router.Response, error) {
	type linkJSON struct {
		Rel  string `json:"rel"`
		Href string `json:"href"`
	}
	type resourceJSON struct {
		ID     string     `json:"physical_resource_id"`
		Name   string     `json:"resource_name"`
		Type   string     `json:"resource_type"`
		Parent string     `json:"parent_resource,omitempty"`
		Links  []linkJSON `json:"links"`
	}
	resources, stackID, parentName := []resourceJSON{}, r.PathValue("id"), ""
	addResource := func(id, name, resourceType string) {
		if r.matchesFilter("physical_resource_id", id) {
			resources = append(resources, resourceJSON{id, name, resourceType, parentName, []linkJSON{{"stack", heatRoot + "/stacks/name/" + stackID}}})
		}
	}
	for depth, groupType := range a.deployment.NestedGroups[r.PathValue("name")] {
		name := "group-" + strconv.Itoa(depth)
		addResource("stack-of-"+name, name, groupType)
		stackID, parentName = "stack-of-"+name, name
	}
	for index, id := range a.deployment.Stacks[r.PathValue("name")] {
		addResource(id, strconv.Itoa(index), "OS::Nova::Server")
	}
	return newResponse(http.StatusOK, "resources", resources), nil
}
