// Package plan turns a request and the observed state into a Plan or a validation error.
// It is pure: it has no access to a cloud, a guest, a clock or Temporal.
//
// Each operation has a file that reads as its procedure, and a replace has one for each strategy.
// The finding_*.go files decide whether each finding of a driver is a rejection, a loss or a warning, and word it.
package plan

import (
	"encoding/json"

	"github.com/berth/berth/internal/cloud"
)

// Plan is all that an operation will do. A dry run prints it, an approver signs it,
// progress shows it and the saga executes it. It is recorded in the workflow's history.
type Plan struct {
	Steps []Step `json:"steps,omitempty"`
	// CommitIndex is the index of the first step that cannot be compensated.
	// Once all the steps before it have succeeded, the operation only goes forward.
	CommitIndex int `json:"commit_index"`
	// Resumed means that an earlier operation may have applied any step, so a rollback compensates them all.
	Resumed bool `json:"resumed,omitempty"`
	// StoppableServers are the servers that the request allows to be stopped, in a rollback too.
	StoppableServers []string `json:"stoppable_servers,omitempty"`
	// Successor is the ID of NewServer, if an earlier operation has launched it.
	Successor string `json:"successor,omitempty"`
	// Copies are those that an earlier operation has created, and that this plan goes on with.
	Copies []VolumeCopy `json:"copies,omitempty"`
	// Record refers to the record of an earlier operation that this plan continues. Each change checks it until a step writes a new record.
	Record *RecordRef `json:"record,omitempty"`
	// Destination is the server that gets the volumes. If someone deletes the server that has the record, the operation cannot roll back, and continues to Destination.
	Destination string `json:"heir,omitempty"`
	// Baselines are what a rollback restores.
	Baselines []Baseline `json:"baselines,omitempty"`
	// SharesStop means that the operation can use a stop that an earlier holder of the server's lock has made.
	SharesStop bool `json:"shares_stop,omitempty"`
	// IsFailover means that the plan fences a dead server, and so waits for no group.
	IsFailover bool `json:"failover,omitempty"`
	// Digest is a hash that includes the content of the request's files, so that an approval is void if a file changes.
	Digest    string    `json:"digest,omitempty"`
	Warnings  []string  `json:"warnings,omitempty"`
	Result    Result    `json:"result"`
	Preflight Preflight `json:"preflight,omitzero"`
	// Names are set by ApplyNames, after the plan has been recorded.
	Names Names `json:"-"`
	// GuestQuery, if set, makes this a draft with no steps: the planner must run again with the response.
	GuestQuery *GuestQuery `json:"guest_query,omitempty"`
}

// Titles returns the titles of the steps.
func (p Plan) Titles() []string {
	return cloud.MapSlice(p.Steps, func(step Step) string { return step.Title })
}

// NewServer is the placeholder for the ID of the server that a LaunchServer step returns.
const NewServer = "the new server"

// Kind names a type of Action. Kinds are stored in histories, and label metrics.
type Kind string

// Action is the arguments of one kind of step. Every action is safe to repeat from any point.
type Action interface{ Kind() Kind }

// Step is one action on one server.
type Step struct {
	Kind  Kind   `json:"kind"`
	Title string `json:"title"`
	// Server is an ID or NewServer.
	Server string `json:"server,omitempty"`
	// Arguments is the JSON of the Action of this Kind.
	Arguments json.RawMessage `json:"arguments"`
	// CopiedVolumes are the volumes whose ID in Arguments stands for that of their copy, which the plan cannot know.
	CopiedVolumes []string `json:"copied_volumes,omitempty"`
	// CommitsIfApplied marks the last step before the commit point as one that cannot be compensated. The operation is committed unless it has changed nothing.
	CommitsIfApplied bool `json:"commits_if_applied,omitempty"`
	// Survivor, if set, is a precondition of each change that the step makes.
	Survivor *Survivor `json:"survivor,omitempty"`
	// Compensations run in order if the operation rolls back after this step has begun.
	Compensations []Step `json:"compensations,omitempty"`
	// OnlyIfApplied, on a compensation, skips it unless its step may have changed something in this run.
	OnlyIfApplied bool `json:"only_if_applied,omitempty"`
	// OnlyAfterAttach, on a compensation, skips it unless the operation may have begun an attach.
	OnlyAfterAttach bool `json:"only_after_attach,omitempty"`
	// IsNonBlocking, on a compensation, lets the later ones run while it keeps failing.
	IsNonBlocking bool `json:"non_blocking,omitempty"`
	// RunsLast, on a compensation, holds it back until every earlier one has succeeded.
	RunsLast bool `json:"runs_last,omitempty"`

	requires cloud.Capabilities
	calls    []cloud.Call
}

// Result is what the operation reports if it succeeds, as far as that is known beforehand.
type Result struct {
	Server         string         `json:"server,omitempty"`
	PreviousServer string         `json:"previous_server,omitempty"`
	Volumes        []VolumeResult `json:"volumes,omitempty"`
}

// VolumeResult is a volume in a Result.
type VolumeResult struct {
	ID     string `json:"id"`
	Device string `json:"device,omitempty"`
	Mount  string `json:"mount,omitempty"`
	// IsCopied means that the result is about the copy that replaces the volume.
	IsCopied bool `json:"copied,omitempty"`
	// Settings are set by the operations that change them.
	Settings cloud.VolumeSettings `json:"settings,omitzero"`
}

// Origin identifies the operation that a plan is for.
type Origin struct {
	// Operation is the workflow ID.
	Operation string
	// Token is unique to the operation. A Temporal reset keeps it, so that the new run finds the server that the old run launched.
	Token string
}
