package openstacksim

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/sim/router"
)

// FailureDetails is the exception's message in every failed event. It is returned only with
// Deployment.ShowsAdminFields.
const FailureDetails = "The simulated compute host raised an exception."

// eventNames has the event that a failure appears in, for each action whose event is not named "compute_" + action.
var eventNames = map[string]string{
	"start": "compute_start_instance", "stop": "compute_stop_instance", "reboot": "compute_reboot_instance",
	"rebuild": "compute_rebuild_instance", "delete": "compute_terminate_instance", "resize": "compute_resize_instance",
}

// action is an entry of a server's action log.
type action struct {
	name, requestID string
	// failureTime is when the action fails, which may be in the future. It is zero for one that succeeds.
	failureTime time.Time
}

type actionJSON struct {
	Action    string         `json:"action"`
	RequestID string         `json:"request_id"`
	Message   nullableString `json:"message"`
	Events    []eventJSON    `json:"events,omitempty"`
}

type eventJSON struct {
	Event   string `json:"event"`
	Result  string `json:"result"`
	Details string `json:"details,omitempty"`
}

func (a action) hasFailed() bool { return !a.failureTime.IsZero() && !a.failureTime.After(time.Now()) }

func (a action) toJSON() actionJSON {
	rendered := actionJSON{Action: a.name, RequestID: a.requestID}
	if a.hasFailed() {
		rendered.Message = "Error"
	}
	return rendered
}

// importExternalActions adds the external actor's new power actions to the logs, because Nova logs every user's.
func (a *API) importExternalActions() {
	for _, external := range a.Cloud.ListExternalActions()[a.importedActionCount:] {
		a.importedActionCount++
		if slices.Contains([]sim.ExternalKind{sim.ExternalStart, sim.ExternalStop, sim.ExternalReboot}, external.Kind) {
			a.actions[external.Server] = append(a.actions[external.Server], action{name: string(external.Kind), requestID: "req-" + newID()})
		}
	}
}

func (a *API) recordAction(serverID, name string, failureTime time.Time) {
	a.importExternalActions()
	a.actions[serverID] = append(a.actions[serverID], action{name: name, requestID: "req-" + newID(), failureTime: failureTime})
}

// runAction calls change, and records the action unless change returns an error. If the action is the server's
// FailingAction, it is recorded as failed and change is not called. If change triggers a sim.Revert fault, the action
// fails when the change ends.
func (a *API) runAction(s instance, name string, change func() error) error {
	if s.settings.FailingAction == name {
		a.recordAction(s.ID, name, time.Now())
		return nil
	}
	revertCount := a.Cloud.CountTriggeredFaults()[sim.Revert]
	if err := change(); err != nil {
		return err
	}
	var failureTime time.Time
	if a.Cloud.CountTriggeredFaults()[sim.Revert] > revertCount {
		changes := a.Cloud.ListChanges()
		failureTime = changes[len(changes)-1].End
	}
	a.recordAction(s.ID, name, failureTime)
	return nil
}

func (a *API) listActions(_ request, s instance) (*router.Response, error) {
	a.importExternalActions()
	actions := []actionJSON{}
	for _, entry := range slices.Backward(a.actions[s.ID]) {
		actions = append(actions, entry.toJSON())
	}
	return newResponse(http.StatusOK, "instanceActions", actions), nil
}

func (a *API) showAction(r request, s instance) (*router.Response, error) {
	const eventDetailsVersion = 84
	entry, found := sim.FindFirst(a.actions[s.ID], func(entry action) bool { return entry.requestID == r.PathValue("request") })
	if !found {
		return nil, newError(http.StatusNotFound, "Action %s not found", r.PathValue("request"))
	}
	event := eventJSON{Event: cmp.Or(eventNames[entry.name], "compute_"+entry.name), Result: "Success"}
	if entry.hasFailed() {
		event.Result = "Error"
		if a.deployment.ShowsAdminFields && r.getMinorVersion() >= eventDetailsVersion {
			event.Details = FailureDetails
		}
	}
	rendered := entry.toJSON()
	rendered.Events = []eventJSON{event}
	return newResponse(http.StatusOK, "instanceAction", rendered), nil
}

// BeginResize puts a server in the status RESIZE, as another user's request would. Calling fail
// reverts the server to its earlier status, as Nova does when the new flavor's disk is too small.
func (a *API) BeginResize(serverID string) (fail func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.recordAction(serverID, "resize", time.Time{})
	settings, index := a.getSettings(serverID), len(a.actions[serverID])-1
	settings.Status, settings.Task = "RESIZE", "resize_migrating"
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		settings.Status, settings.Task = "", ""
		a.actions[serverID][index].failureTime = time.Now()
	}
}
