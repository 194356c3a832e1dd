package upgrade

import (
	"cmp"
	"encoding/json"
	"path"

	historypb "go.temporal.io/api/history/v1"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plan"
)

// format1Traits are the flags of format 1 that are now facts about a resource.
type format1Traits struct {
	SnapshotsPinVolumes bool `json:"snapshots_pin_volumes"`
	DeleteLeavesRoot    bool `json:"delete_leaves_root"`
}

// format1Sentences are the parts of an observation that format 1 stored as text, and that are now findings.
// The text about a delete is not needed, because it could only have made format 1 reject the request.
type format1Sentences struct {
	Safeguards struct {
		NoStop       string   `json:"no_stop"`
		StopErases   string   `json:"stop_erases"`
		StopWarnings []string `json:"stop_warnings"`
	} `json:"safeguards"`
	Attach struct {
		NeedsStop string `json:"needs_stop"`
	} `json:"attach"`
	Launch struct {
		Warnings []string `json:"warnings"`
	} `json:"launch"`
	Target *format1Sentences `json:"target"`
}

// addFindings adds a finding for each sentence to observed.
func (s format1Sentences) addFindings(observed plan.Observed) {
	toWarning := func(text string) cloud.Finding { return cloud.Finding{Code: plan.Format1Warning, Reason: text} }
	findings := cloud.MapSlice(s.Safeguards.StopWarnings, toWarning)
	if s.Safeguards.NoStop != "" {
		findings = append(findings, cloud.Finding{Code: cloud.StopUnsupported, Reason: s.Safeguards.NoStop})
	}
	if s.Safeguards.StopErases != "" {
		findings = append(findings, cloud.Finding{Code: cloud.LocalDisksErasedOnStop, Feature: s.Safeguards.StopErases})
	}
	observed.ListObservations()[0].Constraints.Findings = findings
	switch o := observed.(type) {
	case *plan.AttachObservation:
		if s.Attach.NeedsStop != "" {
			o.Preview.AddFindings(cloud.Finding{Code: cloud.AttachNeedsStop, Reason: s.Attach.NeedsStop})
		}
	case *plan.MoveObservation:
		if s.Target != nil {
			s.Target.addFindings(&o.Target)
		}
	case *plan.ReplaceObservation:
		o.Preview.Findings = cloud.MapSlice(s.Launch.Warnings, toWarning)
	}
}

// convertObservation decodes a reading into observed, which is today's observation of its operation.
func convertObservation(source reading, observed plan.Observed, driver cloud.Driver) error {
	var old struct {
		Traits format1Traits
		format1Sentences
	}
	if err := cmp.Or(json.Unmarshal(source.observation, observed), json.Unmarshal(source.observation, &old)); err != nil {
		return fault.Errorf(fault.Invalid, "the state in its history cannot be decoded: %v", err)
	}
	old.addFindings(observed)
	for _, side := range observed.ListObservations() {
		side.Properties, side.Capabilities = driver.Properties(), cloud.GetCapabilities(driver)
		side.RestartPending = source.isRestartPending && side.Server.State == cloud.Stopped && len(observed.ListObservations()) == 1
		for index := range side.Server.Attachments {
			attachment := &side.Server.Attachments[index]
			attachment.NeedsSeparateDelete = attachment.Root && old.Traits.DeleteLeavesRoot
		}
	}
	for _, response := range source.guests {
		plan.SetGuestResponse(observed, response.server, response.reply, response.noChannel)
	}
	if replace, ok := observed.(*plan.ReplaceObservation); ok {
		convertLaunchPreview(&replace.Preview, old.Traits)
	}
	return nil
}

func convertLaunchPreview(preview *cloud.LaunchPreview, traits format1Traits) {
	preview.SnapshotPinsRoot = traits.SnapshotsPinVolumes
	// Format 1 needed one tag fewer, and an upgrade must not reject what it has begun.
	preview.FreeTagCount++
	for index, membership := range preview.Memberships {
		// Its only groups were AWS's, whose ARNs end in "/NAME/ID".
		preview.Memberships[index].Name = "the target group " + path.Base(path.Dir(membership.Group))
	}
}

// newOperation returns an empty request and observation for the run, and a function that plans from them.
func newOperation(started *historypb.WorkflowExecutionStartedEventAttributes) (api.Request, plan.Observed, func() (plan.Plan, error)) {
	origin := plan.Origin{Operation: started.GetWorkflowId(), Token: started.GetOriginalExecutionRunId()}
	switch started.GetWorkflowType().GetName() {
	case api.AttachWorkflow:
		return bindPlanner(plan.ForAttach, &api.AttachRequest{}, &plan.AttachObservation{}, origin)
	case api.DetachWorkflow:
		return bindPlanner(plan.ForDetach, &api.DetachRequest{}, &plan.Observation{}, origin)
	case api.MoveWorkflow:
		return bindPlanner(plan.ForMove, &api.MoveRequest{}, &plan.MoveObservation{}, origin)
	case api.DestroyWorkflow:
		return bindPlanner(plan.ForDestroy, &api.DestroyRequest{}, &plan.DestroyObservation{}, origin)
	}
	return bindPlanner(plan.ForReplace, &api.ReplaceInstanceRequest{}, &plan.ReplaceObservation{}, origin)
}

func bindPlanner[Request api.Request, Observed plan.Observed](
	decide func(Request, Observed, plan.Origin) (plan.Plan, error), request Request, observed Observed, origin plan.Origin,
) (api.Request, plan.Observed, func() (plan.Plan, error)) {
	return request, observed, func() (plan.Plan, error) { return decide(request, observed, origin) }
}
