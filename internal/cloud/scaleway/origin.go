package scaleway

import (
	"context"
	"path"

	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
)

// Apart from tags, the name is the only field of a launch request that can hold evidence of its origin; a root volume created from an
// image takes no name. So a server is created under a staging name derived from the token, which a duplicate of the request has too.
// FinishLaunch then sets its real name, and stores its own UUID in OriginTag, which cannot match on a clone.

// stagedOrigin is the OriginTag of a server that still has its staging name.
const stagedOrigin = "staged"

func formatStagingName(token string) string { return "berth-launch-" + apiclient.HashParts(8, token) }

// stageLaunch changes the request of a launch that has a LaunchTag, so that it creates the server under the staging name.
func stageLaunch(request *instance.CreateServerRequest, spec cloud.LaunchSpec) {
	if token := spec.Tags[cloud.LaunchTag]; token != "" {
		request.Tags = mergeTags(request.Tags, cloud.Tags{cloud.OriginTag: stagedOrigin, cloud.NameTag: request.Name})
		request.Name = formatStagingName(token)
	}
}

// nameStagedServer sets the name and the OriginTag in one request, so that the server always has one of the two kinds of evidence.
func (d *Driver) nameStagedServer(ctx context.Context, s *instance.Server, name string) error {
	if parseTags(s.Tags)[cloud.OriginTag] != stagedOrigin {
		return nil
	}
	tags := cloud.FilterSlice(s.Tags, func(tag string) bool { return getTagKey(tag) != cloud.NameTag })
	return d.updateServer(ctx, formatID(s.Zone, s.ID), instance.UpdateServerRequest{Name: &name, Tags: new(mergeTags(tags, cloud.Tags{cloud.OriginTag: s.ID}))})
}

func getOrigin(s cloud.Server) cloud.Origin {
	switch origin := s.Tags[cloud.OriginTag]; {
	case origin == "":
		return cloud.OriginUnknown
	case origin == path.Base(s.ID):
		return cloud.OriginLaunch
	case origin != stagedOrigin || s.Name != formatStagingName(s.Tags[cloud.LaunchTag]):
		return cloud.OriginClone
	case s.State == cloud.Stopped:
		return cloud.OriginLaunch
	}
	// berth never starts a staged server, so one that has left the stopped state is in someone else's use.
	return cloud.OriginDisputed
}
