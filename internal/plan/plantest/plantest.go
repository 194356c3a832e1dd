// Package plantest evaluates a driver's facts as the planner does, so that a driver's test asserts
// on the failure type and the message that a user gets, and notices a missing parameter.
package plantest

import (
	"cmp"
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/cloud/cloudtest"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

// Evaluator is for cloudtest.Harness.
var Evaluator = cloudtest.Evaluator{
	EvaluateLaunch: EvaluateLaunch, EvaluateAttach: EvaluateAttach, EvaluateFindings: evaluateFindings, EvaluateLifecycle: EvaluateLifecycle,
}

// EvaluateLaunch takes the results of PreviewLaunch or PreviewRoot, and returns the driver's error or else the planner's rejection.
func EvaluateLaunch(preview cloud.LaunchPreview, err error) (cloud.LaunchPreview, error) {
	return preview, cmp.Or(err, plan.CheckLaunchPreview(preview))
}

// EvaluateAttach calls PreviewAttach, and returns the driver's error or else the planner's rejection.
func EvaluateAttach(ctx context.Context, driver cloud.Driver, server cloud.Server, candidates []cloud.Candidate) (cloud.AttachPreview, error) {
	preview, err := driver.PreviewAttach(ctx, server, candidates)
	return preview, cmp.Or(err, plan.CheckAttachPreview(server, candidates, preview))
}

// evaluateFindings returns the driver's error or else the planner's rejection.
func evaluateFindings(findings []cloud.Finding, err error) error {
	return cmp.Or(err, plan.CheckFindings(findings))
}

// EvaluateLifecycle calls GetLifecycleConstraints, which must succeed.
func EvaluateLifecycle(t *testing.T, driver cloud.Driver, server cloud.Server) cloudtest.Lifecycle {
	t.Helper()
	constraints, err := driver.GetLifecycleConstraints(t.Context(), server)
	require.NoError(t, err)
	o := plan.Observation{Server: server, Constraints: constraints}
	getMessage := func(err error, code fault.Code) string {
		if fault.CodeOf(err) != code {
			return ""
		}
		return err.Error()
	}
	return cloudtest.Lifecycle{
		Protected: constraints.Protected, StopWarnings: plan.ListWarnings(plan.ListStopFindings(o)),
		NoStop: getMessage(plan.CheckStoppable(o, true), fault.Conflict), NoDelete: getMessage(plan.CheckDeletable(o, true), fault.Conflict),
		StopErases:   getMessage(plan.CheckStoppable(o, false), fault.WouldLoseData),
		DeleteErases: getMessage(plan.CheckDeletable(o, false), fault.WouldLoseData),
	}
}
