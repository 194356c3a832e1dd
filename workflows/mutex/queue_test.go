package mutex_test

import (
	"encoding/json"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/workflows/mutex"
)

// TestQueueProperties plays random messages, repeats included, against a list of who requested when.
func TestQueueProperties(t *testing.T) {
	t.Parallel()
	const outage = 10 * time.Second
	rapid.Check(t, func(t *rapid.T) {
		var (
			q                  mutex.Queue
			now                = time.Unix(0, 0).UTC()
			requested, left    []mutex.Ticket
			stopped, abandoned bool
			stoppedAt          time.Time
		)
		request := func(t *rapid.T) mutex.Request {
			n := rapid.IntRange(0, 15).Draw(t, "run")
			return mutex.Request{WorkflowID: "w", RunID: strconv.Itoa(n), SharesStop: n%3 > 0}
		}
		line := func() []mutex.Ticket {
			return slices.DeleteFunc(slices.Clone(requested), func(t mutex.Ticket) bool { return slices.Contains(left, t) })
		}
		t.Repeat(map[string]func(*rapid.T){
			"ask": func(t *rapid.T) {
				r := request(t)
				q.ApplyMessage(mutex.Message{Verb: mutex.Acquire, Request: r}, now)
				if !slices.Contains(requested, r.Ticket) {
					requested = append(requested, r.Ticket)
				}
			},
			"leave": func(t *rapid.T) {
				r := request(t)
				q.ApplyMessage(mutex.Message{Verb: mutex.Leave, Request: r}, now)
				left = append(left, r.Ticket)
			},
			"owe": func(t *rapid.T) {
				r := request(t)
				q.ApplyMessage(mutex.Message{Verb: mutex.RequestRestart, Request: r}, now)
				if q.IsHeldBy(r.Ticket) && !stopped {
					stopped, stoppedAt = true, now
				}
			},
			"abandon": func(*rapid.T) {
				if q.Holder != nil {
					left, abandoned = append(left, q.Holder.Ticket), true
					q.AbandonTicket(q.Holder.Ticket, consistency.Ledger{})
				}
			},
			"continue as new": func(t *rapid.T) {
				text, err := json.Marshal(q)
				require.NoError(t, err)
				q = mutex.Queue{}
				require.NoError(t, json.Unmarshal(text, &q))
			},
			"work": func(t *rapid.T) {
				now = now.Add(time.Second)
				switch q.NextAction(now, outage) {
				case mutex.Grant:
					ticket, reply := q.Grant()
					require.Equal(t, line()[0], ticket, "first come, first served")
					require.False(t, abandoned, "granted before the cloud settled")
					require.Equal(t, stopped, reply.RestartPending)
					require.True(t, !stopped || q.Holder.SharesStop && now.Sub(stoppedAt) < outage, "a stop was shared wrongly")
				case mutex.WatchHolder:
					require.Equal(t, line()[0], q.Holder.Ticket)
				case mutex.Settle:
					q.Unsettled, abandoned = false, false
				case mutex.Restart:
					require.True(t, stopped && !abandoned)
					q.PendingRestart, stopped = nil, false
				case mutex.Idle:
					require.Empty(t, line(), "a request was lost")
					require.False(t, stopped, "a restart was forgotten")
				}
			},
		})
	})
}

func TestARunThatReplacesAnotherInheritsItsPosition(t *testing.T) {
	t.Parallel()
	now := time.Unix(0, 0).UTC()
	newMessage := func(verb mutex.Verb, workflowID, runID string, number int) mutex.Message {
		return mutex.Message{Verb: verb, WorkflowID: workflowID, RunID: runID, Number: number}
	}
	for name, isCloseSeenFirst := range map[string]bool{"while the old run still holds": false, "after the mutex has seen it close": true} {
		t.Run(name, func(t *testing.T) {
			var q mutex.Queue
			for _, id := range []string{"holder", "first", "second"} {
				q.ApplyMessage(newMessage(mutex.Acquire, id, "old", 1), now)
			}
			holder, _ := q.Grant()
			q.ApplyMessage(newMessage(mutex.RequestRestart, "holder", "old", 1), now)
			if isCloseSeenFirst {
				q.AbandonTicket(holder, consistency.Ledger{})
			}

			// The new runs arrive in reverse order, after an operation that had no position.
			ids := []string{"newcomer", "second", "first", "holder"}
			for _, id := range ids {
				q.ApplyMessage(newMessage(mutex.Inherit, id, "new", -1), now)
			}
			for _, id := range ids {
				q.ApplyMessage(newMessage(mutex.Acquire, id, "new", 1), now)
			}
			q.Unsettled = false

			require.Equal(t, mutex.Grant, q.NextAction(now.Add(time.Hour), time.Minute), "the holder's stop continues")
			for _, id := range slices.Backward(ids) {
				ticket, reply := q.Grant()
				require.Equal(t, newMessage(mutex.Acquire, id, "new", 1).Ticket, ticket)
				require.True(t, reply.RestartPending)
				q.DropTicket(ticket)
			}
			require.Empty(t, q.Waiting)
		})
	}
}

func TestAFailoverPreemptsWaitersAndAPendingRestart(t *testing.T) {
	t.Parallel()
	var q mutex.Queue
	now := time.Unix(0, 0).UTC()
	holder, waiter := mutex.Request{WorkflowID: "holder"}, mutex.Request{WorkflowID: "waiter"}
	failover := mutex.Request{WorkflowID: "failover", IsFailover: true, Preempts: true}
	q.ApplyMessage(mutex.Message{Verb: mutex.Acquire, Request: holder}, now)
	q.Grant()
	q.ApplyMessage(mutex.Message{Verb: mutex.RequestRestart, Request: holder}, now)
	q.ApplyMessage(mutex.Message{Verb: mutex.Acquire, Request: waiter}, now)
	q.ApplyMessage(mutex.Message{Verb: mutex.Acquire, Request: failover}, now)

	require.Equal(t, mutex.Reject, q.NextAction(now, time.Minute))
	q.DropTicket(waiter.Ticket)
	q.AbandonTicket(holder.Ticket, consistency.Ledger{})
	require.Equal(t, mutex.Settle, q.NextAction(now, time.Minute), "the holder's last request may still arrive")
	q.Unsettled = false
	require.Equal(t, mutex.Grant, q.NextAction(now, time.Minute))
	ticket, reply := q.Grant()
	require.Equal(t, failover.Ticket, ticket)
	require.False(t, reply.RestartPending)

	q.ApplyMessage(mutex.Message{Verb: mutex.Leave, Request: failover}, now)
	require.Equal(t, mutex.Restart, q.NextAction(now, time.Minute), "a failover that is refused leaves the restart due")
	require.False(t, q.PendingRestart.IsCancelled)

	failover.Number++
	q.ApplyMessage(mutex.Message{Verb: mutex.Acquire, Request: failover}, now)
	q.Grant()
	q.ApplyMessage(mutex.Message{Verb: mutex.CancelRestart, Request: failover}, now)
	require.True(t, q.PendingRestart.IsCancelled)
}

func TestAWithdrawalKeepsTheLedger(t *testing.T) {
	t.Parallel()
	var q mutex.Queue
	now, request := time.Unix(0, 0).UTC(), mutex.Request{WorkflowID: "cancelled"}
	q.Ledger.Entries = []consistency.Expectation{consistency.ExpectExistence("a", true)}
	q.ApplyMessage(mutex.Message{Verb: mutex.Acquire, Request: request}, now)
	q.Grant()

	q.ApplyMessage(mutex.Message{Verb: mutex.Withdraw, Request: request}, now)

	require.Nil(t, q.Holder)
	require.Len(t, q.Ledger.Entries, 1)
}
