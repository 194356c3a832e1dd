// Package fault defines the one error type that drivers, guests, planners and activities return.
// Workflows map it to a public api.ErrorType when an operation ends.
package fault

import (
	"errors"
	"fmt"
)

// Code tells a caller what to do about an error. Its values are stored in workflow
// histories as the types of activity failures, so they never change.
type Code string

// Codes of errors that a retry does not fix.
const (
	// Invalid means that the request can never succeed as it is.
	Invalid Code = "InvalidRequest"
	// NotFound means that a resource does not exist.
	NotFound Code = "NotFound"
	// Conflict means that an operator must first remove an obstruction, such as a server lock or an exhausted quota.
	Conflict Code = "Conflict"
	// Denied means that credentials are missing, or lack the permission for the call.
	Denied Code = "Denied"
	// NeedsStop means that the change requires a stopped server, and the server is running.
	NeedsStop Code = "NeedsStop"
	// WouldLoseData means that the change would erase disks without the request's consent.
	WouldLoseData Code = "WouldLoseData"
	// DeviceTaken means that the device name is in use, so the attach must use another.
	DeviceTaken Code = "DeviceTaken"
	// VolumeLost means that someone else has deleted a volume, or has attached it to another server.
	VolumeLost Code = "VolumeLost"
	// ServerLost means that someone else has deleted the server that a change is for.
	ServerLost Code = "ServerLost"
	// GuestBusy means that a process in the guest uses a volume.
	GuestBusy Code = "GuestBusy"
	// GuestUnsupported means that berth cannot work in this guest, although it could stop the server instead.
	GuestUnsupported Code = "GuestUnsupported"
	// NoChannel means that berth has no usable SSM or SSH channel to the guest, as opposed to a channel that does not
	// respond.
	NoChannel Code = "NoChannel"
	// Mismatch means that a volume no longer holds the filesystem that berth recorded for it.
	Mismatch Code = "Mismatch"
	// NoSurvivor means that the change would remove the last working server.
	NoSurvivor Code = "NoSurvivor"
	// Superseded means that the operation's checkpoint in the server's tags differs from what this run last wrote.
	Superseded Code = "Superseded"
	// LockLost means that the run must acquire its locks again before it repeats the step.
	LockLost Code = "LockLost"
	// Deferred means that the request was not sent, because an earlier change to the same server has yet to end.
	Deferred Code = "Deferred"
	// Failed means that the cloud or the guest accepted a change, and did not complete it.
	Failed Code = "Failed"
	// TimedOut means that an accepted change is still in progress, long after it should have ended.
	TimedOut Code = "Overdue"
	// Unconfigured means that this worker lacks a cloud, hook, check or file that the request names. A new request is
	// refused for it. An operation that has begun waits for a worker that has it, which is the job of package call.
	Unconfigured Code = "Unconfigured"
	// Unreachable means that repeated requests got no response.
	Unreachable Code = "Unreachable"
)

// Codes of errors to retry, after reading again.
const (
	// Busy means that the resource's present state does not allow the change.
	Busy Code = "Refused"
	// Throttled means that a rate limit rejected the request.
	Throttled Code = "Throttled"
	// NoCapacity means that the cloud currently has no capacity for the server's type in its zone.
	NoCapacity Code = "NoCapacity"
	// Expired means that the cloud no longer accepts the worker's credentials, or that they could not be renewed.
	Expired Code = "Expired"
	// WrongAccount means that this worker's credentials belong to another account than the one in which the operation
	// began. A retry may reach a worker with the right account.
	WrongAccount Code = "WrongAccount"
	// Unavailable means that there was no usable response.
	Unavailable Code = "Unanswered"
)

// IsRetryable reports whether the same request may succeed later.
func (c Code) IsRetryable() bool {
	return c == Busy || c == Throttled || c == NoCapacity || c == Expired || c == WrongAccount || c == Unavailable
}

// Outcome reports whether a request has changed anything. The values are ordered by increasing effect, so max combines
// the outcomes of several requests.
type Outcome int

// The outcomes of a request.
const (
	// Rejected means that nothing was changed.
	Rejected Outcome = iota
	// Unknown means that there was no response: the request may have been applied, or may still arrive.
	Unknown
	// Applied means that the request took effect, wholly or in part.
	Applied
)

// Error is a classified failure. It does not wrap its cause, because an SDK's error can contain the request, and
// therefore a secret.
type Error struct {
	Code    Code    `json:"type"`
	Outcome Outcome `json:"outcome,omitempty"`
	// Message names the cause and, where one is known, the remediation. It starts in
	// lower case and has no final full stop.
	Message string `json:"message"`
	// SideEffects are set only for a release that a guest refused after it had stopped or unmounted something.
	// Its Outcome is still Rejected, because the guest has undone all that it could.
	SideEffects *SideEffects `json:"side_effects,omitempty"`
}

func (e *Error) Error() string { return e.Message }

// New returns an error with the outcome that the code implies.
func New(code Code, message string) *Error {
	e := &Error{Code: code, Message: message}
	switch code {
	case Unavailable:
		e.Outcome = Unknown
	case Failed, TimedOut:
		e.Outcome = Applied
	}
	return e
}

// Errorf is New with a formatted message.
func Errorf(code Code, format string, args ...any) error {
	return New(code, fmt.Sprintf(format, args...))
}

// From returns the *Error in err's chain, or nil for nil. An unclassified error becomes
// Unavailable, because only an unknown outcome is safe to assume.
func From(err error) *Error {
	if classified, ok := errors.AsType[*Error](err); ok || err == nil {
		return classified
	}
	return New(Unavailable, err.Error())
}

// CodeOf returns the code of From(err), or "" for nil.
func CodeOf(err error) Code {
	if err == nil {
		return ""
	}
	return From(err).Code
}

// OutcomeOf returns the outcome of a request that returned err, which is Applied for nil.
func OutcomeOf(err error) Outcome {
	if err == nil {
		return Applied
	}
	return From(err).Outcome
}
