package activities

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/apiclient"
	"github.com/berth/berth/internal/plan"
)

// PreflightInput has the checks of one plan.
type PreflightInput struct {
	Cloud string `json:"cloud"`
	plan.Preflight
	// Rollout identifies the rollout that the operation is a member of, if any.
	Rollout string `json:"rollout,omitempty"`
	// IsDryRun lets the driver reuse a check that has just passed.
	IsDryRun bool `json:"dry_run,omitempty"`
}

// RunPreflight fails with Denied for a missing permission or an unusable key, and with Conflict for an exhausted quota.
func (a *Activities) RunPreflight(ctx context.Context, in PreflightInput) error {
	return cmp.Or(a.checkCalls(ctx, in))
}

func (a *Activities) checkCalls(ctx context.Context, in PreflightInput) (permissionErr, quotaErr error) {
	checker, err := getDriver[cloud.PreflightChecker](ctx, a, Scope{Cloud: in.Cloud})
	if err != nil {
		return err, err
	}
	for index, call := range in.Calls {
		if call.Method == cloud.LaunchServer {
			spec, err := a.buildLaunchSpec(call.Server, *in.Launch)
			if err != nil {
				return err, err
			}
			in.Calls[index].Launch = &spec
		}
	}
	if in.IsDryRun {
		ctx = cloud.WithDryRun(ctx)
	}
	// A check that takes longer is inconclusive. It must end before the activity times out, which would fail the operation.
	ctx, cancel := context.WithTimeout(ctx, a.Timing.Call/2)
	defer cancel()
	var checks sync.WaitGroup
	checks.Go(func() { quotaErr = plan.CheckLimits(checker.CheckQuotas(ctx, in.Calls)) })
	checkPermissions := func() error { return plan.CheckPermissionFindings(checker.CheckPermissions(ctx, in.Calls)) }
	if in.Rollout == "" {
		permissionErr = checkPermissions()
	} else {
		permissionErr = a.passedChecks.runOnce(ctx, in.getCacheKey(), checkPermissions)
	}
	checks.Wait()
	return permissionErr, quotaErr
}

// getCacheKey is equal for the members of one rollout that call the same methods for the same kind of server.
func (in PreflightInput) getCacheKey() string {
	methods := cloud.MapSlice(in.Calls, func(call cloud.Call) cloud.Method { return call.Method })
	slices.Sort(methods)
	return fmt.Sprintf("%q %q %q", in.Rollout, in.Scope, slices.Compact(methods))
}

// checkCache remembers which checks have passed, so that a rollout does not spend its cloud's rate limit on repeating them.
type checkCache struct {
	inProgress singleflight.Group
	create     sync.Once
	passed     *apiclient.Cache[string, struct{}]
}

func (c *checkCache) runOnce(ctx context.Context, key string, check func() error) error {
	c.create.Do(func() { c.passed = apiclient.NewCache[string, struct{}]() })
	_, err, _ := c.inProgress.Do(key, func() (_ any, err error) {
		if c.passed.Contains(key) {
			return struct{}{}, nil
		}
		if err = check(); err == nil && ctx.Err() == nil {
			c.passed.Add(key, struct{}{})
		}
		return struct{}{}, err
	})
	return err
}
