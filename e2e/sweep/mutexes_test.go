//go:build e2e

package sweep_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/mock"
	"go.temporal.io/sdk/activity"

	"github.com/berth/berth/activities"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/consistency"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/workflows/mutex"
)

// fakeMutexes replaces the mutex workflows, for an operation that has no competitor. It runs the real state machine,
// mutex.Queue, so its replies carry the real ledger. Only callbacks of the environment's main loop access its state.
type fakeMutexes struct {
	t             *testing.T
	env           *environment
	cloud         *sim.Cloud
	beforeRestart func()
	mutexesByID   map[string]*fakeMutex
}

type fakeMutex struct {
	mutex.Queue
	isRestarting bool
}

// ConfirmLocks implements activities.Locks.
func (*fakeMutexes) ConfirmLocks(context.Context, []string) error { return nil }

func (f *fakeMutexes) register() {
	f.mutexesByID = map[string]*fakeMutex{}
	f.env.RegisterActivityWithOptions(func(_ context.Context, in mutex.EnqueueInput) (string, error) {
		f.signalWithStart(in.Resource, mutex.Message{Verb: mutex.Acquire, Request: in.Request})
		return "", nil
	}, activity.RegisterOptions{Name: "Enqueue"})
	f.env.RegisterActivityWithOptions(func(_ context.Context, in mutex.ReportInput) (activities.None, error) {
		f.signalWithStart(in.Resource, in.Message)
		return activities.None{}, nil
	}, activity.RegisterOptions{Name: "ReportLedger"})
	f.env.OnSignalExternalWorkflow(mock.Anything, mock.Anything, mock.Anything, mutex.MessageSignal, mock.Anything).Return(func(_, mutexID, _, _ string, message any) error {
		f.env.RegisterDelayedCallback(func() { f.applyMessage(f.mutexesByID[mutexID], message.(mutex.Message)) }, 0)
		return nil
	})
}

func (f *fakeMutexes) signalWithStart(resource mutex.Resource, message mutex.Message) {
	f.env.RegisterDelayedCallback(func() {
		if f.mutexesByID[resource.MutexID()] == nil {
			f.mutexesByID[resource.MutexID()] = &fakeMutex{Resource: resource}
		}
		f.applyMessage(f.mutexesByID[resource.MutexID()], message)
	}, 0)
}

func (f *fakeMutexes) applyMessage(m *fakeMutex, message mutex.Message) {
	m.ApplyMessage(message, f.env.Now())
	f.runNextAction(m)
}

func (f *fakeMutexes) runNextAction(m *fakeMutex) {
	switch action := m.NextAction(f.env.Now(), f.env.timing.SharedOutage); {
	case m.isRestarting:
	case action == mutex.Grant:
		_, reply := m.Grant()
		f.env.SignalWorkflow(mutex.ReplySignal, reply)
	case action == mutex.Restart:
		f.restartServer(m)
	}
}

func (f *fakeMutexes) restartServer(m *fakeMutex) {
	m.isRestarting = true
	f.beforeRestart()
	if err := f.cloud.StartServer(m.Resource.ID); err != nil && !errors.Is(err, sim.ErrAlreadyInState) {
		assert.NotEmpty(f.t, f.cloud.ListExternalActions(), "server %s cannot be started: %v", m.Resource.ID, err)
		f.endRestart(m, err.Error())
		return
	}
	effect := consistency.ExpectPower(m.Resource.ID, cloud.Running)
	m.Ledger.Add(effect, f.env.Now())
	f.pollUntilRunning(m, effect)
}

// pollUntilRunning ends the restart once a read shows the start. Other replicas may still lack it then.
func (f *fakeMutexes) pollUntilRunning(m *fakeMutex, effect consistency.Expectation) {
	if server, _ := f.cloud.NewReadView().GetServer(m.Resource.ID); server.State != sim.Running {
		f.env.RegisterDelayedCallback(func() { f.pollUntilRunning(m, effect) }, f.env.timing.Poll)
		return
	}
	m.Ledger.AdvanceStatus(effect, consistency.Completed, f.env.Now())
	f.endRestart(m, "")
}

func (f *fakeMutexes) endRestart(m *fakeMutex, failure string) {
	for _, waiter := range m.PendingRestart.Waiters {
		f.env.SignalWorkflow(mutex.ReplySignal, mutex.Reply{Number: waiter.Number, Failure: failure, Expectations: m.Ledger.Entries})
	}
	m.PendingRestart, m.isRestarting = nil, false
	f.runNextAction(m)
}
