package activities

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/visibility"
)

// lateStopLookback is how long after an operation has ended its stops without a response are still considered.
const lateStopLookback = 7 * 24 * time.Hour

// selectLaunchedDuplicates returns the IDs of the listed servers that share their name, where a replace has launched one of them.
func selectLaunchedDuplicates(listings []cloud.ServerSummary) (ids []string) {
	byName := map[string][]cloud.Server{}
	for _, listed := range listings {
		server := listed.ToServer()
		byName[server.OriginalName()] = append(byName[server.OriginalName()], server)
	}
	for _, sameName := range byName {
		if len(sameName) > 1 && slices.ContainsFunc(sameName, func(s cloud.Server) bool { return s.Tags[plan.ReplacesTag] != "" }) {
			ids = append(ids, cloud.MapSlice(sameName, func(s cloud.Server) string { return s.ID })...)
		}
	}
	return ids
}

// findRelatedServers returns the IDs of the servers that text may mean, and of those that were launched to replace one of them or its predecessor.
func findRelatedServers(ctx context.Context, driver cloud.Driver, text string) (matchIDs, relatedIDs []string, err error) {
	launcher, _ := driver.(cloud.Launcher)
	matches, err := findByIDOrName(ctx, text, driver.FindServers)
	if matches = slices.DeleteFunc(matches, cloud.Server.IsDeleted); err == nil && len(matches) == 0 {
		matches, err = findLaunched(ctx, launcher, plan.ReplacesTag, text)
	}
	if err != nil {
		return nil, nil, err
	}
	var predecessorIDs []string
	for _, match := range selectServersInUse(text, matches) {
		matchIDs, predecessorIDs = append(matchIDs, match.ID), append(predecessorIDs, match.ID, match.Tags[plan.ReplacesTag])
	}
	relatedIDs, err = cloud.FlatMapParallel(sortUniqueIDs(predecessorIDs), func(id string) ([]string, error) {
		launched, err := findTagged(ctx, launcher, plan.ReplacesTag, id)
		return cloud.MapSlice(launched, func(s cloud.Server) string { return s.ID }), err
	})
	return matchIDs, append(relatedIDs, matchIDs...), err
}

// findLateLaunches applies plan.ListLateLaunches to the servers with these IDs, and to their predecessors.
func findLateLaunches(ctx context.Context, driver cloud.Driver, cloudName string, ids []string) ([]*api.Leftover, error) {
	servers, err := getExistingServers(ctx, driver, ids)
	if err == nil {
		servers, err = omitClones(ctx, driver, servers)
	}
	if err != nil {
		return nil, err
	}
	predecessorIDs := cloud.MapSlice(servers, func(s cloud.Server) string { return s.Tags[plan.ReplacesTag] })
	predecessors, err := getExistingServers(ctx, driver, slices.DeleteFunc(predecessorIDs, func(id string) bool { return slices.Contains(ids, id) }))
	if err != nil {
		return nil, err
	}
	return plan.ListLateLaunches(cloudName, append(servers, predecessors...)), nil
}

// findLateStops returns the servers that may have been stopped by a late request. With a serverID, it considers only that server.
func findLateStops(ctx context.Context, driver cloud.Driver, cloudName, serverID string) (found []*api.Leftover, err error) {
	operationIDs, err := listUnconfirmedStops(ctx, cloudName)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(operationIDs, func(id, _ string) bool { return serverID != "" && id != serverID })
	servers, err := getExistingServers(ctx, driver, slices.Collect(maps.Keys(operationIDs)))
	formatter, _ := driver.(cloud.CommandFormatter)
	for _, server := range servers {
		if leftover := plan.DescribeLateStop(server, operationIDs[server.ID], formatter); leftover != nil {
			found = append(found, leftover)
		}
	}
	return found, err
}

// listUnconfirmedStops maps each server in the Subject.UnconfirmedStops of a recently closed operation to that operation's ID.
// It omits the servers of open operations, which may have stopped them on purpose. Memos come with Temporal's list, so no history is read.
func listUnconfirmedStops(ctx context.Context, cloudName string) (map[string]string, error) {
	filter := fmt.Sprintf("%s AND (ExecutionStatus = 'Running' OR CloseTime > '%s')",
		visibility.FormatOperationFilter(), time.Now().Add(-lateStopLookback).UTC().Format(time.RFC3339))
	operationIDs, busyServers := map[string]string{}, []string{}
	for info, err := range listExecutions(ctx, filter) {
		if err != nil {
			return nil, err
		}
		switch subject := visibility.DecodeSubject(info); {
		case !strings.EqualFold(subject.Cloud, cloudName):
		case isOpen(info):
			busyServers = append(busyServers, subject.Servers...)
		default:
			for _, id := range subject.UnconfirmedStops {
				operationIDs[id] = info.GetExecution().GetWorkflowId()
			}
		}
	}
	for _, id := range busyServers {
		delete(operationIDs, id)
	}
	return operationIDs, nil
}

// getExistingServers returns the servers in the order of their IDs, which may be empty or repeated.
func getExistingServers(ctx context.Context, driver cloud.Driver, ids []string) ([]cloud.Server, error) {
	if ids = sortUniqueIDs(ids); len(ids) == 0 {
		return nil, nil
	}
	servers, err := driver.GetServers(ctx, ids)
	slices.SortFunc(servers, func(a, b cloud.Server) int { return strings.Compare(a.ID, b.ID) })
	return slices.DeleteFunc(servers, cloud.Server.IsDeleted), err
}

func sortUniqueIDs(ids []string) []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ids))), func(id string) bool { return id == "" })
}
