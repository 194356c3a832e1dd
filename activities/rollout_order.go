package activities

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/availability"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

// FleetQuery is the part of a rollout's request that selects, groups and orders its servers.
type FleetQuery struct {
	Fleet
	// MaxUnavailable is 0 if the request has none.
	MaxUnavailable int    `json:"max_unavailable,omitempty"`
	OrderBy        string `json:"order_by,omitempty"`
	WithoutGuest   bool   `json:"without_guest,omitempty"`
}

// FleetRules say how a rollout's servers are grouped and ordered.
type FleetRules struct {
	// Policy has the request's key or else the cloud's, if there is one.
	Policy availability.Policy `json:"policy"`
	// Scope is that of each availability.Group.
	Scope string `json:"scope,omitempty"`
	// Ranks has a number for each member, which begins only once those of its group with a lower number have ended.
	Ranks []int `json:"ranks"`
	// OrderCheck is set if order_by names a check.
	OrderCheck string   `json:"order_check,omitempty"`
	Warnings   []string `json:"warnings,omitempty"`
}

// FleetReport is a rollout's servers, in order, with their rules.
type FleetReport struct {
	Members []*api.Member `json:"members"`
	Rules   FleetRules    `json:"rules"`
}

// InspectFleet is ListFleet, with the cloud's groups and the order of order_by.
func (a *Activities) InspectFleet(ctx context.Context, in FleetQuery) (report FleetReport, _ error) {
	reader, err := a.newGroupReader(ctx, GroupQuery{Cloud: in.Cloud})
	if err != nil {
		return report, err
	}
	all, err := reader.listServers(ctx)
	if err != nil {
		return report, err
	}
	servers, err := resolveFleet(ctx, reader.driver, in.Fleet, all)
	if err != nil {
		return report, err
	}
	rules := &report.Rules
	rules.Policy, rules.Warnings = availability.ResolveRolloutPolicy(a.getGroupPolicy(in.Cloud), availability.Policy{Key: in.GroupBy, MaxUnavailable: in.MaxUnavailable})
	if key := rules.Policy.Key; key != "" && key != api.GroupByZone {
		rules.Scope = formatScope(ctx, reader.driver)
		if err := assignGroups(servers, rules.Policy, all); err != nil {
			return report, err
		}
	}
	if rules.OrderCheck, err = a.resolveOrderBy(in, servers); err != nil {
		return report, err
	} else if err := reader.rankServers(ctx, servers, in.OrderBy, rules.OrderCheck); err != nil {
		return report, err
	}
	slices.SortStableFunc(servers, func(a, b fleetServer) int { return cmp.Compare(a.rank, b.rank) })
	for _, server := range servers {
		report.Members, rules.Ranks = append(report.Members, server.member), append(rules.Ranks, server.rank)
	}
	return report, nil
}

// assignGroups sets each member's group from its tag, and rejects a group that is too large before any server is replaced.
func assignGroups(servers []fleetServer, policy availability.Policy, all []cloud.ServerSummary) error {
	isChecked := map[string]bool{"": true}
	for _, server := range servers {
		value := getTagValue(server.listed, policy.Key)
		if server.member.Group = value; !isChecked[value] {
			if _, err := selectMembers(all, availability.Group{Policy: policy, Value: value}); err != nil {
				return err
			}
		}
		isChecked[value] = true
	}
	return nil
}

// resolveOrderBy returns the name of the check that order_by names, or "" if it is a tag's key.
func (a *Activities) resolveOrderBy(in FleetQuery, servers []fleetServer) (checkName string, _ error) {
	checkName = strings.ToLower(in.OrderBy)
	_, isCheck := a.Checks[checkName]
	isTag := slices.ContainsFunc(servers, func(server fleetServer) bool { return getTagValue(server.listed, in.OrderBy) != "" })
	switch {
	case in.OrderBy == "" || isTag && !isCheck:
		return "", nil
	case isTag:
		return "", fault.Errorf(fault.Invalid, "order_by %q is both a tag of the servers and a check in the worker's berth.yaml; rename the check", in.OrderBy)
	case !isCheck:
		return "", fault.Errorf(fault.Invalid, "order_by %q is neither a tag of any of the servers nor a check in the worker's berth.yaml; check its spelling and case", in.OrderBy)
	case in.WithoutGuest:
		return "", fault.Errorf(fault.Invalid, "order_by names the check %q, which runs in the guest, and without_guest contradicts that; leave one out", checkName)
	}
	return checkName, nil
}

func (r groupReader) rankServers(ctx context.Context, servers []fleetServer, orderBy, checkName string) (err error) {
	var ranks []int
	switch {
	case checkName != "":
		ranks, err = r.rankByCheck(ctx, cloud.MapSlice(servers, func(server fleetServer) string { return server.listed.ID }), checkName)
	case orderBy != "":
		ranks = plan.RankTagValues(cloud.MapSlice(servers, func(server fleetServer) string { return getTagValue(server.listed, orderBy) }))
	}
	for index, rank := range ranks {
		servers[index].rank = rank
	}
	return err
}

func (r groupReader) rankByCheck(ctx context.Context, serverIDs []string, checkName string) ([]int, error) {
	servers, err := r.poller.servers.GetMany(ctx, serverIDs)
	if err != nil {
		return nil, err
	}
	return cloud.FlatMapParallel(serverIDs, func(id string) ([]int, error) {
		isOrderedLast, err := r.runOrderCheck(ctx, findServerByID(servers, id), checkName)
		if isOrderedLast {
			return []int{1}, err
		}
		return []int{0}, err
	})
}
