package plan

import "github.com/berth/berth/internal/cloud"

// BeginFence sends the cloud's most forceful stop, and does not wait for it.
type BeginFence struct{}

// Kind implements Action.
func (BeginFence) Kind() Kind { return "begin_fence" }

// AwaitFence waits until the cloud reports Server as stopped. Its step has no server, because
// the steps of a deleted server are skipped, and a delete is no proof that a guest has stopped writing.
type AwaitFence struct {
	Server string `json:"server"`
}

// Kind implements Action.
func (AwaitFence) Kind() Kind { return "await_fence" }

// AwaitLaunch waits until NewServer runs, after a LaunchServer with NoWait and the same fields.
type AwaitLaunch struct {
	Source       string `json:"source"`
	Token        string `json:"token"`
	MayBeStopped bool   `json:"may_be_stopped,omitempty"`
}

// Kind implements Action.
func (AwaitLaunch) Kind() Kind { return "await_launch" }

// TransferVolumes detaches Attachments from a fenced server, and creates Placements on the step's server.
type TransferVolumes struct {
	From        string             `json:"from"`
	Attachments []cloud.Attachment `json:"attachments"`
	Placements  []Placement        `json:"placements,omitempty"`
	// AwaitsGuest means that a later step needs the guest, whose boot can be awaited meanwhile.
	AwaitsGuest bool `json:"awaits_guest,omitempty"`
}

// Kind implements Action.
func (TransferVolumes) Kind() Kind { return "transfer_volumes" }
