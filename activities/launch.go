package activities

import (
	"context"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

// LaunchInput asks for a successor to Server.
type LaunchInput struct {
	ServerScope
	plan.LaunchServer
}

// LaunchServer launches a new server, unless its token has one already, and returns its ID.
func (a *Activities) LaunchServer(ctx context.Context, in LaunchInput) (id string, err error) {
	driver, err := getDriver[cloud.Launcher](ctx, a, in.Scope)
	if err != nil {
		return "", err
	}
	earlier, err := findLaunched(ctx, driver, plan.LaunchTag, in.Token)
	if err != nil {
		return "", err
	}
	staged, isStaged := driver.(cloud.StagedLauncher)
	if len(earlier) > 0 && !isStaged {
		return earlier[0].ID, nil
	}
	spec, err := a.buildLaunchSpec(in.Server, in.LaunchServer)
	if err != nil {
		return "", err
	}
	if len(earlier) > 0 {
		id = earlier[0].ID
	} else if id, err = driver.LaunchServer(ctx, spec); err != nil || !isStaged {
		return id, err
	}
	return id, retryIfNotFound(staged.FinishLaunch(ctx, id, spec))
}

func (a *Activities) buildLaunchSpec(sourceID string, action plan.LaunchServer) (cloud.LaunchSpec, error) {
	spec, err := a.readLaunchSpec(action.Changes)
	spec.Name, spec.Interfaces, spec.Addresses, spec.Warm = action.Name, action.Interfaces, action.Addresses, action.Warm
	spec.SourceServerID, spec.Token, spec.Tags = sourceID, action.Token, newSuccessorTags(sourceID, action.Token, action.Digest)
	spec.Validator = plan.CheckLaunchPreview
	for _, attachment := range action.Volumes {
		// A rollback deletes this server, so until the commit point no flag may tie a volume to it.
		attachment.DeleteWithServer = false
		spec.Volumes = append(spec.Volumes, attachment)
	}
	return spec, err
}

// LaunchQuery asks which servers a token has launched.
type LaunchQuery struct {
	Cloud, Token string
	// KnownServer is what the launch returned, if anything. A search by tag may not find it yet.
	KnownServer string
	Expectations
}

func (q LaunchQuery) getCloud() string { return q.Cloud }

// FindLaunchedServers returns the servers that a token has launched. On a cloud without idempotency tokens, a request
// that arrives late can launch a second one. It omits clones, and servers of unknown origin other than the known one.
func (a *Activities) FindLaunchedServers(ctx context.Context, in LaunchQuery) ([]cloud.Server, error) {
	driver, err := a.Clouds.GetDriver(ctx, in.Cloud)
	if err != nil {
		return nil, err
	}
	launcher, _ := driver.(cloud.Launcher)
	servers, err := findTagged(ctx, launcher, plan.LaunchTag, in.Token)
	servers = cloud.FilterSlice(servers, func(s cloud.Server) bool {
		return s.Origin == cloud.OriginLaunch || s.Origin == cloud.OriginDisputed || s.ID == in.KnownServer
	})
	if err != nil || in.KnownServer == "" || slices.ContainsFunc(servers, func(s cloud.Server) bool { return s.ID == in.KnownServer }) {
		return servers, err
	}
	known, err := getServer(ctx, driver, in.KnownServer)
	return slices.DeleteFunc(append(servers, known), cloud.Server.IsDeleted), err
}

// findLaunched returns the existing servers that berth launched with a tag, and no clone of them. It accepts
// a server of unknown origin, such as one that format 1 launched, only if that is the sole candidate.
func findLaunched(ctx context.Context, launcher cloud.Launcher, key, value string) ([]cloud.Server, error) {
	servers, err := findTagged(ctx, launcher, key, value)
	if proven := cloud.FilterSlice(servers, func(s cloud.Server) bool { return s.Origin == cloud.OriginLaunch }); err != nil || len(proven) > 0 {
		return proven, err
	}
	candidates := cloud.FilterSlice(servers, func(s cloud.Server) bool { return s.Origin == cloud.OriginUnknown })
	if len(candidates) > 1 {
		return nil, fault.Errorf(fault.Conflict, "servers %s all have the tag %s=%s, and nothing shows which of them berth launched; remove the %s tags from the others",
			strings.Join(cloud.MapSlice(candidates, func(s cloud.Server) string { return s.ID }), ", "), key, value, cloud.TagPrefix)
	}
	return candidates, nil
}

// omitClones returns the servers without those that have only copied the tags of a launch.
func omitClones(ctx context.Context, driver cloud.Driver, servers []cloud.Server) ([]cloud.Server, error) {
	launcher, _ := driver.(cloud.Launcher)
	tokens := sortUniqueIDs(cloud.MapSlice(servers, func(s cloud.Server) string { return s.Tags[plan.LaunchTag] }))
	tagged, err := cloud.FlatMapParallel(tokens, func(token string) ([]cloud.Server, error) { return findTagged(ctx, launcher, plan.LaunchTag, token) })
	return cloud.FilterSlice(servers, func(server cloud.Server) bool {
		return !slices.ContainsFunc(tagged, func(s cloud.Server) bool { return s.ID == server.ID && s.Origin == cloud.OriginClone })
	}), err
}

// findTagged returns the existing servers that have a tag of a launch, clones included. A nil launcher has launched none.
func findTagged(ctx context.Context, launcher cloud.Launcher, key, value string) ([]cloud.Server, error) {
	if launcher == nil {
		return nil, nil
	}
	read := func() ([]cloud.Server, error) { return launcher.FindLaunchedServers(ctx, key, value) }
	servers, err := readFresh(ctx, read, func(e consistency.Expectation, found []cloud.Server) bool {
		return isContradictedByServers(e, found) || e.IsContradictedBySearch(value, found)
	})
	return slices.DeleteFunc(servers, cloud.Server.IsDeleted), err
}

func newSuccessorTags(oldID, token, digest string) cloud.Tags {
	return cloud.Tags{plan.ReplacesTag: oldID, plan.LaunchTag: token, plan.DigestTag: digest}
}
