package ec2sim

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// balancerVersion is the value of the parameter Version that identifies a request to Elastic Load Balancing.
const balancerVersion = "2015-12-01"

// registrationReads are the actions of EC2 that the caller of RegisterTargets must be allowed too.
var registrationReads = []string{"DescribeInternetGateways", "DescribeSubnets", "DescribeVpcs"}

// TargetGroup holds the settings of a load balancer's target group, whose targets all use port 80.
type TargetGroup struct {
	ByAddress bool
	Drain     time.Duration
	// IPv6 and Secondary make a ByAddress group identify each member by its first IPv6 or secondary private address.
	IPv6, Secondary bool
	// Protocol is TCP unless it is set.
	Protocol string
	// BadImage, if set, makes servers with this image fail the group's health check.
	BadImage string
	// HasOnlyStandbys makes every member fail the health check, as a standby does by design.
	HasOnlyStandbys bool
	// VPC is the group's, if that is not the instances'.
	VPC string
}

type targetGroup struct {
	TargetGroup
	arn string
	// drained has, by server ID, the time at which deregistration completes. The time is zero for a registered server.
	drained map[string]time.Time
}

// AddTargetGroup returns the ARN of a new group with these members.
func (a *API) AddTargetGroup(settings TargetGroup, serverIDs ...string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	arn := fmt.Sprintf("arn:aws:elasticloadbalancing:%s:%s:targetgroup/group-%d/%016x", Region, accountID, len(a.groups), len(a.groups))
	g := &targetGroup{settings, arn, map[string]time.Time{}}
	for _, id := range serverIDs {
		g.drained[id] = time.Time{}
	}
	a.groups = append(a.groups, g)
	return arn
}

// ListGroupMembers returns the servers that a group sends new requests to.
func (a *API) ListGroupMembers(arn string) (serverIDs []string) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	g, _ := a.getGroup(arn)
	for id, drained := range g.drained {
		if drained.IsZero() {
			serverIDs = append(serverIDs, id)
		}
	}
	return serverIDs
}

func (a *API) getGroup(arn string) (*targetGroup, error) {
	if i := slices.IndexFunc(a.groups, func(g *targetGroup) bool { return g.arn == arn }); i >= 0 {
		return a.groups[i], nil
	}
	return nil, newError("TargetGroupNotFound", "'%s' does not exist.", arn)
}

// checkDrained records a violation if op is a stop, detach or reimage of a running server that is still registered
// in a group. A fence is exempt, because it must not wait for a drain.
func (a *API) checkDrained(op sim.Op, q query) {
	serverID := cmp.Or(q.Get("InstanceId"), q.Get("InstanceId.1"))
	if s, _ := a.Cloud.ConsistentView().GetServer(serverID); s.State != sim.Running || isFence(q) {
		return
	}
	for _, g := range a.groups {
		if drained, known := g.drained[serverID]; known && drained.IsZero() && (op == sim.OpStop || op == sim.OpDetach || op == sim.OpReimage) {
			a.Cloud.RecordViolation(sim.RequestsDropped, serverID)
		}
	}
}

// getRequestedTarget returns the request's group, and the server that it names, if any.
func (a *API) getRequestedTarget(q query) (*targetGroup, string, error) {
	g, err := a.getGroup(q.Get("TargetGroupArn"))
	if err == nil && g.ByAddress {
		return g, a.FindServerByPrivateIP(q.Get("Targets.member.1.Id")), nil
	}
	return g, q.Get("Targets.member.1.Id"), err
}

func (a *API) registerTarget(q query) (response, error) {
	g, id, err := a.getRequestedTarget(q)
	if s, _ := a.Cloud.ConsistentView().GetServer(id); err != nil || s.State != sim.Running {
		return nil, cmp.Or(err, newError("InvalidTarget", "The target is not in a running state."))
	}
	if !g.ByAddress && a.getVPC(id) != cmp.Or(g.VPC, defaultVPC) {
		return nil, newError("InvalidTarget", "The target is not in the target group's VPC.")
	}
	if strings.HasSuffix(g.Protocol, "QUIC") != q.Has("Targets.member.1.QuicServerId") {
		return nil, newError("ValidationError", "A QUIC server ID is required for QUIC and TCP_QUIC, and for those alone.")
	}
	g.drained[id] = time.Time{}
	return struct{}{}, nil
}

func (a *API) deregisterTarget(q query) (response, error) {
	g, id, err := a.getRequestedTarget(q)
	if err != nil {
		return nil, err
	}
	if drained, known := g.drained[id]; known && drained.IsZero() {
		g.drained[id] = time.Now().Add(g.Drain)
	}
	return struct{}{}, nil
}

func (a *API) describeGroups(query) (response, error) {
	type group struct {
		TargetGroupArn, TargetGroupName, TargetType, Protocol string
		VPC                                                   string `xml:"VpcId"`
	}
	return struct {
		Groups []group `xml:"TargetGroups>member"`
	}{cloud.MapSlice(a.groups, func(g *targetGroup) group {
		return group{g.arn, path.Base(path.Dir(g.arn)), selectString(g.ByAddress, "ip", "instance"), cmp.Or(g.Protocol, "TCP"), cmp.Or(g.VPC, defaultVPC)}
	})}, nil
}

func (g *targetGroup) getTargetID(serverID string) string {
	switch {
	case !g.ByAddress:
		return serverID
	case g.IPv6:
		return deriveIPv6Address(serverID, 0)
	case g.Secondary:
		return derivePrivateIP(serverID, 1)
	}
	return derivePrivateIP(serverID, 0)
}

type targetXML struct {
	ID     string `xml:"Target>Id"`
	Port   int    `xml:"Target>Port"`
	State  string `xml:"TargetHealth>State"`
	Reason string `xml:"TargetHealth>Reason,omitempty"`
}

func (a *API) describeTargets(q query) (response, error) {
	g, id, err := a.getRequestedTarget(q)
	if err != nil {
		return nil, err
	}
	ids := []string{id}
	if id == "" {
		ids = slices.Sorted(maps.Keys(g.drained))
	}
	return struct {
		Targets []targetXML `xml:"TargetHealthDescriptions>member"`
	}{cloud.MapSlice(ids, func(id string) targetXML {
		target := targetXML{ID: g.getTargetID(id), Port: 80, State: "healthy"}
		s, _ := a.Cloud.ConsistentView().GetServer(id)
		switch drained, known := g.drained[id]; {
		case time.Now().Before(drained):
			target.State, target.Reason = "draining", "Target.DeregistrationInProgress"
		case !known || !drained.IsZero():
			target.State, target.Reason = "unused", "Target.NotRegistered"
		case s.State == sim.Stopped && !g.ByAddress:
			target.State, target.Reason = "unused", "Target.InvalidState"
		case s.State != sim.Running || s.IsHung || s.Image == g.BadImage || g.HasOnlyStandbys:
			target.State, target.Reason = "unhealthy", "Target.FailedHealthChecks"
		}
		return target
	})}, nil
}

func isBalancerRequest(r *router.Request) bool { return r.Form.Get("Version") == balancerVersion }

// isEmptyTargetChange reports whether the request registers or deregisters no target, which tests only the caller's permission.
func isEmptyTargetChange(r *router.Request) bool {
	return actions[r.Form.Get("Action")].op == sim.OpTarget && !r.Form.Has("Targets.member.1.Id")
}
