package activities

import (
	"context"
	"slices"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/availability"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// Peer is a server of a rollout that is checked before another begins.
type Peer struct {
	Server string `json:"server"`
	// EarlierCause is why the server was unavailable before its replace. In a rollout without
	// grouping, that cause blocks nothing, since a server that was found stopped stays stopped.
	EarlierCause availability.Cause `json:"earlier_cause,omitempty"`
	// IsSkipped means that its state before any replace is unknown, so it may always have been stopped or failed its load balancer's check.
	IsSkipped bool `json:"skipped,omitempty"`
}

// CandidateQuery asks which servers of one group a rollout may begin.
type CandidateQuery struct {
	GroupQuery
	Candidates []availability.Candidate `json:"candidates"`
	MaxCount   int                      `json:"max_count"`
	// Peers are the members of a group without a Scope.
	Peers []Peer `json:"peers,omitempty"`
	// InFlight stands for the rollout's open replaces, which may not have added their own claims yet.
	InFlight availability.Claims `json:"in_flight,omitempty"`
	// OrderCheck is the name of the check that the servers which go last pass.
	OrderCheck string     `json:"order_check,omitempty"`
	Watch      GroupWatch `json:"watch,omitzero"`
}

// SelectCandidates admits the candidates that may begin now. It claims nothing: each replace does that itself.
func (a *Activities) SelectCandidates(ctx context.Context, in CandidateQuery) (GroupCheckResult, error) {
	return a.watchGroup(ctx, in.GroupQuery, in.Watch, func(r groupReader) (GroupCheckResult, error) {
		outages, err := r.listRolloutOutages(ctx, in)
		selected := in.Group.SelectCandidates(outages, in.Candidates, in.MaxCount)
		if err != nil || len(selected) == 0 {
			return GroupCheckResult{Blockers: outages}, err
		}
		admitted, err := r.inspectAdmitted(ctx, selected, in.OrderCheck)
		return GroupCheckResult{Admitted: admitted}, err
	})
}

func (r groupReader) listRolloutOutages(ctx context.Context, in CandidateQuery) (_ []availability.Outage, err error) {
	var state availability.GroupState
	if r.Group.Scope == "" {
		state.Servers, err = r.readLatestServers(ctx, cloud.MapSlice(in.Peers, func(peer Peer) string { return peer.Server }))
	} else if state.Claims, err = r.listOtherClaims(ctx); err == nil {
		state.Servers, err = r.readTaggedServers(ctx)
	}
	if err != nil {
		return nil, err
	}
	state.Claims = slices.Concat(in.InFlight, state.Claims)
	for _, peer := range in.Peers {
		if peer.IsSkipped || peer.EarlierCause == availability.FailsTargetCheck {
			r.toleratesTargetCheck = append(r.toleratesTargetCheck, peer.Server)
		}
	}
	outages, err := r.listOutages(ctx, state)
	return slices.DeleteFunc(outages, func(outage availability.Outage) bool {
		return slices.ContainsFunc(in.Peers, func(peer Peer) bool {
			return peer.Server == outage.Server && (peer.EarlierCause == outage.Cause || peer.IsSkipped && outage.Cause == availability.Down)
		})
	}), err
}

// inspectAdmitted finds out what a rollout must know about each server just before its replace.
func (r groupReader) inspectAdmitted(ctx context.Context, serverIDs []string, orderCheck string) (_ []AdmittedServer, err error) {
	var servers []cloud.Server
	var failingTargets map[string]string
	if r.Group.Key == "" || orderCheck != "" {
		servers, err = r.poller.servers.GetMany(ctx, serverIDs)
	}
	if err == nil && r.Group.Key == "" {
		failingTargets, err = r.findFailingTargets(ctx, servers)
	}
	if err != nil {
		return nil, err
	}
	return cloud.FlatMapParallel(serverIDs, func(id string) (_ []AdmittedServer, err error) {
		server, admitted := findServerByID(servers, id), AdmittedServer{Server: id}
		if server.State == cloud.Stopped && r.Group.Key == "" {
			admitted.EarlierCause = availability.Down
		} else if _, isFailing := failingTargets[id]; isFailing {
			admitted.EarlierCause = availability.FailsTargetCheck
		}
		admitted.IsOrderedLast, err = r.runOrderCheck(ctx, server, orderCheck)
		return []AdmittedServer{admitted}, err
	})
}

// runOrderCheck reports whether a server goes last. One whose guest gives no result does, because it may be the primary.
func (r groupReader) runOrderCheck(ctx context.Context, server cloud.Server, name string) (isOrderedLast bool, _ error) {
	if name == "" || server.IsDeleted() || server.State == cloud.Stopped {
		return false, nil
	}
	channel, err := r.activities.Clouds.GetChannel(ctx, r.Cloud)
	if err != nil {
		return false, err
	}
	command, err := r.activities.newCheckCommand(ctx, &api.HealthCheck{Name: name}, server.ID)
	if err != nil {
		return false, err
	}
	// Most servers fail this check by design, so its output is not logged.
	command.DivertOutput = func(string) string { return "" }
	if err = r.activities.runCheck(ctx, channel, command, server.ID); fault.CodeOf(err) == fault.NoChannel {
		return false, fault.Errorf(fault.Invalid, "order_by names the check %q, which server %s cannot run: %v; order by a tag instead", name, server.ID, err)
	}
	return fault.CodeOf(err) != fault.Failed, nil
}
