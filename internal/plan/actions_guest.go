package plan

import (
	"encoding/json"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/guest"
)

// ReleaseVolumes has the guest stop its services and free the volumes, and returns its proof.
type ReleaseVolumes struct {
	Attachments []cloud.Attachment `json:"attachments,omitempty"`
	Request     guest.Request      `json:"request"`
	// BestEffort ignores a failure, because a later step stops the server.
	BestEffort bool `json:"best_effort,omitempty"`
	// OmitsNotes discards the guest's notes, because they concern a server that the plan deletes without a successor.
	OmitsNotes bool `json:"omits_notes,omitempty"`
}

// Kind implements Action.
func (ReleaseVolumes) Kind() Kind { return "release_volumes" }

// MountVolumes has the guest mount the volumes and start its services.
type MountVolumes struct {
	Attachments []cloud.Attachment `json:"attachments,omitempty"`
	Request     guest.Request      `json:"request"`
	// Save is that of a later step. It is begun while the guest works, so that the later step usually finds it done.
	Save *SaveMounts `json:"save,omitempty"`
	// InterruptsServices means that a service which is running stops until the volumes are mounted.
	InterruptsServices bool `json:"interrupts_services,omitempty"`
}

// Kind implements Action.
func (MountVolumes) Kind() Kind { return "mount_volumes" }

// ExpandFilesystems has the guest expand the filesystems of Request.Expansions, and returns their sizes.
type ExpandFilesystems struct {
	Attachments []cloud.Attachment `json:"attachments"`
	Request     guest.Request      `json:"request"`
}

// Kind implements Action.
func (ExpandFilesystems) Kind() Kind { return "expand_filesystems" }

// AwaitGuest waits until the guest has booted.
type AwaitGuest struct{}

// Kind implements Action.
func (AwaitGuest) Kind() Kind { return "await_guest" }

// PrepareGuest does on a new server what its mount would otherwise do during the outage. A failure is left for the mount to meet.
type PrepareGuest struct {
	Request guest.Request `json:"request,omitzero"`
}

// Kind implements Action.
func (PrepareGuest) Kind() Kind { return "prepare_guest" }

// RunHook runs a hook of the worker's configuration, or its undo command.
type RunHook struct {
	Name string `json:"name"`
	Undo bool   `json:"undo,omitempty"`
}

// Kind implements Action.
func (RunHook) Kind() Kind { return "run_hook" }

// RunFreezeHook runs a before_freeze hook, or its undo command unless that has run since. The server stays in service.
type RunFreezeHook struct{ RunHook }

// Kind implements Action.
func (RunFreezeHook) Kind() Kind { return "run_freeze_hook" }

// RunStartHook runs an after_start hook, or its undo command, with the IDs and addresses of both servers.
type RunStartHook struct {
	RunHook
	OldServer    string   `json:"old_server"`
	NewServer    string   `json:"new_server"`
	OldAddresses []string `json:"old_addresses,omitempty"`
	// HasFallback means that a later compensation repeats this undo on the old server, if it fails.
	HasFallback bool `json:"has_fallback,omitempty"`
	// IsFallback marks that compensation. It does nothing unless the hook may have run, and has not been undone.
	IsFallback bool `json:"is_fallback,omitempty"`
}

// Kind implements Action.
func (RunStartHook) Kind() Kind { return "run_start_hook" }

// AwaitHealth waits until a check passes with the mounts in place.
type AwaitHealth struct {
	Check  *api.HealthCheck `json:"check"`
	Mounts []string         `json:"mounts,omitempty"`
}

// Kind implements Action.
func (AwaitHealth) Kind() Kind { return "await_health" }

// RemoveFacts returns a copy of the plan without the facts of its guests. They change with every new
// container or loop device and never decide what a step does, so a comparison of plans must ignore them.
func (p Plan) RemoveFacts() Plan {
	p.Steps = cloud.MapSlice(p.Steps, removeStepFacts)
	return p
}

func removeStepFacts(step Step) Step {
	switch step.Kind {
	case ReleaseVolumes{}.Kind():
		step.Arguments = editArguments(step.Arguments, func(action *ReleaseVolumes) { action.Request.Facts = "" })
	case MountVolumes{}.Kind():
		step.Arguments = editArguments(step.Arguments, func(action *MountVolumes) { action.Request.Facts = "" })
	case ExpandFilesystems{}.Kind():
		step.Arguments = editArguments(step.Arguments, func(action *ExpandFilesystems) { action.Request.Facts = "" })
	case SnapshotSet{}.Kind():
		step.Arguments = editArguments(step.Arguments, func(action *SnapshotSet) { action.Freeze = addFacts(action.Freeze, &guest.Response{}) })
	}
	step.Compensations = cloud.MapSlice(step.Compensations, removeStepFacts)
	return step
}

// editArguments returns the arguments unchanged if they do not decode.
func editArguments[A Action](arguments json.RawMessage, edit func(*A)) json.RawMessage {
	var action A
	if json.Unmarshal(arguments, &action) != nil {
		return arguments
	}
	edit(&action)
	edited, _ := json.Marshal(action) // Actions are plain data, which always encodes.
	return edited
}

// addFacts returns a copy of request with the facts of an inspection, which spare the guest a round trip. Either may be nil.
func addFacts(request *guest.Request, inspection *guest.Response) *guest.Request {
	if request == nil || inspection == nil {
		return request
	}
	withFacts := *request
	withFacts.Facts = inspection.Facts
	return &withFacts
}
