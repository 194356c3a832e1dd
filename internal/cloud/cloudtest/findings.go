package cloudtest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// Evaluator decides which of a driver's findings are rejections. That is the planner's policy, and the planner is
// a layer above the drivers, so the harness supplies it. Each function returns the driver's error, or else the rejection.
type Evaluator struct {
	// EvaluateLaunch takes the results of PreviewLaunch or PreviewRoot.
	EvaluateLaunch func(cloud.LaunchPreview, error) (cloud.LaunchPreview, error)
	// EvaluateAttach calls PreviewAttach.
	EvaluateAttach func(context.Context, cloud.Driver, cloud.Server, []cloud.Candidate) (cloud.AttachPreview, error)
	// EvaluateFindings takes the results of PreviewDeleteVolume.
	EvaluateFindings func([]cloud.Finding, error) error
	// EvaluateLifecycle calls GetLifecycleConstraints, and fails the test on an error.
	EvaluateLifecycle func(*testing.T, cloud.Driver, cloud.Server) Lifecycle
}

var errPreviewRejected = fault.Errorf(fault.Invalid, "the validator rejects the preview")

// newRejectingValidator returns a validator that checks that it gets the preview of the image, and rejects it.
func newRejectingValidator(t *testing.T, expectedImage string) cloud.PreviewValidator {
	return func(preview cloud.LaunchPreview) error {
		assert.Equal(t, expectedImage, preview.Image)
		return errPreviewRejected
	}
}

// Lifecycle has the messages that a server's constraints lead to. Each is empty if it does not apply.
type Lifecycle struct {
	Protected bool
	// NoStop and NoDelete reject the action whatever the request says.
	NoStop, NoDelete string
	// StopErases and DeleteErases reject it unless the request has discard_local_disks.
	StopErases, DeleteErases string
	StopWarnings             []string
}
