package group

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/availability"
	"github.com/berth/berth/workflows/internal/call"
)

// Claimant is one run's claims on the members that it takes out of service, and its wait for their groups.
type Claimant struct {
	Reader *call.Reader
	// Query has no Group, since that differs between the run's groups.
	Query activities.GroupQuery
	// Deadline, if set, ends the wait before the first change.
	Deadline time.Time
	// OnWait is called with the description of a wait whenever that changes, and with "" at its end.
	OnWait func(description string)

	// groups are those in which the run has a claim.
	groups     []activities.GroupMembers
	claimCount int
	// blocked is the check that has last refused the run.
	blocked activities.GroupCheck
	wait    availability.Wait
}

// Request describes the claims that a plan needs.
type Request struct {
	Groups []activities.GroupMembers
	// Unavailable are the IDs of the run's servers that are out of service already.
	Unavailable []string
	// IsReserved means that ConfirmClaims is called before the outage.
	IsReserved bool
}

// TryClaim reports whether all the groups admit the run. Otherwise it keeps no claim, so that it blocks nobody while it waits.
func (c *Claimant) TryClaim(ctx workflow.Context, request Request) (isAdmitted bool, err error) {
	c.groups = request.Groups
	if isAdmitted, err = c.claimAndCheck(ctx, request, false); !isAdmitted {
		c.ReleaseClaims(ctx)
	}
	return isAdmitted, err
}

// ConfirmClaims checks the groups of reserved claims again, and waits until they admit the run.
func (c *Claimant) ConfirmClaims(ctx workflow.Context) error {
	c.ResetWait()
	c.Deadline = time.Time{}
	for {
		isAdmitted, err := c.claimAndCheck(ctx, Request{Groups: c.groups}, true)
		if isAdmitted {
			return nil
		}
		// Two runs that both waited with firm claims could block each other, although the group would admit one of them.
		c.signalClaims(ctx, func(members activities.GroupMembers) availability.Claim {
			return c.newClaim(ctx, members.Servers, true)
		})
		if err == nil {
			err = c.AwaitGroup(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func (c *Claimant) claimAndCheck(ctx workflow.Context, request Request, isRecheck bool) (isAdmitted bool, _ error) {
	for _, members := range request.Groups {
		c.Reader.Summary = "check " + members.Group.Title()
		// A claim that arrived after its own withdrawal would last until the run closes, so a cancellation does not interrupt it.
		ahead, err := c.Reader.Read(call.IgnoreCancel(ctx), activities.AddClaim, activities.ClaimInput{Group: members.Group, Claim: c.newClaim(ctx, members.Servers, request.IsReserved)})
		if err != nil {
			return false, err
		} else if !slices.ContainsFunc(members.Servers, func(id string) bool { return !slices.Contains(request.Unavailable, id) }) {
			continue
		}
		check := activities.GroupCheck{GroupQuery: c.Query, Expectations: c.Reader.GetExpectations(ctx), Servers: members.Servers, ClaimsAhead: ahead, IsRecheck: isRecheck}
		check.Group = members.Group
		result, err := c.Reader.AwaitResult(ctx, activities.CheckGroup, check)
		if err != nil {
			return false, err
		} else if len(result.Admitted) == 0 {
			c.blocked, c.blocked.ClaimsAhead = check, nil
			c.wait.UpdateBlockers(result.Blockers, workflow.Now(ctx))
			return false, nil
		}
	}
	return true, nil
}

// AwaitGroup waits until the group that has refused the run would admit it. The caller must then claim again.
func (c *Claimant) AwaitGroup(ctx workflow.Context) error {
	defer c.OnWait("")
	defer c.Reader.ShowWait("")()
	for check := c.blocked; ; {
		now, description := workflow.Now(ctx), check.Group.DescribeOutages(c.wait.Blockers)
		timeout := c.wait.ProgressAt.Add(c.Reader.Timing.Group).Sub(now)
		if !c.Deadline.IsZero() {
			timeout = min(timeout, c.Deadline.Sub(now))
		}
		if timeout <= 0 {
			return NewTimeoutError(now.Sub(c.wait.ProgressAt), description)
		}
		c.Reader.WaitingFor, c.Reader.Summary = description, "wait for "+check.Group.Title()
		c.OnWait(description)
		check.Expectations = c.Reader.GetExpectations(ctx)
		check.Watch = activities.GroupWatch{Blockers: c.wait.Blockers, Elapsed: now.Sub(c.wait.StartedAt), Timeout: timeout}
		result, err := c.Reader.AwaitResult(ctx, activities.CheckGroup, check)
		if c.wait.UpdateBlockers(result.Blockers, workflow.Now(ctx)); err != nil || len(result.Admitted) > 0 {
			return err
		}
	}
}

// ResetWait gives the next wait its whole timeout.
func (c *Claimant) ResetWait() { c.wait = availability.Wait{} }

// ReleaseClaims withdraws the run's claims, if it has any.
func (c *Claimant) ReleaseClaims(ctx workflow.Context) {
	c.signalClaims(ctx, func(activities.GroupMembers) availability.Claim { return c.newClaim(ctx, nil, false) })
	c.groups = nil
}

// signalClaims returns once the groups have the claims in their histories. It ignores a workflow that has closed, which has no claim to weaken.
func (c *Claimant) signalClaims(ctx workflow.Context, newClaim func(activities.GroupMembers) availability.Claim) {
	ctx = call.IgnoreCancel(ctx)
	for _, members := range c.groups {
		_ = workflow.SignalExternalWorkflow(ctx, members.Group.WorkflowID(), "", availability.ClaimSignal, newClaim(members)).Get(ctx, nil)
	}
}

func (c *Claimant) newClaim(ctx workflow.Context, serverIDs []string, isReserved bool) availability.Claim {
	execution := workflow.GetInfo(ctx).WorkflowExecution
	c.claimCount++
	return availability.Claim{Operation: execution.ID, RunID: execution.RunID, Number: c.claimCount, Servers: serverIDs, IsReserved: isReserved}
}

// NewTimeoutError returns the failure of a wait that has made no progress for duration. description names its blockers.
func NewTimeoutError(duration time.Duration, description string) error {
	return &api.Error{Type: api.Conflict, CauseType: api.TimedOut, Message: fmt.Sprintf(
		"after %s without progress, the operation still waits for %s. Bring those members back, or replace, fail over or destroy them, then send the request again",
		duration.Round(time.Second), description)}
}

// IsTimeout reports whether err is from NewTimeoutError, or is the failure of an operation that it has ended before any change.
func IsTimeout(err error) bool {
	failure, ok := errors.AsType[*api.Error](err)
	return ok && failure.Type == api.Conflict && failure.CauseType == api.TimedOut
}
