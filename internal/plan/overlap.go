package plan

import (
	"encoding/json"
	"slices"
)

// overlapAttaches lets each of several volumes go on to its new server as soon as it is detached, if the attach directly follows the detach.
// The attaches then begin during the detach step, so their compensations move to that step, and keep their position in the rollback.
func (b *builder) overlapAttaches() {
	steps := b.plan.Steps
	index := slices.IndexFunc(steps, func(step Step) bool { return step.Kind == AttachVolumes{}.Kind() })
	if index < 1 || steps[index-1].Kind != (DetachVolumes{}).Kind() || len(steps[index].CopiedVolumes) > 0 {
		return
	}
	detach, attach := &steps[index-1], &steps[index]
	var action AttachVolumes
	if json.Unmarshal(attach.Arguments, &action) != nil || len(action.Placements) < 2 {
		return
	}
	detach.Arguments = editArguments(detach.Arguments, func(edited *DetachVolumes) {
		edited.Next = &EarlyAttaches{Server: attach.Server, Placements: action.Placements}
	})
	for index := range attach.Compensations {
		attach.Compensations[index].OnlyAfterAttach = true
	}
	detach.Compensations, attach.Compensations = slices.Concat(attach.Compensations, detach.Compensations), nil
}
