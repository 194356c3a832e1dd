package plan

import (
	"cmp"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
)

// lifecycleAction is a bit set of the actions on a server that cloud.LifecycleConstraints can prevent.
type lifecycleAction int

const (
	stopAction lifecycleAction = 1 << iota
	deleteAction
)

// CheckStoppable rejects a stop that the server's constraints prevent, or that would erase local disks without consent.
func CheckStoppable(o Observation, discardLocalDisks bool) error {
	return cmp.Or(checkPermitted(o, stopAction, "stopped"), checkErasure(o, stopAction, "stopping", discardLocalDisks))
}

// CheckDeletable is CheckStoppable for a delete.
func CheckDeletable(o Observation, discardLocalDisks bool) error {
	return cmp.Or(checkPermitted(o, deleteAction, "deleted"), checkErasure(o, deleteAction, "deleting", discardLocalDisks))
}

func checkPermitted(o Observation, action lifecycleAction, participle string) error {
	if f, exists := findConstraint(o, action, fault.Conflict); exists {
		return fault.Errorf(fault.Conflict, "server %s cannot be %s: %s", o.Server.ID, participle, DescribeFinding(f))
	}
	return nil
}

func checkErasure(o Observation, action lifecycleAction, gerund string, discardLocalDisks bool) error {
	if f, exists := findConstraint(o, action, fault.WouldLoseData); exists && !discardLocalDisks {
		return fault.Errorf(fault.WouldLoseData, "%s server %s %s", gerund, o.Server.ID, DescribeFinding(f))
	}
	return nil
}

// findConstraint returns the first of the server's findings that rejects the action with the given failure.
func findConstraint(o Observation, action lifecycleAction, failure fault.Code) (cloud.Finding, bool) {
	for _, f := range o.Constraints.Findings {
		if rule := getFindingRule(f.Code); rule.failure == failure && rule.prevents&action != 0 {
			return f, true
		}
	}
	return cloud.Finding{}, false
}

// ListStopFindings returns the findings whose warnings apply to a stop of the server.
func ListStopFindings(o Observation) (findings []cloud.Finding) {
	if o.Constraints.ReleasesCapacity {
		findings = append(findings, cloud.Finding{Code: capacityReleased, Resource: o.Server.ID, Zone: o.Server.Zone, ServerType: o.Server.Type})
	}
	if o.Properties.StopMayCutPower && o.NoChannel != "" {
		findings = append(findings, cloud.Finding{Code: stopMayCutPower, Resource: o.Server.ID})
	}
	return append(findings, o.Constraints.Findings...)
}
