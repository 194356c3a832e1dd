// Package hostkeys stores in Temporal the SSH host keys that a cloud has published for its servers.
// Each server has one idle workflow. It stays open while the server exists, so the namespace's
// retention does not apply, and its keys are in its memo, which can be read without a worker.
package hostkeys

import (
	"slices"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
)

// WorkflowType is the name that Run is registered under.
const WorkflowType = "HostKeys"

const (
	addKeySignal     = "add-key"
	fingerprintsMemo = "fingerprints"
	// maxKeyCount is ample, because a server needs one key for each root disk that it may return to.
	maxKeyCount   = 8
	checkInterval = 24 * time.Hour
	// maxAbsentCount is above 1 because one read of a cloud may be stale.
	maxAbsentCount = 2
	// maxUnconfirmedCount ends the workflow of a server whose cloud can no longer be read.
	maxUnconfirmedCount = 90
	maxHistoryLength    = 500
)

// Server identifies a server to a worker.
type Server struct {
	// Cloud is a name from the worker's configuration.
	Cloud string `json:"cloud"`
	ID    string `json:"id"`
}

// State is the input of a run.
type State struct {
	Server Server `json:"server"`
	// Fingerprints are ordered from the least to the most recently added.
	Fingerprints []string `json:"fingerprints"`
	// AbsentCount and UnconfirmedCount count the checks since the server was last known
	// to exist: those that found it deleted, and all of them.
	AbsentCount      int `json:"absent_count,omitempty"`
	UnconfirmedCount int `json:"unconfirmed_count,omitempty"`
}

// addKeyRequest is the payload of addKeySignal.
type addKeyRequest struct {
	Server      Server `json:"server"`
	Fingerprint string `json:"fingerprint"`
}

// Run holds the keys of one server until the server has been deleted.
func Run(ctx workflow.Context, state State) error {
	requests := workflow.GetSignalChannel(ctx, addKeySignal)
	timer := workflow.NewTimer(ctx, checkInterval)
	for {
		var request addKeyRequest
		switch {
		case requests.ReceiveAsync(&request):
			state = state.addKey(request)
			if err := workflow.UpsertMemo(ctx, map[string]any{fingerprintsMemo: state.Fingerprints}); err != nil {
				return err
			}
		case ctx.Err() != nil:
			return ctx.Err()
		case state.AbsentCount >= maxAbsentCount || state.UnconfirmedCount >= maxUnconfirmedCount:
			return nil
		case workflow.GetInfo(ctx).GetCurrentHistoryLength() > maxHistoryLength:
			// The next run inherits the memo.
			return workflow.NewContinueAsNewError(ctx, WorkflowType, state)
		case timer.IsReady():
			state.checkServer(ctx)
			timer = workflow.NewTimer(ctx, checkInterval)
		default:
			// The only error is a cancellation, which the next iteration handles.
			_ = workflow.Await(ctx, func() bool { return requests.Len() > 0 || timer.IsReady() })
		}
	}
}

// addKey resets the counts too, since a worker has just connected to the server.
func (s State) addKey(request addKeyRequest) State {
	fingerprints := slices.DeleteFunc(s.Fingerprints, func(fingerprint string) bool { return fingerprint == request.Fingerprint })
	fingerprints = append(fingerprints, request.Fingerprint)
	return State{Server: request.Server, Fingerprints: fingerprints[max(0, len(fingerprints)-maxKeyCount):]}
}

func (s *State) checkServer(ctx workflow.Context) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: time.Minute,
		RetryPolicy:         &temporal.RetryPolicy{InitialInterval: time.Minute, MaximumAttempts: 3},
	})
	var checker *Checker
	var exists bool
	err := workflow.ExecuteActivity(ctx, checker.CheckHostExists, s.Server).Get(ctx, &exists)
	s.UnconfirmedCount++
	switch {
	case err != nil:
		workflow.GetLogger(ctx).Warn("could not check whether the server exists", "server", s.Server.ID, "error", err)
	case exists:
		s.AbsentCount, s.UnconfirmedCount = 0, 0
	default:
		s.AbsentCount++
	}
}
