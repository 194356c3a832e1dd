package mutex

import (
	"slices"
	"time"

	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/consistency"
)

// rememberedTickets is how many finished tickets a queue keeps, to ignore an
// Acquire that arrives after its own Leave.
const rememberedTickets = 64

// PendingRestart is a start that the mutex must make before it grants the lock to a run that does not share the stop.
type PendingRestart struct {
	Since time.Time `json:"since"`
	// Waiters get the result of the start.
	Waiters []Ticket `json:"creditors"`
	// IsCancelled means that a failover has fenced the server, so the waiters get a failure and no start is sent.
	IsCancelled bool `json:"cancelled,omitempty"`
}

// Queue is the whole state of a mutex: a pure state machine, carried as it is
// across continue-as-new.
type Queue struct {
	Resource Resource `json:"resource"`
	// Cloud is the Request.Cloud of the latest holder.
	Cloud          string          `json:"cloud,omitempty"`
	Holder         *Request        `json:"holder,omitempty"`
	Waiting        []Request       `json:"waiting,omitempty"`
	Finished       []Ticket        `json:"finished,omitempty"`
	PendingRestart *PendingRestart `json:"debt,omitempty"`
	// Unsettled means that a holder has closed without a Leave, so that its last change may still be in progress.
	Unsettled bool `json:"unsettled,omitempty"`
	// AbandonedBy is the workflow ID of that holder.
	AbandonedBy string `json:"abandoned_by,omitempty"`
	// Ledger has the recent changes to the resource. The next holder discards a read that lacks one.
	Ledger consistency.Ledger `json:"ledger,omitzero"`
}

// Action is what a mutex has to do next.
type Action int

// The actions.
const (
	Idle Action = iota
	WatchHolder
	Settle
	Restart
	Grant
	Reject
)

// NextAction returns what to do. A stop is shared with the next waiter only while the
// outage is shorter than sharedOutage.
func (q *Queue) NextAction(now time.Time, sharedOutage time.Duration) Action {
	switch {
	case q.hasPreemptedWaiters():
		return Reject
	case q.Holder != nil:
		return WatchHolder
	case q.Unsettled:
		return Settle
	case len(q.Waiting) > 0 && q.Waiting[0].WasHolder, q.findPreemptor() != nil:
		return Grant
	case q.PendingRestart != nil && (q.PendingRestart.IsCancelled || len(q.Waiting) == 0 || !q.Waiting[0].SharesStop || now.Sub(q.PendingRestart.Since) >= sharedOutage):
		return Restart
	case len(q.Waiting) > 0:
		return Grant
	}
	return Idle
}

// ApplyMessage updates the queue. A repeated message, and one about a finished ticket, changes nothing.
func (q *Queue) ApplyMessage(m Message, now time.Time) {
	if m.WorkflowID == "" || slices.Contains(q.Finished, m.Ticket) {
		return
	}
	switch m.Verb {
	case Acquire:
		q.addRequest(m.Request)
	case Inherit:
		q.addReservation(m.Ticket)
	case Leave:
		if q.IsHeldBy(m.Ticket) {
			// The holder's ledger replaces the queue's, because the holder got every entry and has removed the outdated ones.
			q.Ledger = m.Ledger
		}
		q.DropTicket(m.Ticket)
	case Withdraw:
		q.DropTicket(m.Ticket)
	case Report:
		q.Ledger.MergeEntries(m.Ledger.Entries)
	case CancelRestart:
		if q.IsHeldBy(m.Ticket) && q.PendingRestart != nil {
			q.PendingRestart.IsCancelled = true
		}
	case RequestRestart:
		if q.IsHeldBy(m.Ticket) {
			if q.PendingRestart == nil {
				q.PendingRestart = &PendingRestart{Since: now}
			}
			q.addRestartWaiter(m.Ticket)
		}
	}
}

func (q *Queue) addRequest(request Request) {
	reservation := Ticket{Run: request.Run, Number: reservationNumber}
	switch index := slices.IndexFunc(q.Waiting, func(r Request) bool { return r.Ticket == request.Ticket || r.Ticket == reservation }); {
	case q.IsHeldBy(request.Ticket):
	case q.IsHeldBy(reservation):
		// The lock is granted anew, so that the run gets a reply to its own ticket.
		request.WasHolder = true
		q.Holder, q.Waiting = nil, slices.Insert(q.Waiting, 0, request)
	case index >= 0:
		request.WasHolder = q.Waiting[index].WasHolder
		q.Waiting[index] = request
	default:
		q.Waiting = append(q.Waiting, request)
	}
}

// addReservation gives the ticket the position of an earlier run of the same workflow, if that has one.
func (q *Queue) addReservation(reservation Ticket) {
	isPredecessor := func(r Request) bool { return r.WorkflowID == reservation.WorkflowID && r.RunID != reservation.RunID }
	switch index := slices.IndexFunc(q.Waiting, isPredecessor); {
	case q.Holder != nil && isPredecessor(*q.Holder):
		q.Holder = &Request{Ticket: reservation, Cloud: q.Cloud}
	case q.Unsettled && q.AbandonedBy == reservation.WorkflowID:
		// The mutex saw the reset close the holder before this message arrived.
		q.AbandonedBy, q.Waiting = "", slices.Insert(q.Waiting, 0, Request{Ticket: reservation, Cloud: q.Cloud, WasHolder: true})
	case index >= 0:
		q.Waiting[index].Ticket = reservation
	}
}

// IsHeldBy reports whether the ticket is the holder's.
func (q *Queue) IsHeldBy(t Ticket) bool { return q.Holder != nil && q.Holder.Ticket == t }

// Grant makes the first waiter the holder, and returns what to tell it.
func (q *Queue) Grant() (Ticket, Reply) {
	holder := q.Waiting[0]
	q.Holder, q.Waiting, q.Cloud = &holder, q.Waiting[1:], holder.Cloud
	// A failover leaves a pending restart to the mutex, which still makes it if the failover is refused.
	sharesRestart := q.PendingRestart != nil && !holder.IsFailover
	if sharesRestart {
		q.addRestartWaiter(holder.Ticket)
	}
	return holder.Ticket, Reply{Number: holder.Number, Granted: true, RestartPending: sharesRestart, Expectations: q.Ledger.Entries}
}

// DropTicket ends a ticket that has no change in progress.
func (q *Queue) DropTicket(t Ticket) {
	if q.IsHeldBy(t) {
		q.Holder = nil
	}
	q.Waiting = slices.DeleteFunc(q.Waiting, func(r Request) bool { return r.Ticket == t })
	q.Finished = append(q.Finished[max(0, len(q.Finished)-rememberedTickets+1):], t)
}

// AbandonTicket ends a holder whose run has closed without a Leave. ledger is that run's, as far as it could be read.
func (q *Queue) AbandonTicket(t Ticket, ledger consistency.Ledger) {
	if q.IsHeldBy(t) {
		q.Ledger.Window = ledger.Window
		q.Ledger.MergeEntries(cloud.FilterSlice(ledger.Entries, q.Resource.IsSubjectOf))
		q.DropTicket(t)
		q.Unsettled, q.AbandonedBy = true, t.WorkflowID
	}
}

func (q *Queue) addRestartWaiter(t Ticket) {
	if !slices.Contains(q.PendingRestart.Waiters, t) {
		q.PendingRestart.Waiters = append(q.PendingRestart.Waiters, t)
	}
}
