package scalewaysim

import (
	"path"
	"strconv"

	autoscaling "github.com/scaleway/scaleway-sdk-go/api/autoscaling/v1alpha2"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

type group struct {
	summary *autoscaling.GroupSummary
	members []*autoscaling.Server
}

// AddGroup creates an autoscaling group with the servers as its members.
func (a *API) AddGroup(name string, serverIDs ...string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	members := cloud.MapSlice(serverIDs, func(id string) *autoscaling.Server { return &autoscaling.Server{ServerID: path.Base(id)} })
	a.groups = append(a.groups, group{&autoscaling.GroupSummary{ID: a.newUUID(), Name: name, ProjectID: project}, members})
}

// routeGroups serves reads that berth can do without, so they count as checks.
func (a *API) routeGroups() {
	const root = "/autoscaling/v1alpha2/zones/{zone}"
	a.router.Handle("GET "+root+"/groups", sim.OpCheck, func(r *router.Request) (*router.Response, error) {
		groups := cloud.FilterSlice(a.groups, func(g group) bool { return g.summary.ProjectID == r.FormValue("project_id") })
		page, nextToken := selectTokenPage(r, cloud.MapSlice(groups, func(g group) *autoscaling.GroupSummary { return g.summary }))
		return router.NewOKResponse(autoscaling.ListGroupsResponse{GroupSummaries: page, NextPageToken: nextToken}), nil
	})
	a.router.Handle("GET "+root+"/servers", sim.OpCheck, func(r *router.Request) (*router.Response, error) {
		found, exists := sim.FindFirst(a.groups, func(g group) bool { return g.summary.ID == r.FormValue("group_id") })
		if !exists {
			return nil, newNotFoundError("group", r.FormValue("group_id"))
		}
		page, nextToken := selectTokenPage(r, found.members)
		return router.NewOKResponse(autoscaling.ListServersResponse{Servers: page, NextPageToken: nextToken}), nil
	})
}

// selectTokenPage returns small pages whatever the request asks for, so that a client must follow the tokens.
func selectTokenPage[T any](r *router.Request, items []T) (page []T, nextToken *string) {
	const pageSize = 2
	start, _ := strconv.Atoi(r.FormValue("page_token"))
	if page, _ = router.SelectPage(items, start, pageSize); start+pageSize < len(items) {
		nextToken = new(strconv.Itoa(start + pageSize))
	}
	return page, nextToken
}
