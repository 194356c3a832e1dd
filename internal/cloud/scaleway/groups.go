package scaleway

import (
	"context"
	"slices"
	"time"

	autoscaling "github.com/scaleway/scaleway-sdk-go/api/autoscaling/v1alpha2"
	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	"github.com/scaleway/scaleway-sdk-go/scw"
	"github.com/scaleway/scaleway-sdk-go/validation"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// inspectKapsuleTags reports a node of a Kubernetes cluster, which has the IDs of its cluster and its pool in tags.
func inspectKapsuleTags(s *instance.Server) []cloud.Finding {
	tags := parseTags(s.Tags)
	if !validation.IsUUID(tags["kapsule"]) || !validation.IsUUID(tags["pool"]) {
		return nil
	}
	return []cloud.Finding{{Code: cloud.ManagedByService, Resource: formatID(s.Zone, s.ID), Related: "the Kapsule cluster " + tags["kapsule"]}}
}

// inspectInstanceGroups reports the autoscaling group that the server belongs to. That API is in
// beta, and may be closed to the key or absent from the zone, which must not prevent an operation.
func (d *Driver) inspectInstanceGroups(ctx context.Context, serverID string) ([]cloud.Finding, error) {
	project, err := d.getProject(ctx, serverID)
	if err != nil {
		return nil, err
	}
	const searchTimeout = 3 * time.Second
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	findings, err := d.searchInstanceGroups(ctx, serverID, project)
	if err := classifyError(err); fault.CodeOf(err) == fault.Throttled || fault.CodeOf(err) == fault.Expired {
		return nil, err
	}
	return findings, nil
}

func (d *Driver) getProject(ctx context.Context, serverID string) (string, error) {
	if project, isCached := d.projects.Get(serverID); isCached {
		return project, nil
	}
	s, err := d.getServer(ctx, serverID)
	if err != nil {
		return "", err
	}
	return s.Project, nil
}

// searchInstanceGroups lists the members of each of the project's groups, because a server does not show its group.
func (d *Driver) searchInstanceGroups(ctx context.Context, serverID, project string) ([]cloud.Finding, error) {
	zone, uuid := splitID(serverID)
	groups, err := listTokenPages(func(token *string) ([]*autoscaling.GroupSummary, *string, error) {
		page, err := d.autoscaling.ListGroups(&autoscaling.ListGroupsRequest{Zone: zone, ProjectID: project, PageSize: new(pageSize), PageToken: token}, scw.WithContext(ctx))
		if err != nil {
			return nil, nil, err
		}
		return page.GroupSummaries, page.NextPageToken, nil
	})
	if err != nil {
		return nil, err
	}
	return cloud.FlatMapParallel(groups, func(group *autoscaling.GroupSummary) ([]cloud.Finding, error) {
		members, err := listTokenPages(func(token *string) ([]*autoscaling.Server, *string, error) {
			page, err := d.autoscaling.ListServers(&autoscaling.ListServersRequest{Zone: zone, GroupID: group.ID, PageSize: new(pageSize), PageToken: token}, scw.WithContext(ctx))
			if err != nil {
				return nil, nil, err
			}
			return page.Servers, page.NextPageToken, nil
		})
		if !slices.ContainsFunc(members, func(member *autoscaling.Server) bool { return member.ServerID == uuid }) {
			// A group that has just been deleted must not hide the others.
			return nil, ignoreCode(classifyError(err), fault.NotFound)
		}
		return []cloud.Finding{{Code: cloud.ManagedByService, Resource: serverID, Related: "the autoscaling group " + group.Name}}, nil
	})
}

// listTokenPages reads every page of a list with page tokens, which scw.WithAllPages does not follow.
func listTokenPages[T any](readPage func(token *string) (items []T, nextToken *string, err error)) (all []T, err error) {
	for token := (*string)(nil); ; {
		var items []T
		items, token, err = readPage(token)
		if all = append(all, items...); err != nil || derefString(token) == "" {
			return all, err
		}
	}
}
