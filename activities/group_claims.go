package activities

import (
	"context"
	"errors"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/berth/berth/internal/availability"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/markdown"
)

// ClaimInput is a claim on members of Group.
type ClaimInput struct {
	Group availability.Group `json:"group"`
	Claim availability.Claim `json:"claim"`
}

// AddClaim sends a claim to its group's workflow, which it starts if need be, and returns the claims ahead of it.
func (*Activities) AddClaim(ctx context.Context, in ClaimInput) (availability.Claims, error) {
	// As for a mutex, the highest priority keeps the workflow's tasks from queueing behind a burst of operations.
	options := client.StartWorkflowOptions{
		ID: in.Group.WorkflowID(), TaskQueue: activity.GetInfo(ctx).TaskQueue, Priority: temporal.Priority{PriorityKey: 1},
		StaticSummary: markdown.Summary("The operations on " + in.Group.Title()),
	}
	_, err := activity.GetClient(ctx).SignalWithStartWorkflow(ctx, options.ID, availability.ClaimSignal, in.Claim, options, availability.WorkflowType, availability.Claims{})
	if err != nil {
		return nil, fault.Errorf(fault.Busy, "cannot signal workflow %s: %v", options.ID, err)
	}
	// Temporal responds to a query only once the workflow has handled every earlier signal.
	claims, err := queryClaims(ctx, in.Group)
	ahead, hasClaim := claims.ListAhead(in.Claim.RunID)
	if err == nil && !hasClaim {
		err = fault.Errorf(fault.Busy, "workflow %s has closed since it received the claim", options.ID)
	}
	return ahead, err
}

// queryClaims returns no claims for a group whose workflow is not open.
func queryClaims(ctx context.Context, group availability.Group) (claims availability.Claims, _ error) {
	response, err := activity.GetClient(ctx).QueryWorkflowWithOptions(ctx, &client.QueryWorkflowWithOptionsRequest{
		WorkflowID: group.WorkflowID(), QueryType: availability.ClaimsQuery, QueryRejectCondition: enumspb.QUERY_REJECT_CONDITION_NOT_OPEN,
	})
	if _, isNotFound := errors.AsType[*serviceerror.NotFound](err); isNotFound || err == nil && response.QueryRejected != nil {
		return nil, nil
	} else if err != nil {
		return nil, fault.Errorf(fault.Busy, "cannot query workflow %s: %v", group.WorkflowID(), err)
	}
	err = response.QueryResult.Get(&claims)
	return claims, err
}

// listOtherClaims returns the group's claims, without that of the activity's own run.
func (r groupReader) listOtherClaims(ctx context.Context) (availability.Claims, error) {
	claims, err := r.activities.groupReads.claims.getResult(ctx, r.Group.WorkflowID(), r.notBefore, func() (availability.Claims, error) {
		ctx, cancel := context.WithTimeout(ctx, r.activities.Timing.Call)
		defer cancel()
		return queryClaims(ctx, r.Group)
	})
	claims.Remove(activity.GetInfo(ctx).WorkflowExecution.RunID)
	return claims, err
}
