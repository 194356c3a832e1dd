package upgrade

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	enumspb "go.temporal.io/api/enums/v1"
	failurepb "go.temporal.io/api/failure/v1"
	historypb "go.temporal.io/api/history/v1"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
	"github.com/berth/berth/workflows/mutex"
	"github.com/berth/berth/workflows/steps"
)

// history is what the events of a format 1 run show of its state.
type history struct {
	// latest is the state that the run last read, and planned what its shown or executed plan rested on.
	latest, planned reading
	// begunSteps has the first call of each step and compensation since the run's first change.
	begunSteps []call
	stepTitle  string
	calls      map[int64]call

	// failure is set while the current step has failed, and lastFailure is the latest of any step.
	failure, lastFailure *fault.Error
	isCanceled, isPaused bool
	// hasReleasedLocks means that all steps or compensations have ended, and at most a restart is left.
	hasReleasedLocks bool
	// hadFailedAtRelease is needed because a cancellation after the release comes too late to count.
	hadFailedAtRelease bool
	// hasLostLock means that the next release is only to acquire the locks again, and isReacquiring that it has begun.
	// Parallel calls of the same step can come between the two.
	hasLostLock, isReacquiring bool
	// hasUnknownOutcome means that some change got no response.
	hasUnknownOutcome bool
	// restarts maps the ticket of each pending restart to its server, which is "" for the one that the request names.
	restarts map[int]string
	outputs  steps.Outputs
}

// reading is an observation in format 1's JSON, with the responses of the guests.
type reading struct {
	observation json.RawMessage
	guests      []guestResponse
	// isRestartPending means that the run shared the stop of another operation at that time.
	isRestartPending bool
}

type guestResponse struct {
	server, noChannel string
	reply             guest.Response
}

// call is an activity that is scheduled.
type call struct {
	activity string
	// attempt is the activity's ID, if it is a change.
	attempt string
	input   struct{ Server, Volume, Snapshot string }
	isLocal bool
	// title is that of the call's step, and rollbackCause any reason that the run had to roll back when that step began.
	title         string
	rollbackCause *fault.Error
}

// canceled is the cause of a rollback that a cancellation or an abort has begun.
var canceled = fault.New(fault.Failed, "the operation was cancelled")

func readEvents(events []*historypb.HistoryEvent) *history {
	h := &history{calls: map[int64]call{}, restarts: map[int]string{}}
	for _, event := range events {
		switch event.GetEventType() {
		case enumspb.EVENT_TYPE_MARKER_RECORDED:
			h.addLocalActivity(event.GetMarkerRecordedEventAttributes())
		case enumspb.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED:
			h.addCall(event)
		case enumspb.EVENT_TYPE_ACTIVITY_TASK_COMPLETED:
			h.addResult(event.GetActivityTaskCompletedEventAttributes())
		case enumspb.EVENT_TYPE_ACTIVITY_TASK_FAILED:
			failed := event.GetActivityTaskFailedEventAttributes()
			h.addFailure(h.takeCall(failed.GetScheduledEventId()), failed.GetFailure())
		case enumspb.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT:
			timedOut := event.GetActivityTaskTimedOutEventAttributes()
			h.addFailure(h.takeCall(timedOut.GetScheduledEventId()), timedOut.GetFailure())
		case enumspb.EVENT_TYPE_WORKFLOW_PROPERTIES_MODIFIED:
			var subject api.Subject
			_ = json.Unmarshal(event.GetWorkflowPropertiesModifiedEventAttributes().GetUpsertedMemo().GetFields()[api.SubjectMemo].GetData(), &subject)
			h.setPaused(subject.Paused)
		case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED:
			h.isCanceled = true
		case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
			h.addReceivedSignal(event.GetWorkflowExecutionSignaledEventAttributes())
		case enumspb.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED:
			h.addSentSignal(event.GetSignalExternalWorkflowExecutionInitiatedEventAttributes())
		}
	}
	return h
}

func (h *history) hasBegun() bool { return len(h.begunSteps) > 0 }

// getRollbackCause returns why the run is about to roll back, unless it has passed its commit point.
// It can miss a cause, because some failures arise in workflow code and leave no event.
func (h *history) getRollbackCause() *fault.Error {
	switch {
	case h.failure != nil && (!h.isPaused || h.isCanceled || h.hasReleasedLocks):
		return h.failure
	case h.isCanceled:
		return canceled
	}
	return nil
}

// isAboutToPause reports whether the history ends between a failure and the pause that it causes.
func (h *history) isAboutToPause(request api.Request) bool {
	if h.failure == nil || h.isCanceled || h.hasReleasedLocks {
		return false
	}
	replace, _ := request.(*api.ReplaceInstanceRequest)
	return h.failure.Code == fault.TimedOut || h.failure.Code == fault.Mismatch || replace.GetOnFailure() == api.OnFailurePause
}

func (h *history) addLocalActivity(marker *historypb.MarkerRecordedEventAttributes) {
	name := decodePayloads[struct{ ActivityType string }](marker.GetDetails()["data"]).ActivityType
	switch {
	case marker.GetFailure() != nil && name != "Enqueue" && name != "Status":
		h.addFailure(call{activity: name, isLocal: true}, marker.GetFailure())
	case strings.HasPrefix(name, "Inspect"):
		h.latest = reading{observation: decodePayloads[json.RawMessage](marker.GetDetails()["result"]), isRestartPending: len(h.restarts) > 0}
	}
}

func (h *history) addCall(event *historypb.HistoryEvent) {
	scheduled := event.GetActivityTaskScheduledEventAttributes()
	c := call{activity: scheduled.GetActivityType().GetName()}
	c.input = decodePayloads[struct{ Server, Volume, Snapshot string }](scheduled.GetInput())
	if strings.HasPrefix(scheduled.GetActivityId(), "change-") {
		c.attempt = scheduled.GetActivityId()
	}
	h.calls[event.GetEventId()] = c
	// These belong to no step.
	if slices.Contains([]string{"AwaitCalm", "AwaitBoot", "InspectGuest", "HoldPlace"}, c.activity) {
		return
	}
	// Each activity's summary is the title of its step, so a new summary is a new step.
	_ = json.Unmarshal(event.GetUserMetadata().GetSummary().GetData(), &c.title)
	c.title = strings.Trim(c.title, "`")
	isNewStep := c.title != h.stepTitle
	if isNewStep {
		c.rollbackCause = h.getRollbackCause()
		h.stepTitle, h.failure = c.title, nil
	} else if h.failure != nil && slices.Contains([]fault.Code{fault.DeviceTaken, fault.NeedsStop, fault.TimedOut}, h.failure.Code) {
		// The step itself recovers from these, with another device name or a stop.
		h.failure = nil
	}
	h.hasReleasedLocks, h.hasLostLock, h.isReacquiring = false, h.hasLostLock && !h.isReacquiring, false
	switch {
	case !h.hasBegun() && c.attempt != "":
		h.planned, h.begunSteps = h.latest, []call{c}
	case h.hasBegun() && isNewStep:
		h.begunSteps = append(h.begunSteps, c)
	}
}

func (h *history) takeCall(scheduledEventID int64) call {
	defer delete(h.calls, scheduledEventID)
	return h.calls[scheduledEventID]
}

func (h *history) addResult(completed *historypb.ActivityTaskCompletedEventAttributes) {
	c, id := h.takeCall(completed.GetScheduledEventId()), decodePayloads[string](completed.GetResult())
	switch c.activity {
	case "InspectGuest":
		h.latest.guests = append(h.latest.guests, guestResponse{server: c.input.Server, reply: decodePayloads[guest.Response](completed.GetResult())})
	case "Launch":
		h.outputs.NewServer = id
	case "MakeRoot":
		h.outputs.NewRoot = id
	case "Snapshot":
		h.outputs.SetSnapshot(c.input.Volume, id)
	case "AwaitAttached":
		h.outputs.SetDevice(c.input.Server, c.input.Volume, id)
	}
}

func (h *history) addFailure(c call, failure *failurepb.Failure) {
	code := fault.Code(failure.GetApplicationFailureInfo().GetType())
	if code == "" || code == "Interrupted" {
		code = fault.Unavailable
	}
	h.lastFailure = fault.New(code, "could not "+cmp.Or(h.stepTitle, "read the state")+": "+failure.GetMessage())
	h.hasUnknownOutcome = h.hasUnknownOutcome || c.attempt != "" && code == fault.Unavailable
	switch {
	case c.activity == "InspectGuest" && code == fault.NoChannel:
		h.latest.guests = append(h.latest.guests, guestResponse{server: c.input.Server, noChannel: failure.GetMessage()})
	case code == fault.LockLost:
		h.hasLostLock = true
	case c.activity == "AwaitCalm", code.IsRetryable() && mayBeRetried(c):
	case c.activity == "AwaitSnapshot" && code == fault.Failed && h.outputs.NewServer != "" && slices.Contains(h.outputs.Snapshots, steps.Snapshot{ID: c.input.Snapshot}):
		// A replace that has launched a server goes on without the copy of a local root disk.
		h.outputs.SetSnapshot("", "")
	default:
		h.failure = cmp.Or(h.failure, h.lastFailure)
	}
}

// mayBeRetried reports whether the workflow repeats a call after a retryable failure. Temporal retried a wait, so the failure of one is final.
func mayBeRetried(c call) bool {
	// Format 1 numbered attempts as activities.Attempt still does.
	var attempt activities.Attempt
	_, _ = fmt.Sscanf(c.attempt, "change-%d-%d-%d", &attempt.Call, &attempt.RejectedCount, &attempt.UnknownCount)
	return c.isLocal || c.attempt != "" && attempt.RejectedCount+attempt.UnknownCount+1 < activities.DefaultTiming().MaxAttempts()
}

func (h *history) setPaused(isPaused bool) {
	switch {
	case isPaused && !h.hasBegun():
		h.planned = h.latest
	case !isPaused && h.isPaused && !h.isCanceled && !h.hasReleasedLocks:
		// A resume repeats the step.
		h.failure = nil
	}
	h.isPaused = isPaused
}

func (h *history) addReceivedSignal(signal *historypb.WorkflowExecutionSignaledEventAttributes) {
	switch reply := decodePayloads[mutex.Reply](signal.GetInput()); {
	case signal.GetSignalName() == api.AbortSignal:
		h.isCanceled = true
	case signal.GetSignalName() != mutex.ReplySignal:
	case reply.RestartPending:
		h.restarts[reply.Number] = ""
	case reply.Failure != "":
		h.lastFailure = fault.New(fault.Failed, "could not start the server: "+reply.Failure)
	case !reply.Granted:
		// Each retry of a restart has its own ticket, and one success settles them all.
		if server, ok := h.restarts[reply.Number]; ok {
			maps.DeleteFunc(h.restarts, func(_ int, other string) bool { return other == server })
		}
	}
}

func (h *history) addSentSignal(signal *historypb.SignalExternalWorkflowExecutionInitiatedEventAttributes) {
	if signal.GetSignalName() != mutex.MessageSignal {
		return
	}
	// The ID has the form mutex/PROVIDER/KIND/ID.
	parts := strings.SplitN(signal.GetWorkflowExecution().GetWorkflowId(), "/", 4)
	switch message := decodePayloads[mutex.Message](signal.GetInput()); {
	case message.Verb == mutex.RequestRestart:
		h.restarts[message.Number] = parts[3]
	case message.Verb != mutex.Leave || mutex.Kind(parts[2]) != mutex.Volume || !h.hasBegun():
	case h.hasLostLock:
		h.isReacquiring = true
	case !h.hasReleasedLocks:
		h.hasReleasedLocks, h.hadFailedAtRelease = true, h.getRollbackCause() != nil
	}
}
